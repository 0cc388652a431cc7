"""Times a launch, on all of the GPU's multiprocessors or on a share of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from mneme._support.installation import driver_version
from mneme.devices.cuda.driver import DriverError, call, cu, nanoseconds_between
from mneme.model.finding import Failure, TrialError
from mneme.snapshots.pieces import Bytes

#: This flag allows smaller steps, but large clusters may then not run, so it is tried last.
_IGNORE_COSCHEDULING = 1
#: The first driver with events that concern a whole context.
_HAS_CONTEXT_EVENTS = 12050


def _share_of(device: int, multiprocessors: int) -> Any:
    """A resource of exactly that many, or None. Raises DriverError.

    The driver rounds what it splits off, so some numbers come about only as what is left.
    """
    kind = cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    whole = call(cu.cuDeviceGetDevResource, device, kind)
    for flags in (0, _IGNORE_COSCHEDULING):
        for count in (multiprocessors, whole.sm.smCount - multiprocessors):
            groups, _, rest = call(cu.cuDevSmResourceSplitByCount, 1, whole, flags, count)
            for part in (*groups, rest):
                if part.sm.smCount == multiprocessors:
                    return part
    return None


def green_stream(device: int, multiprocessors: int) -> Any:
    """A stream whose kernels run on that many multiprocessors, or None if there can be none."""
    with suppress(DriverError):
        if share := _share_of(device, multiprocessors):
            description = call(cu.cuDevResourceGenerateDesc, [share], 1)
            flags = cu.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM.value
            green = call(cu.cuGreenCtxCreate, description, device, flags)
            # CUDA 12.4 has no call that makes a stream in a context that is not current.
            call(cu.cuCtxPushCurrent, call(cu.cuCtxFromGreenCtx, green))
            try:
                return call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
            finally:
                call(cu.cuCtxPopCurrent)
    return None


class Stopwatch:
    """Times work in a stream, which is held until all of it is queued."""

    def __init__(
        self, module: Any, pinned: Bytes, stream: Any = None, multiprocessors: int | None = None
    ) -> None:
        """Without a `stream` it uses the default one, in which memory is restored too.

        `multiprocessors` is the number that the stream has.
        """
        self.multiprocessors = multiprocessors
        self.stream, self._has_own_stream = stream or cu.CUstream(0), stream is not None
        self._hold = call(cu.cuModuleGetFunction, module, b"mnemeHoldStream")
        self._events = [call(cu.cuEventCreate, 0) for _ in range(2)]
        self._released = pinned.view(np.uint64)
        self._released[0] = 0
        self._values = np.array([pinned.ctypes.data, 0], np.uint64)
        self._parameters = self._values.ctypes.data + np.array([0, 8], np.uintp)
        self._parameters_at = self._parameters.ctypes.data
        self._after_work: Callable[[], None] | None = None
        self._is_timing_several = self._is_showing = False

    def _hold_once(self, stream: Any) -> None:
        """The hold ends by itself after about a millisecond."""
        self._values[1] += 1
        call(cu.cuLaunchKernel, self._hold, 1, 1, 1, 1, 1, 1, 0, stream, self._parameters_at, 0)

    def hold(self, nanoseconds: int) -> None:
        """Keeps the default stream busy for about that long."""
        for _ in range(nanoseconds // 1_000_000):
            self._hold_once(0)

    @contextmanager
    def leaving_streams_apart(self, after_work: Callable[[], None]) -> Iterator[None]:
        """Meanwhile `time_every_stream` makes no stream wait for another, and its time is void.

        It calls `after_work` before it waits for them.
        """
        self._after_work = after_work
        try:
            yield
        finally:
            self._after_work = None

    @contextmanager
    def showing_to_profiler(self) -> Iterator[None]:
        """A profiler that was told to wait for cuProfilerStart gets only the timed work."""
        self._is_showing = True
        try:
            yield
        finally:
            self._is_showing = False

    def _queue(self, work: Callable[[], None]) -> None:
        if not self._is_showing:
            return work()
        cu.cuProfilerStart()
        try:
            return work()
        finally:
            cu.cuProfilerStop()

    def _start(self, stream: Any) -> None:
        self._hold_once(stream)
        call(cu.cuEventRecord, self._events[0], stream)

    def time_every_stream(self, work: Callable[[], None]) -> int:
        """As `time`, from the start of the first work in any stream to the end of the last.

        An older driver cannot hold all streams, so there the CPU's time to queue the work counts.
        """
        (start, end), context = self._events, call(cu.cuCtxGetCurrent)
        holds_all = driver_version() >= _HAS_CONTEXT_EVENTS and not self._after_work
        if holds_all:
            self._start(cu.CUstream(0))
            call(cu.cuCtxWaitEvent, context, start)
        else:
            call(cu.cuEventRecord, start, 0)
        if not holds_all and not self._after_work:
            call(cu.cuCtxSynchronize)
        try:
            try:
                self._queue(work)
                if self._after_work:
                    self._after_work()
            finally:  # A fault explains any exception that the work has raised.
                call(cu.cuCtxSetCurrent, context)
                if holds_all:
                    call(cu.cuCtxRecordEvent, context, end)
                    self._released[0] = self._values[1]
                else:
                    call(cu.cuCtxSynchronize)
                    call(cu.cuEventRecord, end, 0)
                call(cu.cuCtxSynchronize)
            call(cu.cuEventSynchronize, end)
        except DriverError as error:
            raise TrialError(Failure.FAULT(cause=error.status.name)) from None
        return nanoseconds_between(start, end)

    def time_together(self, launches: Sequence[Callable[[], object]]) -> int:
        """For functions that each call `time`. Meanwhile that only queues their work."""

        def queue() -> None:
            self._is_timing_several = True
            try:
                for each in launches:
                    each()
            finally:
                self._is_timing_several = False

        return self.time(queue)

    def time(self, queue: Callable[[], None]) -> int:
        """In nanoseconds. Raises TrialError."""
        if self._is_timing_several:
            queue()
            return 0
        (start, end), stream = self._events, self.stream
        if self._has_own_stream:
            call(cu.cuCtxSynchronize)
        self._start(stream)
        try:
            self._queue(queue)
            call(cu.cuEventRecord, end, stream)
            self._released[0] = self._values[1]
            if self._has_own_stream:
                call(cu.cuStreamSynchronize, stream)
            call(cu.cuCtxSynchronize)
        except DriverError as error:
            raise TrialError(Failure.FAULT(cause=error.status.name)) from None
        return nanoseconds_between(start, end)
