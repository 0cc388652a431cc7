"""The conditions that keep a launch's pointers like the recorded ones: in their alignment, and in
which of their arrays overlap.

The footprint does not say through which pointer a byte was reached. So pointers into one buffer
must keep their distances, unless the launch still verifies with one's array moved elsewhere.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mneme._support.extents import from_pairs
from mneme._support.text import listed, shorten
from mneme.arguments.footprint import ArrayMap, Footprint
from mneme.arguments.memory import LaunchMemory
from mneme.binary.signature.model import POINTER_SIZE
from mneme.judge.saving.experiments import Experiments
from mneme.planning.saved import span_of
from mneme.planning.values import Value
from mneme.replacement.model import Aligned, Apart, Condition, Reach, SameAs

#: cudaMalloc promises no more, so any further alignment of a recorded address is chance.
_WIDEST_ALIGNMENT = 256
#: An edit may step over the first elements of a less aligned array, to load the rest as vectors.
_VECTOR_SIZE = 16
#: A pointer may lie this far outside its buffer, as that of an array whose indices start at 1 does.
_NEAR = 4096
#: At most so many arrays are moved. The others keep their distances.
_MOST_MOVES = 32


@dataclass
class _Group:
    """Pointers that must keep their distances, and the addresses that are reached through them."""

    pointers: list[Value]
    start: int
    stop: int


def _aligned(pointer: Value) -> Aligned:
    divisor = min(max(pointer.address & -pointer.address, _VECTOR_SIZE), _WIDEST_ALIGNMENT)
    text = f"{pointer.name} is not null and is aligned to {divisor} bytes"
    if remainder := pointer.address % divisor:
        text = f"{pointer.name} lies {remainder} bytes after a multiple of {divisor}"
    return Aligned(span_of(pointer.part), text, pointer.name, divisor, remainder)


def _distance(pointer: Value, other: Value) -> SameAs:
    text = f"{pointer.name} is {other.name}"
    if distance := pointer.address - other.address:
        side = "after" if distance > 0 else "before"
        text = f"{pointer.name} lies {abs(distance):,} bytes {side} {other.name}"
    return SameAs(span_of(pointer.part), text, span_of(other.part), distance)


class PointerLayout:
    def __init__(self, memory: LaunchMemory, footprint: Footprint, fields: Sequence[Value]) -> None:
        self._table, self._numbering = memory.table, ArrayMap(memory).numbering
        self._touched = footprint.read | footprint.written
        self._ends = self._table.addresses + self._table.sizes
        #: The fields that are pointers into the record, each with its row.
        self.rows = {each: row for each in fields if (row := self._row_of(each)) is not None}

    def _touched_in(self, row: int, start: int, stop: int) -> range:
        """From the first touched byte to the last, as positions. The ends are offsets in a row."""
        extent = from_pairs([(start, stop)]) + self._numbering.starts[row]
        return range(*self._touched.spans(extent)[0].tolist())

    def _touched_of(self, row: int) -> range:
        return self._touched_in(row, 0, int(self._table.sizes[row]))

    def _is_argument(self, pointer: Value) -> bool:
        """Otherwise it lies in a global."""
        return pointer.part.argument < len(self._table.arguments)

    def _row_of(self, value: Value) -> int | None:
        if len(value.data) != POINTER_SIZE or not 0 < value.address < 2**62 or not len(self._table):
            return None
        if value.array and self._touched_of(value.array.row):
            return value.array.row
        if (ending := np.flatnonzero(self._ends == value.address)).size:
            return int(ending[0])
        if not self._is_argument(value):
            return None
        is_field = len(self._table.arguments[value.part.argument]) > POINTER_SIZE
        if is_field and value.spelling == "void*":  # It may be an old address, left in padding.
            return None
        gaps = np.maximum(self._table.addresses - value.address, value.address - self._ends)
        return int(gaps.argmin()) if value.is_pointer and gaps.min() <= _NEAR else None

    def _group(self, pointers: list[Value], row: int, touched: range) -> _Group:
        shift = int(self._table.addresses[row] - self._numbering.starts[row])
        first = pointers[0].address
        ends = (touched.start + shift, touched.stop + shift) if touched else (first, first + 1)
        return _Group(pointers, *ends)

    def _is_ambiguous(self, address: int, row: int) -> bool:
        """Whether pointers with this address might serve to reach, or to end, another's array."""
        return any(
            each.address != address and (own == row or self._ends[own] == address)
            for each, own in self.rows.items()
        )

    def _groups(self, experiments: Experiments) -> list[_Group]:
        by_address: dict[int, list[Value]] = {}
        for pointer in self.rows:
            by_address.setdefault(pointer.address, []).append(pointer)
        groups, moves = [], 0
        for address, pointers in by_address.items():
            row, array = self.rows[pointers[0]], pointers[0].array
            group = self._group(pointers, row, around := self._touched_of(row))
            if self._is_ambiguous(address, row):
                is_movable = array and array.row == row and row < self._table.first_global
                is_movable = is_movable and all(map(self._is_argument, pointers))
                own = self._touched_in(row, array.start, array.stop) if array and is_movable else ()
                parts, moves = tuple(each.part for each in pointers), moves + 1
                if own and moves <= _MOST_MOVES and experiments.can_move(parts, own, around):
                    group = self._group(pointers, row, own)
                else:
                    group.start = min(group.start, self._start_of_buffer_before(address))
            groups.append(group)
        return groups

    def _start_of_buffer_before(self, address: int) -> int:
        """That of a buffer which has a pointer and ends at the address. Else the address itself."""
        rows = [row for row in self.rows.values() if self._ends[row] == address]
        return int(self._table.addresses[rows[0]]) if rows else address

    def conditions(self, experiments: Experiments) -> Iterator[Condition]:
        merged: list[_Group] = []
        for group in sorted(self._groups(experiments), key=lambda each: each.start):
            if merged and group.start < merged[-1].stop:
                merged[-1].pointers += group.pointers
                merged[-1].stop = max(merged[-1].stop, group.stop)
            else:
                merged.append(group)
        position = {pointer: at for at, pointer in enumerate(self.rows)}.__getitem__
        reaches = {}
        for group in sorted(merged, key=lambda each: min(map(position, each.pointers))):
            first, *others = sorted(group.pointers, key=position)
            yield _aligned(first)
            yield from (_distance(each, first) for each in others)
            ends = group.start - first.address, group.stop - first.address
            reaches[first] = Reach(span_of(first.part), *ends)
        if len(reaches) > 1:
            text = f"{shorten(listed([each.name for each in reaches]), 200)} do not overlap"
            yield Apart(span_of(next(iter(reaches)).part), text, tuple(reaches.values()))
