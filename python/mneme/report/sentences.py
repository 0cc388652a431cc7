"""Puts findings into words.

A failure's lines say what is wrong, then where, and last what to do.
"""

import json
import shlex
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mneme._support.text import (
    CONTINUATION,
    counted,
    format_dimensions,
    format_size,
    format_time,
    listed,
    shorten,
)
from mneme.model.checks import Outcome, State
from mneme.model.finding import (
    DIFFERENCES,
    Caution,
    Check,
    Failure,
    Finding,
    FindingCode,
    Gap,
    Hint,
    Note,
    Severity,
)
from mneme.report.differences import (
    array_lines,
    buffer_lines,
    describe_changes,
    input_lines,
    noise_lines,
)
from mneme.report.races import advice_on_conflict, conflict_lines

#: Each line break starts a line. A field may have a format of `_Formatter`.
_TEXTS: dict[FindingCode, str] = {
    Failure.UNFIT: "{reason}",
    Failure.MISSING_KERNEL: "{reason}",
    Failure.COMPILE_ERROR: "{reason}",
    Failure.BAD_RECORD: "{reason}",
    Failure.MACHINE_ERROR: "{reason}",
    Failure.INTERNAL_ERROR: "{reason}",
    Failure.OUT_OF_RESOURCES: "{reason}",
    Failure.FAULT: "{subject} faulted: {cause}",
    Failure.LAUNCHER_FAILED: "the launcher {deed}",
    Failure.WRITE_PAST_WORKSPACE: "a stray write: it wrote past the end of its workspace of "
    "{size:#byte}",
    Failure.NO_SHAPE: "its launch cannot be worked out: {reason}",
    Failure.RAISED: "{what} raised {error}",
    Failure.WORKER_DIED: "the replay worker died outside the kernel: {cause}",
    Failure.WRITE_OUTSIDE: "the kernel wrote {size:#byte} outside the recorded buffers\n"
    "the first is at {address}",
    Failure.STRAY_WRITE: "a stray write: the kernel wrote {size:#byte} that the recorded kernel "
    "does not touch\nthe first is in {first}",
    Failure.STRAY_READ: "a stray read: the result changed when the memory after the variant's last "
    "__constant__ variable was poisoned",
    Failure.REPEATED_STORES: "several threads store to {size:#byte} that one thread stores to in "
    "the recorded launch\nthe first is in {first}",
    Failure.SANITIZER_REPORT: "compute-sanitizer's {tool} reports: {report}",
    Failure.NO_EPILOGUE: "the kernel ran to its end, but the record has no epilogue to verify "
    "against: {reason}",
    Failure.INCOMPLETE_RECORD: "the record has no epilogue, since {reason}",
    Failure.NO_FOOTPRINT: "the search for the kernel's footprint failed: {cause:findings}",
    Failure.READS_TRIMMED: "it reads memory that `mneme trim` has dropped, at {place}",
    Failure.NOOP_PASSES: "doing nothing would pass too",
    Failure.ZEROS_PASS: "zeros would pass too, since the tolerance is wider than the results",
    Failure.FEWER_THREADS: "this launch has {threads:,} threads in place of {recorded:,}\n"
    "not all that the recorded kernel writes could be found in {arrays:names}, so a skipped write "
    "there may pass",
    Failure.CANNOT_CHECK: "it cannot be checked for races: {reason}",
    Failure.LIKE_FAILED_TRIAL: "it is like a trial that failed: {error}",
    Hint.MATCHES_RECORD: "this trial itself matches the record",
    Hint.ON_INSTANCE: "that is on instance {instance}",
    Hint.AS_IN_RECORDING: "this reproduces the recording, in which {reason}",
    Hint.RECORDING_FAILED: "in the recording, {reason}",
    Hint.HAZARD: "likely cause: {hazard}",
    Hint.OLD_TEXTURES: "record the program again, since this Mneme stores textures and surfaces",
    Hint.MEMORY_LEFT_OUT: "the record leaves out {size:size}, which `mneme record --capture-mode "
    "full` would take",
    Hint.CAPTURES_MAY_MOVE: "the lambda's captures are taken by position, since the {holder} does "
    "not have their names\nthey change places if the edit first uses its variables in another "
    "order",
    Hint.GUESSED_GRID: "its grid is taken to be {grid:dimensions}",
    Hint.RECORDED_TENSOR_MAP: "likely cause, unless its tiles are the recorded kernel's: it gets "
    "the recorded tensor map {name}, which has {layout}",
    Hint.OWN_COPY_OF_GLOBAL: "the launcher's kernels have their own {globals:names}, and do not "
    "see the program's",
    Caution.LOW_PRECISION: "{array} passes, but is off by up to {error:.2g} among values of up to "
    "{largest:.2g}; that is far more than {dtype} rounding explains, so check whether the edit "
    "computes in a lower precision",
    Caution.ROUNDS_DIFFERENTLY: "on other inputs, {array} differs from the recorded kernel's "
    "result by rounding, which the recorded inputs do not show; --rounding accepts that",
    Caution.HARMLESS_STORES: "several threads store to {size:#byte} that one thread stores to in "
    "the recorded launch, the first in {first}",
    Caution.UNKNOWN_WRITES: "not all that the recorded kernel writes could be found in "
    "{arrays:names}, so a skipped write there may pass",
    Caution.CHECK_INCOMPLETE: "the check `{check}` is incomplete, since the recorded kernel ran "
    "out of time or was killed on other inputs; a larger --timeout gives it longer",
    Caution.INITIALISER_UNTESTED: "the variant's initialiser of {globals:names} is not tested: the "
    "recorded values replace it, since this record does not show whether the program wrote them",
    Caution.OTHER_TIME: "the recorded launch took {in_program:time} in the program and takes "
    "{here:time} here, so a speed-up here may not carry over",
    Caution.CAPTURES_BY_POSITION: "the lambda's captures are taken by position, since the {holder} "
    "does not have their names, so an edit that swaps two variables is not seen; build with "
    "-lineinfo, so that they are matched by name",
    Caution.OTHER_PARAMETER_TYPE: "a parameter has another type than the recorded argument, and "
    "gets its bytes; check what the program's launch passes",
    Caution.NAMES_MISLEAD: "it verifies with the arguments in the recorded order, and not as its "
    "names suggest; check what the program's launch passes",
    Caution.OTHER_PARAMETER_ORDER: "its parameters are matched by name, and get {values:all}; the "
    "program's launch must pass them in that order",
    Note.FROM_IR: "it is built from IR by {passes:short}, with {llvm}",
    Note.FROM_PTX: "it is built from PTX, since {reason}",
    Note.FROM_LIBRARY: "its code is that of {library}",
    Note.OWN_COMMAND: "it is built by the command for {source} in {database}",
    Note.LINKED: "it is linked with {source}",
    Note.TRITON_CONSTANTS: "Triton compiles it with {constants:settings}",
    Note.REQUIRED_BLOCK: "its block is {block:dimensions}, which the kernel requires",
    Note.EDITED_STEPS: "the sequence runs as recorded, with the variant's {kernels:all}",
    Note.MATCHED_BY_NAME: "its parameters are matched by name, and get {values:all}",
    Note.CAPTURES_BY_NAME: "the lambda's captures are matched by name; their order is now "
    "{order:all}",
    Note.NOT_SPECIALISED: "arguments that the program changes are not specialised: {names:all}",
    Note.MAY_CHANGE: "this record does not say which arguments change between launches, so make "
    "sure that {names:all} never do, or record again",
    Note.SAME_CODE: "its machine code is the same as the recorded kernel's",
    Note.SAME_VARIANT_CODE: "the variant's machine code is the same as the recorded kernel's; host "
    "code is not replayed, so an edit there has no effect on this result",
    Note.NO_BASELINE: "the record's own kernel cannot run here, so no output is poisoned and there "
    "is no speed-up",
    Note.AS_DEVICE_MEMORY: "{kind} memory was replayed as device memory, so the timing may differ",
    Note.OTHER_MULTIPROCESSORS: "it ran on {recorded} multiprocessors, and runs on {here} here, so "
    "the timing may differ",
    Note.ATTRIBUTE_LEFT_OUT: "{attribute} is not replayed, so the timing may differ",
    Note.STREAMED: "copies of the record do not fit in memory, so it is read again for each launch",
    Note.TRIMMED: "the record is trimmed, so it lacks most of what the recorded kernel does "
    "not use",
    Note.OF_RECORD: "{text}",
    Note.RETURN_IGNORED: "what the function returns is ignored; it must write its outputs in place",
    Note.OWN_GLOBALS_RESET: "the variant's own globals are reset before each timed launch",
    Note.INITIALISER_REPLACED: "the program had written {globals:names} before this launch, so the "
    "variant's other initialiser is not tested",
    Note.OWN_INITIALISER: "the variant keeps its own initialiser of {globals:names}",
    Note.WITHIN_NOISE: "{array} is off by up to {ratio:.3g} times the recorded kernel's rounding "
    "noise, and --rounding allows {allowed:g} times",
    Note.KEEPS_POINTERS: "{names:listed} must stay as in its first call, since it was not seen to "
    "be right with other addresses",
    Note.SIZED_BY_FIRST_CALL: "its domain has only the recorded sizes, since it keeps something "
    "from its first call that depends on the sizes",
    Note.UNREACHED: "no problem reached {lines:names}, so an edit there is untested",
    Note.FAILS_WITHOUT_PASSES: "no pass is to blame, since it also fails with none",
    Note.FAILS_SOMETIMES: "no pass was found to blame, since it does not fail every time",
    Gap.NOT_ASKED: "needs --sanitize",
    Gap.ONLY_WINNER: "only the winner gets it",
    Gap.ONLY_FINALISTS: "only the finalists get it",
    Gap.ENDED_EARLIER: "the trial ended before it",
    Gap.NOTHING_CHANGED: "nothing was changed",
    Gap.KERNEL_UNCHANGED: "the kernel is unchanged",
    Gap.RECORD_UNUSABLE: "the record can judge no candidate",
    Gap.NO_KERNEL: "the record has no kernel to compare with",
    Gap.EXPERIMENT_LOST: "the recorded kernel did not finish an experiment for it",
    Gap.NO_INPUTS: "the kernel has no inputs that can safely be changed",
    Gap.NO_SIZES: "the kernel has no scalar or pointer that can safely be changed",
    Gap.NO_ROOM: "the device has no room for a second result",
    Gap.ILL_BEHAVED: "the recorded kernel is not well behaved on other inputs",
    Gap.SAME_RESULT: "other inputs give the same result",
    Gap.OWN_LAUNCHES: "a function chooses its own launches",
    Gap.NO_THREADS: "a function has no threads on the host",
    Gap.SAME_SHAPE: "the grid and the block are as recorded",
    Gap.UNSEEN_STORE: "the trace shows no store to {first}, as with tensor maps",
    Gap.NOT_FOR_VENDOR: "it is for GPU kernels",
    Gap.TOOL_FAILED: "{reason:findings}",
    Gap.FAILS_RECORDED_TOO: "{tools:listed} would fail the recorded kernel too",
    Gap.ARRAYS: "{arrays:names}",
    Gap.SHARED_MEMORY: "shared memory and local variables",
    Gap.PAST_CONSTANTS: "reads past its constants",
    Gap.PAST_GLOBALS: "writes past its globals",
    Gap.RISKY_PROBLEMS: "some problems, since the recorded kernel faulted on several",
    Gap.SLOW_PROBLEMS: "problems on which the recorded kernel ran out of time",
    Gap.HARDER_VALUES: "the harder values, which only the finalists get",
    Gap.ROUNDING: "rounding",
    Gap.ZEROS: "zeros",
    Gap.STORES: "repeated stores",
    Gap.REPEATED_KERNELS: "kernels that it launches more than once",
    Gap.SAMPLE: "what its sample leaves out",
    Gap.END_OF_WORK: "the end of a long launch",
    Gap.OTHER_PROBLEMS: "other inputs, which would take long",
    Gap.AS_RECORDED_KERNEL: "conflicts that the recorded kernel has too",
    Gap.ORDERS_NEED_ROOM: "forced orders, which need room for a second result",
    Gap.FORCED_ORDERS: "forced orders, which change the recorded kernel's result",
}
_ADVICE: dict[FindingCode, str] = {
    Failure.HANG: "if it only takes long, see --timeout",
    Failure.READS_TRIMMED: "if it is meant to, record the program again and do not trim the record",
    Hint.OTHER_COMPILER_OPTIONS: "give them with --compiler-flag, or use --compile-commands",
    Hint.CAPTURES_MAY_MOVE: "keep that order, as with `(void)a; (void)b;` at its start, or build "
    "with -lineinfo, so that they are matched by name",
    Hint.GUESSED_GRID: "if it needs another, give that with --grid",
    Hint.RECORDED_TENSOR_MAP: "for other tiles, give a launcher that encodes maps, as FILE:NAME",
    Hint.OWN_COPY_OF_GLOBAL: "pass the launcher that global with --args",
}
#: When a candidate that fails a check may still be right.
_EXCUSES = {
    Check.POISON: "the edit may rely on what the memory holds before the launch",
    Check.INPUTS: "the program's data is always like the recorded data",
    Check.SIZES: "the program's arguments are always like the recorded ones",
    Check.VACUOUS: "that is good enough",
    Check.RACES: "you know that to be harmless",
    Check.OVERLAP: "those threads take turns",
    Check.SANITIZE: "that is harmless",
}
_ENDED_BADLY = (
    Failure.FAULT,
    Failure.HANG,
    Failure.RAISED,
    Failure.LAUNCHER_FAILED,
    Failure.WRITE_PAST_WORKSPACE,
    Failure.REFUSED,
    Failure.NO_SHAPE,
)


