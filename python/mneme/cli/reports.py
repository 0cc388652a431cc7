"""How verdicts are shown, by `replay`, `compare` and `demo` alike."""

import statistics
from collections.abc import Iterator, Sequence

from mneme._support.text import counted, format_dimensions, format_size, format_time
from mneme.binary.names import short_name
from mneme.cli import output
from mneme.records.model import shape_of
from mneme.replay.replayed import Replayed
from mneme.snapshots.metadata import Metadata
from mneme.snapshots.reports import BufferReport
from mneme.trial.config import shape_under
from mneme.trial.result import Nondeterminism, ReplayResult, Status

#: A replay's table has at most this many rows. Buffers that failed come first.
_MOST_BUFFERS = 20


def print_buffers(reports: Sequence[BufferReport]) -> None:
    def worst(report: BufferReport) -> str:
        element = report.worst
        if element is None:
            return ""
        return f"offset {element.offset}: expected {element.expected!r}, got {element.actual!r}"

    if reports:
        output.print_table(
            ("Buffer", "Rule", "Error", "Bad", "Worst element", "Verdict"),
            (
                (
                    report.label.removeprefix("buffer ").removeprefix("at "),
                    report.rule.describe(),
                    f"{report.error:g}",
                    report.bad_count,
                    worst(report),
                    "pass" if report.passed else "FAIL",
                )
                for report in reports
            ),
        )


def _print_policy(found: Nondeterminism) -> None:
    if not found.policy:
        return
    output.print_line("# For --compare-policy. Types that were not annotated are guesses.")
    output.print_line("Addresses:")
    for key, fields in found.policy["Addresses"].items():
        output.print_line(f"  {key}: {{{', '.join(f'{k}: {v}' for k, v in fields.items())}}}")


def _measurements(result: ReplayResult) -> Iterator[str]:
    if result.median_time is not None:
        launches = counted(len(result.exec_time) - result.warm_ups, "launch")
        text = f"{format_time(result.median_time)}, the median of {launches} on {result.device}"
        text += f", {result.l2} L2" if result.l2 else ""
        yield text + (f", noise {result.noise:.1%}" if result.noise is not None else "")
    if result.speedup:
        recorded = format_time(statistics.median(result.baseline_time[result.warm_ups :]))
        yield f"speed-up {result.speedup.describe()}; the recorded kernel takes {recorded}"
    if result.reg_usage is not None:
        spills = None if result.spill_bytes is None else f"{result.spill_bytes} B spilled"
        occupancy = None if result.occupancy is None else f"occupancy {result.occupancy:.0%}"
        local = f"{format_size(result.local_mem_usage or 0)} local"
        shared = f"{format_size(result.shared_mem_usage or 0)} shared"
        yield ", ".join(
            filter(None, (counted(result.reg_usage, "register"), spills, local, shared, occupancy))
        )
    if result.poisoned_bytes:
        yield f"{format_size(result.poisoned_bytes)} of output poisoned before each launch"


def print_replay(replayed: Replayed) -> None:
    instance, result = replayed.instance, replayed.result
    verdict = "verified" if result.verified else "NOT VERIFIED"
    verdict += ", inconclusive" if result.status is Status.INCONCLUSIVE else ""
    if instance is None:
        output.print_line(f"{verdict}: {replayed.record}")
    else:
        grid, block = map(format_dimensions, shape_under(replayed.config, shape_of(instance))[:2])
        output.print_line(f"{verdict}: {short_name(instance.kernel.demangled_name)}")
        output.print_line(f"  grid {grid}, block {block}, id {instance.id}")
    for line in filter(None, (*_measurements(result), result.error, *result.notes)):
        output.print_line(f"  {line}")
    plain = Metadata()
    notable = [each for each in result.buffers if not each.passed or each.rule != plain]
    if len(notable) > _MOST_BUFFERS:
        notable.sort(key=lambda each: each.passed)
    print_buffers(notable[:_MOST_BUFFERS])
    if more := len(notable[_MOST_BUFFERS:]):
        output.print_line(f"and {counted(more, 'more buffer')}, which --format json lists")
    if result.nondeterminism:
        _print_policy(result.nondeterminism)
