"""Runs plans on the GPU, with the kernels of cpp/replay/ReplayKernels.cu."""

import ctypes
from contextlib import suppress
from typing import Any

import numpy as np

from mneme import _core
from mneme._support.installation import driver_version
from mneme.devices.cuda.driver import DriverError, call, cu
from mneme.devices.cuda.memory import OwnMemory, pinned_memory
from mneme.devices.interface import Tasks
from mneme.snapshots.pieces import VECTOR_SIZE
from mneme.snapshots.tiles import Summaries, blank_summaries

_BLOCK_THREADS = 256
#: A kernel's variables may start so many words below the top of its stack.
_STACK_SLACK = 8
#: For each thread of mnemeStream.
_STREAMED_VECTORS = 4
_SUMMARY_SIZE = blank_summaries(1).nbytes


def load_replay_kernels() -> Any:
    if driver_version() >= 13000:
        with suppress(DriverError):  # It has machine code only for the common GPUs.
            return call(cu.cuModuleLoadData, _core.replay_kernels())
    return call(cu.cuModuleLoadData, _core.replay_kernels_ptx())


class CudaTiles:
    """Works in the default stream of the current context."""

    def __init__(self, module: Any, memory: OwnMemory) -> None:
        names = b"CopyTiles", b"ScreenTiles", b"Alter", b"FillShared", b"FillLocal", b"Stream"
        self._copy, self._screen, self._alter, self._fill_shared, self._fill_local, self._stream = (
            call(cu.cuModuleGetFunction, module, b"mneme" + name) for name in names
        )
        self._memory = memory
        self._block = self._room = range(0)
        #: The address of each table that is on the GPU, by the identity of its plan. The plan is
        #: kept, so that no other gets that identity.
        self._tables: dict[int, tuple[int, object]] = {}
        #: The GPU writes them to the host itself, which spares a copy.
        self._summaries = blank_summaries(0)
        self._values = (ctypes.c_uint64 * 3)()
        first = ctypes.addressof(self._values)
        self._parameters = (ctypes.c_void_p * 3)(first, first + 8, first + 16)

    def _table_of(self, plan: _core.TilePlan | Tasks) -> int:
        """The same few plans run before and after every launch, so their tables stay on the GPU."""
        if id(plan) not in self._tables:
            table = (
                np.frombuffer(plan.table, np.uint8) if isinstance(plan, _core.TilePlan) else plan
            )
            size = table.nbytes + -table.nbytes % VECTOR_SIZE
            if size > len(self._room):
                self.forget_plans()
            if 4 * size > len(self._block):
                self.forget_plans()
                if self._block:
                    self._memory.free(self._block)
                self._block = self._room = self._memory.allocate(8 * size)
            call(cu.cuMemcpy, self._room.start, table.ctypes.data, table.nbytes)
            self._tables[id(plan)] = self._room.start, plan
            self._room = self._room[size:]
        return self._tables[id(plan)][0]

    def forget_plans(self) -> None:
        self._tables.clear()
        self._room = self._block

    def _launch(self, kernel: Any, blocks: int, *values: int, shared: int = 0) -> None:
        self._values[: len(values)] = list(values)
        parameters = ctypes.addressof(self._parameters)
        call(
            cu.cuLaunchKernel, kernel, blocks, 1, 1, _BLOCK_THREADS, 1, 1, shared, 0, parameters, 0
        )

    def copy(self, plan: _core.TilePlan) -> None:
        if plan.tiles:
            self._launch(self._copy, plan.tiles, self._table_of(plan), plan.tasks)

    def alter(self, tasks: Tasks) -> None:
        if tasks.size:
            self._launch(self._alter, tasks.size, self._table_of(tasks))

    def fill_shared(self, multiprocessors: int, size: int, pattern: int) -> None:
        """`size` is the most shared memory that a block can have."""
        most = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call(cu.cuFuncSetAttribute, self._fill_shared, most, size)
        self._launch(self._fill_shared, multiprocessors, size // 8, pattern, shared=size)

    def fill_local(self, threads: int, size: int, pattern: int) -> None:
        """`threads` are as many as the GPU holds. `size` is for each."""
        self._launch(self._fill_local, threads // _BLOCK_THREADS, pattern, size // 8 + _STACK_SLACK)

    def stream(self, address: int, read: int, written: int) -> None:
        """Reads so many bytes there, and writes so many after them. It drops any odd ones."""
        reads, writes = read // VECTOR_SIZE, written // VECTOR_SIZE
        blocks = 1 + max(reads, writes) // (_STREAMED_VECTORS * _BLOCK_THREADS)
        self._launch(self._stream, blocks, address, reads, writes)

    def screen(self, plan: _core.TilePlan) -> Summaries:
        if plan.tiles > len(self._summaries):
            pinned = pinned_memory(max(2 * plan.tiles, 1024) * _SUMMARY_SIZE)
            self._summaries = pinned.view(np.float64).reshape(-1, 4)
        summaries = self._summaries[: plan.tiles]
        if plan.tiles:
            summaries.fill(np.inf)  # As in blank_summaries.
            results = self._summaries.ctypes.data
            self._launch(self._screen, plan.tiles, self._table_of(plan), plan.tasks, results)
            call(cu.cuStreamSynchronize, 0)
        return summaries.copy()
