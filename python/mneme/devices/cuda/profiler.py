"""Finds the kernels of a program, how they fill the GPU, and what their accesses cost."""

import math
from collections.abc import Callable

from mneme._support.extents import Ints
from mneme.devices.cuda.counter import with_traffic
from mneme.devices.cuda.driver import attribute_of
from mneme.devices.cuda.function_kernels import FunctionKernels, Launched
from mneme.devices.cuda.kernel import CudaKernel
from mneme.devices.cuda.loaded import LoadedKernel
from mneme.devices.cuda.patcher import Patcher
from mneme.devices.cuda.races import launches_of
from mneme.devices.interface import Program, TraceError
from mneme.devices.sequence import SequenceProgram
from mneme.model.profile import WARP_SIZE, Fill, KernelProfile, Limit
from mneme.records.shape import Shape


def _fill_of(kernel: LoadedKernel, shape: Shape, multiprocessors: int) -> Fill:
    def most(what: str) -> int:
        return attribute_of(kernel.device, f"MAX_{what}_PER_MULTIPROCESSOR")

    kernel.module.drop_patches()  # A patched kernel has more registers.
    blocks = max(kernel.resident_blocks(shape), 1)
    threads = shape.threads + -shape.threads % WARP_SIZE
    registers = kernel.attribute("CU_FUNC_ATTRIBUTE_NUM_REGS")
    shared_mem = len(kernel.static_shared) + shape.shared_mem
    reserve = attribute_of(kernel.device, "RESERVED_SHARED_MEMORY_PER_BLOCK")
    room = {
        Limit.THREADS: most("THREADS") // threads,
        Limit.BLOCKS: most("BLOCKS"),
        Limit.REGISTERS: most("REGISTERS") // (threads * (registers + -registers % 8 or 1)),
        Limit.SHARED_MEMORY: most("SHARED_MEMORY") // (shared_mem + reserve or 1),
    }
    limit, occupancy = min(room, key=room.__getitem__), kernel.occupancy_with(blocks, shape)
    count = math.prod(shape.grid)
    return Fill(count, multiprocessors, blocks, limit, occupancy, registers, shared_mem)


class CudaProfiler:
    """As a Profiler, for one record."""

    def __init__(
        self,
        device: int,
        multiprocessors: int,
        patcher: Patcher | str,
        functions: Callable[[], FunctionKernels],
    ) -> None:
        """In place of a patcher, it may get the reason why there is none."""
        self._multiprocessors, self._patcher, self._functions = multiprocessors, patcher, functions
        self.clock = attribute_of(device, "CLOCK_RATE") / 1e6

    def _launches(
        self, program: Program, shape: Shape, launch: Callable[[], object]
    ) -> list[Launched]:
        if isinstance(program, CudaKernel):
            return [Launched(program, shape)]
        if isinstance(program, SequenceProgram):
            return launches_of(program, shape)
        if isinstance(self._patcher, str):
            raise TraceError(self._patcher)
        return self._functions().launched_by(launch)

    def kernels(
        self, program: Program, shape: Shape, launch: Callable[[], object]
    ) -> dict[object, KernelProfile]:
        launches = self._launches(program, shape, launch)
        found: dict[object, KernelProfile] = {}
        for kernel, own, count, _ in launches:
            if kernel not in found or math.prod(own.grid) > found[kernel].fill.blocks:
                fill = _fill_of(kernel, own, self._multiprocessors)
                found[kernel] = KernelProfile(kernel.symbol, own, fill, count)
        return found

    def count(
        self,
        kernel: object,
        profile: KernelProfile,
        spans: Ints,
        pages: Ints,
        launch: Callable[[], object],
    ) -> KernelProfile:
        assert isinstance(kernel, LoadedKernel)
        if isinstance(self._patcher, str):
            raise TraceError(self._patcher)
        return with_traffic(profile, self._patcher, kernel, spans, pages, launch)
