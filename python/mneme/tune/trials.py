"""Runs the points of a space, on a warm worker for each device."""

import statistics
import warnings
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple

from mneme.building.builder import NO_LLVM
from mneme.errors import InputError, MachineError, MnemeError
from mneme.judge.engine import Engine
from mneme.judge.saving.drafts import Drafts
from mneme.judge.session import Session, patience_for
from mneme.judge.trials import judge, plan_for, run_plan, trial_of
from mneme.judge.verdict import result_of_error, result_without_trial
from mneme.model.config import Config, config_json
from mneme.model.finding import Failure
from mneme.model.messages import Trial
from mneme.model.pipeline import DEFAULT_PIPELINE
from mneme.model.request import Request
from mneme.model.result import ReplayResult, Status, result_json
from mneme.model.timing import Timing
from mneme.model.variant import Variant
from mneme.planning.plan import Plan
from mneme.report.sentences import describe
from mneme.tune.code_keys import code_key
from mneme.tune.coverage import learn_coverage
from mneme.tune.results import Outcome
from mneme.tune.space import Point, Space
from mneme.tune.workload import Member, combined

#: A trial need only show whether its point is among the best, which are measured again.
_PRECISION_OF_TRIALS, _PRECISION_OF_FINALISTS = 0.02, 0.005


class InconclusiveError(MnemeError):
    """The record cannot tell a right trial from a wrong one."""

    exit_status = 1


class Stage(Enum):
    """How far a point has come, which decides the checks that it gets."""

    TRIAL = auto()
    FINALIST = auto()
    WINNER = auto()


class Entry(NamedTuple):
    """A point that is compiled, and ready to run."""

    #: As an Outcome's `trial`.
    number: int | None
    point: Point
    #: For each instance, as `Trials.plan` gives them. Only the first instance is sanitized.
    planned: list[tuple[Request, Plan | ReplayResult]]


