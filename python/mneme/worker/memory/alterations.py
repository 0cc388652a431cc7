"""Changes to the restored record, which make other inputs for one launch.

cpp/replay/Alteration.hpp says what each action does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mneme._support.dtypes import DType
from mneme._support.extents import Extents, Ints, intersect
from mneme.devices.interface import TASK, Action, AddressSpace, Device, Tasks
from mneme.model.finding import Check
from mneme.model.problem import Problem
from mneme.snapshots.byte_set import BITMAP_SIZE, FULL, PAGE_SIZE, ByteSet, Numbering
from mneme.snapshots.metadata import native_dtype
from mneme.snapshots.pieces import Pieces


class Pattern(NamedTuple):
    #: Eight bytes that repeat, or the seed of random ones.
    bits: int
    is_random: bool = False


#: For each turn. The first is NaN in every float type and the second is finite, so no tolerance
#: admits both.
POISONS = (Pattern(2**64 - 1), Pattern(1, is_random=True))


class Alterations:
    """Tasks for a device. They name bytes by their position, wherever a kernel has its globals."""

    def __init__(self, device: Device, numbering: Numbering, tasks: Tasks) -> None:
        self._device, self._tasks = device, tasks
        starts = tasks["position"]
        self._pieces: Pieces = numbering.pieces_of(np.stack([starts, starts + tasks["size"]], 1))
        #: By the identity of an array of homes, which is kept so that no other gets that identity.
        self._placed: dict[int, tuple[Ints, Tasks]] = {}

    def apply(self, homes: Ints) -> None:
        if id(homes) not in self._placed:
            tasks = self._tasks.copy()
            tasks["target"] = self._pieces.addresses(homes)
            self._placed[id(homes)] = homes, tasks
        self._device.alter(self._placed[id(homes)][1])


class Alterer:
    """Makes the alterations of one record."""

    def __init__(self, device: Device, space: AddressSpace, numbering: Numbering) -> None:
        self._device, self._space, self._numbering = device, space, numbering
        #: Where the bitmaps of each set are on the device.
        self._uploads: dict[ByteSet, int] = {}

    def _bitmaps_of(self, chosen: ByteSet) -> int:
        if chosen not in self._uploads:
            data = np.frombuffer(b"".join(chosen.bitmaps), np.uint8)
            self._uploads[chosen] = self._space.allocate(data.size)
            self._device.write(self._uploads[chosen], data)
        return self._uploads[chosen]

    def tasks(
        self,
        action: Action,
        chosen: ByteSet,
        pattern: Pattern = POISONS[0],
        *,
        within: Extents | None = None,
        dtype: DType = DType.U8,
    ) -> Tasks:
        cells = self._numbering.cells
        cells = cells if within is None else intersect(within, cells)
        bitmaps = chosen.pages[cells[:, 0] // PAGE_SIZE]
        cells, bitmaps = cells[bitmaps > 0], bitmaps[bitmaps > 0]
        tasks = np.zeros(len(cells), TASK)
        tasks["position"], tasks["size"] = cells[:, 0], cells[:, 1] - cells[:, 0]
        if (is_partial := bitmaps != FULL).any():
            tasks["mask"] = (self._bitmaps_of(chosen) + bitmaps * BITMAP_SIZE) * is_partial
        tasks["action"], tasks["type"] = action, native_dtype(dtype)
        tasks["pattern"], tasks["is_random"] = pattern
        return tasks

    def of(self, tasks: Sequence[Tasks]) -> Alterations:
        """No two of the tasks may change one byte."""
        return Alterations(
            self._device, self._numbering, np.concatenate([np.zeros(0, TASK), *tasks])
        )

    def poisoning(
        self,
        outputs: ByteSet,
        untouched: ByteSet,
        patterns: Sequence[Pattern] = POISONS,
        *,
        in_private_memory: bool = False,
    ) -> Problem:
        """Overwrites `outputs` before the launch, and flips `untouched` before it and after it.

        An untouched byte so gets its value back, unless the kernel writes it. Then it ends up
        wrong, even if the kernel wrote the very value that the record has there.
        """
        fills = [self.tasks(Action.FILL, outputs, each) for each in patterns]
        flips = [self.tasks(Action.FLIP, untouched, each) for each in patterns]
        undoing = [self.of([each]) for each in flips]
        return Problem(
            Check.POISON,
            [(self.of([fill]), flip) for fill, flip in zip(fills, undoing, strict=True)],
            [(each,) for each in undoing],
            in_private_memory,
        )


def fill(device: Device, addresses: range, pattern: Pattern) -> None:
    task = np.zeros(1, TASK)
    task["action"], task["target"], task["size"] = Action.FILL, addresses.start, len(addresses)
    task["pattern"], task["is_random"] = pattern
    device.alter(task)
