"""Logs what a kernel's threads do with memory, and finds the conflicts in that.

cpp/replay/RacePatches.cuh writes the log, and cpp/replay/Conflicts.hpp reads it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from mneme import _core
from mneme._support.extents import (
    Extents,
    Ints,
    evenly,
    extents_of,
    from_pairs,
    round_out,
    subtract,
)
from mneme.devices.cuda.driver import call, cu
from mneme.devices.cuda.function_kernels import Launched
from mneme.devices.cuda.instructions import INSTRUCTION_SIZE, Trait
from mneme.devices.cuda.loaded import LoadedKernel
from mneme.devices.cuda.memory import pinned_memory
from mneme.devices.cuda.patcher import Patcher, Question, read_back
from mneme.model.races import Access, Cause, Conflict, Seen, Watch
from mneme.records.shape import Dimensions, Shape
from mneme.snapshots.pieces import Bytes

#: An Event of cpp/replay/AccessLog.hpp, which describes the fields.
EVENT = np.dtype(
    [
        ("line", np.uint64),
        ("value", np.uint64),
        ("block", np.uint32),
        ("instruction", np.uint32),
        ("bytes", np.uint16),
        ("thread", np.uint16),
        ("deed", np.uint8),
        ("is_shared", bool),
        ("is_sampled", bool),
    ],
    align=True,
)
LINE_SIZE, NEVER = 16, 2**32 - 1


class Deed(IntEnum):
    READ = 0
    WRITE = 1
    UPDATE = 2
    BARRIER = 3
    NAMED_BARRIER = 4
    WARP_BARRIER = 5
    ARRIVE = 6
    WAIT = 7


#: By their numbers in cpp/replay/Conflicts.hpp.
CAUSES = Cause.LANES, Cause.WARPS, Cause.BLOCKS, Cause.FENCE, Cause.SCOPE
#: The events that a log holds, whatever the size of the launch.
_CAPACITY = 1 << 20
#: An instruction logs up to about eight times its quota.
_LEAST_QUOTA, _MOST_QUOTA, _QUOTAS_EACH = 64, 16 << 10, 8
#: Of no more blocks, all are in the sample.
_ALL_SAMPLED = 7
#: What a span may have in place of a position.
_OUTSIDE, _CONSTANT = -3, -4
#: The bytes of a LogJob, of a Tally, of each InstructionTally, and of the last events.
_JOB_SIZE, _TALLY_SIZE, _INSTRUCTION_TALLY_SIZE, _LAST_EVENTS_SIZE = 256, 256, 16, 8 << 14
#: So many of the accesses before a dependent launch's wait are reported.
_MOST_EARLY = 256
#: A job has room for so many stray accesses.
_MOST_STRAYS = 256
#: A second log follows at most so many runs of lines that seldom-run instructions have used.
_MOST_RARE = 1024


def _point(number: int, size: Dimensions) -> tuple[int, ...]:
    """With as many coordinates as the launch uses."""
    x, y, z = size
    return (number % x, number // x % y, number // x // y)[: 3 if z > 1 else 2 if y > 1 else 1]


@dataclass(frozen=True)
class _Log:
    kernel: LoadedKernel
    shape: Shape
    events: NDArray[np.void]
    strays: NDArray[np.void]
    #: By instruction: whether it has left out accesses, for being beyond its quota.
    are_thinned: NDArray[np.bool_]
    #: As in a Tally, or NEVER.
    refusal: int
    is_cut: bool

    def _conflict(self, cause: Cause, *events: np.void, byte: int | None = None) -> Conflict:
        last, accesses = events[-1], []
        for each in events:
            block, thread = (
                _point(int(each[name]), size)
                for name, size in (("block", self.shape.grid), ("thread", self.shape.block))
            )
            offset = int(each["instruction"]) * INSTRUCTION_SIZE
            accesses.append(Access(Deed(each["deed"]).name.lower(), block, thread, offset))
        mask = int(last["bytes"])
        address = int(last["line"]) + ((mask & -mask).bit_length() - 1 if byte is None else byte)
        address -= self.kernel.static_shared.start if last["is_shared"] else 0
        return Conflict(cause, bool(last["is_shared"]), address, tuple(accesses), self.kernel)

    @property
    def _is_global(self) -> NDArray[np.bool_]:
        """For each event, whether it is an access to global memory."""
        return np.asarray((self.events["deed"] <= Deed.UPDATE) & ~self.events["is_shared"])

    def _early(self) -> Iterator[Conflict]:
        """Accesses to global memory that stand before the wait for the producer."""
        events, wait = self.events, self.kernel.instructions.first_wait
        times = np.flatnonzero(self._is_global & (wait is None or events["instruction"] < wait))
        firsts = np.unique(events["instruction"][times], return_index=True)[1]
        for time in times[firsts[:_MOST_EARLY]].tolist():
            yield self._conflict(Cause.EARLY, events[time])

    @cached_property
    def _has_shared_flags(self) -> bool:
        code, events = self.kernel.instructions, self.events
        reads = events["instruction"][events["is_shared"] & (events["deed"] == Deed.READ)]
        return code.polls_shared_memory or bool((code.traits[reads] & Trait.STRONG).any())

    def _is_modelled(self, cause: Cause, first: int, second: int) -> bool:
        """Otherwise forced orders decide.

        Triton, which always fixes the block, has spare threads load what they will not use.
        """
        if self.events["block"][first] != self.events["block"][second]:
            return True
        return not self.kernel.required_block and (
            cause is Cause.LANES or not self._has_shared_flags
        )

    def _races(self) -> Iterator[Conflict]:
        """Those between blocks come first, and those between lanes last, as a cure for one often
        cures the next.
        """
        events, traits = self.events, self.kernel.instructions.traits
        groups = _core.find_conflicts(events.view(np.uint8), traits, self.refusal)
        for rows in sorted(groups, key=lambda rows: -min(rows[0, -1], 2)):
            first, second, byte, _, number = rows[0].tolist()
            if self._is_modelled(cause := CAUSES[number], first, second):
                found = self._conflict(cause, events[first], events[second], byte=byte)
                lines = events["line"][rows[:, 0]].astype(np.int64)
                lines += found.address - byte - lines[0]
                yield found._replace(elements=lines[:, None] + rows[:, 2:4])

    def seen(self, watch: Watch) -> Seen:
        found = [self._conflict(Cause.OUTSIDE, each) for each in self.strays]
        found += self._races()
        found += self._early() if watch.has_producer else ()
        lacks_blocks = math.prod(self.shape.grid) > _ALL_SAMPLED and (
            self.refusal != NEVER or self.events["is_shared"].any()
        )
        return Seen(found, bool(self.are_thinned.any() or lacks_blocks), self.is_cut)

    def rare_lines(self) -> Extents:
        """Those of global memory on which a thinned instruction may race with one that is not.

        Code for a first or last element runs seldom, and the sample would miss the other access.
        """
        if not self.are_thinned.any():
            return from_pairs([])
        events, is_global = self.events, self._is_global
        is_common, writes = self.are_thinned[events["instruction"]], events["deed"] != Deed.READ
        common = is_global & is_common
        may_race = common.any() and writes | (common & writes).any()
        lines = events["line"][is_global & ~is_common & may_race].astype(np.int64)
        return evenly(round_out(extents_of(lines, np.full(lines.size, LINE_SIZE))), _MOST_RARE)


def _spans(watch: Watch) -> Ints:
    parts = [(watch.outside, _OUTSIDE)]
    parts += [] if watch.has_producer else [(subtract(watch.constant, watch.outside), _CONSTANT)]
    spans = np.concatenate([np.column_stack([e, np.full(len(e), kind)]) for e, kind in parts])
    return spans[np.argsort(spans[:, 0])]


@cache
def _landing() -> Bytes:
    """Most logs fit into it. Pinning memory for the longest would slow the first verdict."""
    return pinned_memory(_CAPACITY * EVENT.itemsize // 8)


def _events_at(address: int, count: int) -> NDArray[np.void]:
    if (size := count * EVENT.itemsize) > _landing().size:
        return read_back(address, size).view(EVENT)
    call(cu.cuMemcpy, _landing().ctypes.data, address, size)
    return _landing()[:size].view(EVENT)


def _focus(watch: Watch, kernel: LoadedKernel) -> Ints:
    parts = watch.focus, watch.shared_focus + kernel.static_shared.start
    lines = round_out(np.concatenate(parts), LINE_SIZE)
    return np.column_stack([lines, np.zeros(len(lines), np.int64)])


def _log(patcher: Patcher, launched: Launched, watch: Watch, launch: Callable[[], object]) -> _Log:
    """The next log overwrites its events."""
    kernel, shape = launched.kernel, launched.shape
    code, spans, focus = kernel.instructions, _spans(watch), _focus(watch, kernel)
    traits = np.pad(code.traits, (0, -code.traits.size % LINE_SIZE))
    quota = _CAPACITY // _QUOTAS_EACH // max(code.access_count, 1)
    quota = min(max(quota, _LEAST_QUOTA), _MOST_QUOTA)
    sizes = [_JOB_SIZE, spans.nbytes, focus.nbytes, traits.nbytes, _TALLY_SIZE]
    sizes += [_INSTRUCTION_TALLY_SIZE * traits.size, _LAST_EVENTS_SIZE]
    places = np.cumsum([*sizes, _MOST_STRAYS * EVENT.itemsize]).tolist()
    with patcher.scratch(places[-1] + _CAPACITY * EVENT.itemsize) as job:
        at_spans, at_focus, at_traits, tally, instructions, last_events, strays, events = (
            job + each for each in places
        )
        with patcher.watching([kernel], Question.LOG, job):
            fields = [
                *(Question.LOG, at_spans, len(spans)),
                *(patcher.code_address(kernel), code.traits.size, at_traits),
                *(tally, instructions, last_events, strays, events, _CAPACITY),
                *(quota, at_focus, len(focus)),
                *(kernel.static_shared.start, kernel.static_shared.stop),
                kernel.reserve_after_shared,
                (traits & (Trait.BLOCK_FENCE | Trait.DEVICE_FENCE)).any(),
                *((math.prod(shape.grid), shape.threads) if launched.launches > 1 else (0, 0)),
            ]
            header = np.zeros(_JOB_SIZE // 8, np.int64)
            header[: len(fields)] = fields
            data = b"".join(each.tobytes() for each in (header, spans, focus, traits))
            call(cu.cuMemcpy, job, np.frombuffer(data, np.uint8).ctypes.data, len(data))
            call(cu.cuMemsetD8Async, tally, 0, strays - tally, 0)
            launch()
        tallies = read_back(tally, last_events - tally).view(np.int64)
        count, _, refusal, stray_count = tallies[:4].tolist()
        return _Log(
            kernel,
            shape,
            _events_at(events, min(count, _CAPACITY)),
            read_back(strays, min(stray_count, _MOST_STRAYS) * EVENT.itemsize).view(EVENT),
            are_thinned=tallies[_TALLY_SIZE // 8 :: 2] > quota,
            refusal=min(~refusal, NEVER) if refusal else NEVER,
            is_cut=count > _CAPACITY,
        )


def watch_kernel(
    patcher: Patcher, launched: Launched, watch: Watch, launch: Callable[[], object]
) -> Seen:
    """`launch` makes that launch, and maybe others. Raises TraceError."""
    log = _log(patcher, launched, watch, launch)
    seen = log.seen(watch)
    if not (rare := log.rare_lines()).size:
        return seen
    closer = watch._replace(focus=np.concatenate([watch.focus, rare]))
    more = _log(patcher, launched, closer, launch).seen(closer)
    return seen._replace(conflicts=[*seen.conflicts, *more.conflicts])
