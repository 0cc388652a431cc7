"""What the recorded kernel left on other inputs, kept on the device to judge candidates by."""

from dataclasses import replace

import numpy as np

from mneme.devices.interface import AddressSpace, Device
from mneme.rules.actual import Actual, differing_tiles
from mneme.snapshots.pieces import Bytes, Packing, Pieces, pack
from mneme.snapshots.rule import native_rule
from mneme.snapshots.tiles import TILE_SIZE, plan_of
from mneme.worker.memory.state import ReplayState
from mneme.worker.memory.verdict import Verdict

_SHELF_SIZE, _LARGEST_KEPT, _ALIGNMENT = 96 << 20, 2 << 20, 256


class NoRoomError(Exception):
    """The device has too little memory for the copy."""


class Room:
    """A block of the device's memory, for one use at a time."""

    def __init__(self, space: AddressSpace) -> None:
        self._space, self._block = space, range(0)

    def take(self, size: int) -> int:
        """What it held for its last use may be lost. Raises NoRoomError."""
        if size > len(self._block):
            if size > self._space.free_memory() // 2:
                raise NoRoomError
            size += size // 4  # An outgrown block is not freed, so there should be few.
            self._block = range(start := self._space.allocate(size), start + size)
        return self._block.start


class Shelf:
    """Keeps small results for as long as it has space. The others share one room."""

    def __init__(self, space: AddressSpace) -> None:
        self._space, self._room = space, Room(space)
        self._free: range | None = None
        #: Whether what was taken last stays.
        self.has_kept = False

    def take(self, size: int) -> int:
        """Raises NoRoomError."""
        size += -size % _ALIGNMENT
        if self._free is None and size <= _LARGEST_KEPT:
            total = min(_SHELF_SIZE, self._space.free_memory() // 8)
            self._free = range(start := self._space.allocate(total), start + total)
        self.has_kept = size <= min(_LARGEST_KEPT, len(self._free or ()))
        if not self.has_kept or self._free is None:
            return self._room.take(size)
        start, self._free = self._free.start, self._free[size:]
        return start


class OtherResult:
    """It copies only the tiles that differ from the epilogue. The epilogue serves for the rest."""

    def __init__(
        self, device: Device, room: Room | Shelf, state: ReplayState, verdict: Verdict
    ) -> None:
        """The device holds the result, and `verdict` compares it with the epilogue.

        Raises NoRoomError.
        """
        self._device, self._state = device, state
        regions = state.regions
        self._numbers = differing_tiles(
            state.judge, regions, verdict.summaries, verdict.differences
        )
        tiles = state.judge.tiles[self._numbers]
        addresses = regions.pieces.part(tiles).addresses(state.homes)
        packing = pack(addresses, tiles.sizes)
        #: For each tile, the address of its copy, or 0.
        self._copies = np.zeros(len(state.judge.tiles), np.int64)
        self._copies[self._numbers] = copies = room.take(packing.size) + packing.places
        device.copy(plan_of(addresses, copies, tiles.sizes))
        self._comparing = plan_of(
            copies,
            addresses,
            tiles.sizes,
            rule_numbers=regions.rule_numbers[tiles.owners],
            rules=list(map(native_rule, regions.rules)),
        )
        self._first_tiles = np.searchsorted(state.judge.tiles.owners, np.arange(len(regions) + 1))
        self._judge = state.judge_with(self._read_both)

    def _read_both(self, tiles: Pieces, packing: Packing) -> tuple[Bytes, Bytes]:
        expected, actual = self._state.read_both(tiles, packing)
        in_region = tiles.owners < len(self._state.regions)
        copies = np.zeros(len(tiles), np.int64)
        own = tiles[in_region]
        copies[in_region] = self._copies[self._first_tiles[own.owners] + own.offsets // TILE_SIZE]
        copied = Packing(packing.places[copies != 0], packing.size)
        sizes = tiles.sizes[copies != 0]
        block = self._state.gatherer.read(copies[copies != 0], sizes, copied)
        for place, size in zip(copied.places.tolist(), sizes.tolist(), strict=True):
            expected[place : place + size] = block[place : place + size]
        return expected, actual

    def verify(self) -> Verdict:
        """Compares the device's memory with this result, by the record's rules."""
        summaries = self._state.screen()
        summaries[self._numbers] = self._device.screen(self._comparing)
        return self._state.verdict(summaries, self._judge)

    def examine(self, verdict: Verdict, most: int) -> tuple[Actual, Actual]:
        """For up to `most` bytes: this result beside the epilogue, and the device's beside this."""
        state = self._state
        numbers = differing_tiles(
            self._judge, state.regions, verdict.summaries, verdict.differences
        )
        numbers = numbers[~verdict.within_rules()[numbers]] if not verdict.passed else numbers
        step = -(-int(state.judge.tiles.sizes[numbers].sum()) // most) or 1
        actual, beside_epilogue = (
            Actual.of_tiles(judge, state.regions, numbers[::step], is_complete=step == 1)
            for judge in (self._judge, state.judge)
        )
        return replace(actual, flips=actual.flips ^ beside_epilogue.flips), actual
