"""Replay on an NVIDIA GPU."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from mneme import _core
from mneme.comparison import Summaries
from mneme.errors import MachineError, RecordError
from mneme.replay.cuda_driver import DriverError, call, cu, device_count, name_of
from mneme.replay.cuda_memory import CudaMemory
from mneme.replay.cuda_tiles import CudaTiles
from mneme.replay.device import KernelError
from mneme.replay.request import ReplayRequest
from mneme.replay.result import ReplayResult
from mneme.snapshot import Bytes
from mneme.text import encode

#: CU_LAUNCH_PARAM_BUFFER_POINTER and CU_LAUNCH_PARAM_BUFFER_SIZE.
_BUFFER, _BUFFER_SIZE = 1, 2

# Keeps the GPU busy for 200 us while the first event, the kernel and the second event are queued,
# so that the time between the events holds none of the CPU's work. Unlike a wait for a flag, it
# cannot deadlock under tools that run each launch to its end.
_DELAY_PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.visible .entry mneme_delay()
{
    .reg .u64 %start, %elapsed;
    .reg .pred %waiting;
    mov.u64 %start, %globaltimer;
WAIT:
    mov.u64 %elapsed, %globaltimer;
    sub.u64 %elapsed, %elapsed, %start;
    setp.lt.u64 %waiting, %elapsed, 200000;
    @%waiting bra WAIT;
    ret;
}
\0"""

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
        call(cu.cuDeviceGetAttribute, attribute, device)
        for attribute in (
            cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    return f"sm_{major}{minor}"


def _choose_device(recorded: str, preferred: int) -> int:
    present = [architecture_of(device) for device in range(device_count())]
    suitable = [device for device, architecture in enumerate(present) if architecture == recorded]
    if not suitable:
        raise MachineError(
            f"the kernel was recorded on {recorded}, and this machine has "
            f"{', '.join(present) or 'no GPU'}; replay it on a GPU of the same architecture"
        )
    return preferred if preferred in suitable else suitable[0]


class CudaDevice:
    def __init__(self, request: ReplayRequest) -> None:
        self._request = request
        self._details = request.details
        self._device = _choose_device(self._details["Architecture"], self._details["Device"])
        self._context = call(cu.cuDevicePrimaryCtxRetain, self._device)
        call(cu.cuCtxSetCurrent, self._context)
        self._memory = CudaMemory(self._device, request.allocations)
        self._left_out: list[str] = list(self._details["AttributesLeftOut"])

    def map_memory(self, extents: Sequence[range]) -> list[range]:
        return self._memory.map(extents)

    def load_kernel(self) -> None:
        for name, value in self._details["Limits"].items():
            if call(cu.cuCtxGetLimit, cu.CUlimit.__members__[name]) < value:
                call(cu.cuCtxSetLimit, cu.CUlimit.__members__[name], value)
        code = self._request.code
        try:
            self._module = call(cu.cuModuleLoadData, code.read_bytes())
            self._function = call(
                cu.cuModuleGetFunction, self._module, encode(self._request.kernel_name)
            )
        except DriverError as error:
            raise RecordError(f"{code}: is damaged, or needs a newer driver: {error}") from None
        for name, value in self._details["FunctionAttributes"].items():
            attribute = cu.CUfunction_attribute.__members__[name]
            if self._attribute(attribute) != value:  # One fixed at compile time cannot be set.
                call(cu.cuFuncSetAttribute, self._function, attribute, value)
        self._stream = call(cu.cuStreamCreate, 0)
        self._config = self._launch_config()
        self._events = [call(cu.cuEventCreate, 0) for _ in range(2)]
        delay_module = call(cu.cuModuleLoadData, _DELAY_PTX)
        self._delay = call(cu.cuModuleGetFunction, delay_module, b"mneme_delay")
        self._tiles = CudaTiles(self.allocate)

    def _attribute(self, attribute: Any) -> int:
        return int(call(cu.cuFuncGetAttribute, attribute, self._function))

    def _pack(self, arguments: Sequence[Bytes]) -> Bytes:
        """One buffer is safe even if arguments are missing. Asking the driver for their number
        would take a call that fails, which compute-sanitizer reports."""
        packed = np.zeros(0, np.uint8)
        for index, argument in enumerate(arguments):
            status, offset, size = cu.cuFuncGetParamInfo(self._function, index)
            if status != cu.CUresult.CUDA_SUCCESS or size != argument.size:
                raise RecordError(
                    f"{self._request.prologue}: its arguments do not fit the kernel's parameters"
                )
            packed = np.concatenate([packed, np.zeros(offset - packed.size, np.uint8), argument])
        return packed

    def _launch_config(self) -> Any:
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = self._request.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = self._request.block
        config.sharedMemBytes = self._request.shared_mem
        config.hStream = self._stream
        attributes = []
        for name, digits in self._details["Attributes"].items():
            if name not in cu.CUlaunchAttributeID.__members__:
                self._left_out.append(name)
                continue
            attribute = cu.CUlaunchAttribute()
            attribute.id = cu.CUlaunchAttributeID.__members__[name]
            value = bytes.fromhex(digits)[:64]  # The size of the union.
            ctypes.memmove(attribute.value.getPtr(), value, len(value))
            attributes.append(attribute)
        config.attrs = attributes
        config.numAttrs = len(attributes)
        return config

    def find_global(self, name: str, size: int) -> int:
        status, address, found = cu.cuModuleGetGlobal(self._module, encode(name))
        if status != cu.CUresult.CUDA_SUCCESS or found != size:
            raise RecordError(f"{self._request.code}: has no global {name} of {size} bytes")
        return int(address)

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

    def launch(self, arguments: Sequence[Bytes]) -> int:
        packed = self._pack(arguments)
        size = np.array([packed.size], np.uintp)
        extra = np.array([_BUFFER, packed.ctypes.data, _BUFFER_SIZE, size.ctypes.data, 0], np.uintp)
        start, end = self._events
        call(cu.cuCtxSynchronize)  # The restore may still be under way.
        call(cu.cuLaunchKernel, self._delay, 1, 1, 1, 1, 1, 1, 0, self._stream, 0, 0)
        call(cu.cuEventRecord, start, self._stream)
        stage = "the driver refused the launch"
        try:
            call(
                cu.cuLaunchKernelEx,
                self._config,
                self._function,
                0,
                extra.ctypes.data if arguments else 0,
            )
            stage = "the kernel faulted"
            call(cu.cuEventRecord, end, self._stream)
            call(cu.cuCtxSynchronize)
        except DriverError as error:
            raise KernelError(f"{stage}: {error.status.name}") from None
        return round(float(call(cu.cuEventElapsedTime, start, end)) * 1e6)

    def heap(self) -> range:
        module = call(cu.cuModuleLoadData, _HEAP_PTX)
        kernel = call(cu.cuModuleGetFunction, module, b"mneme_find_heap")
        result = np.array([self.allocate(8)], np.uint64)
        parameters = np.array([result.ctypes.data], np.uintp)
        call(cu.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, 0, parameters.ctypes.data, 0)
        self.read_into(int(result[0]), result.view(np.uint8))
        size = int(call(cu.cuCtxGetLimit, cu.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE))
        return range(max(int(result[0]) - size, size), int(result[0]) + size)

    def describe(self) -> ReplayResult:
        attributes = cu.CUfunction_attribute
        notes = [
            f"{kind} memory was replayed as device memory, so the timing may differ"
            for kind in sorted(self._memory.substituted)
        ]
        notes += [f"{name} is not replayed, so the timing may differ" for name in self._left_out]
        return ReplayResult(
            device=name_of(self._device),
            reg_usage=self._attribute(attributes.CU_FUNC_ATTRIBUTE_NUM_REGS),
            local_mem_usage=self._attribute(attributes.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES),
            const_mem_usage=self._attribute(attributes.CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES),
            notes=notes,
        )
