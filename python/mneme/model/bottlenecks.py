"""From a profile's counts to estimates of what each cause costs. Times are in nanoseconds.

The model is a multiprocessor that, in each cycle, serves one cache line or one pass through the
banks, and starts four instructions. These overlap with each other and with the traffic to memory,
so the costs do not add up to the time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from mneme.model.profile import (
    SECTOR_SIZE,
    WARP_SIZE,
    Fill,
    KernelProfile,
    Memory,
    Operation,
    Profile,
    Traffic,
)

MOST_FINDINGS = 5
_ISSUED_EACH_CYCLE = 4
#: The L2 cache makes one update of an address in about this time.
_ATOMIC_TIME = 1.7
#: The further cycles of a store that fills only part of a sector.
_PARTIAL_STORE = 4
#: The cycles of a store to one line of local memory, which is written through to the L2 cache.
_LOCAL_STORE = 8
#: A launch is at its floor within this factor and this time, which is a load's way to memory.
_NEAR_FLOOR, _LATENCY = 1.2, 1000
#: A cause is named if it costs this share of the time.
_LEAST_SHARE = 0.04
#: Time that the model does not account for is reported only if it exceeds this share, since the
#: model leaves out much. At low occupancy, which is then the likely cause, half of this is enough.
_LEAST_UNEXPLAINED = 0.5
#: Instructions are blamed only if starting them takes this share of the time.
_BOUND_BY_INSTRUCTIONS = 0.6
#: Misaligned rows take a quarter more sectors, which is no fault of their pattern.
_UNCOALESCED = 1.5
_LOW_OCCUPANCY, _FEW_LANES, _CONTENDED = 0.5, 0.75 * WARP_SIZE, 32


class Cause(StrEnum):
    AT_FLOOR = auto()
    FEW_BLOCKS = auto()
    TAIL = auto()
    OCCUPANCY = auto()
    UNCOALESCED = auto()
    READ_AGAIN = auto()
    BANK_CONFLICTS = auto()
    SHARED_READ_AGAIN = auto()
    CONTENDED_ATOMICS = auto()
    IDLE_LANES = auto()
    LOCAL_MEMORY = auto()
    ARITHMETIC = auto()
    OTHER_INSTRUCTIONS = auto()
    SEPARATE_KERNELS = auto()
    UNEXPLAINED = auto()


@dataclass(frozen=True)
class Bottleneck:
    cause: Cause
    #: An estimate.
    cost: float = 0
    #: None if it concerns the whole.
    kernel: KernelProfile | None = None
    #: The accesses that are to blame, the costliest first.
    traffic: tuple[Traffic, ...] = ()


def cycles_of(traffic: Traffic) -> float:
    """Those for which it keeps a multiprocessor's cache or banks busy."""
    if traffic.memory is Memory.SHARED:
        return traffic.transfers
    if traffic.operation is Operation.LOAD:
        return max(traffic.cache_lines, traffic.transfers / 4)
    if traffic.memory is Memory.LOCAL:
        return _LOCAL_STORE * traffic.cache_lines
    gaps = max(traffic.transfers - traffic.size / SECTOR_SIZE, 0)
    return max(traffic.cache_lines, traffic.transfers / 2 + _PARTIAL_STORE * gaps)


def chosen(kernel: KernelProfile, memory: Memory, *operations: Operation) -> list[Traffic]:
    """Without `operations`, its traffic of any."""
    own = (each for each in kernel.traffic or () if each.memory is memory)
    return [each for each in own if each.operation in (operations or Operation)]


def distinct_bytes(kernel: KernelProfile) -> int:
    """Those of global memory that it loads, and those that it stores."""
    return sum(each.first_size for each in chosen(kernel, Memory.GLOBAL))


def arithmetic_time(kernel: KernelProfile, clock: float) -> float:
    """The least time in which the whole GPU starts its floating-point instructions."""
    return kernel.arithmetic / (_ISSUED_EACH_CYCLE * kernel.fill.multiprocessors * clock)


def is_at_floor(profile: Profile) -> bool:
    floor = profile.floor
    return bool(floor and floor.is_exact and profile.time <= _NEAR_FLOOR * floor.time + _LATENCY)


