"""A kernel on an NVIDIA GPU, and its timed launch."""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mneme._support.text import encode
from mneme.binary.elf import Variable
from mneme.devices.cuda.attributes import SHARED_MEMORY_MODE
from mneme.devices.cuda.driver import DriverError, call, cu, member, name_of
from mneme.devices.cuda.loaded import LoadedKernel, Module
from mneme.devices.cuda.stopwatch import Stopwatch
from mneme.devices.interface import Launch
from mneme.devices.sequence import SequenceProgram, kernels_of
from mneme.errors import RecordError
from mneme.model.finding import Failure, TrialError
from mneme.model.messages import Resources
from mneme.model.schedule import Code
from mneme.records.shape import Shape
from mneme.snapshots.pieces import Bytes

#: CU_LAUNCH_PARAM_BUFFER_POINTER and CU_LAUNCH_PARAM_BUFFER_SIZE.
_BUFFER, _BUFFER_SIZE = 1, 2
_DYNAMIC_SHARED = "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
#: Of a CUlaunchAttributeValue.
_ATTRIBUTE_SIZE = 64


class CudaKernel(LoadedKernel):
    thread_locals = None

    def __init__(
        self,
        code: Code,
        module: Module,
        device: int,
        stopwatch: Stopwatch,
        launch_attributes: dict[int, bytes],
    ) -> None:
        """Raises DriverError."""
        self._function = call(cu.cuModuleGetFunction, module.handle, encode(code.symbol))
        super().__init__(module, int(self._function), code.symbol, device)
        self.code, self._stopwatch = code, stopwatch
        self.borrowed: Mapping[str, int] = {}
        self.constant_margin: range | None = range(0)
        self._launch_attributes = launch_attributes
        self._layout = [
            call(cu.cuFuncGetParamInfo, self._function, index)
            for index in range(module.machine_code.count_parameters(code.symbol))
        ]
        self.parameter_sizes = [size for _, size in self._layout]

    @property
    def variables(self) -> list[Variable]:
        return self.module.machine_code.all_variables

    @property
    def probes(self) -> list[int]:
        """Those that access global memory."""
        return self.instructions.access_offsets

    @property
    def narrow_members(self) -> list[tuple[int, int]]:
        first = self.module.machine_code.start_of_parameters(self.symbol)
        return [
            (at, place - first - offset)
            for place in self.instructions.narrow_constants
            for at, (offset, size) in enumerate(self._layout)
            if 0 <= place - first - offset < size
        ]

    def reset_thread_locals(self) -> None:
        pass

    def set_cache_config(self, number: int) -> None:
        call(cu.cuFuncSetCacheConfig, self._function, cu.CUfunc_cache(number))

    @property
    def may_use_heap(self) -> bool:
        return any(map(self.module.machine_code.imports, ("malloc", "free")))

    def set_attribute(self, name: str, value: int) -> None:
        if self.attribute(name) != value:  # One that is fixed at compile time cannot be set.
            call(
                cu.cuFuncSetAttribute,
                self._function,
                member(cu.CUfunction_attribute, name),
                value,
            )

    def find_global(self, name: str, size: int) -> int:
        status, address, found = cu.cuModuleGetGlobal(self.module.handle, encode(name))
        if status != cu.CUresult.CUDA_SUCCESS or found != size:
            raise RecordError(f"{self.code.path}: has no global {name} of {size} bytes")
        return int(address)

    def _config(self, shape: Shape) -> Any:
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = shape.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = shape.block
        config.sharedMemBytes, config.hStream = shape.shared_mem, self._stopwatch.stream
        attributes = []
        for number, value in self._launch_attributes.items():
            attribute = cu.CUlaunchAttribute()
            # The bindings' own setter takes only the ids that they know.
            ctypes.c_int.from_address(attribute.getPtr()).value = number
            ctypes.memmove(attribute.value.getPtr(), value, min(len(value), _ATTRIBUTE_SIZE))
            attributes.append(attribute)
        config.attrs = attributes
        config.numAttrs = len(attributes)
        return config

    def _refusal(self, shape: Shape, error: DriverError) -> TrialError:
        found = Failure.REFUSED(cause=error.status.name, block=shape.block)
        most = self.attribute("CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK")
        if self.required_block not in (None, shape.block):
            found = found.with_data(required_block=self.required_block)
        elif shape.threads > most:
            found = found.with_data(most_threads=most)
        elif shape.shared_mem > self.attribute(_DYNAMIC_SHARED):
            found = found.with_data(shared_mem=shape.shared_mem)
        return TrialError(found)

    def bind(self, arguments: Sequence[Bytes], shape: Shape) -> Launch:
        size = np.array([max(map(sum, self._layout), default=0)], np.uintp)
        packed = np.zeros(size[0], np.uint8)
        for (offset, _), argument in zip(self._layout, arguments, strict=True):
            packed[offset : offset + argument.size] = argument
        extra = np.array([_BUFFER, packed.ctypes.data, _BUFFER_SIZE, size.ctypes.data, 0], np.uintp)
        pointer = extra.ctypes.data if arguments else 0
        config = self._config(shape)
        if shape.shared_mem > self.attribute(_DYNAMIC_SHARED):
            try:
                self.set_attribute(_DYNAMIC_SHARED, shape.shared_mem)
            except DriverError as error:
                if SHARED_MEMORY_MODE not in self._launch_attributes:  # That may allow more.
                    raise self._refusal(shape, error) from None

        def queue(_kept_alive: object = (size, packed, extra)) -> None:
            try:
                call(cu.cuLaunchKernelEx, config, self._function, 0, pointer)
            except DriverError as error:
                # Some tools run each launch to its end. The error may then be a fault of the
                # kernel, which this call raises again.
                call(cu.cuCtxSynchronize)
                raise self._refusal(shape, error) from None

        def run() -> int:
            self.module.drop_patches()
            return self._stopwatch.time(queue)

        return run

    def _occupancy(self, shape: Shape) -> float | None:
        if shape.threads > self.attribute("CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK"):
            return None
        with suppress(DriverError):
            return self.occupancy_with(self.resident_blocks(shape), shape)
        return None

    def resources(self, shape: Shape) -> Resources:
        self.module.drop_patches()
        static = self.attribute("CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES")
        constants = self.attribute("CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES")
        return Resources(
            device=name_of(self.device),
            reg_usage=self.attribute("CU_FUNC_ATTRIBUTE_NUM_REGS"),
            local_mem_usage=self.local_size,
            const_mem_usage=constants - len(self.constant_margin or ()),
            shared_mem_usage=static + shape.shared_mem,
            occupancy=self._occupancy(shape),
        )


def cuda_kernels_of(program: object) -> list[CudaKernel]:
    """For a kernel or a sequence. Empty for host code."""
    parts = kernels_of(program) if isinstance(program, SequenceProgram) else [program]
    return [each for each in parts if isinstance(each, CudaKernel)]
