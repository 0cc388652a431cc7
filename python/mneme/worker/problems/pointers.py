"""A launch's pointers, and the problems in which an array lies elsewhere."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from mneme._support.extents import Ints, from_pairs
from mneme.arguments.footprint import Footprint
from mneme.binary.signature.model import POINTER_SIZE
from mneme.devices.interface import Action, Device
from mneme.model.finding import Check
from mneme.model.problem import How, InputChange, Problem
from mneme.planning.values import Value
from mneme.snapshots.tiles import plan_of
from mneme.worker.memory.alterations import POISONS
from mneme.worker.memory.other_result import Room
from mneme.worker.problems.arrays import WHOLE_ARRAY
from mneme.worker.reference import Reference

#: cudaMalloc promises no more, so any further alignment of a recorded address is chance.
WIDEST_ALIGNMENT = 256
#: A pointer may lie this far outside its buffer, as that of an array whose indices start at 1 does.
_NEAR = 4096
#: A moved array has this much room on each side.
_MARGIN = 64 << 10
_MOST_MOVES = 32


class _Copy:
    def __init__(self, device: Device, source: int, target: int, size: int) -> None:
        self._device, self._plan = device, plan_of(source, target, size)

    def apply(self, homes: Ints) -> None:
        self._device.copy(self._plan)


class Pointers:
    def __init__(self, reference: Reference, footprint: Footprint, fields: Sequence[Value]) -> None:
        """The fields are those of the arguments, and perhaps of globals too."""
        self._reference, self._room = reference, Room(reference.space)
        self._table, self._numbering = reference.memory.table, reference.numbering
        self._touched = footprint.read | footprint.written
        self.ends = self._table.addresses + self._table.sizes
        self._spans: dict[tuple[int, int, int], range] = {}
        self._moves: dict[tuple[int, int | None], Problem] = {}
        #: The fields that are pointers into the record, each with its row.
        self.rows = {each: row for each in fields if (row := self._row_of(each)) is not None}
        self.by_address: dict[int, list[Value]] = {}
        for pointer in self.rows:
            self.by_address.setdefault(pointer.address, []).append(pointer)

    def touched_in(self, row: int, start: int, stop: int) -> range:
        """From the first touched byte to the last, as positions. The ends are offsets in a row."""
        if (key := (row, start, stop)) not in self._spans:
            extent = from_pairs([(start, stop)]) + self._numbering.starts[row]
            self._spans[key] = range(*self._touched.spans(extent)[0].tolist())
        return self._spans[key]

    def touched_of(self, row: int) -> range:
        return self.touched_in(row, 0, int(self._table.sizes[row]))

    def _is_argument(self, pointer: Value) -> bool:
        """Otherwise it lies in a global."""
        return pointer.part.argument < len(self._table.arguments)

    def _row_of(self, value: Value) -> int | None:
        if len(value.data) != POINTER_SIZE or not 0 < value.address < 2**62 or not len(self._table):
            return None
        if value.array and self.touched_of(value.array.row):
            return value.array.row
        if (ending := np.flatnonzero(self.ends == value.address)).size:
            return int(ending[0])
        if not self._is_argument(value):
            return None
        is_field = len(self._table.arguments[value.part.argument]) > POINTER_SIZE
        if is_field and value.spelling == "void*":  # It may be an old address, left in padding.
            return None
        gaps = np.maximum(self._table.addresses - value.address, value.address - self.ends)
        return int(gaps.argmin()) if value.is_pointer and gaps.min() <= _NEAR else None

    def address_of(self, row: int, position: int | None = None) -> int:
        """As recorded: that of a position in the row, or else of its start."""
        offset = 0 if position is None else position - int(self._numbering.starts[row])
        return int(self._table.addresses[row]) + offset

    def is_movable(self, address: int) -> bool:
        pointers = self.by_address[address]
        row, array = self.rows[pointers[0]], pointers[0].array
        if not array or array.row != row or row >= self._table.first_global:
            return False
        return all(map(self._is_argument, pointers)) and bool(
            self.touched_in(row, array.start, array.stop)
        )

    def is_declared(self, address: int) -> bool:
        """Otherwise it may be a word of a tensor map, which must not be changed."""
        pointers, arguments = self.by_address[address], self._table.arguments
        return all(map(self._is_argument, pointers)) and all(
            each.spelling != "void*" or len(arguments[each.part.argument]) == POINTER_SIZE
            for each in pointers
        )

    def _moving(self, address: int, remainder: int) -> Problem:
        """Only the array's own bytes are right in the copy, and only the others in the buffer.

        So the result differs if its pointers reach beyond it, or if any other reaches into it.
        """
        reference, numbering, pointers = self._reference, self._numbering, self.by_address[address]
        array, device, alterer = pointers[0].array, reference.device, reference.alterer
        assert array
        first = int(numbering.starts[array.row])
        own = range(first + array.start, first + array.stop)
        own = (
            own if len(own) <= WHOLE_ARRAY else self.touched_in(array.row, array.start, array.stop)
        )
        touched = self.touched_of(array.row)
        around = range(min(own.start, touched.start), max(own.stop, touched.stop))
        home = int(reference.state.homes[array.row]) + around.start - first
        size = len(around) + 2 * _MARGIN + WIDEST_ALIGNMENT
        block = self._room.take(size)
        distance = block + _MARGIN - home
        distance += (remainder - address - distance) % WIDEST_ALIGNMENT
        flip_own, flip_all = (
            alterer.of(
                [
                    alterer.tasks(
                        Action.FLIP, numbering.set_of(from_pairs([(e.start, e.stop)])), POISONS[1]
                    )
                ]
            )
            for e in (own, around)
        )
        start = home + own.start - around.start
        return Problem(
            Check.SIZES,
            arguments={
                e.part: (address + distance).to_bytes(POINTER_SIZE, "little") for e in pointers
            },
            name=f"{pointers[0].name} at {remainder}",
            moves=(flip_own, flip_all, _Copy(device, home, home + distance, len(around)), flip_all),
            moves_back=(_Copy(device, start + distance, start, len(own)),),
            room=range(block, block + size),
        )

    def move(self, address: int, remainder: int | None = None) -> Problem:
        """For a movable one. It keeps its alignment, unless it gets that remainder by the widest.

        Raises NoRoomError.
        """
        if (key := (address, remainder)) not in self._moves:
            problem = self._moving(
                address, address % WIDEST_ALIGNMENT if remainder is None else remainder
            )
            if remainder is not None:
                name, alignment = self.by_address[address][0].name, remainder & -remainder
                change = InputChange(name, How.MISALIGNED, str(alignment or WIDEST_ALIGNMENT))
                problem = replace(problem, changes=(change,))
            self._moves[key] = problem
        return self._moves[key]

    @cached_property
    def movable(self) -> list[int]:
        """The addresses whose arrays are worth moving."""
        return list(filter(self.is_movable, self.by_address))[:_MOST_MOVES]

    def moves(self) -> Iterator[Problem]:
        """One for each declared pointer. Raises NoRoomError."""
        return map(self.move, filter(self.is_declared, self.movable))
