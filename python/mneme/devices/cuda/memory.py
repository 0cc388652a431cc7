"""Puts GPU memory at the recorded addresses."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

from mneme.devices.cuda.driver import DriverError, call, cu
from mneme.devices.interface import round_out
from mneme.trial.messages import AddressTakenError, Allocation

#: The driver honours an address only for spans aligned to this.
_RESERVATION_ALIGNMENT = 32 << 20
#: A hint for memory of our own, far from where the driver puts a program's. A write to memory that
#: the record left out must fault, and not land in our copies.
_OWN_ADDRESSES = 0x4000_0000_0000
_HOST_KINDS = ("pinned", "registered")


def _properties(location: Any, device: int) -> Any:
    properties = cu.CUmemAllocationProp()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = location
    properties.location.id = device
    return properties


class CudaMemory:
    def __init__(self, device: int, allocations: Sequence[Allocation]) -> None:
        self._allocations = allocations
        self._on_device = _properties(cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, device)
        self._on_host = _properties(cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST, 0)
        self._access = cu.CUmemAccessDesc()
        self._access.location = self._on_device.location
        self._access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        self._page_size = call(
            cu.cuMemGetAllocationGranularity,
            self._on_device,
            cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM,
        )
        self._run_starts: list[int] = []
        self._next_own = _OWN_ADDRESSES
        #: The kinds of memory that came back as plain device memory. The driver gives no way to
        #: choose the address of managed memory.
        self.substituted = {each.kind for each in allocations if each.kind == "managed"}

    def map(self, extents: Sequence[range]) -> list[range]:
        """Returns the runs of pages that it mapped, each of one kind."""
        spans = round_out(extents, _RESERVATION_ALIGNMENT)
        for span in spans:
            if int(call(cu.cuMemAddressReserve, len(span), 0, span.start, 0)) != span.start:
                raise AddressTakenError(f"{span.start:#x}")
        # Where it is free, what lies just outside is kept unmapped, so that a write there faults.
        edges = {end for extent in extents for end in (extent.start - 1, extent.stop)}
        for edge in {edge - edge % _RESERVATION_ALIGNMENT for edge in edges if edge > 0}:
            if not any(edge in span for span in spans):
                call(cu.cuMemAddressReserve, _RESERVATION_ALIGNMENT, 0, edge, 0)
        host_pages = {
            page
            for each in self._allocations
            if each.kind in _HOST_KINDS
            for page in self._pages(range(each.address, each.address + each.size))
        }
        runs = []
        for span in round_out(extents, self._page_size):
            for on_host, group in itertools.groupby(self._pages(span), host_pages.__contains__):
                pages = list(group)
                runs.append(range(pages[0], pages[-1] + self._page_size))
                self._back(runs[-1], on_host)
        self._run_starts = [run.start for run in runs]
        return runs

    def allocate(self, size: int) -> int:
        (hint,) = round_out([range(self._next_own, self._next_own + size + 1)], self._page_size)
        (span,) = round_out([hint], _RESERVATION_ALIGNMENT)
        self._next_own = span.stop
        start = int(call(cu.cuMemAddressReserve, len(span), 0, span.start, 0))
        self._back(range(start, start + len(hint)), on_host=False)
        return start

    def split(self, extent: range) -> list[range]:
        """Cuts it where runs meet, since one copy cannot span two kinds of memory."""
        first = bisect.bisect_right(self._run_starts, extent.start)
        cuts = self._run_starts[first : bisect.bisect_left(self._run_starts, extent.stop)]
        return [range(*ends) for ends in itertools.pairwise([extent.start, *cuts, extent.stop])]

    def _pages(self, extent: range) -> range:
        return range(extent.start - extent.start % self._page_size, extent.stop, self._page_size)

    def _back(self, run: range, on_host: bool) -> None:
        try:
            handle = call(
                cu.cuMemCreate, len(run), self._on_host if on_host else self._on_device, 0
            )
        except DriverError:
            if not on_host:
                raise
            self.substituted.add("pinned")
            handle = call(cu.cuMemCreate, len(run), self._on_device, 0)
        call(cu.cuMemMap, run.start, len(run), 0, handle, 0)
        call(cu.cuMemSetAccess, run.start, len(run), [self._access], 1)
