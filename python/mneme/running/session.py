"""One run of `mneme run`, from the replacements to the summary."""

import json
import math
import shutil
import signal
import sys
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from mneme import _core
from mneme._support.files import scratch_directory
from mneme.errors import MnemeError
from mneme.recording.messages import Messages
from mneme.recording.options import RecordOptions
from mneme.recording.program import inherited_environment, run_program, with_recorder
from mneme.recording.reports import is_running, read_process_files
from mneme.recording.session import Outcome, finish_records, outcome_of
from mneme.recording.settings import NO_LIMIT, settle
from mneme.recording.superseding import Run
from mneme.recording.survey import Survey
from mneme.records import claims
from mneme.replacement.store import open_replacement
from mneme.running.comparing import Ended, RepeatedInput, comparison_lines, output_lines
from mneme.running.instructions import Target, instructions_for, targets_of
from mneme.running.summary import summarise_kernel, troubles

_SCRATCH = ".mneme-replacing-"
#: Where the samples that fail a check are kept.
_KEPT = "mneme-check-"
#: The statuses of a program that the user has ended, directly or as a shell reports that.
_INTERRUPTED = {
    status
    for each in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
    for status in (-each, 128 + each)
}


@dataclass(frozen=True)
class RunRequest:
    command: Sequence[str]
    #: How many launches of each kernel to check.
    checks: int
    #: In seconds.
    launcher_timeout: float
    #: As in RecordOptions.
    verbosity: int
    #: Prints a recorder's message.
    say: Callable[[str], None]


def _is_in_use(scratch: Path) -> bool:
    """A process that the program has left behind may still have to load its code."""
    return any(map(is_running, read_process_files(scratch / "run", ".report").values()))


def _remove(scratch: Path) -> None:
    if not _is_in_use(scratch):
        shutil.rmtree(scratch, ignore_errors=True)


def _new_scratch() -> Path:
    """In the current directory, which every node of a job can reach. Raises OSError.

    Its name holds this process, so that a later run can remove it if this one is killed.
    """
    prefix = f"{_SCRATCH}{_core.process_name()}."
    with suppress(OSError):
        return _sweep_and_make(Path.cwd(), prefix)
    return _sweep_and_make(Path(tempfile.gettempdir()), prefix)


def _sweep_and_make(directory: Path, prefix: str) -> Path:
    for each in directory.glob(f"{_SCRATCH}*"):
        owner = each.name.removeprefix(_SCRATCH).rpartition(".")[0]
        with suppress(OSError):
            if claims.is_running(owner) is False and not _is_in_use(each):
                shutil.rmtree(each)
    return Path(tempfile.mkdtemp(prefix=prefix, dir=directory))


def _check(
    scratch: Path, targets: Sequence[Target], tallies: dict[str, Any], count: int
) -> tuple[list[list[str]], bool]:
    """Returns the lines on each target, and whether a check has failed.

    If one has, `scratch` becomes a directory of its records. No error hides a mismatch that was
    found before it. Raises InputError and OSError only before the first verdict.
    """
    from mneme.running import checking, sampling  # A run without checks is spared all of replay.

    samples = list(sampling.samples_in(scratch, tallies))
    verdicts, uncovered = [], []
    for number, target in enumerate(targets):
        own = [each for each in samples if each.target == number]
        chosen = sampling.choose(own, count)
        instances = [each.instance for each in chosen]
        verdicts.append(checking.judge(target, instances) if chosen else checking.Verdicts())
        counts = [each[number] for each in tallies.values()]
        uncovered.append(list(sampling.describe_uncovered(own, chosen, counts)))
        if target.cases[0].original.steps:
            uncovered[-1] = ["  not checked: --check samples single launches, and no chain"]
    wrong = [found for each in verdicts for found in each.disagreements]
    kept = scratch.with_name(_KEPT + scratch.name.rpartition(".")[2])
    shown = Path(kept.name) if kept.parent == Path.cwd() else kept
    paths = {each.instance.kernel.path for each in wrong}
    moved = {path: shown / path.relative_to(scratch) for path in paths}
    try:
        if wrong:
            checking.keep_only(scratch, wrong)
            shutil.rmtree(scratch / "run", ignore_errors=True)
            scratch.rename(kept)
    except (MnemeError, OSError) as error:
        warnings.warn(f"the launches that failed the check cannot be kept: {error}", stacklevel=2)
        moved = {}
    lines = [
        [*checking.describe(verdict, target, moved), *rest]
        for verdict, target, rest in zip(verdicts, targets, uncovered, strict=True)
    ]
    return lines, bool(wrong)


