"""Any set of a record's bytes, such as those that a kernel reads.

The buffers and globals are laid end to end, which gives each byte a *position*. A set has a bitmap
for each *page* of 64 Ki positions. Pages with equal bitmaps share one, so a set of whole arrays, or
of one field in each structure of an array, takes little memory however large it is.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mneme._support.extents import (
    Extents,
    Ints,
    cut_at,
    extents_of,
    intersect,
    round_out,
    sizes_of,
)
from mneme.snapshots.pieces import Bytes, Pieces, pack
from mneme.snapshots.table import BufferTable
from mneme.snapshots.tiles import TILE_SIZE

PAGE_SIZE = TILE_SIZE
BITMAP_SIZE = PAGE_SIZE // 8
#: The numbers of the two bitmaps that every set has.
EMPTY, FULL = 0, 1
_FIRST_BITMAPS = (bytes(BITMAP_SIZE), b"\xff" * BITMAP_SIZE)


def _packed(flags: NDArray[np.bool_]) -> Bytes:
    return np.packbits(flags, bitorder="little")


def _runs(keys: Ints) -> Iterator[tuple[int, slice]]:
    """Each value of an ascending array, and where in the array it is."""
    firsts = np.flatnonzero(np.diff(keys, prepend=-1)).tolist()
    for first, end in itertools.pairwise([*firsts, keys.size]):
        yield int(keys[first]), slice(first, end)


@dataclass(frozen=True, eq=False)
class ByteSet:
    #: For each page, the number of its bitmap.
    pages: Ints
    #: They all differ. A bitmap's lowest bit is for the page's first byte.
    bitmaps: tuple[bytes, ...] = _FIRST_BITMAPS

    @classmethod
    def of_bitmaps(cls, page_count: int, found: Iterable[tuple[int | Ints, Bytes]]) -> "ByteSet":
        """Each bitmap is for one page, or for several. All other pages are empty."""
        pages = np.zeros(page_count, np.int64)
        numbers = {bitmap: number for number, bitmap in enumerate(_FIRST_BITMAPS)}
        for which, bitmap in found:
            pages[which] = numbers.setdefault(bitmap.tobytes(), len(numbers))
        return cls(pages, tuple(numbers))

    @classmethod
    def of_extents(cls, page_count: int, extents: Extents) -> "ByteSet":
        """The extents are of positions, and may overlap."""
        merged = round_out(extents[sizes_of(extents) > 0])
        cells = cut_at(merged, np.arange(page_count) * PAGE_SIZE)
        is_whole = sizes_of(cells) == PAGE_SIZE
        parts = cells[~is_whole]

        def bitmaps() -> Iterator[tuple[int | Ints, Bytes]]:
            yield cells[is_whole, 0] // PAGE_SIZE, np.frombuffer(_FIRST_BITMAPS[FULL], np.uint8)
            for page, own in _runs(parts[:, 0] // PAGE_SIZE):
                edges = parts[own].ravel() - page * PAGE_SIZE
                lengths = np.diff(edges, prepend=0, append=PAGE_SIZE)
                yield page, _packed(np.repeat(np.arange(lengths.size) % 2 == 1, lengths))

        return cls.of_bitmaps(page_count, bitmaps())

    @classmethod
    def of_flags(cls, page_count: int, runs: Iterable[tuple[int, NDArray[np.bool_]]]) -> "ByteSet":
        """Each run is a position, and a flag for each byte from there on. The runs ascend."""

        def parts() -> Iterator[tuple[int, NDArray[np.bool_]]]:
            for start, flags in runs:
                for at in range(-(start % PAGE_SIZE), flags.size, PAGE_SIZE):
                    yield start + max(at, 0), flags[max(at, 0) : at + PAGE_SIZE]

        def bitmaps() -> Iterator[tuple[int, Bytes]]:
            for page, own in itertools.groupby(parts(), lambda part: part[0] // PAGE_SIZE):
                whole = np.zeros(PAGE_SIZE, bool)
                for start, flags in own:
                    whole[start % PAGE_SIZE :][: flags.size] = flags
                yield page, _packed(whole)

        return cls.of_bitmaps(page_count, bitmaps())

    def _bitmap(self, number: int) -> Bytes:
        return np.frombuffer(self.bitmaps[number], np.uint8)

    def _flags(self, number: int) -> NDArray[np.bool_]:
        return np.unpackbits(self._bitmap(number), bitorder="little").view(bool)

    def _mapped(self, keys: Ints, bitmap_for: Callable[[int], Bytes]) -> "ByteSet":
        """Pages with the same key get the same bitmap."""
        order = np.argsort(keys, kind="stable")
        found = ((order[own], bitmap_for(key)) for key, own in _runs(keys[order]))
        return self.of_bitmaps(self.pages.size, found)

    def _combined(self, other: "ByteSet", how: Callable[[Bytes, Bytes], Bytes]) -> "ByteSet":
        count = len(other.bitmaps)
        return self._mapped(
            self.pages * count + other.pages,
            lambda key: how(self._bitmap(key // count), other._bitmap(key % count)),
        )

    def __or__(self, other: "ByteSet") -> "ByteSet":
        return self._combined(other, np.bitwise_or)

    def __and__(self, other: "ByteSet") -> "ByteSet":
        return self._combined(other, np.bitwise_and)

    def __sub__(self, other: "ByteSet") -> "ByteSet":
        return self._combined(other, lambda ours, theirs: ours & ~theirs)

    def __bool__(self) -> bool:
        return bool(self.pages.any())

    def widened(self, size: int) -> "ByteSet":
        """To whole aligned elements of 1, 2, 4 or 8 bytes."""
        return self._mapped(
            self.pages,
            lambda number: _packed(np.repeat(self._flags(number).view(f"u{size}") != 0, size)),
        )

    def flags(self, page: int) -> NDArray[np.bool_]:
        """Whether each byte of a page is in the set."""
        return self._flags(int(self.pages[page]))

    @cached_property
    def _before_page(self) -> Ints:
        """How many members lie before each page, and then how many there are."""
        counts = np.array([int.from_bytes(each).bit_count() for each in self.bitmaps])
        return np.append(0, np.cumsum(counts[self.pages]))

    @property
    def size(self) -> int:
        return int(self._before_page[-1])

    def _by_bitmap(self, pages: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Groups indices into `pages` by bitmap, each with the offsets of that bitmap's members."""
        numbers = self.pages[pages]
        order = np.argsort(numbers, kind="stable")
        for number, own in _runs(numbers[order]):
            yield order[own], np.flatnonzero(self._flags(number))

    def _ranks(self, positions: Ints) -> Ints:
        """How many members lie before each position."""
        pages = np.minimum(positions // PAGE_SIZE, self.pages.size - 1)
        ranks = self._before_page[pages]
        for which, members in self._by_bitmap(pages):
            ranks[which] += np.searchsorted(members, positions[which] - pages[which] * PAGE_SIZE)
        return ranks

    def members(self, ranks: Ints) -> Ints:
        """The positions of the members with these numbers, which count from 0."""
        pages = np.searchsorted(self._before_page, ranks, side="right") - 1
        positions = pages * PAGE_SIZE
        for which, members in self._by_bitmap(pages):
            positions[which] += members[ranks[which] - self._before_page[pages[which]]]
        return np.asarray(positions)

    def counts(self, extents: Extents) -> Ints:
        """How many members each extent has."""
        return sizes_of(self._ranks(extents.ravel()).reshape(-1, 2))

    def spans(self, extents: Extents) -> Extents:
        """Each extent from its first member to its last. One without any becomes empty."""
        ranks = self._ranks(extents.ravel()).reshape(-1, 2)
        spans, has_any = extents[:, [0, 0]], sizes_of(ranks) > 0
        last_too = np.array([0, 1])
        spans[has_any] = self.members((ranks[has_any] - last_too).ravel()).reshape(-1, 2) + last_too
        return spans


class Numbering:
    """The positions of one snapshot's bytes. A position is aligned as the recorded address is."""

    def __init__(self, table: BufferTable) -> None:
        packing = pack(table.addresses, table.sizes)
        #: The position of each row's first byte.
        self.starts = packing.places
        self.page_count = packing.size // PAGE_SIZE + 1
        self._rows = np.flatnonzero(table.sizes)
        #: Of the rows that are not empty.
        self.extents = extents_of(self.starts, table.sizes)[self._rows]
        self._aliases = table.aliases
        self.nothing = ByteSet(np.zeros(self.page_count, np.int64))

    def set_of(self, extents: Extents) -> ByteSet:
        return ByteSet.of_extents(self.page_count, extents)

    @cached_property
    def everything(self) -> ByteSet:
        return self.set_of(self.extents)

    @cached_property
    def cells(self) -> Extents:
        """The rows, cut wherever a page ends."""
        return cut_at(self.extents, np.arange(self.page_count) * PAGE_SIZE)

    def extents_of(self, pieces: Pieces) -> Extents:
        return extents_of(pieces.addresses(self.starts), pieces.sizes)

    def pieces_of(self, extents: Extents) -> Pieces:
        """Each extent must lie within one row."""
        rows = self._rows[np.searchsorted(self.extents[:, 0], extents[:, 0], side="right") - 1]
        return Pieces(rows, extents[:, 0] - self.starts[rows], sizes_of(extents))

    def by_address(self, homes: Ints) -> tuple[Extents, Ints]:
        """The rows' extents in a process that has them at `homes`, ascending; and their starts."""
        order = np.argsort(homes[self._rows])
        own = self.extents[order]
        return extents_of(homes[self._rows][order], sizes_of(own)), own[:, 0]

    def with_aliases(self, homes: Ints) -> tuple[Extents, Ints]:
        """As `by_address`, and also with each further address at which bytes can be reached."""
        rows, starts = self.by_address(homes)
        extents, positions, aliases = [rows], [starts], self._aliases
        for alias, original in zip(aliases.extents, aliases.original_extents, strict=True):
            cells = intersect(rows, original[None])
            extents.append(cells + (alias[0] - original[0]))
            positions.append(self.at_addresses(homes, original[None])[:, 0])
        order = np.argsort(np.concatenate(extents)[:, 0])
        return np.concatenate(extents)[order], np.concatenate(positions)[order]

    def at_addresses(self, homes: Ints, addresses: Extents) -> Extents:
        """The positions of the rows' bytes that lie at these addresses, which ascend."""
        rows, starts = self.by_address(homes)
        cells = intersect(rows, addresses)
        owners = np.searchsorted(rows[:, 0], cells[:, 0], side="right") - 1
        return cells + (starts - rows[:, 0])[owners, None]
