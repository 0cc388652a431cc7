"""A snapshot's buffers and globals as columns of numbers, for work on all of them at once."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mneme import _core
from mneme._support.extents import Extents, Ints, extents_of, overlaps
from mneme._support.files import file_errors
from mneme._support.text import decode
from mneme.errors import RecordError
from mneme.snapshots.aliases import NO_ALIASES
from mneme.snapshots.context import NO_CONTEXT
from mneme.snapshots.metadata import metadata_from_native
from mneme.snapshots.pieces import WORD, Bytes, Pieces
from mneme.snapshots.regions import Region


class BufferTable:
    """Has a row for each buffer, in the order of their addresses, and then one for each global."""

    def __init__(self, path: Path, native: _core.Snapshot) -> None:
        self.path, self._native = path, native
        rows, rules = native.entries()
        self.addresses: Ints = rows[:, 0].copy()
        self.sizes: Ints = rows[:, 1].copy()
        self.rule_numbers: Ints = rows[:, 2].copy()
        self.rules = list(map(metadata_from_native, rules))
        names = [decode(each.name) for each in native.globals]
        self.first_global = len(rows) - len(names)
        #: The name of each global, by its row.
        self.names = dict(enumerate(names, self.first_global))
        self.arguments = native.args
        #: A snapshot holds neither, so whoever reads it as part of a record sets them.
        self.aliases, self.context = NO_ALIASES, NO_CONTEXT

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, row: int) -> Region:
        """The whole buffer or global, with its recorded rule."""
        address = int(self.addresses.view(np.uint64)[row])
        rule = self.rules[self.rule_numbers[row]]
        return Region(address, int(self.sizes[row]), rule, self.names.get(row))

    @property
    def buffer_extents(self) -> Extents:
        """The addresses of the buffers that are not empty."""
        addresses, sizes = self.addresses[: self.first_global], self.sizes[: self.first_global]
        return extents_of(addresses[sizes > 0], sizes[sizes > 0])

    def rows_in(self, extents: Extents) -> NDArray[np.intp]:
        """The buffers that share a byte with these addresses, which ascend."""
        rows = np.flatnonzero(self.sizes[: self.first_global] > 0)
        return rows[overlaps(self.buffer_extents, extents)]

    def counterparts_in(self, other: "BufferTable") -> Ints:
        """For each row, the other's row with the same address or name; or -1 if it has none."""
        ours, theirs = (t.addresses[: t.first_global].view(np.uint64) for t in (self, other))
        rows = np.searchsorted(theirs, ours)
        found = rows < np.searchsorted(theirs, ours, side="right")
        by_name = {name: row for row, name in other.names.items()}
        of_globals = np.array([by_name.get(name, -1) for name in self.names.values()], np.int64)
        return np.concatenate([np.where(found, rows, -1), of_globals])

    def whole_words(self, pieces: Pieces) -> Pieces:
        """Widens each piece to the ends of the aligned words that it cuts, within its owner."""
        addresses = pieces.addresses(self.addresses)
        starts = np.maximum(pieces.offsets - addresses % WORD, 0)
        stops = pieces.offsets + pieces.sizes + -(addresses + pieces.sizes) % WORD
        return Pieces(pieces.owners, starts, np.minimum(stops, self.sizes[pieces.owners]) - starts)

    def non_zeros(self) -> Pieces:
        """All other bytes are known to be zeros. This reads none of the bytes."""
        return Pieces(*self._native.non_zeros().T)

    def changes_from(self, before: "BufferTable") -> Pieces:
        """All other bytes are known to be as in `before`, which must have the same shape."""
        counterparts = self.counterparts_in(before)[:, None]
        return Pieces(*self._native.changes_from(before._native, counterparts).T)

    def read_into(self, pieces: Pieces, places: Ints, block: Bytes) -> None:
        """Any thread may call it. Raises SnapshotError if stored bytes are damaged."""
        rows = np.stack([pieces.owners, pieces.offsets, pieces.sizes, places], axis=1)
        with file_errors():
            self._native.gather(rows, block)

    def read(self, row: int, offset: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        self.read_into(Pieces.one(row, offset, size), np.zeros(1, np.int64), data)
        return data


def shape_differences(expected: BufferTable, actual: BufferTable) -> list[str]:
    """A sentence on each buffer or global that only one of them has, or that differs in size."""

    def label(table: BufferTable, row: int) -> str:
        name = table.names.get(row)
        return f"buffer at {table[row].address:#x}" if name is None else f"global {name}"

    counterparts = expected.counterparts_in(actual)
    sizes = np.append(actual.sizes, -1)[counterparts]
    sentences = [
        f"{label(expected, row)} is only in {expected.path}"
        if counterparts[row] < 0
        else f"{label(expected, row)} has {sizes[row]} bytes where {expected.sizes[row]} were "
        "expected"
        for row in np.flatnonzero(sizes != expected.sizes).tolist()
    ]
    extra = np.flatnonzero(actual.counterparts_in(expected) < 0).tolist()
    return sentences + [f"{label(actual, row)} is only in {actual.path}" for row in extra]


def check_belongs(epilogue: BufferTable, prologue: BufferTable) -> None:
    """Raises RecordError unless the two have the same buffers and globals."""
    for difference in shape_differences(prologue, epilogue):
        raise RecordError(f"{epilogue.path}: does not belong to its prologue: {difference}")
