"""One candidate against the oracle, on the harder problems of one trial."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any

import numpy as np

from mneme._support.dtypes import elements_of
from mneme.devices.interface import TraceError
from mneme.model.finding import DIFFERENCES, Check, Failure, Finding, StoppedError
from mneme.model.messages import Trial, TrialReport
from mneme.model.problem import How, InputChange, Problem, forcing
from mneme.model.races import Order
from mneme.model.result import Counterexample, finding_of
from mneme.rules.actual import MOST_BYTES, Actual
from mneme.rules.case import Case
from mneme.rules.explanation import mismatch_of
from mneme.rules.mismatch import Mismatch, Tolerances
from mneme.rules.noise import epsilon, noise_factor, unmeasured
from mneme.rules.remedies import rounded_up, tolerance_words, widest
from mneme.snapshots.judge import failed
from mneme.worker.guard import PROBE
from mneme.worker.noise import Result
from mneme.worker.oracle import Oracle
from mneme.worker.problems.pointers import Pointers
from mneme.worker.reference import Reference
from mneme.worker.runnable import Runnable

#: The candidate gets no new problem once it has ended this many workers.
_MOST_LOSSES = 4
#: A difference is examined in this many bytes.
_EXAMINED = 16 << 20
#: To see which instructions are reached, a kernel of up to so many nanoseconds is traced for up
#: to so many seconds.
_LONGEST_COVERED, _SECONDS_TO_COVER = 2_000_000, 1.0
#: A suggested tolerance is for this many times the error that was seen.
_MARGIN = 2


class Agreement(Enum):
    AGREES = auto()
    DIFFERS = auto()
    #: The oracle is no judge of the problem.
    UNTRIED = auto()


class CounterexampleError(Exception):
    def __init__(self, report: TrialReport, problem: Problem) -> None:
        self.report, self.problem = report, problem


def _tolerances(mismatch: Mismatch, results: Sequence[Result]) -> Tolerances:
    """Those with which a lower precision would pass. Empty unless that is what it looks like."""
    if not all(each.is_imprecise for each in mismatch.arrays):
        return {}
    needed = Tolerances()
    for each in mismatch.arrays:
        more = max(own.more for own in results if own.array.label == each.name)
        ratio = (each.noise_ratio or 0) * (1 + more / noise_factor(each.dtype))
        rtol = {"rtol": rounded_up(_MARGIN * ratio * epsilon(each.dtype))}
        needed[each.dtype] = widest(needed.get(each.dtype, {}), rtol)
    return needed


class Contest:
    """Its methods raise TrialError and NoRoomError."""

    def __init__(
        self,
        reference: Reference,
        oracle: Oracle,
        pointers: Callable[[], Pointers],
        candidate: Runnable,
        trial: Trial,
    ) -> None:
        self._reference, self._pointers = reference, pointers
        self.oracle, self.candidate, self.trial = oracle, candidate, trial
        self._guard = reference.guard_for(candidate)
        #: By the problems' names. None where it agrees.
        self._failures: dict[str, Finding | None] = {}
        self._logs: dict[str, str] = {}
        self.agreed: list[Problem] = []
        #: An array in which it has agreed only within the noise.
        self.rounded: str | None = None
        #: It is the recorded code under another shape, so only sizes can tell the two apart.
        self.has_same_code = candidate.step.code is None and not trial.checks.is_for_saving
        is_covered = candidate.step.code and not trial.checks.is_brief
        is_cheap = reference.space.guards_freely or candidate.usual_time <= _LONGEST_COVERED
        self._probes = {*candidate.program.probes} if is_covered and is_cheap else set()
        self._guard.unreached = {*self._probes}

    def with_another_copy(self) -> "Contest":
        """Of a launcher, which has then had no call yet."""
        assert self.candidate.another
        another = self.candidate.another()
        return Contest(self._reference, self.oracle, self._pointers, another, self.trial)

    def _attempt(self, problem: Problem) -> Finding | None:
        """Other values run at full speed, which shows best what a race does to them."""
        is_doubtful = problem.check is Check.SIZES and not self.has_same_code
        is_doubtful |= self._reference.space.guards_freely
        if problem.order is Order.CALLER_LATE:  # What it reads too early must be other values.
            self._reference.kernel.do_nothing(0)
        return self._guard.launch(0, problem, is_doubtful=is_doubtful)

    def _moves(self) -> Iterator[Problem]:
        return filter(self.oracle.can_move, self._pointers().moves())

    def _counts(self, problem: Problem, like: Problem | None) -> bool:
        oracle = self.oracle
        return oracle.admits(like or problem) and (not like or oracle.gives_same(like, problem))

    def on(
        self, problem: Problem, *, like: Problem | None = None, may_blame: bool = True
    ) -> Agreement:
        """The problem is `like` another if it counts only where the oracle gives the same answer.

        Unless it `may_blame` the candidate, a difference is not looked at closely.
        """
        oracle, model = self.oracle, like or problem
        if problem.name not in self._failures:
            if not self._counts(problem, like) or len(self._guard.lost) >= _MOST_LOSSES:
                return Agreement.UNTRIED
            attempt = partial(self._attempt, problem)
            failure = oracle.difference(model, self._guard, problem, attempt)
            self._failures[problem.name], self._logs[problem.name] = failure, self._guard.log
            self.agreed += [] if failure else [problem]
            self.rounded = self.rounded or (oracle.rounded and oracle.rounded.array.label)
        if not self._failures[problem.name]:
            return Agreement.AGREES
        is_blamed = not may_blame or oracle.is_legal(model, self._moves)
        return Agreement.DIFFERS if is_blamed else Agreement.UNTRIED

    def on_data(
        self, problem: Problem, *, like: Problem | None = None, may_blame: bool = True
    ) -> Agreement:
        """As `on`, for a change that the launch's shape has no bearing on."""
        if not self.has_same_code:
            return self.on(problem, like=like, may_blame=may_blame)
        return Agreement.AGREES if self._counts(problem, like) else Agreement.UNTRIED

    def holds_in(self, orders: Sequence[Order], ground: Problem) -> bool:
        """Whether it agrees under each order. False if the oracle cannot judge that.

        Raises CounterexampleError too.
        """
        oracle, problems = self.oracle, [ground + forcing(each) for each in orders]
        for problem in problems:
            attempt = partial(self._attempt, problem)
            if failure := oracle.difference(ground, self._guard, problem, attempt):
                self._failures[problem.name], self._logs[problem.name] = failure, self._guard.log
                if all(oracle.gives_same(ground, each) for each in problems):
                    raise self.refusal(problem, problem.changes[-1:], (), ground)
                return False
        return True

    def has_faulted_on(self, problem: Problem) -> bool:
        failure = self._failures[problem.name]
        return failure is not None and failure.code is Failure.FAULT

    def _memory(self) -> Actual:
        state = self._reference.state
        return state.actual(state.compare(), MOST_BYTES)

    def _examined(self, problem: Problem, model: Problem) -> Mismatch | None:
        """Launches the candidate again. None if it does not differ in any array this time."""
        reference, regions = self._reference, self._reference.state.regions
        measured = self.oracle.measured(model)
        answer = measured or self.oracle.answer(model)
        if not answer or self._attempt(problem):
            return None
        if measured:
            measured.noise.excuse()
        if (verdict := answer.result.verify()).passed:
            return None
        expected, actual = answer.result.examine(verdict, _EXAMINED)
        allowance = measured.noise.allowed if measured else unmeasured
        case = Case(reference.policy, reference.memory, actual, expected, allowance)
        found = case.deviations(regions, failed(verdict.differences)["region"])
        if not (found := [each for each in found if each.errors.excess > 1]):
            return None
        mismatch = mismatch_of(case, regions, found, ())
        needed = _tolerances(mismatch, measured.noise.results) if measured else {}
        options = list(tolerance_words(needed, names_types=True))
        return replace(mismatch, options=options, tolerances=needed)

    def _kept(self, problem: Problem, failure: Finding) -> tuple[Actual, Counterexample]:
        kernel, numbers = self._reference.kernel, dict[str, Any]()
        kernel.do_nothing(0, problem)
        before = self._memory()
        self.oracle.launch(problem)
        expected = self._memory()
        has_result = failure.code in DIFFERENCES and not self._attempt(problem)
        for each in self._reference.values.fields:
            if each.dtype and each.part in problem.arguments:
                data = np.frombuffer(problem.arguments[each.part], np.uint8)
                numbers[each.name] = elements_of(data, each.dtype)[0]
        with suppress(StoppedError):
            numbers["grid"], numbers["block"], _ = self.candidate.shape_on(problem)
        actual = self._memory() if has_result else before
        return actual, Counterexample(before, expected, numbers, has_result)

    def refusal(
        self,
        problem: Problem,
        changes: Sequence[InputChange],
        assumptions: Sequence[str],
        like: Problem | None = None,
    ) -> CounterexampleError:
        """For a problem on which it differs. It would pass with any given assumptions."""
        failure, mismatch, actual, kept = self._failures[problem.name], None, None, None
        assert failure
        if self.trial.keeps_actual:
            actual, kept = self._kept(problem, failure)
        if failure.code in DIFFERENCES:
            mismatch = self._examined(problem, like or problem)
            data = finding_of(mismatch).data if mismatch else failure.data
            failure = Failure.WRONG_ON_OTHER_INPUTS(**data)
        failure = replace(failure, check=problem.check).with_data(changes=tuple(changes))
        if assumptions and not (mismatch and mismatch.options and is_plain(changes)):
            options = [word for each in assumptions for word in ("--assume", each)]
            failure = failure.with_data(options=options, assumptions=list(assumptions))
            mismatch = mismatch and replace(mismatch, options=options, tolerances={})
        report = TrialReport(
            failure=failure,
            log=self._logs[problem.name],
            executed=failure.code is Failure.WRONG_ON_OTHER_INPUTS,
            mismatch=mismatch,
            actual=actual,
            counterexample=kept,
        )
        return CounterexampleError(report, problem)

    @cached_property
    def _deadline(self) -> float:
        return time.monotonic() + _SECONDS_TO_COVER

    @cached_property
    def _is_covered(self) -> bool:
        """Whether it is known what the problems so far have reached."""
        guard = self._guard
        try:
            for problem in (PROBE, *self.agreed) if self._probes else ():
                if guard.unreached and problem.name not in guard.watched:
                    if time.monotonic() > self._deadline:
                        return False
                    guard.watch(0, problem, is_traced=True)
        except (StoppedError, TraceError):
            return False
        return bool(self._probes)

    @property
    def has_unreached(self) -> bool:
        """And time to look for a way there."""
        return (
            self._is_covered and bool(self._guard.unreached) and time.monotonic() < self._deadline
        )

    def reaches_more(self, problem: Problem) -> bool:
        """Whether a problem counts, and takes it to code that no other has reached."""
        guard, before = self._guard, {*self._guard.unreached}
        with suppress(StoppedError, TraceError):
            guard.watch(0, problem)
        if guard.unreached != before and not self.oracle.admits(problem):
            guard.unreached = before
        return guard.unreached != before

    def unreached(self) -> list[str] | None:
        """The candidate's lines that no problem has reached. None if that is not known."""
        guard = self._guard
        if not self._is_covered:
            return None
        if not guard.unreached:
            return []
        if not (lines := self.candidate.program.lines_at(self._probes)):
            return None
        reached = {lines[each] for each in self._probes - guard.unreached}
        return list(map(str, sorted({*lines.values()} - reached)))


def is_plain(changes: Sequence[InputChange]) -> bool:
    """Whether they only give arrays other values of about the recorded kind."""
    return all(each.how in (How.SCALED, How.VARIED, How.SEEDED) for each in changes)
