"""The engine, which gives each job a session on a device that is free.

The replayer, a directory, the gate, a search, the server, `run --check`, trim and export all get
their workers from it.
"""

import queue
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from mneme.building.builder import Builder
from mneme.devices.vendors import VENDORS
from mneme.errors import MachineError, MnemeError
from mneme.judge.session import Session
from mneme.judge.supervisor import Supervisor, start_for
from mneme.model.finding import TrialError
from mneme.model.messages import Open, StaleWorkerError, Start
from mneme.model.request import Request
from mneme.planning.planner import Planner
from mneme.records.model import Instance

_Answer = TypeVar("_Answer")


@dataclass(frozen=True, eq=False)
class Job:
    """What is asked of one recorded launch."""

    instance: Instance
    record: Open
    request: Request
    #: Its place among the caller's jobs.
    number: int = 0


class Station:
    """One device, with its warm workers. It serves one thread at a time."""

    def __init__(self, engine: "Engine", start: Start) -> None:
        self._engine, self.start = engine, start
        #: Unless the engine keeps its jobs open, each of them reuses this one's worker.
        self.supervisors = [Supervisor(start)]
        self.sessions: dict[Job, Session] = {}

    def _supervisor_for(self, job: Job) -> Supervisor:
        if not self._engine.keeps_open:
            self.sessions.clear()
        elif self.sessions:
            self.supervisors.append(Supervisor(start_for([job.record.launch], self.start.rank)))
        return self.supervisors[-1]

    def session(self, job: Job) -> Session:
        """Its worker starts to load the record at once."""
        if job not in self.sessions:
            supervisor, first = self._supervisor_for(job), self._engine.first.sessions.get(job)
            if first and self._engine.keeps_open:  # It takes over what the first has found out.
                session = Session(supervisor, first.record, first.planner, job.request)
                session.knowledge, session.timeout = first.knowledge, first.timeout
            else:
                planner = Planner(job.record.launch, job.record.policy, self._engine.builder)
                session = Session(supervisor, job.record, planner, job.request)
            self.sessions[job] = session
        return self.sessions[job]

    def serve(self, job: Job, work: Callable[[Session], _Answer]) -> _Answer:
        """Does the work again in a fresh worker, if an earlier record may have spoilt it."""
        with suppress(StaleWorkerError):  # The next worker is fresh, and so cannot raise this.
            return work(self.session(job))
        self.sessions.pop(job, None)
        return work(self.session(job))


class Engine:
    """Owns the compilers and the workers. Close it, or use it in a `with` statement.

    If it `keeps_open`, each job has a worker of its own on each device, and stays loaded there.
    Unless it `takes_any`, only a device of the recorded architecture will do.
    """

    def __init__(
        self, request: Request, *, keeps_open: bool = False, takes_any: bool = True
    ) -> None:
        self.builder, self._workers = Builder(request.llvm), request.workers
        self.keeps_open, self._takes_any = keeps_open, takes_any
        self._stations: list[Station] = []
        self._idle: queue.SimpleQueue[Station] = queue.SimpleQueue()

    @property
    def first(self) -> Station:
        return self._stations[0]

    @property
    def devices(self) -> int:
        """How many are in use."""
        return len(self._stations)

    def _add(self, start: Start) -> None:
        self._stations.append(station := Station(self, start))
        self._idle.put(station)

    def _supervisors(self) -> list[Supervisor]:
        return [each for station in self._stations for each in station.supervisors]

    def _retire(self, *, gently: bool) -> None:
        for supervisor in self._supervisors():
            supervisor.retire(gently=gently)

    def start(self, jobs: Sequence[Job]) -> None:
        """Takes one device for jobs of one vendor and architecture, and gives up any others."""
        self._retire(gently=True)
        self._stations, self._idle = [], queue.SimpleQueue()
        launches = [job.record.launch for job in (jobs[:1] if self.keeps_open else jobs)]
        self._add(start_for(launches, takes_any=self._takes_any))

    def widen(self, count_devices: Callable[[], int], most: int = sys.maxsize) -> None:
        """Takes further devices, up to `most` in all. They are counted only if that matters."""
        start = self.first.start
        if (count := VENDORS[start.vendor].workers(self._workers, most)) > 1:
            for rank in range(1, min(count, count_devices())):
                self._add(replace(start, rank=rank))

    @contextmanager
    def station(self) -> Iterator[Station]:
        """Waits for one that is free. Any thread may call it."""
        station = self._idle.get()
        try:
            yield station
        finally:
            self._idle.put(station)

    def _answer(self, work: Callable[[Session, Job], _Answer], job: Job) -> _Answer | MnemeError:
        while True:
            station = self._idle.get()
            try:
                if error := station.supervisors[0].start_error:  # No other worker would start.
                    raise error.with_traceback(None)
                answer: _Answer | MnemeError = station.serve(job, lambda each: work(each, job))
            except MnemeError as error:
                answer = error
            except BaseException:
                self._idle.put(station)
                raise
            # Another device than the first may be full, or in use. It is then left out.
            if station is self.first or not isinstance(answer, MachineError):
                self._idle.put(station)
                return answer

    def _side_by_side(
        self, work: Callable[[Session, Job], _Answer], jobs: Sequence[Job]
    ) -> Iterator[tuple[Job, _Answer | MnemeError]]:
        with ThreadPoolExecutor(self.devices) as threads:
            try:
                running = {threads.submit(self._answer, work, job): job for job in jobs}
                for future in as_completed(running):
                    yield running.pop(future), future.result()
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                self.interrupt()
                raise

    def map(
        self, work: Callable[[Session, Job], _Answer], jobs: Iterable[Job]
    ) -> Generator[tuple[Job, _Answer | MnemeError], None, None]:
        """Spreads the jobs over the devices, and yields each with its answer as that comes."""
        by_device: dict[tuple[str, str], list[Job]] = {}
        for job in jobs:
            details = job.record.launch.details
            by_device.setdefault((details.vendor, details.architecture), []).append(job)
        for group in by_device.values():
            self.start(group)
            with suppress(MnemeError, TrialError):  # The first job meets the error again.
                self.widen(lambda: self.first.supervisors[0].ready().devices, len(group))
            if self.devices > 1:
                yield from self._side_by_side(work, group)
            else:  # On this thread, the progress of each job can be shown.
                yield from ((job, self._answer(work, job)) for job in group)

    def interrupt(self) -> None:
        """Ends the work that is under way. Any thread may call it."""
        self.builder.interrupt()
        for supervisor in self._supervisors():
            supervisor.kill()

    def close(self, *, gently: bool = True) -> None:
        """Only workers that are idle are ended `gently`."""
        self.builder.close()
        self._retire(gently=gently)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.close(gently=failure is None)
