"""Judges actual bytes against expected ones, buffer by buffer."""

from dataclasses import dataclass

from mneme import _core
from mneme.compare_policy import ComparePolicy, Region
from mneme.metadata import Metadata
from mneme.snapshot import Bytes, Snapshot, StrPath, as_snapshot
from mneme.text import counted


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


def read_region(snapshot: Snapshot, region: Region) -> Bytes:
    if region.name is not None:
        return snapshot.globals[region.name]._read(0, region.size)
    buffer = snapshot.buffer(region.address)
    return buffer._read(region.address - buffer.address, region.size)


def judge(region: Region, expected: Bytes, actual: Bytes) -> BufferReport:
    found = _core.compare_bytes(expected, actual, region.rule._to_native())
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
        judge(region, read_region(expected, region), read_region(actual, region))
        for region in rules.regions(expected)
        if (expected.buffer(region.address).address if region.name is None else region.name)
        not in unlike
    ]
    return Comparison(reports, list(unlike.values()))
