"""The verdict on each buffer, as users see it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mneme._support.extents import Ints
from mneme._support.strict_json import number
from mneme.snapshots.judge import Differences
from mneme.snapshots.metadata import Metadata
from mneme.snapshots.regions import Regions, label_of
from mneme.snapshots.rule import rule_json

_VALUE_TYPES = (np.uint64, np.int64, np.float64)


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
    #: Set where a rule applies to an array that has a place.
    place: str | None = None


def _without_differences(regions: Regions, numbers: Ints) -> list[BufferReport]:
    """What the report on each of these regions is if its bytes are as expected."""
    pieces = regions.pieces[numbers]
    columns = (
        pieces.owners.tolist(),
        pieces.offsets.tolist(),
        regions.addresses[numbers].view(np.uint64).tolist(),
        pieces.sizes.tolist(),
        [regions.rules[each] for each in regions.rule_numbers[numbers].tolist()],
    )
    name_of, place_of = regions.names.get, regions.places.get
    passing = True, 0.0, 0, None, None
    return [
        BufferReport(
            label_of(at, rule.tag, name_of(row)), at, size, rule, *passing, place_of((row, offset))
        )
        for row, offset, at, size, rule in zip(*columns, strict=True)
    ]


def reports_of(regions: Regions, differences: Differences) -> dict[int, BufferReport]:
    """By the number of each region that differs."""
    expected, actual = (
        [differences[field].view(kind).tolist() for kind in _VALUE_TYPES]
        for field in ("expected", "actual")
    )
    reports = {}
    for at, row in enumerate(differences.tolist()):
        region_number, passed, error, bad_count, first_bad, worst_offset, kind, _, _ = row
        region = regions[region_number]
        worst = WorstElement(worst_offset, expected[kind][at], actual[kind][at])
        reports[region_number] = BufferReport(
            region.label,
            region.address,
            region.size,
            region.rule,
            bool(passed),
            error,
            bad_count,
            first_bad if first_bad >= 0 else None,
            worst if worst_offset >= 0 else None,
            region.place,
        )
    return reports


def buffers_json(reports: Iterable[BufferReport]) -> list[dict[str, Any]]:
    return [
        vars(report)
        | {
            "address": hex(report.address),
            "rule": rule_json(report.rule),
            "error": number(report.error),
            "worst": report.worst and {k: number(v) for k, v in vars(report.worst).items()},
            "tag": report.rule.tag,
        }
        for report in reports
    ]


def reports_on(
    regions: Regions, numbers: Iterable[int], differences: Differences
) -> list[BufferReport]:
    """On the regions of these numbers, and on all that differ."""
    differing = reports_of(regions, differences)
    chosen = sorted({*numbers, *differing})
    passing = _without_differences(regions, np.array(chosen, np.int64))
    return [differing.get(number, report) for number, report in zip(chosen, passing, strict=True)]
