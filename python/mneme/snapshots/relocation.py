"""Rewrites pointers to globals, which unlike allocations move from one process to the next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mneme._support.extents import Extents, Ints
from mneme.snapshots.pieces import WORD, Bytes

#: Words examined at once, which bounds the temporary arrays.
_BATCH = 1 << 20
#: How far before a global the base of a one-based array may lie. Further off, a pointer may be to
#: another module's variable, and must fault.
_NEAR_DISTANCE = 64


@dataclass(frozen=True)
class Move:
    old_address: int
    size: int
    new_address: int


def _words_of(data: Bytes) -> NDArray[np.uint64]:
    return data[: data.size - data.size % WORD].view(np.uint64)


class Relocation:
    """It takes the same words for pointers as the recorder does when it looks for memory."""

    def __init__(self, moves: Sequence[Move], buffers: Extents) -> None:
        """`buffers` are the addresses that stay where they are."""
        rows = sorted((move.old_address, move.size, move.new_address) for move in moves)
        old, sizes, new = np.array(rows, np.int64).reshape(-1, 3).T
        # Pointers just outside a global move with it, unless they may mean its neighbour.
        ends = np.sort(np.concatenate([[-1], buffers[:, 1], old + sizes]))
        room = old - ends[np.searchsorted(ends, old, side="right") - 1] - 1
        before = np.clip(room, 0, _NEAR_DISTANCE)
        starts, stops = np.sort(buffers[:, 0]), old + sizes
        ends_at_buffer = np.searchsorted(starts, stops) < np.searchsorted(starts, stops, "right")
        self._old = (old - before).view(np.uint64)
        self._new = (new - before).view(np.uint64)
        self._reach = (before + sizes - ends_at_buffer).view(np.uint64)

    def __bool__(self) -> bool:
        return bool(self._old.size)

    def _is_near(self, words: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return np.asarray((words >= self._old[0]) & (words <= self._old[-1] + self._reach[-1]))

    def _pointers(self, words: NDArray[np.uint64]) -> Iterator[tuple[Ints, NDArray[np.uint64]]]:
        """The numbers of some words that point to globals, and the values that they should have."""
        for start in range(0, words.size if self else 0, _BATCH):
            batch = words[start : start + _BATCH]
            near = np.flatnonzero(self._is_near(batch))
            if not near.size:
                continue
            owner = np.searchsorted(self._old, batch[near], side="right") - 1
            offset = batch[near] - self._old[owner]
            inside = offset <= self._reach[owner]
            yield start + near[inside], (self._new[owner] + offset)[inside]

    def apply_unaligned(self, data: Bytes) -> list[int]:
        """For an argument or a global, which may be packed, so that a word counts at any offset.

        Changes `data` in place, and returns the offsets of the pointers.
        """
        found: list[int] = []
        if not self or data.size < WORD:
            return found
        # A module may have hundreds of small globals, and one look at each rules most of them out.
        overlapping = np.ndarray(data.size - WORD + 1, np.uint64, data.data, strides=(1,))
        if data.size <= _BATCH and not self._is_near(overlapping).any():
            return found
        for skip in range(WORD):
            words = _words_of(data[skip:])
            for numbers, values in self._pointers(words):
                words[numbers] = values
                found += (numbers * WORD + skip).tolist()
        return found

    def apply_aligned(self, block: Bytes, places: Ints, sizes: Ints) -> tuple[Ints, Ints]:
        """For pieces of buffers, in which only whole and aligned words count.

        Changes the pieces in their packed `block`. For each pointer, it returns the number of its
        piece and its offset in that piece.
        """
        found = [np.empty((2, 0), np.int64)]
        words = _words_of(block)
        for numbers, values in self._pointers(words) if places.size else ():
            piece = np.searchsorted(places, numbers * WORD, side="right") - 1
            offset = numbers * WORD - places[piece]
            inside = (piece >= 0) & (offset + WORD <= sizes[piece])
            words[numbers[inside]] = values[inside]
            found.append(np.stack([piece[inside], offset[inside]]))
        pieces, offsets = np.concatenate(found, axis=1)
        return pieces, offsets
