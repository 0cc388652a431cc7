"""A launcher whose kernels run on an NVIDIA GPU."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

from mneme._support.extents import Extents, from_pairs
from mneme.binary.elf import Variable
from mneme.devices.cuda.allocations import Allocations
from mneme.devices.cuda.sanitizer_api import sanitizer_api
from mneme.devices.cuda.stopwatch import Stopwatch
from mneme.devices.interface import HostCode, Launch
from mneme.devices.launcher import LauncherCopy
from mneme.model.finding import Failure, TrialError
from mneme.model.messages import Resources
from mneme.model.schedule import Code
from mneme.records.shape import Shape
from mneme.snapshots.pieces import Bytes

#: What its first call allocates may be kept, so that is always poisoned: with NaN.
_FIRST_POISON = 0xFF
_CALLS_FOR_HOST_TIME = 7


class CudaLauncher(HostCode):
    """A Program and a Launcher."""

    what = "a launcher"
    unguarded_bytes = 0

    def __init__(
        self,
        code: Code,
        device_name: str,
        stopwatch: Stopwatch,
        time_call: Callable[[Callable[[], None]], int],
    ) -> None:
        """Raises TrialError."""
        self._copy, self._device_name = LauncherCopy(code), device_name
        self._stopwatch, self._time_call = stopwatch, time_call
        self._allocations = Allocations()
        self.variables: list[Variable] = []
        #: The byte that the next call finds in new memory, unless it is 0.
        self.poison = _FIRST_POISON
        #: Those of the calls so far, while `host_time` measures them.
        self._host_times: list[int] | None = None

    @property
    def kept(self) -> Extents | None:
        if isinstance(sanitizer_api(), str):
            return None
        return from_pairs((at, at + size) for at, size in self._allocations.kept.items())

    def host_time(self, launch: Callable[[], object]) -> int:
        """Call it last, since allocations are not watched meanwhile."""
        self._host_times = times = list[int]()
        with self._stopwatch.leaving_streams_apart(lambda: None):  # No hold delays its waits.
            for _ in range(_CALLS_FOR_HOST_TIME):
                launch()
        return statistics.median_low(times)

    def _run(self, values: Sequence[bytes]) -> int:
        poison, self.poison, times = self.poison, 0, self._host_times

        def call() -> None:
            nanoseconds = self._copy.call(values).nanoseconds
            if times is not None:
                times.append(nanoseconds)

        with self._allocations.watching(poison) if times is None else nullcontext():
            nanoseconds = self._time_call(call)
        if poison:
            self._allocations.check_kept()
        if (size := self._allocations.overrun) is not None:
            raise TrialError(Failure.WRITE_PAST_WORKSPACE(size=size))
        return nanoseconds

    def bind(self, arguments: Sequence[Bytes], shape: Shape) -> Launch:
        return partial(self._run, [each.tobytes() for each in arguments])

    def resources(self, shape: Shape) -> Resources:
        return Resources(device=self._device_name)
