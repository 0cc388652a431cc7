"""GPU memory at chosen addresses: the recorded ones, and Mneme's own."""

import ctypes
import itertools
from typing import Any, NamedTuple

import numpy as np

from mneme._support.extents import (
    Extents,
    cut_at,
    extents_of,
    from_pairs,
    overlaps,
    round_out,
    sizes_of,
    subtract,
)
from mneme.devices.cuda.driver import DriverError, call, cu
from mneme.errors import RecordError
from mneme.model.messages import AddressTakenError
from mneme.snapshots.aliases import Aliases
from mneme.snapshots.pieces import Bytes

#: The driver honours an address only for spans aligned to this.
_RESERVATION_ALIGNMENT = 32 << 20
#: A hint for Mneme's own memory, far from where the driver puts a program's. A write to memory that
#: the record left out must fault, and not land in our copies.
_OWN_ADDRESSES = 0x4000_0000_0000


def _properties(location: Any, device: int) -> Any:
    properties = cu.CUmemAllocationProp()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = location
    properties.location.id = device
    return properties


def _rounded_up(size: int, alignment: int) -> int:
    return size + -size % alignment


def pinned_memory(size: int) -> Bytes:
    """Host memory that the GPU can reach. It is never freed."""
    pinned = (ctypes.c_uint8 * size).from_address(int(call(cu.cuMemHostAlloc, size, 0)))
    return np.frombuffer(memoryview(pinned), np.uint8)


class Pages:
    """Backs reserved addresses with memory."""

    def __init__(self, device: int) -> None:
        self._on_device = _properties(cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, device)
        self._on_host = _properties(cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST, 0)
        self._access = cu.CUmemAccessDesc()
        self._access.location = self._on_device.location
        self._access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        self.size: int = call(
            cu.cuMemGetAllocationGranularity,
            self._on_device,
            cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM,
        )

    def map(self, start: int, size: int, *, on_host: bool = False) -> None:
        """Unmapping the addresses frees the memory."""
        properties = self._on_host if on_host else self._on_device
        self._attach(start, size, call(cu.cuMemCreate, size, properties, 0))

    def map_again(self, start: int, size: int, original: int) -> None:
        """`original` and `size` are those of an earlier call of `map`."""
        self._attach(start, size, call(cu.cuMemRetainAllocationHandle, original))

    def _attach(self, start: int, size: int, handle: Any) -> None:
        call(cu.cuMemMap, start, size, 0, handle, 0)
        call(cu.cuMemRelease, handle)
        call(cu.cuMemSetAccess, start, size, [self._access], 1)


class OwnMemory:
    """Blocks for Mneme's copies, plans and results."""

    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self._next = _OWN_ADDRESSES

    def allocate(self, size: int) -> range:
        size = _rounded_up(max(size, 1), self._pages.size)
        reserved = _rounded_up(size, _RESERVATION_ALIGNMENT)
        start = int(call(cu.cuMemAddressReserve, reserved, 0, self._next, 0))
        self._next += reserved
        self._pages.map(start, size)
        return range(start, start + size)

    def free(self, block: range) -> None:
        call(cu.cuCtxSynchronize)  # Unmapping does not wait for the kernels that use the memory.
        call(cu.cuMemUnmap, block.start, len(block))
        call(cu.cuMemAddressFree, block.start, _rounded_up(len(block), _RESERVATION_ALIGNMENT))


class _Run(NamedTuple):
    """Neighbouring pages of one kind, which are mapped and unmapped together."""

    start: int
    stop: int
    on_host: bool


class RecordedMemory:
    """The pages of the open record. Addresses stay reserved for later records."""

    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self._reserved = from_pairs([])
        #: For each mapped run, whether it got the kind of memory that was asked for.
        self._runs: dict[_Run, bool] = {}
        self._starts = np.empty(0, np.int64)
        #: The start and the size of each further mapping of a run.
        self._aliased: list[tuple[int, int]] = []

    @property
    def lacks_pinned_memory(self) -> bool:
        return not all(self._runs.values())

    def reserve(self, extents: Extents) -> list[int]:
        """Reserves as many of the addresses as are free. Returns where those that are not start."""
        taken, reserved = [], self._reserved.tolist()
        spans = round_out(extents, _RESERVATION_ALIGNMENT)
        for start, stop in subtract(spans[spans[:, 0] >= 0], self._reserved).tolist():
            status, found = cu.cuMemAddressReserve(stop - start, 0, start, 0)
            if status == cu.CUresult.CUDA_SUCCESS and int(found) == start:
                reserved.append((start, stop))
                continue
            taken.append(start)
            if status == cu.CUresult.CUDA_SUCCESS:
                call(cu.cuMemAddressFree, found, stop - start)
        self._reserved = from_pairs(sorted(map(tuple, reserved)))
        return taken

    def map(self, buffers: Extents, pinned: Extents, aliases: Aliases) -> Extents:
        """Maps the buffers' pages and the aliases, and unmaps all else. Returns those pages.

        Pages that overlap `pinned` get host memory. Raises AddressTakenError and RecordError.
        """
        if (np.append(aliases.extents, aliases.originals) % self._pages.size).any():
            raise RecordError("the record's aliases are not whole pages of this GPU")
        for address in self.reserve(np.concatenate([buffers, aliases.extents])):
            raise AddressTakenError(f"{address:#x}")
        # What lies just outside a buffer is reserved too, so that a write there faults.
        self.reserve(np.add(buffers, [-1, 1]))
        mapped, pinned = (round_out(each, self._pages.size) for each in (buffers, pinned))
        # Only a whole run can be mapped again, and no mapping can span two reservations.
        shown = cut_at(aliases.extents, self._reserved)
        originals = extents_of(aliases.resolve(shown[:, 0]), sizes_of(shown))
        cells = cut_at(mapped, np.concatenate([pinned, self._reserved, originals]))
        runs = list(map(_Run, *cells.T.tolist(), overlaps(cells, pinned).tolist()))

        call(cu.cuCtxSynchronize)
        while self._aliased:
            call(cu.cuMemUnmap, *self._aliased.pop())
        for run in self._runs.keys() - set(runs):
            call(cu.cuMemUnmap, run.start, run.stop - run.start)
            del self._runs[run]
        for run in runs:
            if run not in self._runs:
                self._runs[run] = self._map_run(run)
        self._starts = cells[:, 0].copy()
        for start, (first, last) in zip(shown[:, 0].tolist(), originals.tolist(), strict=True):
            for original, stop in self.split(first, last):
                self._pages.map_again(start + original - first, stop - original, original)
                self._aliased.append((start + original - first, stop - original))
        return mapped

    def _map_run(self, run: _Run) -> bool:
        """Returns False if device memory had to stand in for host memory."""
        try:
            self._pages.map(run.start, run.stop - run.start, on_host=run.on_host)
        except DriverError:
            if not run.on_host:
                raise
            self._pages.map(run.start, run.stop - run.start)
            return False
        return True

    def split(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Cuts addresses where runs meet, since one copy cannot span two kinds of memory."""
        first, end = np.searchsorted(self._starts, [start + 1, stop])
        return list(itertools.pairwise([start, *self._starts[first:end].tolist(), stop]))
