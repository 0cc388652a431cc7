"""Judges actual bytes against expected ones, buffer by buffer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mneme import _core
from mneme._support import progress
from mneme._support.text import counted
from mneme.errors import RecordError
from mneme.snapshots.metadata import Metadata
from mneme.snapshots.policy import ComparePolicy, Region
from mneme.snapshots.snapshot import Bytes, Snapshot, StrPath, as_snapshot

#: The errors of a region, summed up in a row for each tile; see cpp/compare/Screen.hpp.
Summaries: TypeAlias = NDArray[np.float64]
#: Gives some bytes of a region, by their offset and their number.
Read: TypeAlias = Callable[[int, int], Bytes]

TILE_SIZE = _core.tile_size()
#: How much of a region `compare` holds at once.
_WINDOW_SIZE = 256 * TILE_SIZE


@dataclass(frozen=True)
class WorstElement:
    #: In bytes from the buffer's start.
    offset: int
    expected: int | float
    actual: int | float


@dataclass(frozen=True)
class BufferReport:
    """The verdict on one buffer or global."""

    label: str
    address: int
    size: int
    #: With the buffer's tag.
    rule: Metadata
    passed: bool
    #: What the rule's threshold bounds. Infinite for a pair that no threshold admits.
    error: float
    #: Elements over the threshold or, where a sum is over it, all that add to the sum.
    bad_count: int
    first_bad_offset: int | None
    worst: WorstElement | None

    def describe(self) -> str:
        """One sentence on a buffer that did not pass."""
        unit = "byte" if self.rule.builtin.size == 1 else "element"
        text = (
            f"{self.label} has {counted(self.bad_count, f'bad {unit}')}, "
            f"the first at offset {self.first_bad_offset}"
        )
        if not self.rule.is_exact:
            text += f"; the error is {self.error:g}, against {self.rule.describe()}"
        if self.worst:
            text += (
                f"; the worst, at offset {self.worst.offset}, is {self.worst.actual!r} "
                f"where {self.worst.expected!r} was expected"
            )
        return text


@dataclass(frozen=True)
class Comparison:
    buffers: list[BufferReport]
    #: Faults that are no matter of values, such as a missing buffer.
    problems: list[str]

    @property
    def passed(self) -> bool:
        return not self.problems and all(report.passed for report in self.buffers)

    @property
    def error(self) -> str:
        """Why it did not pass. Empty if it did."""
        faults = [report.describe() for report in self.buffers if not report.passed] + self.problems
        more = f" (and {counted(len(faults) - 1, 'more fault')})" if len(faults) > 1 else ""
        return faults[0] + more if faults else ""


def tiles_in(size: int) -> int:
    return -(-size // TILE_SIZE)


def blank_summaries(tiles: int) -> Summaries:
    """A row that is never filled in cannot pass unseen: the verdict looks into its tile."""
    return np.full((tiles, 4), np.inf)


def screen_on_host(plan: _core.TilePlan) -> Summaries:
    summaries = blank_summaries(plan.tiles)
    plan.screen_on_host(summaries)
    return summaries


def shifted(read: Read, start: int) -> Read:
    return lambda offset, size: read(start + offset, size)


def judge(region: Region, summaries: Summaries, expected: Read, actual: Read) -> BufferReport:
    """Reads only the few tiles that the report needs details of."""
    found = _core.draw_verdict(summaries, region.size, region.rule._to_native(), expected, actual)
    worst = found.worst
    return BufferReport(
        region.label,
        region.address,
        region.size,
        region.rule,
        found.passed,
        found.error,
        found.bad_count,
        found.first_bad_offset,
        WorstElement(worst.offset, worst.expected, worst.actual) if worst else None,
    )


def compare_region(region: Region, expected: Read, actual: Read) -> BufferReport:
    parts = [blank_summaries(0)]
    for offset in progress.each("comparing a buffer", range(0, region.size, _WINDOW_SIZE)):
        size = min(_WINDOW_SIZE, region.size - offset)
        first, second = expected(offset, size), actual(offset, size)
        plan = _core.TilePlan()
        plan.add(first.ctypes.data, second.ctypes.data, size, region.rule._to_native())
        parts.append(screen_on_host(plan))
    return judge(region, np.concatenate(parts), expected, actual)


def _shapes(snapshot: Snapshot) -> dict[str | int, int]:
    """The size of each buffer, by address, and of each global, by name."""
    sizes: dict[str | int, int] = {buffer.address: buffer.size for buffer in snapshot.buffers}
    return sizes | {name: variable.size for name, variable in snapshot.globals.items()}


def shape_differences(expected: Snapshot, actual: Snapshot) -> dict[str | int, str]:
    """The buffers, by address, and globals, by name, that the two do not have alike."""
    wanted, found = _shapes(expected), _shapes(actual)
    differences = {}
    for key in wanted | found:
        label = f"global {key}" if isinstance(key, str) else f"buffer at {key:#x}"
        if key not in found or key not in wanted:
            differences[key] = f"{label} is only in {(expected if key in wanted else actual).path}"
        elif wanted[key] != found[key]:
            differences[key] = f"{label} has {found[key]} bytes where {wanted[key]} were expected"
    return differences


def check_belongs(epilogue: Snapshot, prologue: Snapshot) -> None:
    """Raises RecordError unless the two have the same buffers and globals."""
    for difference in shape_differences(prologue, epilogue).values():
        raise RecordError(f"{epilogue.path}: does not belong to its prologue: {difference}")


def compare(
    expected: Snapshot | StrPath, actual: Snapshot | StrPath, policy: StrPath | None = None
) -> Comparison:
    """Compares two snapshots under the rules of `expected`, as a compare policy file changes them.

    Buffers are matched by address and globals by name. Raises InputError for a bad policy.
    """
    expected, actual = as_snapshot(expected), as_snapshot(actual)
    rules = ComparePolicy.load(policy)
    rules.check_against([expected])
    unlike = shape_differences(expected, actual)
    reports = [
        compare_region(
            region,
            shifted(buffer._read, region.within(buffer).start),
            shifted(actual._counterpart(buffer)._read, region.within(buffer).start),
        )
        for buffer in (*expected.buffers, *expected.globals.values())
        if (buffer.address if buffer.name is None else buffer.name) not in unlike
        for region in rules.regions_of(buffer)
    ]
    return Comparison(reports, list(unlike.values()))
