"""Overwrites chosen bytes of the restored record, in two ways that differ in every byte."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mneme import _core
from mneme.devices.interface import VECTOR_SIZE, Device, aligned_like
from mneme.snapshots.comparison import TILE_SIZE
from mneme.snapshots.relocation import WORD
from mneme.snapshots.snapshot import Bytes
from mneme.trial.messages import Mask
from mneme.worker.memory.state import Checked

WHOLE = -1
TURNS = (0, 1)
_POOL_SIZE = 2 * TILE_SIZE


@dataclass(frozen=True)
class Tile:
    """Its number is its place in a list of all, which is the order of a verdict's summaries."""

    checked: Checked
    #: In the region.
    offset: int

    @property
    def address(self) -> int:
        return self.checked.address + self.offset

    @property
    def size(self) -> int:
        return min(TILE_SIZE, self.checked.region.size - self.offset)

    def before(self) -> Bytes:
        return self.checked.before(self.offset, self.size)

    def expected(self) -> Bytes:
        return self.checked.expected(self.offset, self.size)

    def actual(self) -> Bytes:
        return self.checked.actual(self.offset, self.size)


def tiles_of(regions: Sequence[Checked]) -> list[Tile]:
    return [Tile(each, at) for each in regions for at in range(0, each.region.size, TILE_SIZE)]


def to_bits(chosen: NDArray[np.bool_]) -> int:
    if chosen.all():
        return WHOLE
    return int.from_bytes(np.packbits(chosen, bitorder="little").tobytes(), "little")


def from_bits(bits: int, size: int) -> NDArray[np.bool_]:
    data = (bits & (1 << size) - 1).to_bytes(size // 8 + 1, "little")
    return np.unpackbits(np.frombuffer(data, np.uint8), count=size, bitorder="little").view(bool)


def harsh_patterns() -> list[Bytes]:
    """The first is NaN as any float, and the second finite, so no tolerance admits both."""
    return [
        np.full(_POOL_SIZE, 0xFF, np.uint8),
        np.random.default_rng(0).integers(0, 256, _POOL_SIZE, np.uint8) & np.uint8(0xBF),
    ]


def probing_patterns() -> list[Bytes]:
    """No two near places have the same pair of bytes, so even a copy from one to another shows."""
    pairs = np.random.default_rng(0).permutation(1 << 16).astype(np.uint16).view(np.uint8)
    first, second = pairs[::2], pairs[1::2]
    return [np.resize(each[first != second], _POOL_SIZE) for each in (first, second)]


def gentle_patterns() -> list[Bytes]:
    """Words of 0 and of 1, which are harmless as most indices. They differ only in one byte."""
    return [np.full(_POOL_SIZE // WORD, value, np.uint64).view(np.uint8) for value in TURNS]


class Poisoner:
    """Its plans share their memory, so only the last ones that it made are valid."""

    def __init__(self, device: Device, tiles: Sequence[Tile], patterns: Sequence[Bytes]) -> None:
        self._device, self._tiles, self._patterns = device, tiles, patterns
        self._pools = aligned_like(0, device.allocate(len(TURNS) * _POOL_SIZE + VECTOR_SIZE))
        device.write(self._pools, np.concatenate(patterns))
        self._scratch = range(0)

    def _start(self, number: int) -> int:
        """Each tile has another part of the pattern, or a copy between two would not show."""
        steps = TILE_SIZE // VECTOR_SIZE
        return number * 1031 % steps * VECTOR_SIZE + self._tiles[number].address % VECTOR_SIZE

    def pattern(self, number: int, turn: int) -> Bytes:
        return self._patterns[turn][self._start(number) :][: self._tiles[number].size]

    def _places(self, mask: Mask) -> Iterator[int]:
        partial = [self._tiles[number] for number, bits in mask.items() if bits != WHOLE]
        size = len(TURNS) * sum(tile.size + VECTOR_SIZE for tile in partial)
        if size > len(self._scratch):
            start = self._device.allocate(size + len(self._scratch))
            self._scratch = range(start, start + size + len(self._scratch))
        free = self._scratch.start
        for tile in partial:
            for _ in TURNS:
                free = aligned_like(tile.address, free)
                yield free
                free += tile.size

    def plans(self, mask: Mask) -> list[_core.TilePlan]:
        """For each turn, with one task for each tile of the mask, in its order."""
        plans = [_core.TilePlan() for _ in TURNS]
        places = self._places(mask)
        for number, bits in mask.items():
            tile = self._tiles[number]
            sources = [self._pools + turn * _POOL_SIZE + self._start(number) for turn in TURNS]
            if bits != WHOLE:
                chosen, before = from_bits(bits, tile.size), tile.before()
                for turn in TURNS:
                    sources[turn] = next(places)
                    mixed = np.where(chosen, self.pattern(number, turn), before)
                    self._device.write(sources[turn], mixed)
            for plan, source in zip(plans, sources, strict=True):
                plan.add(source, tile.address, tile.size)
        return plans