class Trials:
    """Each device has a worker for each instance, of which only one runs at a time."""

    def __init__(self, engine: Engine, members: list[Member], space: Space) -> None:
        self.members, self.space, self._engine = members, space, engine
        self.builder = engine.builder
        self._request = request = members[0].request
        wanted = request.checks.sanitizes
        self._checks = replace(request.checks, sanitizes=False, sanitizes_winner=wanted)
        engine.start(members)
        self._first = [engine.first.session(each) for each in members]
        self._baseline_times: list[float] = []
        #: The best speed-up so far. It stays 0 with several instances, which each have their own.
        self._best = 0.0
        #: False if the recorded kernel no longer verifies once it is compiled again.
        self._can_rebuild = True

    @property
    def devices(self) -> int:
        return self._engine.devices

    def interrupt(self) -> None:
        """Ends the trials that are under way."""
        self._engine.interrupt()

    def _briefly(self, session: Session, variant: Variant | None, config: Config) -> ReplayResult:
        timing, checks = Timing(1, warm_ups=0), replace(self._checks, is_brief=True)
        return judge(
            session, Request(variant=variant, config=config, timing=timing, checks=checks)
        ).result

    def _baseline(self, session: Session) -> ReplayResult | str:
        """Or else why the session can judge no trial."""
        if refusal := session.refusal(self._checks):
            return f", since {describe(*refusal)}"
        if session.launch.code:
            baseline = session.replay(self._request.timing)
        else:
            variant = self.space.variant_at(self.space.point(0))
            first = replace(self._request, variant=variant, checks=self._checks)
            baseline = judge(session, first).result
        return baseline if baseline.verified else f"; the baseline: {baseline.error}"

    def start(self, timeout: float | None) -> dict[str, Any]:
        """Returns the baseline's result. Raises InconclusiveError, InputError and MachineError."""
        found = [self._baseline(session) for session in self._first]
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
        self._engine.widen(lambda: self._first[0].ready.devices)
        weights = [each.weight for each in self.members]
        mean = statistics.fmean(self._baseline_times, weights)
        return result_json(baselines[0]) | ({"median_time": mean} if weights[1:] else {})

    def _why_not_rebuilt(self, config: Config) -> str:
        """Why the recorded kernel does not verify when it is only compiled again, or ""."""
        for session in self._first:
            try:
                result = self._briefly(session, None, config)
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

        def verifies(config: Config) -> bool | None:
            with suppress(MachineError):
                result = self._briefly(session, variant, config)
                return None if result.status is Status.INVALID_LAUNCH else result.verified
            return None

        self.space = replace(self.space, coverage=learn_coverage(self.space, verifies))

    def _request_at(self, point: Point, session: Session) -> Request:
        """Raises InputError."""
        config = replace(self.space, recorded=session.launch.shape).config(point)
        return replace(self._request, variant=self.space.variant_at(point), config=config)

    def plan(self, point: Point, member: int = 0) -> tuple[Request, Plan | ReplayResult]:
        """Compiles a point. It gives a result if there is nothing to run."""
        try:
            request = self._request_at(point, self._first[member])
        except InputError as error:
            return Request(), result_of_error(error)
        return request, plan_for(self._first[member], request)

    @contextmanager
    def compiling_ahead(self, indices: Iterable[int], compilers: int) -> Iterator[None]:
        """Meanwhile it fills the cache with these points' code, on cores that would be idle.

        A point that cannot be built meets its error again in its trial.
        """
        session, pool = self._first[0], ThreadPoolExecutor(compilers)

        def build(index: int) -> None:
            request = self._request_at(self.space.point(index), session)
            session.planner.plan(request, session.launch.details.architecture)

        try:
            for index in indices if self.space.macros and session.is_open_as_recorded else ():
                pool.submit(build, index)
            yield
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def runs_same_code(self, keys: Mapping[int, str], compilers: int) -> bool:
        """Whether each point still has the code of its key. It compiles what is not cached."""

        def is_same(index: int) -> bool:
            return code_key(self.plan(self.space.point(index))[1]) == keys[index]

        with ThreadPoolExecutor(compilers) as pool:
            try:
                return all(pool.map(is_same, keys))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)

    def entry(self, number: int | None, index: int, timing: Timing, stage: Stage) -> Entry:
        """Compiles a point. Any thread may call it. Raises InputError and MachineError."""
        is_brief = stage is Stage.TRIAL
        is_for_saving = stage is Stage.WINNER and self.space.is_changed(index)
        if is_brief:
            timing = replace(timing, rival=self._best, precision=_PRECISION_OF_TRIALS)
        else:
            timing = replace(timing, precision=_PRECISION_OF_FINALISTS)
        point, planned = self.space.point(index), []
        for member in range(len(self.members)):
            sanitizes = self._checks.sanitizes_winner and is_for_saving and not member
            checks = replace(
                self._checks, is_brief=is_brief, is_for_saving=is_for_saving, sanitizes=sanitizes
            )
            request, plan = self.plan(point, member)
            planned.append((replace(request, timing=timing, checks=checks), plan))
        return Entry(number, point, planned)

    def _judge(
        self, entry: Entry, drafts: Drafts | None, next_trial: Trial | None
    ) -> list[ReplayResult]:
        """Up to the first that is not verified."""
        results = list[ReplayResult]()
        with self._engine.station() as station:
            try:
                for member, (request, plan) in zip(self.members, entry.planned, strict=True):
                    if isinstance(plan, ReplayResult):
                        return [*results, plan]
                    session = station.session(member)
                    judged = run_plan(session, request, plan, next_trial)
                    results.append(judged.result)
                    if not judged.result.verified:
                        break
                    if drafts and request.checks.is_for_saving:
                        drafts.add(session, member.instance, judged)
            except MachineError as error:  # The baseline ran, so this trial asks too much.
                results.append(result_without_trial(Failure.OUT_OF_RESOURCES(reason=str(error))))
        return results

    def _trial_ahead(self, entry: Entry | None) -> Trial | None:
        """What to send ahead. None with several workers, since another one may get that entry."""
        if not entry or self.devices > 1 or self.members[1:]:
            return None
        ((request, plan),) = entry.planned
        return trial_of(request, plan) if isinstance(plan, Plan) else None

    def run(
        self, entry: Entry, drafts: Drafts | None = None, following: Entry | None = None
    ) -> Outcome:
        """Any thread may call it. Raises InputError and MachineError.

        `drafts` gets each instance on which a winner is verified. A worker may start on the
        `following` entry at once, so that must be the next to be run.
        """
        results = self._judge(entry, drafts, self._trial_ahead(following))
        (request, plan), recorded = entry.planned[0], self.members[0].record.launch.shape
        config = config_json(request.config, recorded, results[0].shape)
        together = combined(self.members, self._baseline_times, results)
        if request.checks.is_brief and not self.members[1:]:
            self._best = max(self._best, together[1] or 0)
        status = results[-1].status
        return Outcome(entry.number, status, entry.point, config, *together, code_key(plan))
