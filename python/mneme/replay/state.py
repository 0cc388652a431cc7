"""A record's memory, laid out on a device: restores it before a launch, and judges it after."""

import numpy as np

from mneme import progress
from mneme.compare_policy import ComparePolicy, Region
from mneme.comparison import (
    TILE_SIZE,
    BufferReport,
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
        relocation = Relocation(list(moves.values()), {extent.start for extent in held})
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

    def restore(self) -> None:
        """Mapped bytes that the record does not hold are poisoned, so that a stray write shows."""
        self._restores += 1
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

    def verify(self) -> Comparison:
        summaries = self._screen()

        def judge_next(region: Region, address: int, read_expected: Read) -> BufferReport:
            def read_actual(offset: int, size: int) -> Bytes:
                data = np.empty(size, np.uint8)
                self._device.read_into(address + offset, data)
                return data

            nonlocal summaries
            own, summaries = summaries[: tiles_in(region.size)], summaries[tiles_in(region.size) :]
            return judge(region, own, read_expected, read_actual)

        reports = [
            judge_next(region, piece.address + part.start, shifted(piece.after.read, part.start))
            for piece in self._pieces
            if piece.after
            for region, part in piece.regions
        ]
        strays = (
            judge_next(
                Region(gap.start, len(gap), Metadata()), gap.start, lambda _, n: self._poison[:n]
            )
            for gap in self._gaps
        )
        problems = [
            f"the kernel wrote {counted(stray.bad_count, 'byte')} outside the recorded buffers, "
            f"the first at {stray.address + (stray.first_bad_offset or 0):#x}"
            for stray in strays
            if not stray.passed
        ]
        return Comparison(reports, problems)


def _subtract(spans: list[range], held: list[range]) -> list[range]:
    """Both are ascending, and each of `held` lies within a span."""
    starts = sorted([span.start for span in spans] + [extent.stop for extent in held])
    stops = sorted([span.stop for span in spans] + [extent.start for extent in held])
    return [range(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]
