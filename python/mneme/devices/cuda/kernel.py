"""A kernel on an NVIDIA GPU, and its timed launch."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mneme._support.text import encode, format_dimensions
from mneme.binary.elf import MachineCode
from mneme.devices.cuda.driver import DriverError, attribute_of, call, cu, name_of
from mneme.devices.cuda.tiles import load_replay_kernel
from mneme.devices.interface import KernelError, Launch, LaunchRefusedError
from mneme.errors import RecordError
from mneme.snapshots.snapshot import Bytes
from mneme.trial.config import Shape
from mneme.trial.messages import Code
from mneme.trial.result import ReplayResult

#: CU_LAUNCH_PARAM_BUFFER_POINTER and CU_LAUNCH_PARAM_BUFFER_SIZE.
_BUFFER, _BUFFER_SIZE = 1, 2
_DYNAMIC_SHARED = "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
_WARP_SIZE = 32


class Stopwatch:
    """Times work in the default stream, which is held until all of it is queued."""

    def __init__(self, pinned: Bytes) -> None:
        self._hold = load_replay_kernel(b"mnemeHoldStream")
        self._events = [call(cu.cuEventCreate, 0) for _ in range(2)]
        self._released = pinned.view(np.uint64)
        self._released[0] = 0
        self._values = np.array([pinned.ctypes.data, 0], np.uint64)
        self._parameters = self._values.ctypes.data + np.array([0, 8], np.uintp)

    def time(self, queue: Callable[[], None]) -> int:
        """In nanoseconds. Raises KernelError."""
        start, end = self._events
        self._values[1] += 1
        call(cu.cuLaunchKernel, self._hold, 1, 1, 1, 1, 1, 1, 0, 0, self._parameters.ctypes.data, 0)
        call(cu.cuEventRecord, start, 0)
        try:
            queue()
            call(cu.cuEventRecord, end, 0)
            self._released[0] = self._values[1]
            call(cu.cuCtxSynchronize)
        except DriverError as error:
            raise KernelError(f"the kernel faulted: {error.status.name}") from None
        return round(float(call(cu.cuEventElapsedTime, start, end)) * 1e6)


class CudaKernel:
    def __init__(
        self,
        code: Code,
        device: int,
        stopwatch: Stopwatch,
        launch_attributes: dict[str, str],
        notes: list[str],
    ) -> None:
        """Raises DriverError."""
        self._code, self._device, self._stopwatch = code, device, stopwatch
        self._launch_attributes, self._notes = launch_attributes, notes
        image = code.path.read_bytes()
        self._module = call(cu.cuModuleLoadData, image)
        self._function = call(cu.cuModuleGetFunction, self._module, encode(code.symbol))
        machine_code = MachineCode(image)
        self.variables = machine_code.variables
        self._layout = [
            call(cu.cuFuncGetParamInfo, self._function, index)
            for index in range(machine_code.count_parameters(code.symbol))
        ]
        self.parameter_sizes: list[int] | None = [size for _, size in self._layout]

    def _attribute(self, name: str) -> int:
        return int(
            call(cu.cuFuncGetAttribute, cu.CUfunction_attribute.__members__[name], self._function)
        )

    def set_attribute(self, name: str, value: int) -> None:
        if self._attribute(name) != value:  # One that is fixed at compile time cannot be set.
            call(
                cu.cuFuncSetAttribute,
                self._function,
                cu.CUfunction_attribute.__members__[name],
                value,
            )

    def find_global(self, name: str, size: int) -> int:
        status, address, found = cu.cuModuleGetGlobal(self._module, encode(name))
        if status != cu.CUresult.CUDA_SUCCESS or found != size:
            raise RecordError(f"{self._code.path}: has no global {name} of {size} bytes")
        return int(address)

    def _config(self, shape: Shape) -> Any:
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = shape.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = shape.block
        config.sharedMemBytes = shape.shared_mem
        attributes = []
        for name, digits in self._launch_attributes.items():
            attribute = cu.CUlaunchAttribute()
            attribute.id = cu.CUlaunchAttributeID.__members__[name]
            value = bytes.fromhex(digits)[:64]  # The size of the union.
            ctypes.memmove(attribute.value.getPtr(), value, len(value))
            attributes.append(attribute)
        config.attrs = attributes
        config.numAttrs = len(attributes)
        return config

    def _why_refused(self, shape: Shape, error: DriverError) -> str:
        text = f"the driver refused the launch: {error.status.name}"
        most = self._attribute("CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK")
        if shape.threads > most:
            block = format_dimensions(shape.block)
            return f"{text}; a block of this kernel has at most {most} threads, and not {block}"
        if shape.shared_mem > self._attribute(_DYNAMIC_SHARED):
            return f"{text}; the GPU has no room for {shape.shared_mem} bytes of shared memory"
        return text

    def bind(self, arguments: Sequence[Bytes], shape: Shape) -> Launch:
        size = np.array([max(map(sum, self._layout), default=0)], np.uintp)
        packed = np.zeros(size[0], np.uint8)
        for (offset, _), argument in zip(self._layout, arguments, strict=True):
            packed[offset : offset + argument.size] = argument
        extra = np.array([_BUFFER, packed.ctypes.data, _BUFFER_SIZE, size.ctypes.data, 0], np.uintp)
        pointer = extra.ctypes.data if arguments else 0
        config = self._config(shape)
        if shape.shared_mem > self._attribute(_DYNAMIC_SHARED):
            try:
                self.set_attribute(_DYNAMIC_SHARED, shape.shared_mem)
            except DriverError as error:
                raise LaunchRefusedError(self._why_refused(shape, error)) from None

        def queue(_kept_alive: object = (size, packed, extra)) -> None:
            try:
                call(cu.cuLaunchKernelEx, config, self._function, 0, pointer)
            except DriverError as error:
                # Under a tool that runs each launch to its end, this may be the kernel's fault.
                call(cu.cuCtxSynchronize)
                raise LaunchRefusedError(self._why_refused(shape, error)) from None

        return lambda: self._stopwatch.time(queue)

    def _occupancy(self, shape: Shape) -> float | None:
        if shape.threads > self._attribute("CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK"):
            return None
        status, blocks = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(
            self._function, shape.threads, shape.shared_mem
        )
        if status != cu.CUresult.CUDA_SUCCESS:
            return None
        threads = int(blocks) * (shape.threads + -shape.threads % _WARP_SIZE)
        return threads / attribute_of(self._device, "MAX_THREADS_PER_MULTIPROCESSOR")

    def describe(self, shape: Shape) -> ReplayResult:
        static = self._attribute("CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES")
        return ReplayResult(
            device=name_of(self._device),
            reg_usage=self._attribute("CU_FUNC_ATTRIBUTE_NUM_REGS"),
            local_mem_usage=self._attribute("CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES"),
            const_mem_usage=self._attribute("CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES"),
            shared_mem_usage=static + shape.shared_mem,
            occupancy=self._occupancy(shape),
            notes=list(self._notes),
        )
