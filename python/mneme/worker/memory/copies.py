"""Where the prologue and the expected bytes wait between launches.

They stay on the device if both fit. Else they stream from the record for every launch. Zeros need
no copy, which matters for an allocator that takes most of the GPU and uses little of it.
"""

import bisect
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from mneme import _core
from mneme._support.yaml_file import parse_count
from mneme.devices.interface import VECTOR_SIZE, Device, aligned_like, round_out
from mneme.errors import InputError
from mneme.snapshots.comparison import TILE_SIZE
from mneme.snapshots.policy import Region
from mneme.snapshots.relocated import Source
from mneme.worker.memory.upload import Upload, Uploader

#: Left free for what the kernel takes when it is launched, such as its stack.
_HEADROOM = 1 << 30
_LARGEST_WINDOW = 256 << 20


@dataclass
class Piece:
    """A buffer or a global."""

    #: In this process.
    address: int
    before: Source
    #: None without an epilogue.
    after: Source | None = None
    #: What it is judged by: each region, and its offsets.
    regions: list[tuple[Region, range]] = field(default_factory=list)


@dataclass
class Step:
    """Uploads, and then a plan for the device."""

    uploads: list[Upload] = field(default_factory=list)
    plan: _core.TilePlan = field(default_factory=_core.TilePlan)


@dataclass
class Copies:
    restore: Step
    #: Their plans screen every region of every piece, in order.
    verify: list[Step]
    streamed: bool


@dataclass(frozen=True)
class _Segment:
    """Whole tiles of one region of a piece, or its last bytes."""

    piece: Piece
    part: range
    #: None without an epilogue.
    rule: _core.Metadata | None
    #: It holds zeros, before and after.
    blank: bool
    #: The offsets at which the epilogue may differ.
    changes: list[range]

    @property
    def address(self) -> int:
        return self.piece.address + self.part.start


def _clip(ranges: list[range], part: range) -> list[range]:
    """`ranges` must ascend."""
    first = bisect.bisect_right(ranges, part.start, key=lambda each: each.stop)
    end = bisect.bisect_left(ranges, part.stop, key=lambda each: each.start)
    return [range(max(r.start, part.start), min(r.stop, part.stop)) for r in ranges[first:end]]


def _segments_of(piece: Piece) -> Iterator[_Segment]:
    sources = [source for source in (piece.before, piece.after) if source]
    busy = round_out(sorted((r for s in sources for r in s.non_zeros()), key=lambda r: r.start), 1)
    changes = piece.after.changes_from(piece.before) if piece.after else []
    parts: list[tuple[_core.Metadata | None, range]]
    parts = [(region.rule._to_native(), part) for region, part in piece.regions]
    for rule, part in parts or [(None, range(piece.before.size))]:
        inside = [range(r.start - part.start, r.stop - part.start) for r in _clip(busy, part)]
        cuts = [end for r in round_out(inside, TILE_SIZE) for end in (r.start, r.stop)]
        for index, (start, stop) in enumerate(itertools.pairwise([0, *cuts, len(part)])):
            if segment := part[start:stop]:
                yield _Segment(piece, segment, rule, index % 2 == 0, _clip(changes, segment))


def _spare_memory(device: Device) -> int:
    name = "MNEME_REPLAY_SPARE_MIB"
    if not os.environ.get(name):
        return device.free_memory()
    try:
        return min(device.free_memory(), parse_count(os.environ[name]) << 20)
    except ValueError as error:
        raise InputError(f"{name} {error}") from None


def _add_blank(segment: _Segment, zeros: int, restore: Step, verify: Step) -> None:
    source, size = aligned_like(segment.address, zeros), len(segment.part)
    restore.plan.add(source, segment.address, size, repeats=True)
    if segment.rule:
        verify.plan.add(source, segment.address, size, segment.rule, repeats=True)


def _keep_resident(
    device: Device, uploader: Uploader, segments: Sequence[_Segment], zeros: int, size: int
) -> Copies:
    """A segment that does not change is its own expected copy."""
    free = device.allocate(size)
    prologue, epilogue, restore, verify = Step(), Step(), Step(), Step()
    for segment in segments:
        if segment.blank:
            _add_blank(segment, zeros, restore, verify)
            continue
        piece, part = segment.piece, segment.part
        before = expected = aligned_like(segment.address, free)
        prologue.uploads.append(Upload(piece.before, part, before))
        restore.plan.add(before, segment.address, len(part))
        if piece.after and segment.changes:
            expected = aligned_like(segment.address, before + len(part))
            prologue.plan.add(before, expected, len(part))
            epilogue.uploads += [
                Upload(piece.after, change, expected + change.start - part.start)
                for change in segment.changes
            ]
        free = expected + len(part)
        if segment.rule:
            verify.plan.add(expected, segment.address, len(part), segment.rule)
    uploader.run(prologue.uploads)
    device.copy(prologue.plan)
    uploader.run(epilogue.uploads)
    return Copies(restore, [verify], streamed=False)


def _stream(device: Device, segments: Sequence[_Segment], zeros: int, spare: int) -> Copies:
    """The prologue goes straight to its place, and the expected bytes pass through a window."""
    most = max(min(spare // 4, _LARGEST_WINDOW) // TILE_SIZE, 1) * TILE_SIZE
    start = device.allocate(most + VECTOR_SIZE)
    free = start
    restore, verify = Step(), [Step()]
    for segment in segments:
        if segment.blank:
            _add_blank(segment, zeros, restore, verify[-1])
            continue
        piece, offsets = segment.piece, segment.part
        restore.uploads.append(Upload(piece.before, offsets, segment.address))
        if not piece.after:
            continue
        for part in (offsets[skip:][:most] for skip in range(0, len(offsets), most)):
            actual = piece.address + part[0]
            if free + len(part) > start + most:
                free = start
                verify.append(Step())
            expected = aligned_like(actual, free)
            verify[-1].uploads.append(Upload(piece.after, part, expected))
            verify[-1].plan.add(expected, actual, len(part), segment.rule)
            free = expected + len(part)
    return Copies(restore, verify, streamed=True)


def make_copies(device: Device, uploader: Uploader, pieces: Sequence[Piece]) -> Copies:
    """No piece is empty. Raises SnapshotError."""
    segments = [segment for piece in pieces for segment in _segments_of(piece)]
    zeros = device.allocate(TILE_SIZE + VECTOR_SIZE)
    device.write(zeros, np.zeros(TILE_SIZE + VECTOR_SIZE, np.uint8))
    size = sum(
        (len(each.part) + VECTOR_SIZE) * (2 if each.changes else 1)
        for each in segments
        if not each.blank
    )
    spare = _spare_memory(device)
    if size + min(_HEADROOM, spare // 2) <= spare:
        return _keep_resident(device, uploader, segments, zeros, size)
    return _stream(device, segments, zeros, spare)
