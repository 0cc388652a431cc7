"""Overwrites chosen bytes of the restored record with a different pattern in each turn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mneme import _core
from mneme.devices.interface import AddressSpace, Device
from mneme.snapshots.pieces import VECTOR_SIZE, WORD, Bytes, pack
from mneme.snapshots.tiles import TILE_SIZE, plan_of
from mneme.trial.messages import Mask
from mneme.worker.memory.state import TURNS, RegionBytes, ReplayState

#: In a Mask, all bytes of a tile.
WHOLE = -1
_POOL_SIZE = 2 * TILE_SIZE


@dataclass(frozen=True)
class Tile:
    contents: RegionBytes
    #: In the region.
    offset: int

    @property
    def address(self) -> int:
        return self.contents.address + self.offset

    @property
    def size(self) -> int:
        return min(TILE_SIZE, self.contents.region.size - self.offset)

    def before(self) -> Bytes:
        return self.contents.before(self.offset, self.size)

    def expected(self) -> Bytes:
        return self.contents.expected(self.offset, self.size)

    def actual(self) -> Bytes:
        return self.contents.actual(self.offset, self.size)


def tiles_of(state: ReplayState) -> list[Tile]:
    """All tiles of all regions. A tile's number is its place here, as in a verdict's summaries."""
    regions = map(state.bytes_of, range(len(state.regions)))
    return [Tile(each, at) for each in regions for at in range(0, each.region.size, TILE_SIZE)]


def to_bits(chosen: NDArray[np.bool_]) -> int:
    if chosen.all():
        return WHOLE
    return int.from_bytes(np.packbits(chosen, bitorder="little").tobytes(), "little")


def from_bits(bits: int, size: int) -> NDArray[np.bool_]:
    data = (bits & (1 << size) - 1).to_bytes(size // 8 + 1, "little")
    return np.unpackbits(np.frombuffer(data, np.uint8), count=size, bitorder="little").view(bool)


def harsh_patterns() -> list[Bytes]:
    """The first pattern is NaN in every float type and the second is finite.

    So whatever the expected value is, no tolerance admits both.
    """
    return [
        np.full(_POOL_SIZE, 0xFF, np.uint8),
        np.random.default_rng(0).integers(0, 256, _POOL_SIZE, np.uint8) & np.uint8(0xBF),
    ]


def probing_patterns() -> list[Bytes]:
    """Nearby places never get the same two values, so a copy from one to another changes a byte."""
    pairs = np.random.default_rng(0).permutation(1 << 16).astype(np.uint16).view(np.uint8)
    first, second = pairs[::2], pairs[1::2]
    return [np.resize(each[first != second], _POOL_SIZE) for each in (first, second)]


def gentle_patterns() -> list[Bytes]:
    """Words of 0 and words of 1, which are valid indices into most arrays."""
    return [np.full(_POOL_SIZE // WORD, value, np.uint64).view(np.uint8) for value in TURNS]


class Poisoner:
    """Its plans share their memory, so only the last ones that it made are valid."""

    def __init__(
        self, device: Device, space: AddressSpace, tiles: Sequence[Tile], patterns: Sequence[Bytes]
    ) -> None:
        self._device, self._space, self._tiles, self._patterns = device, space, tiles, patterns
        self._pools = space.allocate(len(TURNS) * _POOL_SIZE)
        device.write(self._pools, np.concatenate(patterns))
        self._scratch = range(0)
        self._addresses = np.array([tile.address for tile in tiles], np.int64)
        self._sizes = np.array([tile.size for tile in tiles], np.int64)
        # Each tile gets another part of the pattern. Else a copy between two tiles would not show.
        steps = np.arange(len(tiles)) * 1031 % (TILE_SIZE // VECTOR_SIZE)
        self._starts = steps * VECTOR_SIZE + self._addresses % VECTOR_SIZE

    def pattern(self, number: int, turn: int) -> Bytes:
        return self._patterns[turn][self._starts[number] :][: self._sizes[number]]

    def _scratch_of(self, size: int) -> int:
        if size > len(self._scratch):
            size += len(self._scratch)
            start = self._space.allocate(size)
            self._scratch = range(start, start + size)
        return self._scratch.start

    def plans(self, mask: Mask) -> list[_core.TilePlan]:
        """A plan for each turn. It has one task for each tile of the mask, in the mask's order."""
        numbers = np.array(list(mask), np.int64)
        sources = [self._pools + turn * _POOL_SIZE + self._starts[numbers] for turn in TURNS]
        # A tile that is only partly poisoned needs a source of its own, mixed with the prologue.
        partial = np.flatnonzero([bits != WHOLE for bits in mask.values()])
        packing = pack(self._addresses[numbers[partial]], self._sizes[numbers[partial]])
        scratch = self._scratch_of(len(TURNS) * packing.size)
        for at, place in zip(partial.tolist(), packing.places.tolist(), strict=True):
            number = int(numbers[at])
            tile = self._tiles[number]
            chosen, before = from_bits(mask[number], tile.size), tile.before()
            for turn in TURNS:
                sources[turn][at] = address = scratch + turn * packing.size + place
                self._device.write(address, np.where(chosen, self.pattern(number, turn), before))
        return [plan_of(each, self._addresses[numbers], self._sizes[numbers]) for each in sources]
