"""Watches a GPU's kernels for races, and forces orders on them."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import numpy as np

from mneme.devices.cuda.access_log import watch_kernel
from mneme.devices.cuda.driver import call, cu
from mneme.devices.cuda.function_kernels import FunctionKernels, Launched
from mneme.devices.cuda.kernel import CudaKernel, cuda_kernels_of
from mneme.devices.cuda.loaded import LoadedKernel
from mneme.devices.cuda.patcher import Patcher, Question, read_back
from mneme.devices.cuda.stopwatch import Stopwatch
from mneme.devices.interface import Program
from mneme.devices.sequence import SequenceProgram
from mneme.model.races import Cause, Conflict, Order, Seen, Watch
from mneme.records.shape import Shape

#: By their numbers in cpp/replay/RacePatches.cuh.
_DELAYED_ORDERS = Order.RISING, Order.FALLING, Order.SHUFFLED
#: An OrderJob's size in words, and which of them says that the hold has ended.
_JOB_WORDS, _HAS_HELD = 5, 4
#: Each launch that is logged takes a call of the function. If it launches one kernel in many
#: shapes, only so many of the first and so many of the last are.
_SHAPES_AT_EACH_END = 2
#: A stream is held for so many times the CPU's time in a function, and within these nanoseconds.
_HOLD_FACTOR, _SHORTEST_HOLD, _LONGEST_HOLD = 3, 5_000_000, 200_000_000


def launches_of(sequence: SequenceProgram, last: Shape) -> list[Launched]:
    pairs = zip(sequence.sequence.all, sequence.programs, strict=True)
    own = [(e, sequence.shape_of(step, last)) for step, e in pairs if isinstance(e, CudaKernel)]
    counts = Counter(kernel for kernel, _ in own)
    return [Launched(kernel, shape, counts[kernel]) for kernel, shape in dict.fromkeys(own)]


class CudaRaces:
    """As a RaceWatcher, for one record."""

    def __init__(
        self,
        patcher: Patcher,
        stopwatch: Stopwatch,
        functions: Callable[[], FunctionKernels],
    ) -> None:
        self._patcher, self._stopwatch = patcher, stopwatch
        self._functions = functions
        #: For each function: what it launched when it was last watched, and how long to hold.
        self._calls = WeakKeyDictionary[Program, tuple[list[Launched], int]]()

    def _list(self, function: Program, launch: Callable[[], object]) -> list[Launched]:
        started = time.perf_counter_ns()
        launched = self._functions().launched_by(launch)
        hold = _HOLD_FACTOR * (time.perf_counter_ns() - started)
        self._calls[function] = launched, min(max(hold, _SHORTEST_HOLD), _LONGEST_HOLD)
        return launched

    @contextmanager
    def _delaying(
        self, kernels: Sequence[LoadedKernel], order: Order, hold: int = 0
    ) -> Iterator[int]:
        """Yields the job's address."""
        fields = np.array([Question.ORDER, _DELAYED_ORDERS.index(order), hold, 0, 0], np.int64)
        with (
            self._patcher.scratch(fields.nbytes) as job,
            self._patcher.watching(kernels, Question.ORDER, job),
        ):
            call(cu.cuMemcpy, job, fields.ctypes.data, fields.nbytes)
            yield job

    def _outlasts_call(self, kernel: LoadedKernel, hold: int, launch: Callable[[], object]) -> bool:
        """Whether the caller's stream goes on while the kernel is held back."""
        seen = []
        with self._delaying([kernel], Order.RISING, hold) as job:

            def look() -> None:  # The copy waits for the caller's stream, and for no other.
                seen.append(read_back(job, 8 * _JOB_WORDS).view(np.int64)[_HAS_HELD])

            with self._stopwatch.leaving_streams_apart(look):
                launch()
            look()
        return bool(seen[-1] and not seen[0])

    def watch(
        self, program: Program, shape: Shape, watch: Watch, launch: Callable[[], object]
    ) -> Seen:
        if isinstance(program, CudaKernel):
            return watch_kernel(self._patcher, Launched(program, shape), watch, launch)
        by_kernel = defaultdict[LoadedKernel, list[Launched]](list)
        for each in (
            launches_of(program, shape)
            if isinstance(program, SequenceProgram)
            else self._list(program, launch)
        ):
            by_kernel[each.kernel].append(each)
        parts = []
        for kernel, own in by_kernel.items():
            del own[_SHAPES_AT_EACH_END:-_SHAPES_AT_EACH_END]
            parts += [watch_kernel(self._patcher, each, watch, launch) for each in own]
            is_apart = own[0].uses_other_stream
            is_late = is_apart and self._outlasts_call(kernel, self._calls[program][1], launch)
            late = [Conflict(Cause.STREAM, kernel=kernel)] if is_late else []
            parts.append(Seen(late, is_sample=own[0].launches > len(own)))
        return Seen(
            [conflict for each in parts for conflict in each.conflicts],
            any(each.is_sample for each in parts),
            any(each.is_cut for each in parts),
        )

    def single_launches(
        self, launcher: Program, launch: Callable[[], object]
    ) -> tuple[Sequence[LoadedKernel], bool]:
        launched = self._list(launcher, launch)
        single = [each.kernel for each in launched if each.launches == 1]
        return single, len(single) == len(launched)

    def orders_for(self, program: Program) -> Sequence[Order]:
        if cuda_kernels_of(program):
            return _DELAYED_ORDERS
        is_apart = any(each.uses_other_stream for each in self._calls[program][0])
        return (*_DELAYED_ORDERS, Order.CALLER_LATE) if is_apart else _DELAYED_ORDERS

    def in_order(self, program: Program, order: Order, launch: Callable[[], object]) -> None:
        launched, hold = self._calls.get(program, ([], 0))
        if order is Order.CALLER_LATE:
            if launched:
                self._functions().drop_patches()  # That waits for the GPU.
            self._stopwatch.hold(hold)
            with self._stopwatch.leaving_streams_apart(lambda: None):
                launch()
            return
        with self._delaying(cuda_kernels_of(program) or [e.kernel for e in launched], order):
            launch()

    def waits_for_producer(self, program: Program) -> bool:
        return isinstance(program, CudaKernel) and program.instructions.first_wait is not None
