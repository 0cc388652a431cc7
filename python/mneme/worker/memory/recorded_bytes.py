"""A snapshot's bytes as this process needs them, with the pointers to globals rewritten."""

import threading
from collections.abc import Mapping

import numpy as np

from mneme._support.extents import Ints
from mneme.snapshots.pieces import WORD, Bytes, Pieces, pack
from mneme.snapshots.relocation import Relocation
from mneme.snapshots.table import BufferTable


class PointerSpans:
    """For each buffer and global, the span of the pointers to globals that were found in it."""

    def __init__(self, rows: int) -> None:
        self._first = np.full(rows, np.iinfo(np.int64).max)
        self._last = np.full(rows, -1)
        self._lock = threading.Lock()

    def add(self, rows: Ints, offsets: Ints) -> None:
        with self._lock:
            np.minimum.at(self._first, rows, offsets)
            np.maximum.at(self._last, rows, offsets)

    def pieces(self) -> Pieces:
        rows = np.flatnonzero(self._last >= 0)
        return Pieces(rows, self._first[rows], self._last[rows] + WORD - self._first[rows])


class RecordedBytes:
    """Any thread may read. Reads raise SnapshotError if stored bytes are damaged."""

    def __init__(
        self,
        table: BufferTable,
        rows_of_globals: Mapping[str, int],
        relocation: Relocation,
        spans: PointerSpans,
    ) -> None:
        """A prologue and its epilogue may list their globals in different orders.

        So `rows_of_globals` gives the numbers by which callers know them.
        """
        self._table, self._relocation, self._spans = table, relocation, spans
        # A pointer in a global need not be aligned, so each global is rewritten as a whole.
        self._globals: dict[int, Bytes] = {}
        for own_row, name in table.names.items():
            row = rows_of_globals[name]
            self._globals[row] = table.read(own_row, 0, int(table.sizes[own_row]))
            if offsets := relocation.apply_unaligned(self._globals[row]):
                spans.add(np.full(len(offsets), row), np.array(offsets))

    def read_into(self, pieces: Pieces, places: Ints, block: Bytes) -> None:
        """`places` must come from `pack`."""
        if not self._relocation:
            self._table.read_into(pieces, places, block)
            return
        in_global = pieces.owners >= self._table.first_global
        for at in np.flatnonzero(in_global).tolist():
            data = self._globals[pieces.owners[at]][pieces.offsets[at] :][: pieces.sizes[at]]
            block[places[at] :][: data.size] = data
        pieces, places = pieces[~in_global], places[~in_global]
        words = self._table.whole_words(pieces)
        places = places - (pieces.offsets - words.offsets)
        self._table.read_into(words, places, block)
        numbers, offsets = self._relocation.apply_aligned(block, places, words.sizes)
        if numbers.size:
            self._spans.add(words.owners[numbers], words.offsets[numbers] + offsets)

    def read(self, row: int, offset: int, size: int) -> Bytes:
        if not self._relocation:
            return self._table.read(row, offset, size)
        piece = Pieces.one(row, offset, size)
        packing = pack(piece.addresses(self._table.addresses), piece.sizes)
        block = np.empty(packing.size, np.uint8)
        self.read_into(piece, packing.places, block)
        return block[packing.places[0] :][:size]
