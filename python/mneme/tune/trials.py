"""Runs the points of a space, on a warm worker for each device."""

import queue
import statistics
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from typing import Any, Self

from mneme.building.builder import NO_LLVM, Builder
from mneme.devices.vendors import VENDORS
from mneme.errors import InputError, MachineError, MnemeError
from mneme.judge.results import result_without_trial
from mneme.judge.saving.drafts import Drafts
from mneme.judge.session import Session, patience_for
from mneme.judge.supervisor import Supervisor, start_for
from mneme.model.checks import Checks
from mneme.model.config import Config, config_json
from mneme.model.messages import Open
from mneme.model.pipeline import DEFAULT_PIPELINE
from mneme.model.result import ReplayResult, Status, result_json
from mneme.model.timing import Timing
from mneme.planning.plan import Plan
from mneme.planning.planner import Planner
from mneme.records.findings import Findings
from mneme.snapshots.snapshot import StrPath
from mneme.tune.code_keys import code_key
from mneme.tune.coverage import learn_coverage
from mneme.tune.results import Outcome
from mneme.tune.space import Point, Space
from mneme.tune.workload import Member, combined


class InconclusiveError(MnemeError):
    """The record cannot tell a right trial from a wrong one."""

    exit_status = 1


class Stage(Enum):
    """How far a point has come, which decides the checks that it gets."""

    TRIAL = auto()
    FINALIST = auto()
    WINNER = auto()


