"""One launch's result beside the record, to be examined and judged again on the CPU."""

from dataclasses import dataclass, replace

import numpy as np

from mneme._support.dtypes import DType
from mneme._support.extents import Ints
from mneme.arguments.arrays import Array
from mneme.arguments.memory import LaunchMemory, Typing
from mneme.rules.actual import Actual
from mneme.rules.deviation import Deviation, measure
from mneme.rules.noise import Allowance, is_harmless, may_hold_integers, unmeasured
from mneme.rules.policy import ComparePolicy
from mneme.rules.resolution import regions_of, typing_under
from mneme.snapshots.judge import Differences, Judge, failed
from mneme.snapshots.pieces import Bytes, Packing, Pieces
from mneme.snapshots.regions import Regions
from mneme.snapshots.rule import as_rule

#: No more arrays than this are measured.
MOST_ARRAYS = 1024


@dataclass(frozen=True)
class Case:
    policy: ComparePolicy
    memory: LaunchMemory
    actual: Actual
    #: What is expected, if that is not the record's result. It has the same tiles as `actual`.
    other_result: Actual | None = None
    allowance: Allowance = unmeasured

    def admits(self, array: Array, dtype: DType, atol: float) -> bool:
        """Whether that absolute tolerance may be suggested for the array."""
        return is_harmless(self.memory, array, dtype, atol, self.allowance)

    def typing(self, array: Array, regions: Regions) -> Typing:
        """The type by which the array was judged, or else the best that is known."""
        typing = typing_under(self.policy, self.memory, array)
        for rule in map(as_rule, regions.rules_within(array.row, array.start, array.stop)):
            if rule.builtin is not DType.U8 and (rule.builtin, True) != (
                typing.dtype,
                typing.is_sure,
            ):
                return Typing(rule.builtin, rule.guessed, either_half=rule.either_half)
        return typing

    def deviation(self, array: Array, regions: Regions) -> Deviation:
        typing = self.typing(array, regions)
        # If no element differs, the difference is in the bytes after the last whole one.
        for dtype in (typing.dtype, DType.U8):
            found = measure(
                self.memory,
                self.actual,
                array,
                dtype,
                self.other_result,
                self.allowance,
                is_guessed=may_hold_integers(array, typing)
                if self.other_result
                else typing.is_guessed,
            )
            if found.count:
                break
        return found

    def arrays_in(self, regions: Regions, numbers: Ints) -> list[Array]:
        """The first arrays that reach into those regions, and that may differ."""
        found: dict[Array, None] = {}
        pieces = regions.pieces[numbers[:MOST_ARRAYS]]
        for row, offset, size in zip(
            *(each.tolist() for each in vars(pieces).values()), strict=True
        ):
            for array in self.memory.arrays.in_row(row):
                if array.start < offset + size and offset < array.stop:
                    found |= {array: None} if self.actual.extents_in(array).size else {}
        return list(found)

    def deviations(self, regions: Regions, numbers: Ints) -> list[Deviation]:
        """Of the arrays that differ in those regions."""
        found = (self.deviation(array, regions) for array in self.arrays_in(regions, numbers))
        return [each for each in found if each.count][:MOST_ARRAYS]

    def _read_both(self, pieces: Pieces, packing: Packing) -> tuple[Bytes, Bytes]:
        expected, actual = np.empty((2, packing.size), np.uint8)
        self.memory.table.read_into(pieces, packing.places, expected)
        columns = (*vars(pieces).values(), packing.places)
        for row, offset, size, at in zip(*(each.tolist() for each in columns), strict=True):
            actual[at : at + size] = self.actual.apply(row, offset, expected[at : at + size])
        return expected, actual

    def _failures(self, regions: Regions) -> Differences:
        def read(tiles: Pieces, packing: Packing) -> tuple[Bytes, Bytes]:
            return self._read_both(regions.pieces.part(tiles), packing)

        sizes = regions.pieces.sizes
        judge = Judge(regions.addresses, sizes, regions.rule_numbers, regions.rules, read)
        suspects = self.actual.may_differ(self.memory.table, regions.pieces.part(judge.tiles))
        return failed(judge.differences(judge.screen_on_host(suspects)))

    def passes(self, policy: ComparePolicy, only: Array | None = None) -> bool:
        """Whether the result, or just one array of it, would pass under another policy."""
        chosen = np.zeros(len(self.memory.table), bool)
        chosen[only.row if only else self.actual.tiles.owners] = True
        regions = regions_of(policy, self.memory, chosen)
        if only:
            offsets, sizes = regions.pieces.offsets, regions.pieces.sizes
            inside = (offsets < only.stop) & (only.start < offsets + sizes)
            regions = replace(
                regions,
                pieces=regions.pieces[inside],
                addresses=regions.addresses[inside],
                rule_numbers=regions.rule_numbers[inside],
            )
        return not self._failures(regions).size
