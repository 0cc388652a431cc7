"""Spreads records over the devices of one architecture, with a warm worker on each."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from typing import Generic, TypeVar

from mneme.devices.vendors import VENDORS
from mneme.errors import MnemeError
from mneme.judge.supervisor import Supervisor
from mneme.model.failure import TrialError
from mneme.model.messages import Start

_Job = TypeVar("_Job")
_Answer = TypeVar("_Answer")


class WorkerPool(Generic[_Job, _Answer]):
    def __init__(
        self,
        start: Start,
        work: Callable[[Supervisor, _Job], _Answer],
        blames_device: Callable[[_Answer], bool],
        interrupt: Callable[[], None],
    ) -> None:
        """`interrupt` ends whatever else `work` may be waiting for, such as a compiler."""
        self._start, self._work = start, work
        self._blames_device, self._interrupt = blames_device, interrupt
        self._supervisors = [Supervisor(start)]

    def _add_supervisors(self, wanted: int | None, jobs: int) -> None:
        vendor = VENDORS[self._start.vendor]
        if vendor.workers(wanted, jobs) == 1:
            return
        with suppress(MnemeError, TrialError):  # The first job meets the error again.
            count = vendor.workers(wanted, min(self._supervisors[0].ready().devices, jobs))
            self._supervisors += [Supervisor(replace(self._start, rank=n)) for n in range(1, count)]

    def _side_by_side(self, jobs: Sequence[_Job]) -> Iterator[_Answer]:
        """Another device than the first may be full, or in use. It then hands its job back."""
        waiting, idle = deque(jobs), deque(self._supervisors)
        running: dict[Future[_Answer], tuple[Supervisor, _Job]] = {}
        with ThreadPoolExecutor(len(idle)) as threads:
            try:
                while waiting or running:
                    while waiting and idle:
                        pair = idle.popleft(), waiting.popleft()
                        running[threads.submit(self._work, *pair)] = pair
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        supervisor, job = running.pop(future)
                        answer = future.result()
                        if supervisor is not self._supervisors[0] and self._blames_device(answer):
                            waiting.appendleft(job)
                            continue
                        idle.append(supervisor)
                        yield answer
            except BaseException:
                self._interrupt()
                for supervisor in self._supervisors:
                    supervisor.kill()
                raise

    def run(self, jobs: Sequence[_Job], workers: int | None) -> Iterator[_Answer]:
        """Yields each answer as it comes. The workers end when the iterator does."""
        has_ended = False
        try:
            self._add_supervisors(workers, len(jobs))
            if len(self._supervisors) > 1:
                yield from self._side_by_side(jobs)
            else:  # On this thread, the progress of each job can be shown.
                yield from (self._work(self._supervisors[0], job) for job in jobs)
            has_ended = True
        finally:
            for supervisor in self._supervisors:
                supervisor.retire(gently=has_ended)
