"""What a launch left in memory, kept as the tiles in which it differs from the record."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mneme._support.extents import Extents, Ints, extents_of, overlaps, sizes_of
from mneme.arguments.arrays import Array
from mneme.snapshots.judge import Differences, Judge, failed
from mneme.snapshots.pieces import Bytes, Pieces
from mneme.snapshots.regions import Regions
from mneme.snapshots.table import BufferTable
from mneme.snapshots.tiles import Summaries

#: If more bytes than this differ, an even sample of the tiles is kept.
MOST_BYTES = 1 << 30


def _end_to_end(table: BufferTable, pieces: Pieces) -> Extents:
    """Where the pieces would be if all rows lay one after the other."""
    return extents_of(pieces.addresses(np.cumsum(table.sizes) - table.sizes), pieces.sizes)


def differing_tiles(
    judge: Judge, regions: Regions, summaries: Summaries, differences: Differences
) -> Ints:
    """The numbers of the regions' tiles that may differ at all."""
    owners, differs = judge.tiles.owners, np.asarray(summaries.any(axis=1))
    # A summary leaves out the bytes after a region's last whole element.
    differs[np.searchsorted(owners, differences["region"], side="right") - 1] = True
    return np.flatnonzero(differs & (owners < len(regions)))


@dataclass(frozen=True)
class Actual:
    """Its methods take the table of the snapshot that was expected."""

    #: Ascending. Their owners are the table's rows.
    tiles: Pieces
    #: The exclusive or of the expected and the actual bytes, tile after tile. Unlike the bytes
    #: themselves, that does not depend on where a replay has put the globals.
    flips: Bytes
    #: False if the tiles are only a sample.
    is_complete: bool = True

    @classmethod
    def of_tiles(
        cls, judge: Judge, regions: Regions, numbers: Ints, *, is_complete: bool = True
    ) -> Self:
        """`numbers` are of the judge's tiles, and ascend."""
        tiles = judge.tiles[numbers]
        return cls(regions.pieces.part(tiles), judge.read_flips(tiles), is_complete)

    @classmethod
    def gather(
        cls,
        judge: Judge,
        regions: Regions,
        summaries: Summaries,
        differences: Differences,
        most: int = MOST_BYTES,
    ) -> Self:
        """The judge's readers must still give the bytes that the summaries are of."""
        tiles = judge.tiles
        numbers = differing_tiles(judge, regions, summaries, differences)
        is_complete = bool(tiles.sizes[numbers].sum() <= most)
        if not is_complete:
            numbers = numbers[np.isin(tiles.owners[numbers], failed(differences)["region"])]
            numbers = numbers[:: -(-int(tiles.sizes[numbers].sum()) // most) or 1]
        return cls.of_tiles(judge, regions, numbers, is_complete=is_complete)

    @cached_property
    def _places(self) -> Ints:
        return np.cumsum(self.tiles.sizes) - self.tiles.sizes

    def _numbers(self, row: int, start: int, stop: int) -> range:
        """Of the tiles that reach into those bytes."""
        first, end = np.searchsorted(self.tiles.owners, [row, row + 1]).tolist()
        offsets = self.tiles.offsets[first:end]
        before = np.searchsorted(offsets, start, side="right") - 1
        before += before < 0 or offsets[before] + self.tiles.sizes[first + before] <= start
        return range(first + int(before), first + int(np.searchsorted(offsets, stop)))

    def extents_in(self, array: Array) -> Extents:
        """The offsets in the array at which it may differ."""
        numbers = self._numbers(array.row, array.start, array.stop)
        tiles = self.tiles[numbers.start : numbers.stop]
        extents = np.clip(extents_of(tiles.offsets, tiles.sizes) - array.start, 0, array.size)
        return extents[sizes_of(extents) > 0]

    def may_differ(self, table: BufferTable, pieces: Pieces) -> NDArray[np.bool_]:
        return overlaps(_end_to_end(table, pieces), _end_to_end(table, self.tiles))

    def apply(self, row: int, offset: int, expected: Bytes) -> Bytes:
        """The actual bytes at that offset, from the expected ones."""
        data = expected.copy()
        for number in self._numbers(row, offset, offset + data.size):
            skip = int(self.tiles.offsets[number]) - offset
            flips = self.flips[self._places[number] :][: self.tiles.sizes[number]]
            part = data[max(skip, 0) : skip + flips.size]
            part ^= flips[max(-skip, 0) :][: part.size]
        return data

    def read(self, table: BufferTable, row: int, offset: int, size: int) -> Bytes:
        return self.apply(row, offset, table.read(row, offset, size))
