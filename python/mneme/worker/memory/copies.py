"""Where the prologue and the expected bytes wait between launches.

They stay on the device if both fit. Else they are read from the record again for every launch.
Zeros need no copy, which matters for an allocator that takes most of the GPU and uses little of it.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mneme import _core
from mneme._support.extents import Extents, Ints, extents_of, overlaps, round_out, sizes_of
from mneme._support.text import parse_count
from mneme.devices.interface import AddressSpace, Device
from mneme.errors import InputError
from mneme.snapshots.pieces import VECTOR_SIZE, Pieces, batches, cut_up, pack
from mneme.snapshots.regions import Regions
from mneme.snapshots.rule import native_rule
from mneme.snapshots.table import BufferTable
from mneme.snapshots.tiles import TILE_SIZE, plan_of
from mneme.worker.memory.recorded_bytes import RecordedBytes
from mneme.worker.memory.transfers import LARGEST_PIECE, Uploader

#: Left free for what the kernel takes when it is launched, such as its stack.
_HEADROOM = 1 << 30
_LARGEST_WINDOW = 256 << 20
#: The size of a source that repeats. It may start anywhere in its first vector.
PATTERN_SIZE = TILE_SIZE + VECTOR_SIZE


@dataclass(frozen=True)
class Step:
    plan: _core.TilePlan
    #: Makes the same plan for a kernel that has the rows at other addresses.
    plan_at: Callable[[Ints], _core.TilePlan]
    #: Brings the plan's sources to the device. None if they stay there.
    upload: Callable[[], None] | None = None

    def moved_to(self, homes: Ints) -> "Step":
        return replace(self, plan=self.plan_at(homes))


@dataclass(frozen=True)
class Copies:
    restore: list[Step]
    #: Between them, their plans screen every region and then every gap, in order.
    verify: list[Step]
    streamed: bool


@dataclass(frozen=True)
class _Segments:
    """A segment is a run of tiles of one region, which all need the same kind of copy."""

    pieces: Pieces
    #: In this process.
    addresses: Ints
    rule_numbers: Ints
    #: It holds zeros both before and after the launch.
    is_blank: NDArray[np.bool_]
    #: The epilogue may differ from the prologue in it.
    is_changed: NDArray[np.bool_]

    def __getitem__(self, which: slice | NDArray[Any]) -> "_Segments":
        return _Segments(*(column[which] for column in vars(self).values()))

    def packed_size(self, which: NDArray[np.bool_]) -> int:
        return pack(self.addresses[which], self.pieces.sizes[which]).size


def _touched_tiles(
    table: BufferTable, tiles: Pieces, pieces: Sequence[Pieces]
) -> NDArray[np.bool_]:
    """Whether each tile shares a word with one of the pieces.

    Words count, and not bytes, because a pointer to a global is rewritten as a whole.
    """
    starts = np.cumsum(table.sizes) - table.sizes  # As if all rows lay end to end.
    wide = [table.whole_words(each) for each in pieces]
    touched = np.concatenate([extents_of(each.addresses(starts), each.sizes) for each in wide])
    return overlaps(extents_of(tiles.addresses(starts), tiles.sizes), round_out(touched))


def _segments_of(
    regions: Regions, homes: Ints, prologue: BufferTable, epilogue: BufferTable | None, most: int
) -> _Segments:
    """No segment that needs a copy has more than `most` bytes."""
    in_regions = cut_up(regions.pieces.sizes, TILE_SIZE)
    tiles = regions.pieces.part(in_regions)
    in_global = tiles.owners >= prologue.first_global
    non_zeros = [each.non_zeros() for each in (prologue, epilogue) if each is not None]
    in_buffers = [each[each.owners < prologue.first_global] for each in non_zeros]
    is_blank = ~in_global & ~_touched_tiles(prologue, tiles, in_buffers)
    is_changed = np.zeros_like(is_blank)
    if epilogue is not None:
        changes = epilogue.changes_from(prologue)
        has_changes = np.bincount(changes.owners, minlength=len(epilogue))[tiles.owners] > 0
        is_changed = np.where(in_global, has_changes, _touched_tiles(epilogue, tiles, [changes]))
        is_changed &= ~is_blank

    is_first = (in_regions.offsets == 0) | (~is_blank & (in_regions.offsets % most == 0))
    is_first[1:] |= (is_blank[1:] != is_blank[:-1]) | (is_changed[1:] != is_changed[:-1])
    firsts = np.flatnonzero(is_first)
    sizes = np.add.reduceat(tiles.sizes, firsts)
    pieces = Pieces(tiles.owners[firsts], tiles.offsets[firsts], sizes)
    rule_numbers = regions.rule_numbers[in_regions.owners[firsts]]
    return _Segments(
        pieces, pieces.addresses(homes), rule_numbers, is_blank[firsts], is_changed[firsts]
    )


def _spare_memory(space: AddressSpace) -> int:
    name = "MNEME_REPLAY_SPARE_MIB"
    if not os.environ.get(name):
        return space.free_memory()
    try:
        return min(space.free_memory(), parse_count(os.environ[name]) << 20)
    except ValueError as error:
        raise InputError(f"{name} {error}") from None


class CopyMaker:
    def __init__(
        self,
        device: Device,
        space: AddressSpace,
        uploader: Uploader,
        regions: Regions,
        gaps: Extents,
        gap_pattern: int,
    ) -> None:
        """Gaps are filled from the address `gap_pattern`, and compared with it."""
        self._space, self._uploader, self._regions = space, uploader, regions
        self._gaps, self._gap_pattern = gaps, gap_pattern
        self._rules = list(map(native_rule, regions.rules))
        self._zeros = space.allocate(PATTERN_SIZE)
        device.write(self._zeros, np.zeros(PATTERN_SIZE, np.uint8))

    def _plan(self, segments: _Segments, sources: Ints, *, with_gaps: bool) -> _core.TilePlan:
        """The sources of blank segments are ignored. Rule 0, which the gaps get, is exact."""
        gaps = self._gaps[: None if with_gaps else 0]
        zeros = self._zeros + segments.addresses % VECTOR_SIZE
        patterns = self._gap_pattern + gaps[:, 0] % VECTOR_SIZE
        return plan_of(
            np.append(np.where(segments.is_blank, zeros, sources), patterns),
            np.append(segments.addresses, gaps[:, 0]),
            np.append(segments.pieces.sizes, sizes_of(gaps)),
            repeats=np.append(segments.is_blank, np.ones(len(gaps), bool)),
            rule_numbers=np.append(segments.rule_numbers, np.zeros(len(gaps), np.int64)),
            rules=self._rules,
        )

    def _step(
        self,
        segments: _Segments,
        sources: Ints,
        upload: Callable[[], None] | None = None,
        *,
        with_gaps: bool = True,
    ) -> Step:
        def plan_at(homes: Ints) -> _core.TilePlan:
            moved = replace(segments, addresses=segments.pieces.addresses(homes))
            return self._plan(moved, sources, with_gaps=with_gaps)

        return Step(self._plan(segments, sources, with_gaps=with_gaps), plan_at, upload)

    def _placed(
        self, source: RecordedBytes, segments: _Segments, which: NDArray[np.bool_], block: int
    ) -> tuple[Ints, Callable[[], None]]:
        """Packs some segments into a block. Returns where each lies, and what uploads them."""
        pieces = segments.pieces[which]
        places = np.zeros_like(segments.addresses)
        places[which] = block + pack(segments.addresses[which], pieces.sizes).places
        return places, partial(self._uploader.upload, source, pieces, places[which])

    def _resident(
        self, segments: _Segments, before: RecordedBytes, after: RecordedBytes | None
    ) -> Copies:
        def uploaded(source: RecordedBytes, which: NDArray[np.bool_]) -> Ints:
            block = self._space.allocate(segments.packed_size(which))
            places, upload = self._placed(source, segments, which, block)
            upload()
            return places

        sources = uploaded(before, ~segments.is_blank)
        restore = self._step(segments, sources)
        if after is None:
            return Copies([restore], [], streamed=False)
        # A segment that does not change is its own expected copy.
        expected = np.where(segments.is_changed, uploaded(after, segments.is_changed), sources)
        return Copies([restore], [self._step(segments, expected)], streamed=False)

    def _streamed(
        self, segments: _Segments, before: RecordedBytes, after: RecordedBytes | None, size: int
    ) -> Copies:
        """All bytes pass through one window on the device, about `size` at a time."""
        sizes = np.where(segments.is_blank, 0, segments.pieces.sizes)
        parts = [segments[each] for each in batches(segments.addresses, sizes, size) or [slice(0)]]
        window = self._space.allocate(max(part.packed_size(~part.is_blank) for part in parts))

        def step(source: RecordedBytes, part: _Segments) -> Step:
            places, upload = self._placed(source, part, ~part.is_blank, window)
            return self._step(part, places, upload, with_gaps=part is parts[-1])

        verify = [step(after, part) for part in parts] if after else []
        return Copies([step(before, part) for part in parts], verify, streamed=True)

    def make(
        self,
        homes: Ints,
        tables: tuple[BufferTable, BufferTable | None],
        before: RecordedBytes,
        after: RecordedBytes | None,
    ) -> Copies:
        """`homes` are the rows' addresses in this process. Raises SnapshotError."""
        spare = _spare_memory(self._space)
        window = max(min(spare // 8, _LARGEST_WINDOW) // TILE_SIZE, 1) * TILE_SIZE
        segments = _segments_of(self._regions, homes, *tables, min(window, LARGEST_PIECE))
        size = segments.packed_size(~segments.is_blank) + segments.packed_size(segments.is_changed)
        if size + min(_HEADROOM, spare // 2) <= spare:
            return self._resident(segments, before, after)
        return self._streamed(segments, before, after, window)
