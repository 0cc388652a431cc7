"""Replay on an NVIDIA GPU."""

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from mneme import _core
from mneme.devices.cuda.driver import DriverError, attribute_of, call, cu, device_count
from mneme.devices.cuda.kernel import CudaKernel, Stopwatch
from mneme.devices.cuda.memory import CudaMemory
from mneme.devices.cuda.tiles import CudaTiles
from mneme.devices.interface import UnloadableError
from mneme.errors import MachineError, RecordError
from mneme.snapshots.comparison import Summaries
from mneme.snapshots.snapshot import Bytes
from mneme.trial.messages import Code, Ready, ReplayRequest

#: For a record of LLNL's Mneme.
_UNKNOWN_DETAILS: dict[str, Any] = {
    "Architecture": None,
    "Device": 0,
    "Attributes": {},
    "AttributesLeftOut": [],
    "FunctionAttributes": {},
    "Limits": {},
}

_HEAP_PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.extern .func (.param .b64 block) malloc(.param .b64 size);
.extern .func free(.param .b64 block);
.visible .entry mneme_find_heap(.param .u64 result)
{
    .reg .u64 %block, %result;
    {
        .param .b64 size;
        .param .b64 block;
        st.param.b64 [size], 16;
        call (block), malloc, (size);
        ld.param.b64 %block, [block];
    }
    ld.param.u64 %result, [result];
    st.u64 [%result], %block;
    {
        .param .b64 block;
        st.param.b64 [block], %block;
        call free, (block);
    }
    ret;
}
\0"""


def architecture_of(device: int) -> str:
    major, minor = (
        attribute_of(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
    )
    return f"sm_{major}{minor}"


def _suitable_devices(recorded: str | None, preferred: int) -> list[int]:
    """The preferred one comes first. Without a recorded architecture, the first GPU's counts."""
    present = [architecture_of(device) for device in range(device_count())]
    suitable = [device for device, each in enumerate(present) if each == (recorded or present[0])]
    if not suitable:
        raise MachineError(
            f"the kernel was recorded on {recorded}, and this machine has "
            f"{', '.join(present) or 'no GPU'}; replay it on a GPU of the same architecture"
        )
    return sorted(suitable, key=lambda device: device != preferred)


class CudaDevice:
    def __init__(self, request: ReplayRequest) -> None:
        self._details = request.details if request.code else _UNKNOWN_DETAILS
        suitable = _suitable_devices(self._details["Architecture"], self._details["Device"])
        self._device = suitable[request.device_rank]
        self.ready = Ready(architecture_of(self._device), len(suitable))
        self._context = call(cu.cuDevicePrimaryCtxRetain, self._device)
        call(cu.cuCtxSetCurrent, self._context)
        self._memory = CudaMemory(self._device, request.allocations)

    def map_memory(self, extents: Sequence[range]) -> list[range]:
        mapped = self._memory.map(extents)
        for name, value in self._details["Limits"].items():
            if call(cu.cuCtxGetLimit, cu.CUlimit.__members__[name]) < value:
                call(cu.cuCtxSetLimit, cu.CUlimit.__members__[name], value)
        self._tiles = CudaTiles(self.allocate)
        self._stopwatch = Stopwatch(self.staging(8))
        return mapped

    def _load(self, code: Code) -> CudaKernel:
        attributes = self._details["Attributes"]
        known = {k: v for k, v in attributes.items() if k in cu.CUlaunchAttributeID.__members__}
        left_out = [*self._details["AttributesLeftOut"], *(k for k in attributes if k not in known)]
        notes = [
            f"{kind} memory was replayed as device memory, so the timing may differ"
            for kind in sorted(self._memory.substituted)
        ]
        notes += [f"{name} is not replayed, so the timing may differ" for name in left_out]
        return CudaKernel(code, self._device, self._stopwatch, known, notes)

    def load_recorded(self, code: Code) -> CudaKernel:
        try:
            kernel = self._load(code)
        except DriverError as error:
            raise RecordError(
                f"{code.path}: is damaged, or needs a newer driver: {error}"
            ) from None
        for name, value in self._details["FunctionAttributes"].items():
            kernel.set_attribute(name, value)
        return kernel

    def load_variant(self, code: Code) -> CudaKernel:
        try:
            kernel = self._load(code)
        except DriverError as error:
            raise UnloadableError(
                f"the driver cannot load the variant on {self.ready.architecture}: {error}"
            ) from None
        for name, value in self._details["FunctionAttributes"].items():
            with suppress(DriverError):  # What its source fixes stands.
                kernel.set_attribute(name, value)
        return kernel

    def free_memory(self) -> int:
        return int(call(cu.cuMemGetInfo)[0])

    def allocate(self, size: int) -> int:
        return self._memory.allocate(size)

    def staging(self, size: int) -> Bytes:
        call(cu.cuCtxSetCurrent, self._context)
        pinned = (ctypes.c_uint8 * size).from_address(int(call(cu.cuMemHostAlloc, size, 0)))
        return np.frombuffer(memoryview(pinned), np.uint8)

    def write(self, address: int, data: Bytes) -> None:
        call(cu.cuCtxSetCurrent, self._context)
        for part in self._memory.split(range(address, address + data.size)):
            call(cu.cuMemcpy, part.start, data.ctypes.data + part.start - address, len(part))

    def read_into(self, address: int, data: Bytes) -> None:
        for part in self._memory.split(range(address, address + data.size)):
            call(cu.cuMemcpy, data.ctypes.data + part.start - address, part.start, len(part))

    def copy(self, plan: _core.TilePlan) -> None:
        self._tiles.copy(plan)

    def screen(self, plan: _core.TilePlan) -> Summaries:
        return self._tiles.screen(plan)

    @cached_property
    def _filler(self) -> tuple[int, int]:
        """Twice the cache's size, since it does not simply evict what is oldest."""
        size = 2 * attribute_of(self._device, "L2_CACHE_SIZE")
        return self.allocate(size), size

    def empty_cache(self) -> None:
        address, size = self._filler
        call(cu.cuMemsetD8Async, address, 0, size, 0)

    def heap(self) -> range:
        module = call(cu.cuModuleLoadData, _HEAP_PTX)
        kernel = call(cu.cuModuleGetFunction, module, b"mneme_find_heap")
        result = np.array([self.allocate(8)], np.uint64)
        parameters = np.array([result.ctypes.data], np.uintp)
        call(cu.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, 0, parameters.ctypes.data, 0)
        self.read_into(int(result[0]), result.view(np.uint8))
        size = int(call(cu.cuCtxGetLimit, cu.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE))
        return range(max(int(result[0]) - size, size), int(result[0]) + size)
