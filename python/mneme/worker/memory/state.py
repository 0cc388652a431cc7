"""A record's memory, laid out on a device: restores it before a launch, and judges it after."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mneme._support import progress
from mneme._support.extents import Extents, Ints, extents_of, sizes_of, subtract
from mneme.devices.interface import AddressSpace, Device, Program
from mneme.rules.actual import Actual
from mneme.snapshots.judge import Judge, ReadBoth
from mneme.snapshots.pieces import Bytes, Packing, Pieces, pack
from mneme.snapshots.regions import Regions
from mneme.snapshots.relocation import Move, Relocation
from mneme.snapshots.table import BufferTable
from mneme.snapshots.tiles import LARGEST, TILE_SIZE, Summaries, plan_of
from mneme.worker.memory.copies import PATTERN_SIZE, CopyMaker, Step
from mneme.worker.memory.recorded_bytes import PointerSpans, RecordedBytes
from mneme.worker.memory.transfers import Gatherer, Uploader
from mneme.worker.memory.verdict import Layout, Verdict

#: What the gaps between buffers are filled with in each turn.
_GAP_FILLERS = (0xA5, 0x5A)
#: A larger global is taken to have no initialiser that matters.
LARGEST_INITIALISER = 64 << 20


class ReplayState:
    def __init__(
        self,
        device: Device,
        space: AddressSpace,
        uploader: Uploader,
        program: Program | None,
        tables: tuple[BufferTable, BufferTable | None],
        regions: Regions,
        *,
        is_rebuilt: bool = False,
    ) -> None:
        """Uploads the prologue and the epilogue. `program` is the recorded kernel, if it can run.

        One that `is_rebuilt` may lack globals that it does not use, and has its own vtables.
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
        variables = program.variables if program and is_rebuilt else []
        kept = {(each.symbol, each.size) for each in variables if not each.is_of_one_build}
        for row, name in table.names.items():
            if size := int(table.sizes[row]):
                is_own = not is_rebuilt or (name, size) in kept
                home = (
                    program.find_global(name, size) if program and is_own else space.allocate(size)
                )
                self.moves[name] = Move(int(table.addresses[row]), size, home)
                self.homes[row] = home
        self._first_global, self._sizes = table.first_global, table.sizes

        relocation = Relocation(list(self.moves.values()), self.buffers)
        self.arguments = [np.frombuffer(each, np.uint8).copy() for each in prologue.arguments]
        for argument in self.arguments:
            relocation.apply_unaligned(argument)
        self._pointers = PointerSpans(len(table))
        #: The rows of the globals, by their names.
        self.rows = rows = {name: row for row, name in table.names.items()}
        self._before = self._after = RecordedBytes(prologue, rows, relocation, self._pointers)
        if epilogue is not None:
            self._after = RecordedBytes(epilogue, rows, relocation, self._pointers)

        self.regions = regions
        gaps = subtract(space.mapped, self.buffers)
        first_tiles = np.append(0, np.cumsum(-(-regions.pieces.sizes // TILE_SIZE)))
        self._layout = Layout(regions, gaps, first_tiles)
        gap_pattern, self._choosing_filler = space.allocate(PATTERN_SIZE), []
        for filler in _GAP_FILLERS:
            device.write(
                source := space.allocate(PATTERN_SIZE), np.full(PATTERN_SIZE, filler, np.uint8)
            )
            self._choosing_filler.append(plan_of(source, gap_pattern, PATTERN_SIZE))
        self._turn: int | None = None
        maker = CopyMaker(device, space, uploader, regions, gaps, gap_pattern)
        after = None if epilogue is None else self._after
        self._copies = maker.make(self.homes, tables, self._before, after)

        #: `verify` calls it first, to undo the differences that `--rounding` accepts.
        self.excuse: Callable[[], object] | None = None
        self.gatherer = Gatherer(device, space)
        #: Of the regions and then the gaps.
        self._addresses = np.append(regions.pieces.addresses(self.homes), gaps[:, 0])
        self.judge = self.judge_with(self.read_both)
        #: What the recorded module's globals held when it was loaded, by row.
        self.initial_values = self._read_globals() if program else {}

    def _read_globals(self) -> dict[int, Bytes]:
        rows = np.flatnonzero((self._sizes > 0) & (self._sizes <= LARGEST_INITIALISER))
        rows = rows[rows >= self._first_global]
        if not rows.size:
            return {}
        addresses, sizes = self.homes[rows], self._sizes[rows]
        packing = pack(addresses, sizes)
        block = self.gatherer.read(addresses, sizes, packing)
        columns = (each.tolist() for each in (rows, packing.places, sizes))
        return {row: block[at : at + size] for row, at, size in zip(*columns, strict=True)}

    def judge_with(self, read: ReadBoth) -> Judge:
        """Its tiles are those of the regions, and then those of the gaps."""
        regions, gaps = self.regions, self._layout.gaps
        return Judge(
            self._addresses,
            np.append(regions.pieces.sizes, sizes_of(gaps)),
            np.append(regions.rule_numbers, np.zeros(len(gaps), np.int64)),
            regions.rules,
            read,
        )

    @property
    def streams(self) -> bool:
        return self._copies.streamed

    def actual(self, verdict: Verdict, most: int) -> Actual:
        """The device must still hold the result that the verdict is on."""
        return Actual.gather(self.judge, self.regions, verdict.summaries, verdict.differences, most)

    def worst_tiles(self, verdict: Verdict, regions: Ints, most: int) -> Actual:
        """As `actual`, for only the tiles of these regions that have the largest errors."""
        numbers = np.flatnonzero(np.isin(self.judge.tiles.owners, regions))
        worst = np.sort(numbers[np.argsort(-verdict.summaries[numbers, LARGEST])[:most]])
        return Actual.of_tiles(self.judge, self.regions, worst, is_complete=False)

    def pointers_to_globals(self, homes: Ints) -> tuple[Extents, Extents]:
        """Addresses that cover all such pointers: those in buffers, and those in globals."""
        pieces = self._pointers.pieces()
        extents = extents_of(pieces.addresses(homes), pieces.sizes)
        in_global = pieces.owners >= self._first_global
        return extents[~in_global], extents[in_global]

    def before(self, row: int) -> Bytes:
        """All that the prologue has in a row, with its pointers as this process needs them."""
        return self._before.read(row, 0, int(self._sizes[row]))

    def after(self, row: int, offset: int, size: int) -> Bytes:
        """Some of what the epilogue has in a row."""
        return self._after.read(row, offset, size)

    @cached_property
    def pristine_rows(self) -> set[int]:
        """The globals that still held their initial values at the launch.

        The program has not written them, as far as anyone can tell.
        """
        initial = self.initial_values.items()
        return {row for row, values in initial if np.array_equal(values, self.before(row))}

    def restoring_to(self, homes: Ints) -> list[Step]:
        """What `restore` needs for a kernel that has its globals elsewhere."""
        return [step.moved_to(homes) for step in self._copies.restore]

    def restore(self, turn: int, steps: list[Step] | None = None) -> None:
        """Also fills the gaps, so that a stray write shows."""
        if turn != self._turn:
            self._turn = turn
            self._device.copy(self._choosing_filler[turn])
        for step in steps or self._copies.restore:
            if step.upload:
                step.upload()
            self._device.copy(step.plan)

    def _gap_filling(self, size: int) -> Bytes:
        assert self._turn is not None
        return np.full(size, _GAP_FILLERS[self._turn], np.uint8)

    def read_both(self, tiles: Pieces, packing: Packing) -> tuple[Bytes, Bytes]:
        expected = self._gap_filling(packing.size)
        in_region = tiles.owners < len(self.regions)
        pieces = self.regions.pieces.part(tiles[in_region])
        self._after.read_into(pieces, packing.places[in_region], expected)
        return expected, self.gatherer.read(tiles.addresses(self._addresses), tiles.sizes, packing)

    def screen(self) -> Summaries:
        """Compares the device's memory with the epilogue, which the record must have."""
        steps, parts = self._copies.verify, []
        for step in progress.each("verifying", steps) if self.streams else steps:
            if step.upload:
                step.upload()
            parts.append(self._device.screen(step.plan))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def verdict(self, summaries: Summaries, judge: Judge) -> Verdict:
        found = judge.differences(summaries)
        if not found.size:
            return Verdict(self._layout, summaries, found, found)
        in_regions = np.searchsorted(found["region"], len(self.regions))
        return Verdict(self._layout, summaries, found[:in_regions], found[in_regions:])

    def compare(self) -> Verdict:
        """With the epilogue, by the record's rules."""
        return self.verdict(self.screen(), self.judge)

    def verify(self) -> Verdict:
        """As `compare`, but arrays within their noise may first get the epilogue's values."""
        if self.excuse:
            self.excuse()
        return self.compare()
