"""Compares two snapshots, buffer by buffer."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mneme._support.text import CONTINUATION
from mneme.arguments.arrays import Bounds, DTypes, Places
from mneme.arguments.memory import LaunchMemory
from mneme.binary.signature.model import Signature
from mneme.errors import SnapshotError
from mneme.model.finding import Failure
from mneme.model.result import finding_of
from mneme.records.model import signature_of
from mneme.records.selection import instance_beside
from mneme.report.sentences import describe
from mneme.rules.actual import Actual
from mneme.rules.case import Case
from mneme.rules.explanation import mismatch_of
from mneme.rules.fit import check_fit
from mneme.rules.mismatch import Mismatch
from mneme.rules.policy import ComparePolicy, policy_of
from mneme.rules.remedies import find_remedies
from mneme.rules.resolution import regions_of
from mneme.snapshots.judge import Judge, failed
from mneme.snapshots.pieces import Bytes, Packing, Pieces
from mneme.snapshots.reports import BufferReport, reports_on
from mneme.snapshots.snapshot import Snapshot, StrPath, as_snapshot, base_of, table_of
from mneme.snapshots.table import BufferTable, shape_differences

_MOST_PROBLEMS = 3


@dataclass(frozen=True)
class Comparison:
    buffers: list[BufferReport]
    #: Faults that are no matter of values, such as a missing buffer.
    problems: list[str]
    #: None unless values differ.
    mismatch: Mismatch | None = None

    @property
    def passed(self) -> bool:
        return not self.problems and all(report.passed for report in self.buffers)

    @property
    def error(self) -> str:
        """Why it did not pass. Empty if it did."""
        if self.mismatch:
            return describe(finding_of(self.mismatch, len(self.problems)))
        if wrong := [report for report in self.buffers if not report.passed]:
            more = len(wrong) - 1 + len(self.problems)
            return describe(Failure.BYTES_DIFFER(buffer=wrong[0], more_faults=more))
        return CONTINUATION.join(self.problems[:_MOST_PROBLEMS])


def _memory_of(expected: Snapshot) -> LaunchMemory:
    """The record beside a snapshot has its signature, and the prologue of an epilogue."""
    instance, before = instance_beside(expected.path), base_of(expected)
    if before is None and instance and instance.prologue_path.name != expected.path.name:
        with suppress(SnapshotError):  # The two snapshots can be compared without it.
            before = instance.prologue
    after, prologue = table_of(expected), table_of(before) if before else None
    if prologue is not None and shape_differences(prologue, after):
        prologue = None
    return LaunchMemory(signature_of(instance) if instance else Signature(), prologue, after)


def compare(
    expected: Snapshot | StrPath,
    actual: Snapshot | StrPath,
    policy: StrPath | None = None,
    *,
    rtol: Bounds = None,
    atol: Bounds = None,
    dtype: DTypes = None,
    ignore: Places = (),
    unordered: Places = (),
) -> Comparison:
    """Compares two snapshots under the rules of `expected`, as the other arguments change them.

    Buffers are matched by address and globals by name. Raises InputError for a bad rule.
    """
    memory, found = _memory_of(as_snapshot(expected)), table_of(as_snapshot(actual))
    return compare_tables(memory, found, policy_of(policy, rtol, atol, dtype, ignore, unordered))


def compare_tables(memory: LaunchMemory, found: BufferTable, rules: ComparePolicy) -> Comparison:
    """`memory` has what is expected. Raises InputError."""
    wanted = memory.table
    check_fit(rules, [memory])
    counterparts = wanted.counterparts_in(found)
    regions = regions_of(rules, memory, np.append(found.sizes, -1)[counterparts] == wanted.sizes)

    def read(tiles: Pieces, packing: Packing) -> tuple[Bytes, Bytes]:
        pieces = regions.pieces.part(tiles)
        first, second = np.empty((2, packing.size), np.uint8)
        wanted.read_into(pieces, packing.places, first)
        found.read_into(replace(pieces, owners=counterparts[pieces.owners]), packing.places, second)
        return first, second

    judge = Judge(
        regions.addresses, regions.pieces.sizes, regions.rule_numbers, regions.rules, read
    )
    summaries = judge.screen_on_host()
    differences, problems = judge.differences(summaries), shape_differences(wanted, found)
    mismatch = None
    if (wrong := failed(differences)["region"]).size:
        case = Case(rules, memory, Actual.gather(judge, regions, summaries, differences))
        if deviations := case.deviations(regions, wrong):
            remedies = find_remedies(case, deviations, (), lambda _: False)
            mismatch = mismatch_of(case, regions, deviations, remedies, may_pass=not problems)
    reports = reports_on(regions, range(len(regions)), differences)
    return Comparison(reports, problems, mismatch)
