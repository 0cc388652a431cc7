"""The recorded kernel as a reference, which can be run on any inputs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from mneme._support.extents import Extents, Ints, extents_of, from_pairs, round_out
from mneme.arguments.footprint import ArrayMap, Footprint
from mneme.arguments.memory import LaunchMemory
from mneme.devices.interface import Accesses, AddressSpace, Device, TraceError
from mneme.model.messages import Open
from mneme.model.problem import AS_RECORDED, Problem
from mneme.planning.values import RecordedValues
from mneme.records.knowledge import Knowledge
from mneme.rules.actual import Actual, differing_tiles
from mneme.snapshots.byte_set import ByteSet
from mneme.snapshots.pieces import WORD
from mneme.snapshots.rule import Rule, as_rule
from mneme.worker.guard import Guard
from mneme.worker.memory.alterations import Alterer
from mneme.worker.memory.state import ReplayState
from mneme.worker.memory.verdict import Verdict
from mneme.worker.runnable import Runnable
from mneme.worker.trace import Trace

_T = TypeVar("_T")

#: How many tiles are read back at once.
_BATCH = 512
_SAMPLED_TILES = 16


class Steps:
    """Experiments that may make the recorded kernel fault or hang, and so end the worker.

    The caller is told of each before it starts. The next worker then knows to leave it out.
    """

    def __init__(self, known: Knowledge, tell: Callable[[Knowledge], None]) -> None:
        self._failed, self._lost, self._tell = known.failed_steps, known.lost_steps, tell
        #: How many steps were left out because they had run out of time, or were killed.
        self.losses = 0

    def has_failed(self, name: str) -> bool:
        self.losses += name in self._lost
        return name in self._failed

    def give_up(self, name: str) -> None:
        self._failed |= {name}
        self._tell(Knowledge(failed_steps=self._failed))

    def attempt(self, name: str, work: Callable[[], _T]) -> _T | None:
        """Returns None if this step has failed before."""
        if self.has_failed(name):
            return None
        self._tell(Knowledge(failed_steps=self._failed, step=name))
        result = work()
        self._tell(Knowledge(failed_steps=self._failed))
        return result

    def report(self, footprint: Footprint) -> None:
        self._tell(Knowledge(footprint, self._failed))


class Reference:
    """What the search for the footprint and the checks share."""

    def __init__(
        self,
        device: Device,
        space: AddressSpace,
        state: ReplayState,
        memory: LaunchMemory,
        record: Open,
        kernel: Runnable,
        kernel_as_variant: Callable[[], Runnable],
    ) -> None:
        """`kernel` launches the recorded kernel in its recorded shape.

        `kernel_as_variant` loads the same code again in the way that a variant is loaded.
        """
        self.kernel_as_variant = kernel_as_variant
        self.device, self.space, self.state, self.memory = device, space, state, memory
        self.losses = kernel.losses
        self.launch, self.policy, self.kernel = record.launch, record.policy, kernel
        self.arrays = ArrayMap(memory)
        self.numbering = self.arrays.numbering
        self.alterer = Alterer(device, space, self.numbering)

    @cached_property
    def values(self) -> RecordedValues:
        return RecordedValues(self.launch, self.policy, self.memory)

    def guard_for(self, kernel: Runnable) -> Guard:
        return Guard(self.space, kernel, self.memory.table.sizes)

    @cached_property
    def guard(self) -> Guard:
        """The recorded kernel's."""
        return self.guard_for(self.kernel)

    def trace(self, kernel: Runnable, problem: Problem = AS_RECORDED) -> Trace:
        return Trace(self.space, self.numbering, kernel, problem)

    @cached_property
    def accesses(self) -> Accesses | None:
        """Those of the recorded launch. None if it cannot be traced. Raises TrialError."""
        with suppress(TraceError):
            return self.trace(self.kernel).accesses
        return None

    def constants(self) -> ByteSet:
        """The globals that no kernel can write. A kernel reads them without a trace."""
        symbols = {each.symbol for each in self.kernel.program.variables if each.is_constant}
        rows = [row for row, name in self.memory.table.names.items() if name in symbols]
        return self.numbering.set_of(self.arrays.extents[np.isin(self.arrays.rows, rows)])

    def texels(self, *, of_surfaces: bool) -> ByteSet:
        """The bytes of all textures, or of all surfaces. The tracer sees no access to either."""
        own = (e for e in self.launch.context.textures if e.is_surface == of_surfaces)
        extents = round_out(from_pairs(each.extent for each in own))
        return self.numbering.set_of(self.numbering.at_addresses(self.state.homes, extents))

    def _bytes_under(self, is_chosen: Callable[[Rule], bool]) -> ByteSet:
        regions = self.state.regions
        chosen = np.array([is_chosen(as_rule(each)) for each in regions.rules])
        pieces = regions.pieces[chosen[regions.rule_numbers]]
        return self.numbering.set_of(self.numbering.extents_of(pieces))

    def scratch(self) -> ByteSet:
        """The bytes under --ignore. What a sequence frees may still be one of its inputs."""
        is_freed = np.isin(self.arrays.rows, self.freed_rows)
        freed = self.numbering.set_of(self.arrays.extents[is_freed])
        return self.ignored() - freed

    def ignored(self) -> ByteSet:
        """The bytes that are not compared."""
        return self._bytes_under(lambda rule: rule.ignored)

    @cached_property
    def freed_rows(self) -> list[int]:
        """Those that a sequence frees, and that the user has not ignored by name too."""
        table, entries = self.memory.table, self.policy.places
        ignored = (each.place for each in entries if each.fields.get("ignored"))
        named = {array.row for place in ignored for array in self.memory.arrays.find(place)}
        return sorted({*table.rows_in(table.context.freed).tolist()} - named)

    def unjudged_places(self) -> ByteSet:
        """The bytes under --ignore or --unordered, of which an edit may use others."""
        return self._bytes_under(lambda rule: rule.ignored or rule.unordered > 0)

    @cached_property
    def _recorded_extents(self) -> Extents:
        rows = extents_of(self.memory.table.addresses, self.memory.table.sizes)
        return rows[np.argsort(rows[:, 0])]

    @cached_property
    def _handles_in_memory(self) -> list[int]:
        handles = self.memory.arrays.handles
        own = (each for each in handles if each.is_indirect or isinstance(each.holder, str))
        return [each.texture.handle for each in own if each.texture]

    def pointers_in(self, start: int, stop: int) -> Extents:
        """The words at these positions of one array that point into the record, or just past it.

        The handle of a texture counts as a pointer, unless an argument holds it.
        """
        start, stop = start + -start % WORD, stop - stop % WORD
        if start >= stop:
            return from_pairs([])
        words, (starts, stops) = (
            self.memory.table.aliases.resolve(self.arrays.read_before(start, stop).view(np.int64)),
            self._recorded_extents.T,
        )
        owners = np.searchsorted(starts, words, side="right") - 1
        are_pointers = (owners >= 0) & (words <= stops[owners])
        are_pointers |= np.isin(words, self._handles_in_memory)
        found = start + WORD * np.flatnonzero(are_pointers)
        return np.stack([found, found + WORD], axis=1)

    def differing_bytes(
        self,
        verdict: Verdict,
        within: ByteSet,
        *,
        only_failed: bool = False,
        most_tiles: int | None = None,
    ) -> ByteSet:
        """Where the device's memory, which the verdict is on, differs from the epilogue.

        With `most_tiles`, it reads only an even sample of the tiles that differ.
        """
        judge, regions = self.state.judge, self.state.regions
        numbers: Ints = differing_tiles(judge, regions, verdict.summaries, verdict.differences)
        numbers = numbers[~verdict.within_rules()[numbers]] if only_failed else numbers
        extents = self.numbering.extents_of(regions.pieces.part(judge.tiles[numbers]))
        numbers = numbers[within.counts(extents) > 0]
        numbers = numbers[:: -(-numbers.size // most_tiles) or 1] if most_tiles else numbers

        def runs() -> Iterator[tuple[int, NDArray[np.bool_]]]:
            for first in range(0, numbers.size, _BATCH):
                found = Actual.of_tiles(judge, regions, numbers[first : first + _BATCH])
                starts = found.tiles.addresses(self.numbering.starts).tolist()
                flags = np.split(found.flips != 0, np.cumsum(found.tiles.sizes)[:-1])
                yield from zip(starts, flags, strict=True)

        return ByteSet.of_flags(self.numbering.page_count, runs()) & within

    def some_failures(self, verdict: Verdict, within: ByteSet) -> ByteSet:
        """A sample of those that break their rules. It is cheap, however much differs."""
        return self.differing_bytes(verdict, within, only_failed=True, most_tiles=_SAMPLED_TILES)
