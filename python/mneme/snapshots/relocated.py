"""Recorded bytes, as this process needs them."""

from functools import cached_property

import numpy as np

from mneme.snapshots.relocation import WORD, Relocation
from mneme.snapshots.snapshot import Buffer, Bytes


class Source:
    """A buffer or a global, with its pointers to globals rewritten. Any thread may read it."""

    def __init__(self, buffer: Buffer, relocation: Relocation) -> None:
        self._buffer = buffer
        self._relocation = relocation
        self.size = buffer.size
        #: The offsets of the pointers to globals, in what has been read so far.
        self.pointers: set[int] = set()

    @cached_property
    def _whole_global(self) -> Bytes:
        data = self._buffer._read(0, self.size)
        self.pointers.update(self._relocation.apply(data, None))
        return data

    def _widened(self, part: range) -> range:
        """Out to the ends of the words that it cuts."""
        address = self._buffer.address
        return range(
            max(part.start - (address + part.start) % WORD, 0),
            min(part.stop + -(address + part.stop) % WORD, self.size),
        )

    def read_into(self, offset: int, data: Bytes) -> None:
        """Raises SnapshotError."""
        part = range(offset, offset + data.size)
        if self._buffer.name is not None:
            data[:] = self._whole_global[part.start : part.stop]
        elif (wide := self._widened(part)) != part:
            data[:] = self.read(wide.start, len(wide))[offset - wide.start :][: data.size]
        else:
            self._buffer._read_into(offset, data)
            found = self._relocation.apply(data, self._buffer.address + offset)
            self.pointers.update([offset + each for each in found])

    def read(self, offset: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        self.read_into(offset, data)
        return data

    def non_zeros(self) -> list[range]:
        """The offsets outside which it is known to hold zeros."""
        if self._buffer.name is not None:
            return [range(self.size)]
        found = self._buffer._native.non_zeros()
        return [self._widened(range(offset, offset + size)) for offset, size in found]

    def changes_from(self, before: "Source") -> list[range]:
        """The offsets outside which the two are known to be equal."""
        changes = self._buffer._native.changes_from(before._buffer._native)
        if changes and self._buffer.name is not None:
            return [range(self.size)]
        return [self._widened(range(offset, offset + size)) for offset, size in changes]
