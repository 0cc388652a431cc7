"""Measures the recorded kernel's rounding noise, and holds results against it.

rules/noise.py says what the noise is, and cpp/replay/Noise.hpp has the work on each element.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mneme import _core
from mneme._support.dtypes import DType
from mneme._support.extents import Ints
from mneme.arguments.arrays import Array
from mneme.devices.interface import TASK, Action, Tasks, read_from
from mneme.model.problem import Problem
from mneme.rules.noise import Floats, epsilon, noise_factor
from mneme.snapshots.metadata import native_dtype
from mneme.snapshots.pieces import Pieces, cut_up, pack
from mneme.snapshots.tiles import TILE_SIZE, plan_of
from mneme.worker.memory.other_result import Room
from mneme.worker.reference import Reference

_LEVEL_SIZE, _DROPPED_BITS = 2, 48
_TYPE_IS_GUESSED, _EXCUSES_NON_FINITE = 1, 2
_ALIGNMENT = 256
#: Levels that lie further apart than this many elements are read one by one.
_LONGEST_READ = 1 << 20
_UPLOAD_SIZE = 4 << 20


class Result(NamedTuple):
    """A part of an array that the recorded kernel writes, and what is allowed there."""

    array: Array
    dtype: DType
    #: Offsets in the array, of whole elements.
    span: range
    #: Bits that may be an integer's must match exactly.
    is_guessed: bool
    #: So many times the noise are allowed beyond the usual factor, and so much more absolutely.
    more: float = 0
    atol: float = 0
    #: The most that noise may excuse.
    most: float = math.inf


class Nudge(NamedTuple):
    problem: Problem
    #: The share by which it moves the inputs. 0 if it only runs the kernel again.
    share: float
    #: It moves them far, to show which results depend on them strongly.
    is_coarse: bool = False

    def weight_for(self, dtype: DType) -> float:
        """A result of a wider type has only the noise that inputs of its own type would cause."""
        if not dtype.is_float:
            return 0 if self.is_coarse else 1
        return min(epsilon(dtype) / self.share, 1) if self.share else 1


class Noise:
    """That of some results on one problem. It lasts until its room is taken again."""

    def __init__(self, reference: Reference, room: Room, results: Sequence[Result]) -> None:
        """The device holds the recorded kernel's result. Raises NoRoomError."""
        self._reference, self._device, self.results = reference, reference.device, results
        pieces = Pieces(
            *np.array(
                [
                    (each.array.row, each.array.start + each.span.start, len(each.span))
                    for each in results
                ],
                np.int64,
            )
            .reshape(-1, 3)
            .T
        )
        self._pieces, self._sizes = pieces, pieces.sizes
        self._targets = pieces.addresses(reference.state.homes)
        copies = pack(self._targets, pieces.sizes)
        widths = np.array([each.dtype.size for each in results], np.int64)
        levels = pack(np.zeros_like(widths), _LEVEL_SIZE * pieces.sizes // widths)
        tiles = cut_up(pieces.sizes, TILE_SIZE)
        sizes = [size + -size % _ALIGNMENT for size in (copies.size, levels.size, 8 * len(tiles))]
        start = room.take(sum(sizes))
        self._expected, self._levels = start + copies.places, start + sizes[0] + levels.places
        self._owners, self._excesses = tiles.owners, start + sizes[0] + sizes[1]

        tasks = self._tasks = np.zeros(len(tiles), TASK)
        tasks["target"], tasks["size"] = tiles.addresses(self._targets), tiles.sizes
        tasks["expected"] = tiles.addresses(self._expected)
        tasks["noise"] = (
            self._levels[tiles.owners] + _LEVEL_SIZE * tiles.offsets // widths[tiles.owners]
        )
        tasks["result"] = self._excesses + 8 * np.arange(len(tiles))
        tasks["type"] = self._for_tiles(native_dtype(each.dtype) for each in results)
        tasks["pattern"] = self._for_tiles(_TYPE_IS_GUESSED * each.is_guessed for each in results)
        self._weighing = self._doing(Action.WEIGH)
        self._forgetting = self._clearing(self._excesses, sizes[2])
        self._spreading: dict[tuple[float, bool], Tasks] = {}
        self._undoing: dict[bytes, _core.TilePlan] = {}
        self._device.copy(plan_of(self._targets, self._expected, pieces.sizes))
        self._device.alter(self._clearing(start + sizes[0], sizes[1]))

    def _for_tiles(self, values: Iterable[float]) -> NDArray[Any]:
        return np.array(list(values))[self._owners]

    def _doing(self, action: Action) -> Tasks:
        tasks = self._tasks.copy()
        tasks["action"] = action
        return tasks

    @staticmethod
    def _clearing(address: int, size: int) -> Tasks:
        tiles = cut_up(np.array([size]), TILE_SIZE)
        tasks = np.zeros(len(tiles), TASK)
        tasks["action"], tasks["target"], tasks["size"] = (
            Action.FILL,
            address + tiles.offsets,
            tiles.sizes,
        )
        return tasks

    def measure(
        self, nudges: Iterable[Nudge], launch: Callable[[Problem], bool], *, asks_finite: bool
    ) -> None:
        """`launch` runs the recorded kernel with that further change, and says if it ended well.

        Unless it `asks_finite`, nothing is asked where the recorded kernel gives NaN or infinity.
        """
        for nudge in nudges:
            if (key := (nudge.share, nudge.is_coarse)) not in self._spreading:
                tasks = self._spreading[key] = self._doing(Action.SPREAD)
                tasks["factor"] = self._for_tiles(nudge.weight_for(e.dtype) for e in self.results)
                self._spreading[key] = tasks[tasks["factor"] > 0]
            if launch(nudge.problem):
                self._device.alter(self._spreading[key])
        tasks = self._doing(Action.ALLOW)
        tasks["factor"] = self._for_tiles(noise_factor(e.dtype) + e.more for e in self.results)
        tasks["jitter"] = self._for_tiles(each.most for each in self.results)
        tasks["offset"] = self._for_tiles(each.atol for each in self.results)
        tasks["pattern"] |= np.uint64(0 if asks_finite else _EXCUSES_NON_FINITE)
        self._device.alter(tasks)

    def expect_epilogue(self) -> None:
        """In place of the recorded kernel's result here."""
        blocks = cut_up(self._sizes, _UPLOAD_SIZE)
        pieces = self._pieces.part(blocks)
        columns = blocks.addresses(self._expected), pieces.owners, pieces.offsets, pieces.sizes
        for address, *where in zip(*(each.tolist() for each in columns), strict=True):
            self._device.write(address, self._reference.state.after(*where))

    def excuse(self) -> Floats:
        """Gives the expected values to each of the device's results that is within what is allowed.

        Returns the largest error of each, as a share of that.
        """
        self._device.alter(self._forgetting)
        self._device.alter(self._weighing)
        found = read_from(self._device, self._excesses, 8 * self._owners.size).view(np.float64)
        excesses = np.zeros(len(self.results))
        np.maximum.at(excesses, self._owners, found)
        chosen = excesses <= 1
        if (key := chosen.tobytes()) not in self._undoing:
            columns = self._expected, self._targets, self._sizes
            self._undoing[key] = plan_of(*(each[chosen] for each in columns))
        self._device.copy(self._undoing[key])
        return excesses

    def allowed(self, array: Array, dtype: DType, indices: Ints) -> Floats | None:
        """An Allowance. It is None too if one of the elements lies in none of the results."""
        for each, address in zip(self.results, self._levels.tolist(), strict=True):
            offsets = (int(at) * dtype.size for at in indices[[0, -1]])
            if (each.array, each.dtype) == (array, dtype) and all(e in each.span for e in offsets):
                addresses = address + _LEVEL_SIZE * (indices - each.span.start // dtype.size)
                levels = self._read_levels(addresses).astype(np.uint64)
                return (levels << np.uint64(_DROPPED_BITS)).view(np.float64)
        return None

    def _read_levels(self, addresses: Ints) -> NDArray[np.uint16]:
        first, size = int(addresses[0]), int(addresses[-1] - addresses[0]) + _LEVEL_SIZE
        if size <= _LONGEST_READ:
            block, places = read_from(self._device, first, size), addresses - first
        else:
            packing = pack(addresses, sizes := np.full_like(addresses, _LEVEL_SIZE))
            block = self._reference.state.gatherer.read(addresses, sizes, packing)
            places = packing.places
        return np.asarray(block[places[:, None] + np.arange(_LEVEL_SIZE)].view(np.uint16).ravel())
