"""Watches what a launcher allocates on the GPU, to poison that and to see it overrun."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from mneme.devices.cuda.driver import cu
from mneme.devices.cuda.patcher import read_back
from mneme.devices.cuda.sanitizer_api import listen

_DRIVER_CALLS, _ON_ENTRY = 1, 0
#: The ids of the driver's calls, each with the position of its stream among its parameters.
#: They are cuMemAlloc, cuMemAllocManaged, cuMemAllocAsync and cuMemAllocFromPoolAsync. Each call
#: that takes a stream has a second id, for programs with a default stream for each thread.
_ALLOCATING = {243: None, 371: None, 598: 2, 599: 2, 611: 3, 612: 3}
#: cuMemFree, and both ids of cuMemFreeAsync.
_FREEING = 245, 600, 601
#: These take a null stream for the calling thread's own.
_PER_THREAD, _THREADS_STREAM = (599, 612), 2
_MARGIN = 4096


class _CallData(ctypes.Structure):
    """The first fields of a Sanitizer_CallbackData."""

    _fields_ = (
        ("site", ctypes.c_int),
        ("name", ctypes.c_char_p),
        ("parameters", ctypes.POINTER(ctypes.c_uint64)),
        ("result", ctypes.POINTER(ctypes.c_int)),
    )


class Allocations:
    """Those of one copy of a launcher."""

    def __init__(self) -> None:
        #: The size of each that is not freed, by its address.
        self.kept: dict[int, int] = {}
        #: The size of one whose margin was written.
        self.overrun: int | None = None
        #: The byte that fills each margin, by the allocation's address.
        self._margins: dict[int, int] = {}
        self._poison = 0

    def _on_allocation(self, number: int, address: int) -> None:
        data = _CallData.from_address(address)
        margin = _MARGIN if self._poison and data.parameters[1] else 0
        if data.site == _ON_ENTRY:
            data.parameters[1] += margin
        elif not data.result[0] and data.parameters[1]:
            start, size = ctypes.c_uint64.from_address(data.parameters[0]).value, data.parameters[1]
            self.kept[start] = size - margin
            if margin:
                at = _ALLOCATING[number]
                stream = 0 if at is None else data.parameters[at]
                stream = stream or _THREADS_STREAM * (number in _PER_THREAD)
                cu.cuMemsetD8Async(start, self._poison, size, stream)
                if at is None:  # The memory may be used in any stream.
                    cu.cuCtxSynchronize()
                self._margins[start] = self._poison

    def _check(self, start: int) -> None:
        if start in self._margins and cu.cuCtxSynchronize()[0] == cu.CUresult.CUDA_SUCCESS:
            size = self.kept[start]
            if (read_back(start + size, _MARGIN) != self._margins[start]).any():
                self.overrun = size

    def _on_free(self, address: int) -> None:
        data = _CallData.from_address(address)
        if data.site == _ON_ENTRY:
            self._check(start := data.parameters[0])
            self.kept.pop(start, None)
            self._margins.pop(start, None)

    def check_kept(self) -> None:
        for start in self.kept:
            self._check(start)

    @contextmanager
    def watching(self, poison: int) -> Iterator[None]:
        """New memory gets that byte and a margin, unless it is 0. That costs time on the GPU."""
        self._poison = poison
        listeners = {each: partial(self._on_allocation, each) for each in _ALLOCATING}
        for number, listener in (listeners | dict.fromkeys(_FREEING, self._on_free)).items():
            listen((_DRIVER_CALLS, number), listener)
        try:
            yield
        finally:
            for number in (*_ALLOCATING, *_FREEING):
                listen((_DRIVER_CALLS, number), None)
