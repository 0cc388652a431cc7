"""A record's memory, laid out on a device: restores it before a launch, and judges it after."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from mneme._support import progress
from mneme._support.extents import Extents, Ints, extents_of, sizes_of, subtract
from mneme.devices.interface import AddressSpace, Device, Program, read_from
from mneme.rules.actual import Actual
from mneme.snapshots.judge import Judge
from mneme.snapshots.pieces import Bytes, Packing, Pieces
from mneme.snapshots.regions import Region, Regions
from mneme.snapshots.relocation import Move, Relocation
from mneme.snapshots.table import BufferTable
from mneme.snapshots.tiles import LARGEST, TILE_SIZE
from mneme.worker.memory.copies import PATTERN_SIZE, CopyMaker
from mneme.worker.memory.recorded_bytes import PointerSpans, RecordedBytes
from mneme.worker.memory.transfers import Gatherer, Uploader
from mneme.worker.memory.verdict import Layout, Verdict

#: Gives some bytes of a region, by their offset and their number.
Read: TypeAlias = Callable[[int, int], Bytes]

#: Launches alternate between two *turns*, which fill memory with different patterns. A kernel that
#: happens to write one pattern's value is then caught in the other turn.
TURNS = (0, 1)
#: What the gaps between buffers are filled with in each turn.
_GAP_FILLERS = (0xA5, 0x5A)


@dataclass(frozen=True)
class RegionBytes:
    """One region: as it was before the launch, as it should be after it, and as it is."""

    region: Region
    before: Read
    expected: Read
    actual: Read
    #: In this process.
    address: int = 0


class ReplayState:
    def __init__(
        self,
        device: Device,
        space: AddressSpace,
        uploader: Uploader,
        program: Program | None,
        tables: tuple[BufferTable, BufferTable | None],
        regions: Regions,
    ) -> None:
        """Uploads the prologue and the epilogue. `program` is the recorded kernel, if it can run.

        Raises RecordError and SnapshotError.
        """
        self._device = device
        prologue, epilogue = tables
        table = prologue if epilogue is None else epilogue
        #: The addresses of the buffers.
        self.buffers = table.buffer_extents
        #: Where each row of the table is in this process. Only the globals have moved.
        self.homes = table.addresses.copy()
        #: By the names of the globals.
        self.moves: dict[str, Move] = {}
        for row, name in table.names.items():
            if size := int(table.sizes[row]):
                home = program.find_global(name, size) if program else space.allocate(size)
                self.moves[name] = Move(int(table.addresses[row]), size, home)
                self.homes[row] = home
        #: The addresses of the buffers and the globals.
        self.extents = extents_of(self.homes, table.sizes)[table.sizes > 0]
        self._first_global = table.first_global

        relocation = Relocation(list(self.moves.values()), self.buffers)
        self.arguments = [np.frombuffer(each, np.uint8).copy() for each in prologue.arguments]
        for argument in self.arguments:
            relocation.apply_unaligned(argument)
        self._pointers = PointerSpans(len(table))
        rows = {name: row for row, name in table.names.items()}
        self._before = self._after = RecordedBytes(prologue, rows, relocation, self._pointers)
        if epilogue is not None:
            self._after = RecordedBytes(epilogue, rows, relocation, self._pointers)

        self.regions = regions
        gaps = subtract(space.mapped, self.buffers)
        first_tiles = np.append(0, np.cumsum(-(-regions.pieces.sizes // TILE_SIZE)))
        self._layout = Layout(regions, gaps, first_tiles)
        self._gap_pattern = space.allocate(PATTERN_SIZE)
        self._turn: int | None = None
        maker = CopyMaker(device, space, uploader, regions, gaps, self._gap_pattern)
        after = None if epilogue is None else self._after
        self._copies = maker.make(self.homes, tables, self._before, after)

        self.gatherer = Gatherer(device, space)
        #: Of the regions and then the gaps.
        self._addresses = np.append(regions.pieces.addresses(self.homes), gaps[:, 0])
        self._judge = Judge(
            self._addresses,
            np.append(regions.pieces.sizes, sizes_of(gaps)),
            np.append(regions.rule_numbers, np.zeros(len(gaps), np.int64)),
            regions.rules,
            self._read_both,
        )

    @property
    def streams(self) -> bool:
        return self._copies.streamed

    @property
    def tiles(self) -> Pieces:
        """As a verdict numbers them. Their owners are the regions, and then the gaps."""
        return self._judge.tiles

    def actual(self, verdict: Verdict, most: int) -> Actual:
        """The device must still hold the result that the verdict is on."""
        return Actual.gather(
            self._judge, self.regions, verdict.summaries, verdict.differences, most
        )

    def worst_tiles(self, verdict: Verdict, regions: Ints, most: int) -> Actual:
        """As `actual`, for only the tiles of these regions that have the largest errors."""
        numbers = np.flatnonzero(np.isin(self.tiles.owners, regions))
        worst = np.sort(numbers[np.argsort(-verdict.summaries[numbers, LARGEST])[:most]])
        return Actual.of_tiles(self._judge, self.regions, worst, is_complete=False)

    def pointers_to_globals(self) -> tuple[Extents, Extents]:
        """Addresses that cover all such pointers: those in buffers, and those in globals."""
        pieces = self._pointers.pieces()
        extents = extents_of(pieces.addresses(self.homes), pieces.sizes)
        in_global = pieces.owners >= self._first_global
        return extents[~in_global], extents[in_global]

    def bytes_of(self, region: int) -> RegionBytes:
        pieces = self.regions.pieces
        row, start = int(pieces.owners[region]), int(pieces.offsets[region])
        address = int(self._addresses[region])
        return RegionBytes(
            self.regions[region],
            lambda offset, size: self._before.read(row, start + offset, size),
            lambda offset, size: self._after.read(row, start + offset, size),
            lambda offset, size: read_from(self._device, address + offset, size),
            address,
        )

    def restore(self, turn: int) -> None:
        """Also fills the gaps, so that a stray write shows."""
        if turn != self._turn:
            self._turn = turn
            self._device.write(self._gap_pattern, self._gap_filling(PATTERN_SIZE))
        for step in self._copies.restore:
            if step.upload:
                step.upload()
            self._device.copy(step.plan)

    def _gap_filling(self, size: int) -> Bytes:
        assert self._turn is not None
        return np.full(size, _GAP_FILLERS[self._turn], np.uint8)

    def _read_both(self, tiles: Pieces, packing: Packing) -> tuple[Bytes, Bytes]:
        expected = self._gap_filling(packing.size)
        in_region = tiles.owners < len(self.regions)
        pieces = self.regions.pieces.part(tiles[in_region])
        self._after.read_into(pieces, packing.places[in_region], expected)
        return expected, self.gatherer.read(tiles.addresses(self._addresses), tiles.sizes, packing)

    def verify(self) -> Verdict:
        """The record must have an epilogue."""
        parts = []
        for step in progress.each("verifying", self._copies.verify):
            if step.upload:
                step.upload()
            parts.append(self._device.screen(step.plan))
        summaries = parts[0] if len(parts) == 1 else np.concatenate(parts)
        found = self._judge.differences(summaries)
        in_regions = np.searchsorted(found["region"], len(self.regions)) if found.size else 0
        return Verdict(self._layout, summaries, found[:in_regions], found[in_regions:])
