"""A launch's footprint: the bytes that it reads, and the bytes that it writes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mneme._support.extents import Extents, Ints, cut_at, from_pairs, sizes_of
from mneme.arguments.arrays import Array
from mneme.arguments.memory import LaunchMemory
from mneme.snapshots.byte_set import ByteSet, Numbering
from mneme.snapshots.pieces import Bytes


@dataclass(frozen=True, eq=False)
class Footprint:
    #: Bytes that the launch reads before it writes them. Unless it `is_traced`, this includes all
    #: bytes that were not shown to be unread.
    read: ByteSet
    written: ByteSet
    is_traced: bool
    #: The labels of arrays in which the launch may write more than `written` holds.
    unaccounted: tuple[str, ...] = ()

    @cached_property
    def outputs(self) -> ByteSet:
        """What the launch writes without reading it first."""
        return self.written - self.read

    @cached_property
    def updated(self) -> ByteSet:
        """What the launch reads, and then writes."""
        return self.written & self.read


@dataclass(frozen=True)
class ArrayUse:
    """What a launch does with one array, in bytes."""

    #: The array's place, or else its buffer's label.
    name: str
    size: int
    read: int
    written: int


class ArrayMap:
    """The positions of all of a launch's arrays, with no Python object for each."""

    def __init__(self, memory: LaunchMemory) -> None:
        self._memory = memory
        self.numbering = numbering = Numbering(memory.table)
        rows, offsets = from_pairs((each.row, each.start) for each in memory.arrays.targets).T
        #: Of each array, ascending.
        self.extents = cut_at(numbering.extents, numbering.starts[rows] + offsets)
        self.rows = numbering.pieces_of(self.extents).owners

    def __getitem__(self, number: int) -> Array:
        row = int(self.rows[number])
        return self._memory.arrays.at(row, self.extents[number, 0] - self.numbering.starts[row])

    def number_at(self, position: int) -> int:
        return int(np.searchsorted(self.extents[:, 0], position, side="right")) - 1

    def element_at(self, position: int) -> str:
        """Such as "out[12]"."""
        number = self.number_at(position)
        array = self[number]
        index = (position - self.extents[number, 0]) // self._memory.typing(array).dtype.size
        return array.element_name(index)

    def first_of(self, found: ByteSet) -> str:
        """The element that holds the first member."""
        return self.element_at(int(found.members(np.zeros(1, np.int64))[0]))

    def read_before(self, start: int, stop: int) -> Bytes:
        """What the prologue holds at these positions of one array."""
        row = int(self.rows[self.number_at(start)])
        return self._memory.read_before(row, start - self.numbering.starts[row], stop - start)

    def largest(self, sizes: Ints, most: int) -> list[int]:
        """The numbers of the arrays that have the largest of these sizes, apart from zeros."""
        numbers = np.argsort(-sizes, kind="stable")[:most]
        return sorted(numbers[sizes[numbers] > 0].tolist())

    def spans(self, found: ByteSet) -> Extents:
        """For each array that has members, from its first to its last."""
        spans = found.spans(self.extents)
        return spans[sizes_of(spans) > 0]

    def uses(self, footprint: Footprint) -> list[ArrayUse]:
        """Of the arrays that the launch touches."""
        read, written = (each.counts(self.extents) for each in (footprint.read, footprint.written))
        arrays = {number: self[number] for number in np.flatnonzero(read + written).tolist()}
        return [
            ArrayUse(array.label, array.size, int(read[number]), int(written[number]))
            for number, array in arrays.items()
        ]
