"""Runs plans on the GPU, with the kernels of cpp/replay/ReplayKernels.cu."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mneme import _core
from mneme.devices.cuda.driver import call, cu
from mneme.snapshots.comparison import Summaries, blank_summaries

_BLOCK_THREADS = 256


def load_replay_kernel(name: bytes) -> Any:
    return call(cu.cuModuleGetFunction, call(cu.cuModuleLoadData, _core.replay_kernels()), name)


class CudaTiles:
    """Works in the default stream of the current context."""

    def __init__(self, allocate: Callable[[int], int]) -> None:
        self._copy = load_replay_kernel(b"mnemeCopyTiles")
        self._screen = load_replay_kernel(b"mnemeScreenTiles")
        self._allocate = allocate
        self._scratch = range(0)

    def _launch(self, kernel: Any, plan: _core.TilePlan, result_size: int) -> int:
        """Returns the address of the results."""
        table = np.frombuffer(plan.table, np.uint8)
        if (size := table.size + result_size) > len(self._scratch):
            start = self._allocate(2 * size)
            self._scratch = range(start, start + 2 * size)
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
