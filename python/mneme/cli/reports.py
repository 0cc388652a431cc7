"""How verdicts are shown, by `replay`, `compare` and `demo` alike."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from mneme._support.dtypes import format_value
from mneme._support.text import (
    CONTINUATION,
    counted,
    format_dimensions,
    format_size,
    format_time,
    listed,
)
from mneme.binary.names import short_name
from mneme.cli import output
from mneme.cli.descriptions import print_steps
from mneme.model.checks import not_run
from mneme.model.config import Config, shape_under
from mneme.model.finding import Check, Gap
from mneme.model.replayed import Replayed
from mneme.model.result import ReplayResult
from mneme.records.model import shape_of
from mneme.report.differences import format_count
from mneme.report.domains import describe_verdict
from mneme.report.sentences import describe_checks, describe_outcome
from mneme.rules.mismatch import ArrayMismatch, Cause, Mismatch, PolicyJson
from mneme.snapshots.metadata import Metadata
from mneme.snapshots.reports import BufferReport
from mneme.snapshots.rule import as_rule

#: A replay's table has at most this many rows. Buffers that failed come first.
_MOST_BUFFERS = 20
_UNSANITIZED = describe_outcome(not_run(Gap.NOT_ASKED()))


def print_buffers(reports: Sequence[BufferReport]) -> None:
    def worst(report: BufferReport) -> str:
        element = report.worst
        if element is None:
            return ""
        dtype = report.rule.builtin
        expected, actual = (
            format_value(each, dtype) for each in (element.expected, element.actual)
        )
        return f"offset {element.offset}: expected {expected}, got {actual}"

    def error(report: BufferReport) -> str:
        is_share = as_rule(report.rule).rtol is not None
        return f"{report.error:.2g} x tolerance" if is_share else f"{report.error:g}"

    if reports:
        output.print_table(
            ("Buffer", "Rule", "Error", "Bad", "Worst element", "Verdict"),
            (
                (
                    report.place or report.label.removeprefix("buffer ").removeprefix("at "),
                    report.rule.describe(),
                    error(report),
                    report.bad_count,
                    worst(report),
                    "pass" if report.passed else "FAIL",
                )
                for report in reports
            ),
        )


def _print_rest(count: int, noun: str) -> None:
    if count > _MOST_BUFFERS:
        rest = counted(count - _MOST_BUFFERS, f"more {noun}")
        output.print_line(f"and {rest}, which --format json lists")


def _looks(array: ArrayMismatch) -> str:
    if array.is_doubtful and not array.cause:
        return "perhaps rounding"
    if array.is_imprecise and not array.cause:
        return Cause.PRECISION
    return array.cause or ("rounding" if array.is_rounding else "a bug")


def print_mismatch(mismatch: Mismatch | None) -> None:
    """The error describes only the first array, so several get a table."""
    if mismatch and len(mismatch.arrays) > 1:
        output.print_table(
            ("Array", "Type", "Differing", "Absolute", "Relative", "ULP", "Looks like"),
            (
                (
                    each.name,
                    each.dtype + (" (guessed)" if each.guessed else ""),
                    f"{each.differing:,}",
                    f"{each.max_absolute_error:.3g}",
                    f"{each.max_relative_error:.3g}",
                    None if each.max_ulp_error is None else format_count(each.max_ulp_error),
                    _looks(each),
                )
                for each in mismatch.arrays[:_MOST_BUFFERS]
            ),
        )
        _print_rest(len(mismatch.arrays), "array")


def _print_policy(policy: PolicyJson) -> None:
    import yaml

    output.print_line("# For --compare-policy.")
    used = {section: entries for section, entries in policy.items() if entries}
    for line in yaml.safe_dump(used, default_flow_style=None, sort_keys=False).splitlines():
        output.print_line(line)


def _measurements(result: ReplayResult) -> Iterator[str]:
    if result.median_time is not None:
        launches = counted(len(result.exec_time) - result.warm_ups, "launch")
        text = f"{format_time(result.median_time)}, the median of {launches} on {result.device}"
        text += f", {result.l2} L2" if result.l2 else ""
        yield text + (f", noise {result.noise:.1%}" if result.noise is not None else "")
    if result.host_time and result.host_time > (result.median_time or 0):
        yield f"the launcher takes longer on the host: {format_time(result.host_time)}"
    if result.speedup:
        recorded = format_time(result.baseline_median or 0)
        yield f"speed-up {result.speedup.describe()}; the recorded kernel takes {recorded}"
    yield result.explanation
    if result.program_time is not None and result.median_time is not None:
        yield f"the recorded launch took {format_time(result.program_time)} in the program"
    if result.reg_usage is not None:
        spills = None if result.spill_bytes is None else f"{result.spill_bytes} B spilled"
        occupancy = None if result.occupancy is None else f"occupancy {result.occupancy:.0%}"
        local = f"{format_size(result.local_mem_usage or 0)} local"
        shared = f"{format_size(result.shared_mem_usage or 0)} shared"
        yield ", ".join(
            filter(None, (counted(result.reg_usage, "register"), spills, local, shared, occupancy))
        )
    if result.opt_time is not None:
        steps = {"opt": result.opt_time, "llc": result.llc_time, "ptxas": result.ptxas_time}
        times = ", ".join(
            f"{name} {format_time(1e9 * (each or 0))}" for name, each in steps.items()
        )
        yield f"compiled to {format_size(result.obj_size or 0)} by {times}"
    if result.poisoned_bytes:
        yield f"{format_size(result.poisoned_bytes)} of output poisoned"


def saved_lines(replacement: Path, conditions: Sequence[str]) -> list[str]:
    return [f"saved in {replacement}, for these launches:", *(f"  {each}" for each in conditions)]


def run_command(replacement: Path) -> str:
    """The command that runs a program with the replacement."""
    return f"mneme run --use {shlex.quote(str(replacement))} -- CMD..."


def _launch_of(replayed: Replayed) -> str:
    if not (instance := replayed.instance):
        return ""
    if replayed.variant and not replayed.result.shape:
        return f"id {instance.id}"
    if instance.steps and not replayed.variant:
        return f"{counted(len(instance.steps), 'step')}, id {instance.id}"
    shape = replayed.result.shape or shape_under(replayed.config, shape_of(instance))
    grid, block = map(format_dimensions, shape[:2])
    return f"grid {grid}, block {block}, id {instance.id}"


def print_replay(replayed: Replayed) -> None:
    instance, result, domain = replayed.instance, replayed.result, replayed.result.domain
    subject = short_name(instance.kernel.demangled_name) if instance else replayed.record
    output.print_line(describe_verdict(subject, result))
    follows = (
        f"the program may launch it with {listed(domain.launch)}"
        if domain and domain.launch
        else ""
    )
    is_candidate = replayed.variant or replayed.config != Config()
    was_checked = result.executed and (
        is_candidate or result.checks[Check.SANITIZE] != _UNSANITIZED
    )
    checks = f"checks: {describe_checks(result.checks)}" if was_checked else ""
    error = result.error.split(CONTINUATION)
    error = error[:1] if replayed.exit_status > 1 else error  # Then all of it follows on stderr.
    details = _launch_of(replayed), follows, *_measurements(result), checks, *result.notes
    for line in filter(None, (*error, replayed.too_slow, *details)):
        output.print_line(f"  {line}")
    if instance and result.step_times:
        print_steps(instance.steps, result.step_times)
    # The error says more of a mismatch than a row on its bytes would.
    notable = [each for each in result.buffers if each.rule != Metadata()]
    # An array may have several regions, of which those that are identical need no row.
    telling = {each.place for each in notable if each.place and each.error}
    notable = [each for each in notable if each.error or each.place not in telling]
    if len(notable) > _MOST_BUFFERS:
        notable.sort(key=lambda each: each.passed)
    print_buffers(notable[:_MOST_BUFFERS])
    _print_rest(len(notable), "buffer")
    print_mismatch(result.mismatch)
    if result.nondeterminism and result.nondeterminism.policy:
        _print_policy(result.nondeterminism.policy)
