"""What one record has on the GPU beside its recorded pages: its modules and Mneme's copies."""

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from mneme._support.extents import Extents, round_out, subtract
from mneme.binary.elf import MachineCode, is_compilers_own
from mneme.devices.cuda.arrays import DeviceArray
from mneme.devices.cuda.attributes import attributes_for_driver, with_clusters
from mneme.devices.cuda.driver import DriverError, architecture_of, attribute_of, call, cu, name_of
from mneme.devices.cuda.function_kernels import FunctionKernels
from mneme.devices.cuda.heap import find_heap
from mneme.devices.cuda.kernel import CudaKernel, cuda_kernels_of
from mneme.devices.cuda.launcher import CudaLauncher
from mneme.devices.cuda.loaded import Module
from mneme.devices.cuda.memory import OwnMemory
from mneme.devices.cuda.profiler import CudaProfiler
from mneme.devices.cuda.races import CudaRaces
from mneme.devices.cuda.stopwatch import Stopwatch
from mneme.devices.cuda.textures import CudaTextures
from mneme.devices.cuda.tracer import UNREADABLE, UNWRITABLE, CudaTracer
from mneme.devices.interface import Launch, Program, TraceError, read_code
from mneme.errors import RecordError
from mneme.model.finding import Failure, Finding, Note, TrialError
from mneme.model.messages import StaleWorkerError
from mneme.model.schedule import Code
from mneme.records.details import CudaDetails, Details
from mneme.records.sequence import StepKind
from mneme.snapshots.pieces import VECTOR_SIZE

#: How far from a variant's variables a write counts as an overrun of one.
_OVERRUN = 64 << 10