class Trials:
    """Each device has a worker for each instance, of which only one runs at a time."""

    def __init__(
        self,
        members: list[Member],
        space: Space,
        checks: Checks,
        timeout: float,
        llvm: StrPath | None,
    ) -> None:
        """`timeout` is in seconds, for each launch."""
        self.members, self.space, self.builder = members, space, Builder(llvm)
        self._checks, self._timeout = replace(checks, is_searching=True), timeout
        self._candidates = {
            each.name: Planner(each.record.launch, each.record.policy, self.builder)
            for each in members
        }
        self._sessions: list[Session] = []
        self._first = [self._session(each, each.record, 0, timeout, Findings()) for each in members]
        self.devices = 1
        self._idle: queue.SimpleQueue[list[Session]] = queue.SimpleQueue()
        self._baseline_times: list[float] = []
        #: The best speed-up so far. It stays 0 with several instances, which each have their own.
        self._best = 0.0
        #: False if the recorded kernel no longer verifies once it is compiled again.
        self._can_rebuild = True

    def _session(
        self, member: Member, record: Open, rank: int, timeout: float, known: Findings
    ) -> Session:
        supervisor = Supervisor(start_for([record.launch], rank))
        candidates = self._candidates[member.name]
        session = Session(supervisor, record, timeout, candidates, known, keeps_actual=False)
        self._sessions.append(session)
        return session

    def _like(self, member: Member, first: Session, rank: int) -> Session:
        """On another device. It takes over what the first has found out."""
        session = self._session(member, first.record, rank, self._timeout, first.findings)
        session.timeout = first.timeout
        return session

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.builder.close()
        for session in self._sessions:
            session.supervisor.retire(gently=failure is None)

    def interrupt(self) -> None:
        """Ends the trials that are under way."""
        self.builder.interrupt()
        for session in self._sessions:
            session.supervisor.kill()

    def _baseline(self, session: Session, timing: Timing) -> ReplayResult | str:
        """Or else why the session can judge no trial."""
        if refusal := session.refusal(self._checks):
            return f", since {refusal}"
        if session.record.launch.code:
            baseline = session.replay(timing)
        else:
            variant = self.space.variant_at(self.space.point(0))
            baseline = session.run(variant, self.space.start, timing, self._checks)
        return baseline if baseline.verified else f"; the baseline: {baseline.error}"

    def start(self, timing: Timing, workers: int | None, timeout: float | None) -> dict[str, Any]:
        """Returns the baseline's result. Raises InconclusiveError, InputError and MachineError."""
        found = [self._baseline(session, timing) for session in self._first]
        if not (baselines := [each for each in found if isinstance(each, ReplayResult)]):
            raise InconclusiveError(f"no trial could be judged{found[0]}")
        for member, session, why in list(zip(self.members, self._first, found, strict=True)):
            if isinstance(why, str):
                warnings.warn(f"instance {member.name} is left out{why}", stacklevel=2)
                session.supervisor.retire(gently=True)
                self.members = [each for each in self.members if each is not member]
                self._first.remove(session)
        self._baseline_times = [each.median_time or 1 for each in baselines]
        for session, baseline in zip(self._first, baselines, strict=True):
            session.timeout = timeout or patience_for(baseline)
        vendor = VENDORS[self.members[0].record.launch.details.vendor]
        self.devices = vendor.workers(workers, self._first[0].ready.devices)
        self._idle.put(self._first)
        for rank in range(1, self.devices):
            pairs = zip(self.members, self._first, strict=True)
            self._idle.put([self._like(member, session, rank) for member, session in pairs])
        weights = [each.weight for each in self.members]
        mean = statistics.fmean(self._baseline_times, weights)
        return result_json(baselines[0]) | ({"median_time": mean} if weights[1:] else {})

    def _why_not_rebuilt(self, config: Config) -> str:
        """Why the recorded kernel does not verify when it is only compiled again, or ""."""
        checks = replace(self._checks, is_brief=True)
        for session in self._first:
            try:
                result = session.run(None, config, Timing(1, warm_ups=0), checks)
            except MachineError as error:
                if (
                    self.space.compiles(0)
                    or self.space.varies("passes")
                    or session.record.launch.ptx
                ):
                    raise
                return str(error)  # A search of the blocks needs no compiler.
            if not result.verified:
                return result.error
        return ""

    def check_portable_code(self) -> None:
        """The record's IR or PTX may be other code than what ran, such as a stub for older GPUs.

        No trial may be under way. Raises InconclusiveError and MachineError.
        """
        space, launch = self.space, self.members[0].record.launch
        if space.variant or not space.compiles(space.size - 1):
            return
        if space.varies("passes") or space.start.names_pipeline:
            if why := self._why_not_rebuilt(Config(passes=DEFAULT_PIPELINE)):
                raise InconclusiveError(
                    f"no pipeline can be judged, since the record's IR does not verify under "
                    f"{DEFAULT_PIPELINE}: {why}"
                )
            return
        unchanged = Config(opt_level=3)
        if not (why := self._why_not_rebuilt(unchanged)):
            return
        if launch.has_ir and launch.has_ptx and self.builder.llvm != NO_LLVM:
            warnings.warn(f"the record's PTX is used, since its IR fails: {why}", stacklevel=2)
            self.builder.llvm = NO_LLVM
            why = self._why_not_rebuilt(unchanged)
        if why:
            self._can_rebuild = False
            text = (
                f"the record's {'PTX' if launch.has_ptx else 'IR'} does not verify unchanged, so "
                f"bounds, registers and constants cannot be tried: {why}"
            )
            if space.compiles(0):
                raise InconclusiveError(text)
            warnings.warn(text, stacklevel=2)

    def leaves_out(self, index: int) -> bool:
        return not self._can_rebuild and self.space.compiles(index)

    def learn_launch(self) -> None:
        """Finds out how the grid must follow the block. No trial may be under way."""
        variant, session = self.space.variant_at(self.space.point(0)), self._first[0]
        timing, checks = Timing(1, warm_ups=0), replace(self._checks, is_brief=True)

        def verifies(config: Config) -> bool | None:
            with suppress(MachineError):
                result = session.run(variant, config, timing, checks)
                return None if result.status is Status.INVALID_LAUNCH else result.verified
            return None

        self.space = replace(self.space, coverage=learn_coverage(self.space, verifies))

    def plan(self, point: Point, member: int = 0) -> tuple[Config, Plan | ReplayResult]:
        """Compiles a point. It gives a result if there is nothing to run."""
        session = self._first[member]
        try:
            config = replace(self.space, recorded=session.record.launch.shape).config(point)
        except InputError as error:
            return Config(), result_without_trial(Status.INVALID_CONFIG, str(error))
        return config, session.plan(self.space.variant_at(point), config)

    def runs_same_code(self, keys: Mapping[int, str], compilers: int) -> bool:
        """Whether each point still has the code of its key. It compiles what is not cached."""

        def is_same(index: int) -> bool:
            return code_key(self.plan(self.space.point(index))[1]) == keys[index]

        with ThreadPoolExecutor(compilers) as pool:
            try:
                return all(pool.map(is_same, keys))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)

    def _judge(
        self,
        plans: list[Plan | ReplayResult],
        timing: Timing,
        checks: Checks,
        verified: Callable[[int, Session], None],
    ) -> list[ReplayResult]:
        """Up to the first that is not verified. Only the first instance is sanitized.

        `verified` gets each member's number and session, as soon as it has verified its plan.
        """
        results, sessions, is_edit = [], self._idle.get(), bool(self.space.variant)
        timing = replace(timing, rival=self._best) if checks.is_brief else timing
        try:
            for session, plan in zip(sessions, plans, strict=True):
                if isinstance(plan, Plan):
                    plan = session.judge(plan, timing, checks, is_edit=is_edit)
                results.append(plan)
                checks = replace(checks, sanitizes=False)
                if not plan.verified:
                    break
                verified(len(results) - 1, session)
        except MachineError as error:  # The baseline ran, so this trial asks too much.
            results.append(result_without_trial(Status.RUNTIME_ERROR, str(error)))
        finally:
            self._idle.put(sessions)
        return results

    def run(
        self,
        number: int | None,
        index: int,
        timing: Timing,
        stage: Stage,
        drafts: Drafts | None = None,
    ) -> Outcome:
        """Any thread may call it. Raises InputError and MachineError.

        `drafts` gets each instance on which the point is verified.
        """
        checks = replace(
            self._checks,
            is_brief=stage is Stage.TRIAL,
            sanitizes=stage is Stage.WINNER and self.space.is_changed(index),
        )
        point = self.space.point(index)
        planned = [self.plan(point, member) for member in range(len(self.members))]

        def verified(member: int, session: Session) -> None:
            if drafts:
                variant, config = self.space.variant_at(point), planned[member][0]
                drafts.add(session, self.members[member].instance, variant, config)

        results = self._judge([plan for _, plan in planned], timing, checks, verified)
        config = config_json(planned[0][0], self.members[0].record.launch.shape, results[0].shape)
        together = combined(self.members, self._baseline_times, results)
        if checks.is_brief and not self.members[1:]:
            self._best = max(self._best, together[1] or 0)
        return Outcome(
            number, results[-1].status, point, config, *together, code_key(planned[0][1])
        )
