"""Replay on the host vendor."""

import mmap
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mneme import _core
from mneme.comparison import Summaries, screen_on_host
from mneme.errors import MachineError
from mneme.replay.device import round_out
from mneme.replay.request import AddressTakenError, ReplayRequest
from mneme.replay.result import ReplayResult
from mneme.snapshot import Bytes


class HostDevice:
    def __init__(self, request: ReplayRequest) -> None:
        self._request = request
        self._bias = 0
        self._mapped_size = 0
        self._allocations: list[Bytes] = []
        recorded = request.details["Architecture"]
        if recorded != platform.machine():
            raise MachineError(
                f"the kernel was recorded on {recorded}, and this CPU is {platform.machine()}; "
                "replay it on the same architecture"
            )

    def map_memory(self, extents: Sequence[range]) -> list[range]:
        # One byte more on each side: a write just outside a buffer must land where it is noticed,
        # and the next page might be the worker's own.
        spans = round_out([range(e.start - 1, e.stop + 1) for e in extents], mmap.PAGESIZE)
        for span in spans:
            try:
                if not _core.host_map_at(span.start, len(span)):
                    raise AddressTakenError(f"{span.start:#x}")
            except RuntimeError as error:
                raise MachineError(str(error)) from None
        self._mapped_size = sum(map(len, spans))
        return spans

    def load_kernel(self) -> None:
        try:
            self._bias = _core.host_load_library(os.fsencode(self._request.code.absolute()))
        except RuntimeError as error:
            raise MachineError(
                f"the kernel's library cannot be loaded: {error}; the libraries that it needs "
                "must be on LD_LIBRARY_PATH"
            ) from None

    def find_global(self, name: str, size: int) -> int:
        return self._bias + int(self._request.details["GlobalOffsets"][name])

    def free_memory(self) -> int:
        found = re.search(r"MemAvailable: +(\d+) kB", Path("/proc/meminfo").read_text())
        # The mapped pages take memory only once they are written.
        return max(int(found[1]) * 1024 - self._mapped_size, 0) if found else 0

    def allocate(self, size: int) -> int:
        self._allocations.append(np.empty(size, np.uint8))
        return self._allocations[-1].ctypes.data

    def staging(self, size: int) -> Bytes:
        return np.empty(size, np.uint8)

    def write(self, address: int, data: Bytes) -> None:
        _core.host_write(address, data)

    def read_into(self, address: int, data: Bytes) -> None:
        _core.host_read(address, data)

    def copy(self, plan: _core.TilePlan) -> None:
        plan.copy_on_host()

    def screen(self, plan: _core.TilePlan) -> Summaries:
        return screen_on_host(plan)

    def launch(self, arguments: Sequence[Bytes]) -> int:
        request = self._request
        return _core.host_run_kernel(
            self._bias + request.details["KernelOffset"],
            self._bias + request.details["InvokerOffset"],
            request.grid,
            request.block,
            [argument.tobytes() for argument in arguments],
        )

    def heap(self) -> range:
        return range(0)

    def describe(self) -> ReplayResult:
        return ReplayResult(device=f"host CPU ({platform.machine()})")
