"""Rewrites pointers to globals, which unlike allocations move from one process to the next."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from mneme.snapshot import Bytes

WORD = 8
#: Words examined at once, which bounds the temporary arrays.
_BATCH = 1 << 20


@dataclass(frozen=True)
class Move:
    old_address: int
    size: int
    new_address: int


class Relocation:
    def __init__(self, moves: Sequence[Move], buffer_addresses: Collection[int]) -> None:
        moves = sorted(moves, key=lambda move: move.old_address)
        self._old = np.array([move.old_address for move in moves], np.uint64)
        self._new = np.array([move.new_address for move in moves], np.uint64)
        # A pointer one past a global's end moves with it, unless something else starts there.
        self._reach = np.array(
            [move.size - (move.old_address + move.size in buffer_addresses) for move in moves],
            np.uint64,
        )

    def apply(self, data: Bytes, address: int | None) -> None:
        """Changes `data` in place.

        In a buffer, whose `address` is given, only aligned words count. Arguments and globals may
        be packed, so there a word counts at any offset. The recorder follows the same words.
        """
        if not self._old.size:
            return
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
