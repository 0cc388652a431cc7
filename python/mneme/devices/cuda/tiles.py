"""Runs plans on the GPU, with the kernels of cpp/replay/ReplayKernels.cu."""

from typing import Any

import numpy as np

from mneme import _core
from mneme.devices.cuda.driver import call, cu
from mneme.devices.cuda.memory import OwnMemory
from mneme.snapshots.tiles import Summaries, blank_summaries

_BLOCK_THREADS = 256


def load_replay_kernels() -> Any:
    return call(cu.cuModuleLoadData, _core.replay_kernels())


class CudaTiles:
    """Works in the default stream of the current context."""

    def __init__(self, module: Any, memory: OwnMemory) -> None:
        self._copy = call(cu.cuModuleGetFunction, module, b"mnemeCopyTiles")
        self._screen = call(cu.cuModuleGetFunction, module, b"mnemeScreenTiles")
        self._memory = memory
        self._scratch = range(0)

    def _launch(self, kernel: Any, plan: _core.TilePlan, result_size: int) -> int:
        """Returns the address of the results."""
        table = np.frombuffer(plan.table, np.uint8)
        if (size := table.size + result_size) > len(self._scratch):
            if self._scratch:
                self._memory.free(self._scratch)
            self._scratch = self._memory.allocate(2 * size)
        tasks, results = self._scratch.start, self._scratch.start + table.size
        call(cu.cuMemcpy, tasks, table.ctypes.data, table.size)
        values = np.array([tasks, plan.tasks, results], np.uint64)
        pointers = values.ctypes.data + np.arange(values.size, dtype=np.uintp) * values.itemsize
        shape = (plan.tiles, 1, 1, _BLOCK_THREADS, 1, 1)
        call(cu.cuLaunchKernel, kernel, *shape, 0, 0, pointers.ctypes.data, 0)
        return results

    def copy(self, plan: _core.TilePlan) -> None:
        if plan.tiles:
            self._launch(self._copy, plan, 0)

    def screen(self, plan: _core.TilePlan) -> Summaries:
        summaries = blank_summaries(plan.tiles)
        if plan.tiles:
            results = self._launch(self._screen, plan, summaries.nbytes)
            call(cu.cuMemcpy, summaries.ctypes.data, results, summaries.nbytes)
        return summaries