def _in_one_line(value: str | Sequence[Finding]) -> str:
    return value if isinstance(value, str) else "; ".join(_failure_lines(value))


_FORMATS: dict[str, Callable[[Any], str]] = {
    "size": format_size,
    "time": format_time,
    "dimensions": format_dimensions,
    "short": lambda text: shorten(text, 200),
    "names": lambda names: shorten(", ".join(names)),
    "all": ", ".join,
    "listed": listed,
    "settings": lambda values: ", ".join(f"{name}={each}" for name, each in values.items()),
    "findings": _in_one_line,
}


class _Formatter(string.Formatter):
    """Beside Python's formats it has those of `_FORMATS`, and `#noun` for a count of things."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec.startswith("#"):
            return counted(value, format_spec[1:])
        if format_spec in _FORMATS:
            return _FORMATS[format_spec](value)
        return format(value, format_spec)


def _refusal(data: Mapping[str, Any]) -> Iterator[str]:
    yield f"the driver refused the launch: {data['cause']}"
    block = format_dimensions(data["block"])
    if required := data.get("required_block"):
        yield f"this kernel requires the block {format_dimensions(required)}, and not {block}"
    elif most := data.get("most_threads"):
        yield f"a block of this kernel has at most {most} threads, and not {block}"
    elif size := data.get("shared_mem"):
        yield f"the GPU has no room for {size} bytes of shared memory"


def _difference(data: Mapping[str, Any]) -> list[str]:
    """For a finding of DIFFERENCES."""
    if "array" in data:
        return list(array_lines(data["array"], data["more_arrays"], data["more_faults"]))
    if "buffer" in data:
        return list(buffer_lines(data["buffer"], data["more_faults"]))
    return _filled(Failure.WRITE_OUTSIDE, data)


def _launchs_difference(data: Mapping[str, Any]) -> Iterator[str]:
    first, *others = _difference(data)
    if "launch" in data:
        first = f"in launch {data['launch']}, {first}"
    elif "noise" in data:
        first = f"in one launch, {first}"
    if "noise" in data:
        yield from noise_lines(**data["noise"])
    yield f"with the outputs poisoned, {first}" if data.get("is_poisoned") else first
    yield from others


def _rebuilding(code: FindingCode, data: Mapping[str, Any]) -> str:
    cause = "it comes from LLNL's Mneme"
    if data["recorded_on"]:
        cause = f"it was recorded on {data['recorded_on']}, and this GPU is {data['here']}"
    if code is Note.REBUILT:
        return f"{cause}, so the recorded kernel is rebuilt from its {data['form']}"
    reason = _in_one_line(data["why"]) or "the record has neither IR nor PTX"
    if data["has_run"]:
        reason = f"when it is rebuilt, {reason}"
    return f"{cause}, and no rebuilt kernel is the baseline: {reason}"


def _first_bad_pass(data: Mapping[str, Any]) -> str:
    text = f"the first pass that breaks it is {data['name']}"
    if "unit" not in data:
        return f"{text}, number {data['number']} in the pipeline"
    return (
        f"{text}, on {shorten(data['unit'], 200)}; that is number {data['number']} of "
        f"{data['total']}, as -opt-bisect-limit counts"
    )


def _filled(code: FindingCode, data: Mapping[str, Any]) -> list[str]:
    return [_Formatter().vformat(line, (), data) for line in _TEXTS[code].split("\n")]


def _own_lines(code: FindingCode, data: Mapping[str, Any]) -> Iterator[str]:
    subject = "the launcher or its kernel" if data.get("of_launcher") else "the kernel"
    match code:
        case _ if code in DIFFERENCES:
            yield from _launchs_difference(data)
        case Failure.WRONG_ON_OTHER_INPUTS:
            yield f"it matches the record, but differs when {describe_changes(data['changes'])}"
            yield from _difference(data)
        case Failure.RACE | Failure.STRAY_ACCESS:
            first, *others = conflict_lines(data)
            yield f"when {describe_changes(data['when'])}, {first}" if "when" in data else first
            yield from others
        case Failure.REFUSED:
            yield from _refusal(data)
        case Failure.HANG:
            what = "loading the kernel" if data["is_loading"] else subject
            yield f"{what} did not end within {data['seconds']:g} s"
        case Failure.WRITE_BESIDE_GLOBAL:
            side = "before the start" if data["is_before"] else "past the end"
            yield f"a stray write: the kernel wrote {side} of its global {data['name']}"
        case Failure.UNRECORDED_MEMORY:
            more = ", and this record points into the heap" if data["kind"] == "heap" else ""
            yield f"it cannot be verified: {data['hazard']}{more}"
        case Failure.LAX_TOLERANCE:
            result = "zeros" if data["admits_zeros"] else "leaving it as it was"
            yield (
                f"{data['array']} differs from the record, and its tolerance is so wide that "
                f"{result} would pass too"
            )
        case Failure.REMEMBERS:
            verb = "depends" if data["is_certain"] else "may depend"
            yield f"its result {verb} on what an earlier launch left in {data['name']}"
            yield "not all inputs could be changed, to show that this is kept up to date"
        case Hint.OTHER_COMPILER_OPTIONS:
            known = "the source is as it was recorded, so"
            start = known if data["is_certain"] else "if the source is as it was recorded,"
            yield (
                f"{start} the compiler's options probably differ from the program's, as with "
                "--use_fast_math"
            )
        case Note.NARROWED:
            verb = "faults" if data["faults"] else "differs"
            yield f"its domain is narrower, since it {verb} when {describe_changes(data['when'])}"
        case Note.LEVEL_UNUSED:
            holder = "variant" if data["has_variant"] else "record"
            reason = _in_one_line(data["why"]) or f"the {holder} holds no PTX"
            yield f"its machine code runs and default<O{data['level']}> is unused, since {reason}"
        case Note.REBUILT | Note.NO_REBUILT_KERNEL:
            yield _rebuilding(code, data)
        case Note.FIRST_BAD_PASS:
            yield _first_bad_pass(data)
        case _:
            yield from _filled(code, {"subject": subject, **data})


def statement_of(finding: Finding) -> list[str]:
    """The lines on what is wrong, and where."""
    data = finding.data
    first, *others = _own_lines(finding.code, data)
    if finding.of_baseline and finding.severity is Severity.ERROR:
        first = f"the recorded kernel itself fails: {first}"
    elif "changes" in data and finding.code in _ENDED_BADLY:
        first = f"it matches the record, but when {describe_changes(data['changes'])}, {first}"
    if "assertion" in data:
        others.append(data["assertion"])
    return [first, *others, *input_lines(data.get("changes", ()))]


def advice_on(finding: Finding) -> Iterator[str]:
    if "assumptions" in finding.data:
        words = shlex.join(finding.data["options"])
        yield f"it would pass with {words}, if the program ensures that"
    elif options := finding.data.get("options"):
        yield f"it would pass with {shlex.join(options)}"
    elif policy := finding.data.get("policy"):
        entries = {section: each for section, each in policy.items() if each}
        yield f"it would pass with the compare policy {json.dumps(entries)}"
    elif finding.code in (Failure.RACE, Failure.STRAY_ACCESS):
        yield advice_on_conflict(finding.data)
    elif finding.code in _ADVICE:
        yield _ADVICE[finding.code]


def _waiver(finding: Finding) -> Iterator[str]:
    if ("options" in finding.data and "changes" in finding.data) or "is_cause" in finding.data:
        return
    if finding.code is Failure.CANNOT_CHECK:
        yield f"to do without that check, add --skip-check {finding.check}"
        return
    if (check := finding.check) and not finding.of_baseline and finding.severity is Severity.ERROR:
        yield f"that fails the check `{check}`; only if {_EXCUSES[check]}, add --skip-check {check}"


def _failure_lines(findings: Sequence[Finding]) -> list[str]:
    parts = statement_of, advice_on, _waiver
    return list(dict.fromkeys(line for part in parts for each in findings for line in part(each)))


def describe(*findings: Finding) -> str:
    """All statements come first, then the advice, and last any waiver."""
    return CONTINUATION.join(_failure_lines(findings))


def worded(finding: Finding) -> Finding:
    """With its message and its remedy."""
    return replace(finding, message=describe(finding), remedy=(*finding.data.get("options", ()),))


def describe_outcome(outcome: Outcome) -> str:
    """As `ReplayResult.checks` has it."""
    gaps = ", ".join(describe(each) if each.data else _TEXTS[each.code] for each in outcome.gaps)
    if outcome.state is State.NOT_RUN:
        return f"{outcome.state}: {gaps}"
    return f"{outcome.state}, but for {gaps}" if gaps else str(outcome.state)


def describe_checks(outcomes: Mapping[str, str]) -> str:
    """One line for a result's `checks`, such as "poison, inputs passed; overlap waived"."""
    names: dict[str, list[str]] = {}
    for name, outcome in outcomes.items():
        state, colon, reason = outcome.partition(": ")
        names.setdefault(f"{state} ({reason})" if colon else state, []).append(name)
    return "; ".join(f"{', '.join(each)} {text}" for text, each in names.items())


def describe_slowness(percent: float, allowed: float) -> str:
    return f"it is at least {percent:.1f}% slower, and --fail-slower allows {allowed:g}%"
