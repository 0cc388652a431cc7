"""Replay on the host vendor."""

import mmap
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mneme import _core
from mneme.binary.elf import MachineCode, Variable
from mneme.devices.interface import Launch, UnloadableError, read_from, round_out
from mneme.errors import InputError, MachineError
from mneme.snapshots.comparison import Summaries, screen_on_host
from mneme.snapshots.snapshot import Bytes
from mneme.trial.config import Shape
from mneme.trial.messages import AddressTakenError, Code, Ready, ReplayRequest
from mneme.trial.result import ReplayResult


@dataclass
class HostKernel:
    kernel: int
    invoker: int
    addresses: dict[str, int]
    variables: list[Variable]
    parameter_sizes: list[int] | None

    def find_global(self, name: str, size: int) -> int:
        return self.addresses[name]

    def bind(self, arguments: Sequence[Bytes], shape: Shape) -> Launch:
        values = [argument.tobytes() for argument in arguments]
        return partial(
            _core.host_run_kernel, self.kernel, self.invoker, shape.grid, shape.block, values
        )

    def describe(self, shape: Shape) -> ReplayResult:
        return ReplayResult(device=f"host CPU ({platform.machine()})")


class HostDevice:
    def __init__(self, request: ReplayRequest) -> None:
        self._details = request.details
        self._mapped_size = 0
        self._allocations: list[Bytes] = []
        recorded = request.details["Architecture"]
        if recorded != platform.machine():
            raise MachineError(
                f"the kernel was recorded on {recorded}, and this CPU is {platform.machine()}; "
                "replay it on the same architecture"
            )
        self.ready = Ready(recorded, len(os.sched_getaffinity(0)))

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

    def load_recorded(self, code: Code) -> HostKernel:
        try:
            bias = _core.host_load_library(os.fsencode(code.path.absolute()))
        except RuntimeError as error:
            raise MachineError(
                f"the kernel's library cannot be loaded: {error}; the libraries that it needs "
                "must be on LD_LIBRARY_PATH"
            ) from None
        offsets = self._details.get("GlobalOffsets") or {}
        return HostKernel(
            bias + self._details["KernelOffset"],
            bias + self._details["InvokerOffset"],
            {name: bias + int(offset) for name, offset in offsets.items()},
            [],
            None,
        )

    def load_variant(self, code: Code) -> HostKernel:
        """Its symbol is an array: the kernel, its invoker, and the size of each parameter."""
        try:
            bias = _core.host_load_library(os.fsencode(code.path))
        except RuntimeError as error:
            raise UnloadableError(f"the variant cannot be loaded: {error}") from None
        variables = {each.symbol: each for each in MachineCode(code.path.read_bytes()).variables}
        if (array := variables.pop(code.symbol, None)) is None:
            raise UnloadableError("the variant was stripped of its symbols; change its flags")
        words = read_from(self, bias + array.offset, array.size).view(np.uintp)
        kernel, invoker, *sizes = words.tolist()
        addresses = {symbol: bias + each.offset for symbol, each in variables.items()}
        return HostKernel(kernel, invoker, addresses, list(variables.values()), sizes)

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

    def empty_cache(self) -> None:
        raise InputError("a cold L2 cache is only for GPUs, and this is a host kernel")

    def heap(self) -> range:
        return range(0)
