"""Compares two snapshots, buffer by buffer."""

from dataclasses import dataclass, replace

import numpy as np

from mneme.snapshots.judge import Judge
from mneme.snapshots.pieces import Bytes, Packing, Pieces
from mneme.snapshots.policy import ComparePolicy
from mneme.snapshots.reports import (
    BufferReport,
    first_of_faults,
    reports_without_differences,
    with_differences,
)
from mneme.snapshots.snapshot import Snapshot, StrPath, as_snapshot, table_of
from mneme.snapshots.table import shape_differences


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
        return first_of_faults(faults[0], len(faults)) if faults else ""


def compare(
    expected: Snapshot | StrPath, actual: Snapshot | StrPath, policy: StrPath | None = None
) -> Comparison:
    """Compares two snapshots under the rules of `expected`, as a compare policy file changes them.

    Buffers are matched by address and globals by name. Raises InputError for a bad policy.
    """
    wanted, found = table_of(as_snapshot(expected)), table_of(as_snapshot(actual))
    rules = ComparePolicy.load(policy)
    rules.check_against([wanted])
    counterparts = wanted.counterparts_in(found)
    regions = rules.regions_of(wanted, np.append(found.sizes, -1)[counterparts] == wanted.sizes)

    def read(tiles: Pieces, packing: Packing) -> tuple[Bytes, Bytes]:
        pieces = regions.pieces.part(tiles)
        first, second = np.empty((2, packing.size), np.uint8)
        wanted.read_into(pieces, packing.places, first)
        found.read_into(replace(pieces, owners=counterparts[pieces.owners]), packing.places, second)
        return first, second

    judge = Judge(
        regions.addresses, regions.pieces.sizes, regions.rule_numbers, regions.rules, read
    )
    differences = judge.differences(judge.screen_on_host())
    reports = with_differences(reports_without_differences(regions), regions, differences)
    return Comparison(reports, shape_differences(wanted, found))
