"""A record's memory, laid out on a device: restores it before a launch, and judges it after."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from mneme._support import progress
from mneme._support.text import counted
from mneme.devices.interface import VECTOR_SIZE, Device, read_from, round_out
from mneme.snapshots.comparison import (
    TILE_SIZE,
    Comparison,
    Read,
    Summaries,
    judge,
    shifted,
    tiles_in,
)
from mneme.snapshots.metadata import Metadata, Norm
from mneme.snapshots.policy import ComparePolicy, Region
from mneme.snapshots.relocated import Source
from mneme.snapshots.relocation import WORD, Move, Relocation
from mneme.snapshots.snapshot import Buffer, Snapshot
from mneme.trial.messages import Code
from mneme.worker.memory.copies import Piece, make_copies
from mneme.worker.memory.upload import Uploader

#: Launches take turns, so that a stray write of either value is caught too.
_POISONS = (0xA5, 0x5A)
#: Columns of a tile's summary.
_DIFFERING, _OVER = 2, 3


@dataclass(frozen=True)
class Checked:
    """A region, and its bytes by their offsets in it."""

    region: Region
    before: Read
    expected: Read
    actual: Read
    #: In this process.
    address: int = 0


@dataclass(frozen=True)
class Verdict(Comparison):
    #: For each of `buffers`.
    summaries: list[Summaries]

    def within_rules(self) -> NDArray[np.bool_]:
        """For each tile of each buffer, whether it adds nothing to a failure."""
        tiles = [
            (rows[:, _DIFFERING if report.rule.norm in (Norm.L1, Norm.L2) else _OVER] == 0)
            | report.passed
            for report, rows in zip(self.buffers, self.summaries, strict=True)
        ]
        return np.concatenate([np.empty(0, bool), *tiles])


class ReplayState:
    def __init__(
        self,
        device: Device,
        code: Code | None,
        prologue: Snapshot,
        epilogue: Snapshot | None,
        policy: ComparePolicy,
    ) -> None:
        """Maps the memory, loads the kernel and uploads the record.

        The epilogue must have the prologue's buffers and globals. Raises AddressTakenError and
        SnapshotError.
        """
        self._device = device
        buffers = [buffer for buffer in prologue.buffers if buffer.size]
        #: The addresses of the buffers.
        self.held = held = [range(each.address, each.address + each.size) for each in buffers]
        mapped = device.map_memory(held)
        #: The recorded kernel.
        self.program = device.load_recorded(code) if code else None
        self._read = partial(read_from, device)

        variables = {name: each for name, each in prologue.globals.items() if each.size}
        #: Where each global was recorded, and where it is now.
        self.moves = moves = {
            name: Move(
                each.address,
                each.size,
                self.program.find_global(name, each.size)
                if self.program
                else device.allocate(each.size),
            )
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
                piece.address + part.start,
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
        self._turn: int | None = None
        # A summary leaves out the bytes after a region's last whole element.
        self._summaries_say_all = all(
            each.region.size % each.region.rule.builtin.size == 0 for each in self.checked
        )
        self._flawless: Verdict | None = None

    @property
    def spans(self) -> list[range]:
        """The addresses of the buffers and the globals."""
        return [range(each.address, each.address + each.before.size) for each in self._pieces]

    def pointers_to_globals(self) -> Iterator[tuple[range, bool]]:
        """Addresses that cover all that the record holds, and whether they are in a global."""
        for index, piece in enumerate(self._pieces):
            if found := piece.before.pointers | (piece.after.pointers if piece.after else set()):
                extent = range(piece.address + min(found), piece.address + max(found) + WORD)
                yield extent, index >= len(self.held)

    @property
    def streams(self) -> bool:
        return self._copies.streamed

    def restore(self, turn: int) -> None:
        """Mapped bytes that the record does not hold are poisoned, so that a stray write shows."""
        if turn != self._turn:
            self._turn = turn
            self._poison.fill(_POISONS[turn])
            self._device.write(self._poison_address, self._poison)
        self._uploader.run(self._copies.restore.uploads)
        self._device.copy(self._copies.restore.plan)

    def _screen(self) -> Summaries:
        parts = []
        for step in progress.each("verifying", self._copies.verify):
            self._uploader.run(step.uploads)
            parts.append(self._device.screen(step.plan))
        return np.concatenate(parts)

    def verify(self) -> Verdict:
        screened = self._screen()
        if screened.any() or not self._summaries_say_all:
            return self._judge(screened)
        # Judging each region anew would cost more than a small kernel's launch.
        self._flawless = self._flawless or self._judge(screened)
        return self._flawless

    def _judge(self, screened: Summaries) -> Verdict:
        sizes = [each.region.size for each in self.checked] + list(map(len, self._gaps))
        *summaries, _ = np.split(screened, np.cumsum([*map(tiles_in, sizes)], dtype=int))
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