def _wasted(traffic: Traffic) -> float:
    """The share of its transfers that a better pattern would spare."""
    return 1 - traffic.fewest_transfers / max(traffic.transfers, 1)


def _tail_share(fill: Fill) -> float:
    """The share of the time that is lost because the last wave is not full.

    Blocks that compute run faster in an emptier multiprocessor, and blocks that wait for memory do
    not. Mneme cannot tell which these are, so it takes the mean of the two losses.
    """
    rounds = fill.blocks / fill.multiprocessors, max(fill.waves, 1)
    return sum(1 - each / math.ceil(each) for each in rounds) / 2 if rounds[0] > 1 else 0


class _Kernel:
    """One kernel's causes. Costs are as if its blocks used every multiprocessor."""

    def __init__(self, kernel: KernelProfile, profile: Profile) -> None:
        self.kernel, self._traffic, self._floor = kernel, kernel.traffic or (), profile.floor
        self._cycle = 1 / (kernel.fill.multiprocessors * profile.clock)
        self._arithmetic = arithmetic_time(kernel, profile.clock)
        self._issuing = self._cycle * kernel.instructions / _ISSUED_EACH_CYCLE
        self._busy = max(self._issuing, self._cycle * sum(map(cycles_of, self._traffic)))
        self._waiting = _ATOMIC_TIME * max((each.hottest for each in self._traffic), default=0)
        #: The least time that the figures allow, beside the floor.
        self.bound = max(self._busy / kernel.fill.busy_share, self._waiting)

    def _blaming(
        self, cause: Cause, traffic: Sequence[Traffic], cycles: Callable[[Traffic], float]
    ) -> Bottleneck:
        """It leaves out the accesses that cost next to nothing beside the others."""
        total = sum(map(cycles, traffic))
        telling = (each for each in traffic if cycles(each) > _LEAST_SHARE * total / len(traffic))
        blamed = tuple(sorted(telling, key=cycles, reverse=True))
        return Bottleneck(cause, self._cycle * total, self.kernel, blamed)

    def _unused_sectors_time(self) -> float:
        """Memory moves whole sectors, also where a kernel needs few of their bytes."""
        moved = SECTOR_SIZE * sum(each.first_sectors for each in self._traffic)
        unused = max(moved - distinct_bytes(self.kernel), 0)
        return unused / self._floor.bandwidth if self._floor else 0

    def _of_global_memory(self) -> Iterator[Bottleneck]:
        own = chosen(self.kernel, Memory.GLOBAL)
        spread = [each for each in own if each.transfers >= _UNCOALESCED * each.fewest_transfers]
        found = self._blaming(Cause.UNCOALESCED, spread, lambda e: cycles_of(e) * _wasted(e))
        if found.traffic:
            yield replace(found, cost=max(found.cost, self._unused_sectors_time()))
        yield self._blaming(
            Cause.READ_AGAIN,
            chosen(self.kernel, Memory.GLOBAL, Operation.LOAD),
            lambda e: cycles_of(e) * (1 - _wasted(e)) * e.size_again / max(e.size, 1),
        )
        if hot := [each for each in own if each.hottest >= _CONTENDED]:
            hot.sort(key=lambda each: -each.hottest)
            yield Bottleneck(Cause.CONTENDED_ATOMICS, self._waiting, self.kernel, tuple(hot))

    def _of_shared_memory(self) -> Iterator[Bottleneck]:
        loads, stores, atomics = (chosen(self.kernel, Memory.SHARED, each) for each in Operation)
        for cause, own in (
            (Cause.BANK_CONFLICTS, loads + stores),
            (Cause.CONTENDED_ATOMICS, atomics),
        ):
            yield self._blaming(cause, own, lambda each: each.transfers - each.fewest_transfers)
        loaded, stored = (sum(each.size for each in own) for own in (loads, stores))
        if stored and loaded >= 2 * stored and not self.kernel.has_bulk_copies:
            again = 1 - stored / loaded
            yield self._blaming(
                Cause.SHARED_READ_AGAIN, loads, lambda e: again * e.fewest_transfers
            )

    def _of_idle_lanes(self, gap: float) -> Bottleneck:
        """Where most lanes idle, the waits are to blame too, and not only the work."""
        lanes = WARP_SIZE * sum(each.requests for each in self._traffic)
        is_most = 2 * sum(each.lanes for each in self._traffic) < lanes
        cycles = (gap * self.kernel.fill.busy_share if is_most else self._busy) / self._cycle
        return self._blaming(
            Cause.IDLE_LANES,
            [each for each in self._traffic if each.lanes < _FEW_LANES * each.requests],
            lambda each: cycles * (WARP_SIZE * each.requests - each.lanes) / lanes,
        )

    def _of_instructions(self, time: float) -> Iterator[Bottleneck]:
        least, others = _BOUND_BY_INSTRUCTIONS * time, self._issuing - self._arithmetic
        if self._arithmetic >= least:
            yield Bottleneck(Cause.ARITHMETIC, self._arithmetic, self.kernel)
        elif self._issuing >= least * self.kernel.fill.busy_share:
            yield Bottleneck(Cause.OTHER_INSTRUCTIONS, others, self.kernel)

    def _of_fill(self, time: float, floor: float) -> Iterator[Bottleneck]:
        kernel, fill, gap = self.kernel, self.kernel.fill, time - floor
        tail = _tail_share(fill) * time
        rest = time - tail - max(self.bound, floor + self._unused_sectors_time())
        is_low = fill.reached_occupancy < _LOW_OCCUPANCY and kernel.is_fully_counted
        least = _LEAST_UNEXPLAINED * (time / 2 if is_low else time)
        rest = rest * fill.busy_share if rest > least else 0
        unused = (1 - fill.busy_share) * gap
        yield Bottleneck(Cause.TAIL, tail, kernel)
        if is_low and fill.reached_occupancy < fill.occupancy:
            yield Bottleneck(Cause.FEW_BLOCKS, unused + rest, kernel)
        else:
            yield Bottleneck(Cause.FEW_BLOCKS, unused, kernel)
            yield Bottleneck(Cause.OCCUPANCY if is_low else Cause.UNEXPLAINED, rest, kernel)

    def bottlenecks(self, time: float, floor: float) -> Iterator[Bottleneck]:
        """`time` and `floor` are this kernel's."""
        kernel, gap = self.kernel, time - floor
        for each in (
            *self._of_fill(time, floor),
            *self._of_global_memory(),
            *self._of_shared_memory(),
            self._of_idle_lanes(gap),
            self._blaming(Cause.LOCAL_MEMORY, chosen(kernel, Memory.LOCAL), cycles_of),
            *self._of_instructions(time),
        ):
            yield replace(each, cost=min(each.cost, gap))


