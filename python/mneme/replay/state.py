"""A record's memory, laid out on a device: restores it before a launch, and judges it after."""

from dataclasses import dataclass

import numpy as np

from mneme import progress
from mneme.compare_policy import ComparePolicy, Region
from mneme.comparison import (
    TILE_SIZE,
    Comparison,
    Read,
    Summaries,
    judge,
    shifted,
    tiles_in,
)
from mneme.metadata import Metadata
from mneme.replay.copies import Piece, make_copies
from mneme.replay.device import VECTOR_SIZE, Device, round_out
from mneme.replay.relocation import Move, Relocation
from mneme.replay.source import Source
from mneme.replay.upload import Uploader
from mneme.snapshot import Buffer, Bytes, Snapshot
from mneme.text import counted

#: Launches take turns, so that a stray write of either value is caught too.
_POISONS = (0xA5, 0x5A)


@dataclass(frozen=True)
class Checked:
    """A region, and its bytes by their offsets in it."""

    region: Region
    before: Read
    expected: Read
    actual: Read


@dataclass(frozen=True)
class Verdict(Comparison):
    #: For each of `buffers`.
    summaries: list[Summaries]


class ReplayState:
    def __init__(
        self, device: Device, prologue: Snapshot, epilogue: Snapshot | None, policy: ComparePolicy
    ) -> None:
        """Maps the memory, loads the kernel and uploads the record.

        The epilogue must have the prologue's buffers and globals. Raises AddressTakenError and
        SnapshotError.
        """
        self._device = device
        buffers = [buffer for buffer in prologue.buffers if buffer.size]
        held = [range(buffer.address, buffer.address + buffer.size) for buffer in buffers]
        mapped = device.map_memory(held)
        device.load_kernel()

        variables = {name: each for name, each in prologue.globals.items() if each.size}
        moves = {
            name: Move(each.address, each.size, device.find_global(name, each.size))
            for name, each in variables.items()
        }
        relocation = Relocation(list(moves.values()), held)
        self.arguments = [np.frombuffer(argument, np.uint8).copy() for argument in prologue.args]
        for argument in self.arguments:
            relocation.apply(argument, None)

        def piece_at(address: int, before: Buffer) -> Piece:
            piece = Piece(address, Source(before, relocation))
            if epilogue:
                after = epilogue._counterpart(before)
                piece.after = Source(after, relocation)
                piece.regions = [(each, each.within(after)) for each in policy.regions_of(after)]
            return piece

        self._pieces = [piece_at(buffer.address, buffer) for buffer in buffers]
        self._pieces += [
            piece_at(moves[name].new_address, each) for name, each in variables.items()
        ]
        #: In the order of a verdict's buffers.
        self.checked = [
            Checked(
                region,
                shifted(piece.before.read, part.start),
                shifted(piece.after.read, part.start),
                shifted(self._read, piece.address + part.start),
            )
            for piece in self._pieces
            if piece.after
            for region, part in piece.regions
        ]
        self._uploader = Uploader(device)
        self._copies = make_copies(device, self._uploader, self._pieces)

        self._gaps = _subtract(round_out(mapped, 1), held)
        self._poison = np.empty(TILE_SIZE + VECTOR_SIZE, np.uint8)
        self._poison_address = device.allocate(self._poison.size)
        for gap in self._gaps:
            source = self._poison_address + gap.start % VECTOR_SIZE
            for step in (self._copies.restore, self._copies.verify[-1]):
                step.plan.add(source, gap.start, len(gap), repeats=True)
        self._restores = 0

    @property
    def streams(self) -> bool:
        return self._copies.streamed

    def restore(self, *, same_poison: bool = False) -> None:
        """Mapped bytes that the record does not hold are poisoned, so that a stray write shows."""
        self._restores += not same_poison
        self._poison.fill(_POISONS[self._restores % len(_POISONS)])
        self._device.write(self._poison_address, self._poison)
        self._uploader.run(self._copies.restore.uploads)
        self._device.copy(self._copies.restore.plan)

    def _screen(self) -> Summaries:
        parts = []
        for step in progress.each("verifying", self._copies.verify):
            self._uploader.run(step.uploads)
            parts.append(self._device.screen(step.plan))
        return np.concatenate(parts)

    def _read(self, address: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        self._device.read_into(address, data)
        return data

    def verify(self) -> Verdict:
        sizes = [each.region.size for each in self.checked] + list(map(len, self._gaps))
        *summaries, _ = np.split(self._screen(), np.cumsum([*map(tiles_in, sizes)], dtype=int))
        own, of_gaps = summaries[: len(self.checked)], summaries[len(self.checked) :]
        reports = [
            judge(each.region, rows, each.expected, each.actual)
            for each, rows in zip(self.checked, own, strict=True)
        ]
        strays = (
            judge(
                Region(gap.start, len(gap), Metadata()),
                rows,
                lambda _, size: self._poison[:size],
                shifted(self._read, gap.start),
            )
            for gap, rows in zip(self._gaps, of_gaps, strict=True)
        )
        problems = [
            f"the kernel wrote {counted(stray.bad_count, 'byte')} outside the recorded buffers, "
            f"the first at {stray.address + (stray.first_bad_offset or 0):#x}"
            for stray in strays
            if not stray.passed
        ]
        return Verdict(reports, problems, own)


def _subtract(spans: list[range], held: list[range]) -> list[range]:
    """Both are ascending, and each of `held` lies within a span."""
    starts = sorted([span.start for span in spans] + [extent.stop for extent in held])
    stops = sorted([span.stop for span in spans] + [extent.start for extent in held])
    return [range(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]
