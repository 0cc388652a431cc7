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
from mneme._support.extents import Ints, subtract
from mneme.devices.cuda.driver import call, cu
from mneme.devices.cuda.instructions import INSTRUCTION_SIZE, Trait
from mneme.devices.cuda.loaded import LoadedKernel
from mneme.devices.cuda.memory import pinned_memory
from mneme.devices.cuda.patcher import Patcher, Question, read_back
from mneme.model.races import Access, Cause, Conflict, Seen, Watch
from mneme.records.launch import Dimensions, Shape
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
        *((name, bool) for name in ("is_shared", "is_sampled", "is_stray")),
    ]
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


def _point(number: int, size: Dimensions) -> tuple[int, ...]:
    """With as many coordinates as the launch uses."""
    x, y, z = size
    return (number % x, number // x % y, number // x // y)[: 3 if z > 1 else 2 if y > 1 else 1]


@dataclass(frozen=True)
class _Log:
    kernel: LoadedKernel
    shape: Shape
    events: NDArray[np.void]

    def conflict(self, cause: Cause, *times: int, byte: int | None = None) -> Conflict:
        events = [self.events[each] for each in times]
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

    def strays(self) -> Iterator[Conflict]:
        for time in np.flatnonzero(self.events["is_stray"]).tolist():
            yield self.conflict(Cause.OUTSIDE, time)

    def early(self) -> Iterator[Conflict]:
        """Accesses to global memory that stand before the wait for the producer."""
        events, wait = self.events, self.kernel.instructions.first_wait
        chosen = (events["deed"] <= Deed.UPDATE) & ~events["is_shared"]
        times = np.flatnonzero(chosen & (wait is None or events["instruction"] < wait))
        firsts = np.unique(events["instruction"][times], return_index=True)[1]
        for time in times[firsts[:_MOST_EARLY]].tolist():
            yield self.conflict(Cause.EARLY, time)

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

    def races(self, refusal: int) -> Iterator[Conflict]:
        """Those between blocks come first, and those between lanes last, as a cure for one often
        cures the next.
        """
        traits = self.kernel.instructions.traits
        rows = _core.find_conflicts(self.events.view(np.uint8), traits, refusal).tolist()
        for first, second, byte, number in sorted(rows, key=lambda row: -min(row[3], 2)):
            if self._is_modelled(cause := CAUSES[number], first, second):
                yield self.conflict(cause, first, second, byte=byte)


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


def watch_kernel(
    patcher: Patcher,
    kernel: LoadedKernel,
    shape: Shape,
    watch: Watch,
    launch: Callable[[], object],
    *,
    may_repeat: bool = False,
) -> Seen:
    """`launch` runs the kernel, several times if it `may_repeat`. Raises TraceError."""
    code, spans = kernel.instructions, _spans(watch)
    traits = np.pad(code.traits, (0, -code.traits.size % LINE_SIZE))
    quota = _CAPACITY // _QUOTAS_EACH // max(code.access_count, 1)
    sizes = [_JOB_SIZE, spans.nbytes, traits.nbytes, _TALLY_SIZE]
    sizes += [_INSTRUCTION_TALLY_SIZE * traits.size, _LAST_EVENTS_SIZE]
    places = np.cumsum(sizes).tolist()
    with patcher.scratch(places[-1] + _CAPACITY * EVENT.itemsize) as job:
        at_spans, at_traits, tally, instructions, last_events, events = (
            job + each for each in places
        )
        with patcher.watching([kernel], Question.LOG, job):
            fields = [
                *(Question.LOG, at_spans, len(spans)),
                *(patcher.code_address(kernel), code.traits.size, at_traits),
                *(tally, instructions, last_events, events, _CAPACITY),
                min(max(quota, _LEAST_QUOTA), _MOST_QUOTA),
                watch.focus - watch.focus % LINE_SIZE or -1,
                *(kernel.static_shared.start, kernel.static_shared.stop),
                kernel.reserve_after_shared,
                (traits & (Trait.BLOCK_FENCE | Trait.DEVICE_FENCE)).any(),
                may_repeat,
            ]
            header = np.zeros(_JOB_SIZE // 8, np.int64)
            header[: len(fields)] = fields
            data = header.tobytes() + spans.tobytes() + traits.tobytes()
            call(cu.cuMemcpy, job, np.frombuffer(data, np.uint8).ctypes.data, len(data))
            call(cu.cuMemsetD8Async, tally, 0, events - tally, 0)
            launch()
        count, _, refusal, has_thinned = read_back(tally, 32).view(np.int64).tolist()
        log = _Log(kernel, shape, _events_at(events, min(count, _CAPACITY)))
    found = [*log.strays(), *log.races(min(~refusal, NEVER) if refusal else NEVER)]
    found += log.early() if watch.has_producer else ()
    lacks_blocks = math.prod(shape.grid) > _ALL_SAMPLED and (
        refusal or log.events["is_shared"].any()
    )
    return Seen(found, is_sample=bool(has_thinned or lacks_blocks), is_cut=count > _CAPACITY)
