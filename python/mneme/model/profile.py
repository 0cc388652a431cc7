"""What is measured of a launch to say why it takes its time. Times are in nanoseconds."""

from dataclasses import dataclass
from enum import StrEnum, auto

from mneme.model.races import Line
from mneme.records.shape import Shape

WARP_SIZE, SECTOR_SIZE = 32, 32


class Memory(StrEnum):
    """In the order of cpp/replay/CountPatches.cuh."""

    GLOBAL = auto()
    SHARED = auto()
    LOCAL = auto()


class Operation(StrEnum):
    """In the order of their flags in cpp/replay/Patches.cuh."""

    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()


@dataclass(frozen=True)
class Traffic:
    """One source line's accesses of one kind, counted in all warps of a launch."""

    #: None if the code has no line table.
    line: Line | None
    memory: Memory
    operation: Operation
    #: A request is one instruction of one warp.
    requests: int
    #: The active lanes of all requests.
    lanes: int
    #: Lanes of one request that have the same address count once.
    size: int
    #: Sectors of 32 bytes in global memory. In shared memory, passes through the banks.
    transfers: int = 0
    #: How many would do for the same bytes, without gaps or bank conflicts.
    fewest_transfers: int = 0
    #: Of 128 bytes each, in global and local memory.
    cache_lines: int = 0
    #: The part of `size` that an earlier request had loaded too, or had stored too.
    size_again: int = 0
    #: The record's bytes and sectors that it is the first to store, or to load before any store.
    first_size: int = 0
    first_sectors: int = 0
    #: The most atomics that were seen to update one address.
    hottest: int = 0


class Limit(StrEnum):
    """What keeps a multiprocessor from holding more blocks."""

    THREADS = auto()
    BLOCKS = auto()
    REGISTERS = auto()
    SHARED_MEMORY = auto()


@dataclass(frozen=True)
class Fill:
    """How a launch's blocks fit the GPU."""

    blocks: int
    multiprocessors: int
    #: How many blocks one multiprocessor can hold at once.
    resident: int
    limit: Limit
    #: The share of a multiprocessor's threads that so many blocks are.
    occupancy: float
    registers: int
    shared_mem: int

    @property
    def waves(self) -> float:
        return self.blocks / (self.multiprocessors * self.resident)

    @property
    def busy_share(self) -> float:
        """Of the multiprocessors: those that get a block."""
        return min(self.blocks / self.multiprocessors, 1)

    @property
    def reached_occupancy(self) -> float:
        """On those, given how many blocks there are."""
        return self.occupancy * min(max(self.blocks / self.multiprocessors, 1) / self.resident, 1)


@dataclass(frozen=True)
class KernelProfile:
    symbol: str
    #: Of its largest launch.
    shape: Shape
    fill: Fill
    launches: int = 1
    #: Of all its launches in a sequence, each timed alone. None for any other kernel.
    time: int | None = None
    #: None if its accesses were not counted.
    traffic: tuple[Traffic, ...] | None = None
    #: Lower bounds on the instructions that all warps ran, and on the floating-point ones of them.
    instructions: int = 0
    arithmetic: int = 0
    #: It copies through tensor maps or in bulk, which is not counted.
    has_bulk_copies: bool = False
    #: It uses tensor cores, whose time is not estimated.
    has_matrix_products: bool = False

    @property
    def is_fully_counted(self) -> bool:
        return self.traffic is not None and not (self.has_bulk_copies or self.has_matrix_products)


@dataclass(frozen=True)
class Floor:
    """How long it takes to move only the bytes that the recorded launch needs, each once."""

    read: int
    written: int
    #: If false, `read` may include bytes that the launch does not read.
    is_exact: bool
    #: Bytes in a nanosecond, of a copy that is far larger than the cache.
    bandwidth: float
    #: The time of an empty launch.
    overhead: int
    #: Of the L2 cache. 0 on the host vendor.
    cache_size: int
    #: The time of a kernel that only moves as many bytes through a warm cache. None if they are
    #: too many for the cache to matter.
    cached_time: int | None
    is_warm: bool = True

    @property
    def size(self) -> int:
        return self.read + self.written

    @property
    def memory_time(self) -> float:
        return self.overhead + self.size / self.bandwidth

    @property
    def time(self) -> float:
        """With the cache as it was when the launch was timed."""
        cached = self.cached_time if self.is_warm else None
        return max(min(self.memory_time, cached or self.memory_time), 1)


@dataclass(frozen=True)
class Profile:
    device: str
    time: float
    #: None if the device had no room to measure it, or the recorded kernel cannot run here.
    floor: Floor | None
    #: Empty on the host vendor.
    kernels: tuple[KernelProfile, ...] = ()
    #: A multiprocessor's cycles in a nanosecond, at most.
    clock: float = 0
    #: Why accesses were not counted, if some were not.
    why_uncounted: str = ""
