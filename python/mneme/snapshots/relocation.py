"""Rewrites pointers to globals, which unlike allocations move from one process to the next."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mneme.snapshots.snapshot import Bytes

WORD = 8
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


class Relocation:
    def __init__(self, moves: Sequence[Move], buffers: Sequence[range]) -> None:
        """`buffers` are the addresses that stay where they are."""
        moves = sorted(moves, key=lambda move: move.old_address)
        starts = {buffer.start for buffer in buffers}
        ends = sorted([b.stop for b in buffers] + [m.old_address + m.size for m in moves])
        lowest, reach = [], []
        for move in moves:
            # Pointers just outside a global move with it, unless they may mean something else.
            below = bisect.bisect_right(ends, move.old_address)
            room = move.old_address - (ends[below - 1] + 1 if below else 0)
            before = max(min(room, _NEAR_DISTANCE), 0)
            lowest.append((move.old_address - before, move.new_address - before))
            reach.append(before + move.size - (move.old_address + move.size in starts))
        self._old = np.array([old for old, _ in lowest], np.uint64)
        self._new = np.array([new for _, new in lowest], np.uint64)
        self._reach = np.array(reach, np.uint64)

    def apply(self, data: Bytes, address: int | None) -> list[int]:
        """Changes `data` in place, and returns the offsets of the pointers.

        In a buffer, whose `address` is given, only aligned words count. Arguments and globals may
        be packed, so there a word counts at any offset. The recorder follows the same words.
        """
        found: list[int] = []
        if not self._old.size:
            return found
        for skip in range(WORD) if address is None else [-address % WORD]:
            count = max(data.size - skip, 0) // WORD
            words = data[skip : skip + count * WORD].view(np.uint64)
            for start in range(0, count, _BATCH):
                batch = words[start : start + _BATCH]
                near = np.flatnonzero(
                    (batch >= self._old[0]) & (batch <= self._old[-1] + self._reach[-1])
                )
                owner = np.searchsorted(self._old, batch[near], side="right") - 1
                offset = batch[near] - self._old[owner]
                inside = offset <= self._reach[owner]
                batch[near[inside]] = (self._new[owner] + offset)[inside]
                found += ((start + near[inside]) * WORD + skip).tolist()
        return found