class CudaSpace:
    guards_freely, has_parallel_threads = False, True

    def __init__(
        self,
        details: CudaDetails,
        mapped: Extents,
        differences: list[Finding],
        *,
        device: int,
        stopwatch: Stopwatch,
        memory: OwnMemory,
        arena: range,
        tracer: Callable[[], CudaTracer | str],
        functions: Callable[[], FunctionKernels],
        textures: CudaTextures | None,
        is_rebuilt: bool,
    ) -> None:
        """`differences` say how the device is not as it was in the program.

        Small allocations are cut from `arena`, which spares a small record the driver's work.
        `tracer` gives the device's tracer, or else why it has none.
        """
        self._details, self._device, self._stopwatch = details, device, stopwatch
        self._is_rebuilt = is_rebuilt
        self._memory, self._arena, self._tracer = memory, arena, tracer
        self._functions = functions
        self._blocks: list[range] = []
        self._kernels: list[CudaKernel] = []
        #: Those that a sequence's kernels share, by their code and whether that is a variant's.
        self._shared: dict[tuple[bytes, bool], Module] = {}
        self._has_launcher = False
        self.mapped, self.textures = mapped, textures
        attributes = attributes_for_driver(details)
        left_out = (Note.ATTRIBUTE_LEFT_OUT(attribute=name) for name in attributes.left_out)
        self.notes = [*differences, *left_out]

    @property
    def tracer(self) -> CudaTracer | None:
        return None if isinstance(tracer := self._tracer(), str) else tracer

    @property
    def why_no_tracer(self) -> str:
        return tracer if isinstance(tracer := self._tracer(), str) else ""

    @cached_property
    def races(self) -> CudaRaces:
        if not self.tracer:
            raise TraceError(self.why_no_tracer)
        return CudaRaces(self.tracer.patcher, self._stopwatch, self._functions)

    @cached_property
    def profiler(self) -> CudaProfiler:
        patcher = self.tracer.patcher if self.tracer else self.why_no_tracer
        multiprocessors = self._stopwatch.multiprocessors or attribute_of(
            self._device, "MULTIPROCESSOR_COUNT"
        )
        return CudaProfiler(self._device, multiprocessors, patcher, self._functions)

    def showing_to_profiler(self) -> AbstractContextManager[None]:
        return self._stopwatch.showing_to_profiler()

    def expect_function(self) -> None:
        self._functions()

    def _load(self, code: Code, image: bytes, details: Details, *, is_variant: bool) -> CudaKernel:
        """Raises DriverError."""
        assert isinstance(details, CudaDetails)
        is_step, key = details is not self._details, (image, is_variant)
        module = self._shared.get(key) if is_step else None
        module = module or Module(int(call(cu.cuModuleLoadData, image)), image)
        if is_step:
            self._shared[key] = module
        attributes = attributes_for_driver(details)
        of_launch = with_clusters(attributes.of_launch, code.clusters)
        kernel = CudaKernel(code, module, self._device, self._stopwatch, of_launch)
        self._kernels.append(kernel)
        if details.cache_config:
            kernel.set_cache_config(details.cache_config)
        # A variant's source may fix an attribute, and another architecture may lack it.
        excused = [DriverError] if is_variant or self._is_rebuilt else []
        for name, value in attributes.of_function.items():
            with suppress(*excused):
                if code.clusters is None or "REQUIRED_CLUSTER" not in name:
                    kernel.set_attribute(name, value)
        return kernel

    def load_recorded(self, code: Code, details: Details) -> CudaKernel:
        try:
            return self._load(code, read_code(code.path), details, is_variant=False)
        except DriverError as error:
            raise RecordError(
                f"{code.path}: is damaged, or needs a newer driver: {error}"
            ) from None

    def load_variant(self, code: Code, details: Details | None = None) -> CudaKernel:
        return self._load_variant(code, read_code(code.path), details or self._details)

    def transfer(self, kind: StepKind, target: int, source: int, size: int) -> int:
        time, stream = self._stopwatch.time, self._stopwatch.stream
        if kind is StepKind.COPY:
            return time(partial(call, cu.cuMemcpyAsync, target, source, size, stream))
        # The narrowest element serves whatever the fill's address and size are.
        pattern = source.to_bytes(4, "little")
        width = next(each for each in (1, 2, 4) if pattern == pattern[:each] * (4 // each))
        fill = getattr(cu, f"cuMemsetD{8 * width}Async")
        return time(partial(call, fill, target, source % 256**width, size // width, stream))

    def time_together(self, kernels: Sequence[Program], launches: Sequence[Launch]) -> int:
        for each in kernels:  # That may wait for the GPU, and must not be timed.
            assert isinstance(each, CudaKernel)
            each.module.drop_patches()
        return self._stopwatch.time_together(launches)

    def load_launcher(self, code: Code) -> CudaLauncher:
        self.expect_function()
        self._has_launcher = True
        return CudaLauncher(code, name_of(self._device), self._stopwatch, self.time_call)

    def lend(self, variant: Program, addresses: Mapping[str, int]) -> Program:
        from mneme.binary.linking import link_variables  # Its ELF library is slow to import.

        assert isinstance(variant, CudaKernel)
        image, linked = link_variables(read_code(variant.code.path), addresses)
        if not linked:
            return variant
        call(cu.cuCtxSynchronize)
        self._kernels.remove(variant)
        call(cu.cuModuleUnload, variant.module.handle)
        kernel = self._load_variant(variant.code, image, self._details)
        kernel.borrowed = linked
        return kernel

    def _load_variant(self, code: Code, image: bytes, details: Details) -> CudaKernel:
        machine_code, margin = MachineCode(image), None
        has_constants = any(
            each.is_constant and not is_compilers_own(each.symbol)
            for each in machine_code.variables
        )
        if has_constants:
            from mneme.binary import padding  # Its ELF library is slow to import.

            image, margin = padding.pad_constants(image)
        try:
            kernel = self._load(code, image, details, is_variant=True)
        except DriverError as error:
            text = f"the driver cannot load the variant on {architecture_of(self._device)}: {error}"
            raise TrialError(Failure.UNFIT(reason=text)) from None
        if margin:
            start = kernel.find_global(margin.symbol, margin.size) + margin.distance
            kernel.constant_margin = range(start, start + padding.MARGIN_SIZE)
        elif has_constants:
            kernel.constant_margin = None
        return kernel

    def array_at(self, address: int, dtype: np.dtype[Any], size: int) -> DeviceArray:
        return DeviceArray(address, dtype, size, self._device)

    def time_call(self, work: Callable[[], None]) -> int:
        self._functions().drop_patches()
        return self._stopwatch.time_every_stream(work)

    def clear(self, addresses: range) -> int:
        words = addresses.start, 0, len(addresses), self._stopwatch.stream
        return self._stopwatch.time(lambda: call(cu.cuMemsetD8Async, *words))

    def free_memory(self) -> int:
        return int(call(cu.cuMemGetInfo)[0])

    def allocate(self, size: int) -> int:
        size += -size % VECTOR_SIZE
        if size <= len(self._arena):
            start, self._arena = self._arena.start, self._arena[size:]
            return start
        self._blocks.append(self._memory.allocate(size))
        return self._blocks[-1].start

    def heap(self) -> range:
        return find_heap(self.allocate(8))

    def written_pages(self, launch: Launch) -> None:
        return None

    def touched_pages(self, launch: Launch) -> None:
        return None

    def reads_back(self, addresses: range, launch: Launch) -> bool:
        return False

    def read_in(self, program: Program, absent: Extents, launch: Launch) -> int:
        with suppress(TraceError):
            if self.tracer and cuda_kernels_of(program):
                return self.tracer.access_in(program, absent, launch, UNREADABLE)
        return 0

    def write_beside(
        self, variant: Program, variables: Extents, allowed: Extents, launch: Callable[[], object]
    ) -> int:
        """Raises TraceError."""
        if not self.tracer:
            raise TraceError(self.why_no_tracer)
        if any(each.may_use_heap for each in cuda_kernels_of(variant)):
            raise TraceError("the device heap may lie beside the variant's globals")
        near = round_out(np.add(variables, [-_OVERRUN, _OVERRUN]))
        return self.tracer.access_in(
            variant, subtract(near, round_out(allowed)), launch, UNWRITABLE
        )

    def guarded(
        self, program: Program, allowed: Extents, probes: Set[int], launch: Callable[[], object]
    ) -> Set[int]:
        if not self.tracer:
            raise TraceError(self.why_no_tracer)
        if any(each.may_use_heap for each in cuda_kernels_of(program)):
            raise TraceError("the device heap may lie anywhere")
        return probes & {*self.tracer.fenced(program, allowed, launch).tolist()}

    def close(self) -> None:
        # Nothing but a new context frees what a launcher has allocated, or a kernel from the heap.
        # Textures keep their handles until then too, and the next record may need those.
        if self._has_launcher or self.textures or any(each.may_use_heap for each in self._kernels):
            raise StaleWorkerError
        call(cu.cuCtxSynchronize)
        for module in {each.module for each in self._kernels}:
            if module.was_patched and self.tracer:
                self.tracer.patcher.abandon(module)
            else:
                call(cu.cuModuleUnload, module.handle)
        for block in self._blocks:
            self._memory.free(block)
