"""The memory that a variant gets for `scratch()` and `zeros()`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mneme.devices.interface import AddressSpace, Device, Launch, read_from
from mneme.model.finding import Failure, TrialError
from mneme.worker.memory.alterations import POISONS, fill

_ALIGNMENT, _MARGIN = 256, 4096
_MARGIN_BYTE = 0xFF


class Block(NamedTuple):
    addresses: range
    is_zeroed: bool


class Scratches:
    """Launches never overlap, so all of a record's share this memory."""

    def __init__(self, device: Device, space: AddressSpace) -> None:
        self._device, self._space = device, space
        #: The largest so far, for each position among a launch's blocks.
        self._memory: dict[int, range] = {}
        self._margin = np.full(_MARGIN, _MARGIN_BYTE, np.uint8)

    def take(self, position: int, size: int, *, is_zeroed: bool) -> Block:
        """Raises ValueError."""
        if (needed := size + _MARGIN) > len(self._memory.get(position, ())):
            if needed > self._space.free_memory():
                raise ValueError(f"the device has no room for {size:,} bytes of scratch")
            start = self._space.allocate(needed + _ALIGNMENT)
            start += -start % _ALIGNMENT
            self._memory[position] = range(start, start + needed)
        return Block(self._memory[position][:size], is_zeroed)

    def run(self, launch: Launch, blocks: Sequence[Block], turn: int) -> int:
        """Poisons or clears the blocks first. Clearing counts as part of the launch's time.

        Raises TrialError.
        """
        nanoseconds = 0
        for addresses, is_zeroed in blocks:
            self._device.write(addresses.stop, self._margin)
            if addresses and is_zeroed:
                nanoseconds += self._space.clear(addresses)
            elif addresses:
                fill(self._device, addresses, POISONS[turn])
        nanoseconds += launch()
        for addresses, _ in blocks:
            if (read_from(self._device, addresses.stop, _MARGIN) != _MARGIN_BYTE).any():
                raise TrialError(Failure.WRITE_PAST_WORKSPACE(size=len(addresses)))
        return nanoseconds