def _of_kernels(profile: Profile) -> Iterator[Bottleneck]:
    """Several kernels share the time as their own times do, or else as their figures suggest."""
    kernels, floor = [_Kernel(each, profile) for each in profile.kernels], profile.floor
    overhead, whole = (floor.overhead, floor.time) if floor else (0, 0)
    if len(kernels) == 1 and kernels[0].kernel.launches == 1:
        yield from kernels[0].bottlenecks(profile.time, whole)
        return
    each_byte = max(whole - overhead, 0) / max(floor.size, 1) if floor else 0
    moving = [each_byte * distinct_bytes(each.kernel) for each in kernels]
    weights = [
        each.kernel.time or overhead * each.kernel.launches + max(each.bound, own) or 1
        for each, own in zip(kernels, moving, strict=True)
    ]
    floors = 0.0
    for kernel, own, weight in zip(kernels, moving, weights, strict=True):
        time = profile.time * weight / sum(weights)
        floors += (least := min(overhead * kernel.kernel.launches + own, time))
        if time > _NEAR_FLOOR * least:
            yield from kernel.bottlenecks(time, least)
    yield Bottleneck(Cause.SEPARATE_KERNELS, floors - whole)


def bottlenecks_of(profile: Profile) -> list[Bottleneck]:
    """All that matter, the costliest first."""
    if is_at_floor(profile):
        return [Bottleneck(Cause.AT_FLOOR)]
    found = _of_kernels(profile) if profile.kernels else ()
    telling = (each for each in found if each.cost >= _LEAST_SHARE * profile.time)
    return sorted(telling, key=lambda each: -each.cost)
