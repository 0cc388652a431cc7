"""Runs the points of a space, on a warm worker for each device."""

import queue
from dataclasses import replace
from enum import Enum, auto
from typing import Self

from mneme.devices.vendors import VENDORS
from mneme.errors import InputError, MachineError, MnemeError
from mneme.records.findings import Findings
from mneme.replay.results import result_without_trial
from mneme.replay.session import Session, patience_for
from mneme.replay.supervisor import Supervisor, start_for
from mneme.trial.checks import Checks
from mneme.trial.config import Config, config_json
from mneme.trial.messages import Open
from mneme.trial.result import ReplayResult, Status, result_json
from mneme.trial.timing import Timing
from mneme.tune.results import Outcome
from mneme.tune.space import Space
from mneme.variants.builder import Builder
from mneme.variants.candidates import Candidates


class InconclusiveError(MnemeError):
    """The record cannot tell a right trial from a wrong one."""

    exit_status = 1


class Stage(Enum):
    """How far a point has come, which decides the checks that it gets."""

    TRIAL = auto()
    FINALIST = auto()
    WINNER = auto()


class Trials:
    def __init__(self, record: Open, space: Space, checks: Checks, timeout: float) -> None:
        """`timeout` is in seconds, for each launch."""
        self._record, self._space, self._builder = record, space, Builder()
        self._checks = replace(checks, is_searching=True)
        self.candidates = Candidates(record.launch, self._builder)
        self._first = self._session_on(0, timeout, Findings())
        self.sessions = [self._first]
        self._idle: queue.SimpleQueue[Session] = queue.SimpleQueue()
        self._baseline_time = 1.0

    def _session_on(self, rank: int, timeout: float, known: Findings) -> Session:
        supervisor = Supervisor(start_for([self._record.launch], rank))
        return Session(
            supervisor, self._record, timeout, self.candidates, known, keeps_actual=False
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._builder.close()
        for session in self.sessions:
            session.supervisor.retire(gently=failure is None)

    def interrupt(self) -> None:
        """Ends the trials that are under way."""
        self._builder.interrupt()
        for session in self.sessions:
            session.supervisor.kill()

    def start(self, timing: Timing, workers: int | None, timeout: float | None) -> ReplayResult:
        """Returns the baseline. Raises InconclusiveError, InputError and MachineError."""
        first, start = self._first, self._space.point(0)
        if refusal := first.refusal(self._checks):
            raise InconclusiveError(f"no trial could be judged, since {refusal}")
        if self._record.launch.code:
            baseline = first.replay(timing)
        else:
            baseline = first.run(self._space.variant_at(start), Config(), timing, self._checks)
        if not baseline.verified:
            raise InconclusiveError(f"no trial could be judged; the baseline: {baseline.error}")
        self._baseline_time = baseline.median_time or 1
        first.timeout = timeout or patience_for(baseline)
        self._record = first.record
        count = VENDORS[self._record.launch.details.vendor].workers(workers, first.ready.devices)
        self.sessions += [
            self._session_on(n, first.timeout, first.findings) for n in range(1, count)
        ]
        for session in self.sessions:
            self._idle.put(session)
        return baseline

    def _run(self, index: int, timing: Timing, checks: Checks) -> tuple[Config, ReplayResult]:
        point = self._space.point(index)
        try:
            config = self._space.config(point)
        except InputError as error:
            return Config(), result_without_trial(Status.INVALID_CONFIG, str(error))
        build = self._first.build(self._space.variant_at(point), config)
        if isinstance(build, ReplayResult):
            return config, build
        session = self._idle.get()
        try:
            return config, session.judge(
                build, config, timing, checks, is_edit=bool(self._space.variant)
            )
        except MachineError as error:  # The baseline ran, so this trial asks too much.
            return config, result_without_trial(Status.RUNTIME_ERROR, str(error))
        finally:
            self._idle.put(session)

    def run(self, number: int | None, index: int, timing: Timing, stage: Stage) -> Outcome:
        """Any thread may call it. Raises InputError and MachineError."""
        is_changed = bool(index or self._space.variant)
        checks = replace(
            self._checks,
            is_brief=stage is Stage.TRIAL,
            sanitizes=stage is Stage.WINNER and is_changed,
        )
        config, result = self._run(index, timing, checks)
        speedup = None
        if result.verified:
            by_time = self._baseline_time / (result.median_time or 1)
            speedup = result.speedup.ratio if result.speedup else by_time
        return Outcome(
            number,
            result.status,
            self._space.point(index),
            config_json(config, self._space.recorded),
            result_json(result, [report for report in result.buffers if not report.passed]),
            speedup,
        )
