"""Keeps a warm worker for one device, and replaces it whenever it is lost."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mneme._support.extents import from_pairs, round_out, sizes_of
from mneme.errors import InputError, MachineError, MnemeError
from mneme.judge.worker_process import WorkerProcess
from mneme.model.finding import Failure, TrialError
from mneme.model.messages import (
    AddressTakenError,
    Diagnose,
    Examine,
    Next,
    Open,
    Prepare,
    Ready,
    StaleWorkerError,
    Start,
    Trial,
)
from mneme.records.knowledge import Knowledge
from mneme.records.launch import RecordedLaunch
from mneme.snapshots.regions import Regions

_ATTEMPTS = 8
#: A larger allocation is not reserved ahead. A damaged record could claim every address.
_LARGEST_EXPECTED = 1 << 40


def start_for(
    launches: Sequence[RecordedLaunch], rank: int = 0, *, takes_any: bool = True
) -> Start:
    """The launches must have one vendor and one architecture. The rest is as in Start."""
    allocations = [each for launch in launches for each in launch.allocations.values()]
    extents = np.concatenate([from_pairs([]), *allocations])
    expected = round_out(extents[sizes_of(extents) <= _LARGEST_EXPECTED], 1 << 20)
    details = launches[0].details
    return Start(details.vendor, details.architecture, details.device, rank, expected, takes_any)


@dataclass
class _Worker:
    """A process, and how far its conversation has come."""

    process: WorkerProcess
    ready: Ready | None = None
    #: How many records it was asked to open.
    records: int = 0
    #: The answer to the last of those requests, once it has come.
    regions: Regions | None = None
    is_prepared: bool = False
    #: The trial that it has started on, although nobody waits for the answer yet.
    next_trial: Trial | None = None


class Supervisor:
    """For one thread at a time. A worker starts as soon as there is a record to open.

    Calls that wait for the worker raise InputError, MachineError, InternalError and TrialError.
    If a worker that has served earlier records may be to blame, they raise StaleWorkerError
    instead. After any exception the worker is gone, and the next call starts another.
    """

    def __init__(self, start: Start, tool: Sequence[str] = ()) -> None:
        """`tool` is a command to run each worker under."""
        self.start, self._tool = start, tool
        self._worker: _Worker | None = None
        self._record: Open | None = None
        self._killed = False
        #: Set if the last worker could not open the device.
        self.start_error: MachineError | None = None
        #: That of its workers' devices. Until one is ready, it is the one that was asked for.
        self.architecture = start.architecture

    def _running(self, attempt: int = 0) -> _Worker:
        if self._worker is None:
            self._worker = _Worker(WorkerProcess(self.start, attempt, self._tool))
            if self._record:
                self._send_record(self._worker)
        worker = self._worker
        if self._killed:  # This comes last, since `kill` may have found no worker a moment ago.
            raise TrialError(Failure.WORKER_DIED(cause="it was interrupted"))
        return worker

    def _send_record(self, worker: _Worker) -> None:
        worker.records += 1
        worker.regions, worker.is_prepared = None, False
        worker.process.send(self._record)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        # After Ctrl-C too, the worker's next answer would be to the wrong question.
        except BaseException as error:
            is_used = self._worker is not None and self._worker.records > 1
            self.retire(gently=False)
            if is_used and not self._killed and _may_be_inherited(error):
                raise StaleWorkerError from error
            raise

    def _wait_until_ready(self, worker: _Worker) -> Ready:
        if worker.ready is None:
            try:
                worker.ready = worker.process.answer(math.inf)
            except MachineError as error:
                self.start_error = error
                raise
            self.start_error, self.architecture = None, worker.ready.architecture
        return worker.ready

    def _opened(self, timeout: float) -> _Worker:
        for attempt in itertools.count():
            worker = self._running(attempt)
            self._wait_until_ready(worker)
            try:
                if worker.regions is None:
                    worker.regions = worker.process.answer(timeout)
                break
            except AddressTakenError as error:
                if attempt + 1 == _ATTEMPTS:
                    raise MachineError(
                        f"the recorded address {error} was taken in each of {_ATTEMPTS} fresh "
                        "processes; record the program again on this machine"
                    ) from None
                self.retire(gently=False)
        return worker

    def open(self, record: Open, timeout: float) -> None:
        """Returns at once, so that the caller can compile while the worker loads the record."""
        if self._worker and self._worker.records and self._worker.regions is None:
            # The last record needed no trial, as after a compile error, so its answer is unread.
            with suppress(MnemeError, TrialError, StaleWorkerError):
                self.regions(timeout)
        self._record = record
        with self._watching():
            if self._worker:
                self._send_record(self._worker)
            self._running()

    def reopen(self, record: Open, timeout: float) -> None:
        """Replaces the open record with a changed copy, in the same worker if that is usable."""
        if self._worker:
            self._worker.records -= 1
        with suppress(StaleWorkerError):
            self.open(record, timeout)
            self.regions(timeout)

    def withdraw(self) -> None:
        """Takes back a record that the worker cannot open, and of which it may have failed."""
        self._record = None
        self.retire(gently=False)

    def ready(self) -> Ready:
        with self._watching():
            return self._wait_until_ready(self._running())

    def regions(self, timeout: float) -> Regions:
        """Waits until the record is open."""
        with self._watching():
            regions = self._opened(timeout).regions
        assert regions is not None
        return regions

    @property
    def is_prepared(self) -> bool:
        """Whether the present worker can judge candidates of the open record."""
        return self._worker is not None and self._worker.is_prepared

    def ask(
        self,
        job: Prepare | Trial | Diagnose | Examine,
        timeout: float,
        on_knowledge: Callable[[Knowledge], None] | None = None,
        patience: float = math.inf,
        next_trial: Trial | None = None,
    ) -> Any:
        """The seconds are as for `WorkerProcess.answer`.

        If the job is a trial that passes, the worker may go on to `next_trial`. So that must be
        the next job that is asked of it.
        """
        with self._watching():
            worker = self._opened(timeout)
            if worker.next_trial:
                assert job == worker.next_trial
            else:
                worker.process.send(job)
            is_sent = next_trial is not None and worker.process.send_ahead(Next(next_trial))
            answer = worker.process.answer(timeout, on_knowledge, patience)
        worker.next_trial = next_trial if is_sent and not answer.failure else None
        worker.is_prepared |= type(job) is Prepare
        return answer

    def retire(self, *, gently: bool) -> None:
        """Ends the worker. Only one that is idle is ended `gently`."""
        worker, self._worker = self._worker, None
        if worker:
            is_idle = worker.regions is not None and not worker.next_trial
            worker.process.close(gently=gently and is_idle)

    def kill(self) -> None:
        """Any thread may call it, to end a trial that is under way and refuse further ones."""
        self._killed = True
        if worker := self._worker:
            worker.process.kill()


def _may_be_inherited(error: BaseException) -> bool:
    """Whether an earlier record could have caused the error, as by leaving too little memory."""
    if isinstance(error, TrialError):
        return error.failure.code is Failure.WORKER_DIED
    return isinstance(error, MnemeError) and not isinstance(error, InputError)