class _Recorded:
    """One run of the program with the recorder, in a scratch directory of its own."""

    def __init__(
        self, scratch: Path, asked: RunRequest, targets: Sequence[Target], *, is_timed: bool
    ) -> None:
        """Without `targets`, the recorder only times the kernels. Raises OSError."""
        self.scratch, self.directory, self._asked = scratch, scratch / "run", asked
        self.run = Run(uuid.uuid4().hex, time.time(), frozenset())
        # The recorder spaces its samples itself, so its own limit is set out of reach.
        options = RecordOptions(
            scratch,
            max_records=str(NO_LIMIT) if targets else None,
            hooks=bool(asked.checks),
            ranks="all",
            keep_repeats=True,
            survey=not targets,
            verbosity=min(asked.verbosity, 1),
        )
        self.settings = settle(options, {})
        self.directory.mkdir(parents=True)
        self._messages = Messages(self.directory, asked.say)
        config = self.settings.for_recorder(self.run) | {
            "replacements": [instructions_for(e, n, self.directory) for n, e in enumerate(targets)],
            "samples": asked.checks,
            "launcher_timeout_ms": math.ceil(1000 * asked.launcher_timeout),
            "times_kernels": is_timed,
        }
        (self.directory / "config").write_text(json.dumps(config))

    def execute(self, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> Ended:
        command, hooks = self._asked.command, self.settings.options.hooks
        injected = with_recorder(
            command, inherited_environment(), self.directory / "config", hooks=hooks
        )
        started = time.perf_counter_ns()
        status = run_program(
            command, injected, self._messages.print_beside_program, stdin=stdin, stdout=stdout
        )
        taken = time.perf_counter_ns() - started
        self._messages.print_new()
        return Ended(status, taken, Survey.read(self.directory))


def _outcome(
    recorded: _Recorded, status: int, asked: RunRequest, targets: Sequence[Target]
) -> Outcome:
    scratch, run_directory, checks = recorded.scratch, recorded.directory, asked.checks
    reports = list(read_process_files(run_directory, ".report").values())
    tallies = read_process_files(run_directory, ".replaced")
    summary, checked, has_failed = [], [list[str]()] * len(targets), False
    if checks and reports and scratch.is_dir():
        try:
            finish_records(recorded.settings, recorded.run, reports)
            checked, has_failed = _check(scratch, targets, tallies, checks)
        except (MnemeError, OSError) as error:
            summary.append(f"the samples could not be checked: {error}")
    counts = [[each[number] for each in tallies.values()] for number in range(len(targets))]
    seen = {
        target.kernel
        for target, own in zip(targets, counts, strict=True)
        if any(each["replaced"] or each["left_alone"] for each in own)
    }
    for target, own, lines in zip(targets, counts, checked, strict=True):
        summary += summarise_kernel(target, own, asked.command, was_seen=target.kernel in seen)
        summary += lines
    has_failed |= any(each["broken"] for own in counts for each in own)
    outcome = outcome_of(status or int(has_failed), [*summary, *troubles(reports)])
    return replace(outcome, has_failed_check=has_failed)


def _compare(
    alone: _Recorded, replacing: _Recorded, asked: RunRequest, targets: Sequence[Target]
) -> Outcome:
    """The output of the second run is passed on when that has ended."""
    with (
        scratch_directory() as kept,
        (kept / "1").open("w+b") as old,
        (kept / "2").open("w+b") as new,
    ):
        given = RepeatedInput(kept / "input")
        with given.for_run() as stdin:
            first = alone.execute(stdin, old)
        if first.status in _INTERRUPTED:
            _pass_on(old)
            return outcome_of(first.status, ["the run alone was interrupted, so no other follows"])
        with given.for_run() as stdin:
            second = replacing.execute(stdin, new)
        _pass_on(new)
        old.seek(0)
        new.seek(0)
        lines = [*comparison_lines(first, second, targets), *output_lines(old, new)]
    outcome = _outcome(replacing, second.status, asked, targets)
    return replace(outcome, summary=[*outcome.summary, *lines])


def _pass_on(output: IO[bytes]) -> None:
    output.seek(0)
    shutil.copyfileobj(output, sys.stdout.buffer)
    sys.stdout.flush()


def run(asked: RunRequest, directories: Sequence[Path], *, compares: bool = False) -> Outcome:
    """Raises InputError, and only before the program starts."""
    replacements = list(map(open_replacement, directories))
    if not all(case.original.is_guarded for each in replacements for case in each.manifest.cases):
        from mneme.running.upgrading import with_conditions  # It imports all of replay.

        replacements = [with_conditions(each, asked.say) for each in replacements]
    targets = targets_of(replacements)
    with ExitStack() as stack:
        try:
            stack.callback(_remove, scratch := _new_scratch())
            replacing = _Recorded(scratch, asked, targets, is_timed=compares)
            alone = _Recorded(scratch / "alone", asked, (), is_timed=True) if compares else None
        except OSError as error:
            problem = f"cannot write a scratch directory: {error.strerror}"
            warnings.warn(f"{problem}; the original kernels run", stacklevel=2)
            status = run_program(asked.command, inherited_environment())
            return outcome_of(status, ["replaced nothing"])
        if alone:
            return _compare(alone, replacing, asked, targets)
        return _outcome(replacing, replacing.execute().status, asked, targets)
