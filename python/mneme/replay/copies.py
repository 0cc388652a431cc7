"""Where the prologue and the expected bytes wait between launches.

They stay on the device if both fit. Else they stream from the record for every launch.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from mneme import _core
from mneme.compare_policy import Region
from mneme.comparison import TILE_SIZE
from mneme.errors import InputError
from mneme.replay.device import VECTOR_SIZE, Device
from mneme.replay.source import Source
from mneme.replay.upload import Upload, Uploader
from mneme.yaml_file import parse_count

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


def _spare_memory(device: Device) -> int:
    name = "MNEME_REPLAY_SPARE_MIB"
    if not os.environ.get(name):
        return device.free_memory()
    try:
        return min(device.free_memory(), parse_count(os.environ[name]) << 20)
    except ValueError as error:
        raise InputError(f"{name} {error}") from None


def _aligned_like(address: int, lowest: int) -> int:
    return lowest + (address - lowest) % VECTOR_SIZE


def _keep_resident(
    device: Device, uploader: Uploader, pieces: Sequence[tuple[Piece, list[range]]], size: int
) -> Copies:
    """Each piece comes with its changes. One that has none is its own expected copy."""
    free = device.allocate(size)
    prologue, epilogue, restore, verify = Step(), Step(), Step(), Step()
    for piece, changes in pieces:
        whole = range(piece.before.size)
        before = expected = _aligned_like(piece.address, free)
        prologue.uploads.append(Upload(piece.before, whole, before))
        restore.plan.add(before, piece.address, len(whole))
        if piece.after and changes:
            expected = _aligned_like(piece.address, before + len(whole))
            prologue.plan.add(before, expected, len(whole))
            epilogue.uploads += [Upload(piece.after, part, expected + part[0]) for part in changes]
        free = expected + len(whole)
        for region, part in piece.regions:
            verify.plan.add(
                expected + part[0], piece.address + part[0], len(part), region.rule._to_native()
            )
    uploader.run(prologue.uploads)
    device.copy(prologue.plan)
    uploader.run(epilogue.uploads)
    return Copies(restore, [verify], streamed=False)


def _stream(device: Device, pieces: Sequence[Piece], spare: int) -> Copies:
    """The prologue goes straight to its place, and the expected bytes pass through a window."""
    most = max(min(spare // 4, _LARGEST_WINDOW) // TILE_SIZE, 1) * TILE_SIZE
    start = device.allocate(most + VECTOR_SIZE)
    free = start
    verify = [Step()]
    for piece in pieces:
        for region, offsets in piece.regions:
            assert piece.after
            for part in (offsets[skip:][:most] for skip in range(0, len(offsets), most)):
                actual = piece.address + part[0]
                if free + len(part) > start + most:
                    free = start
                    verify.append(Step())
                expected = _aligned_like(actual, free)
                verify[-1].uploads.append(Upload(piece.after, part, expected))
                verify[-1].plan.add(expected, actual, len(part), region.rule._to_native())
                free = expected + len(part)
    uploads = [Upload(piece.before, range(piece.before.size), piece.address) for piece in pieces]
    return Copies(Step(uploads), verify, streamed=True)


def make_copies(device: Device, uploader: Uploader, pieces: Sequence[Piece]) -> Copies:
    """No piece is empty. Raises SnapshotError."""
    changed = [(p, p.after.changes_from(p.before) if p.after else []) for p in pieces]
    size = sum((p.before.size + VECTOR_SIZE) * (2 if changes else 1) for p, changes in changed)
    spare = _spare_memory(device)
    if size + min(_HEADROOM, spare // 2) <= spare:
        return _keep_resident(device, uploader, changed, size)
    return _stream(device, pieces, spare)
