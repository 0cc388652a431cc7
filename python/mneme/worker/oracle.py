"""The recorded kernel as an oracle, whose answer to a problem is what a candidate must give.

A problem counts only if the oracle is well behaved on it. So Mneme need not know what an argument
means: it tries a change, and the oracle shows whether that was a legal input.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from mneme._support.dtypes import values_of
from mneme._support.extents import sizes_of
from mneme.arguments.footprint import Footprint
from mneme.devices.interface import TraceError, read_from
from mneme.devices.sequence import kernels_of
from mneme.model.finding import Check, Finding, Gap, TrialError
from mneme.model.heartbeat import Running, step_of
from mneme.model.problem import TURNS, How, Problem, forcing
from mneme.model.races import Order
from mneme.rules.noise import Floats, epsilon, may_hold_integers
from mneme.rules.resolution import typing_under
from mneme.snapshots.byte_set import ByteSet
from mneme.snapshots.rule import as_rule, bounds_of
from mneme.worker.guard import Guard
from mneme.worker.memory.other_result import OtherResult, Room, Shelf
from mneme.worker.memory.verdict import Verdict
from mneme.worker.noise import Noise, Result
from mneme.worker.problems.arrays import WHOLE_ARRAY
from mneme.worker.problems.values import ValueProblems
from mneme.worker.reference import Reference

#: Runs a kernel, and returns how it has failed if it has not ended well.
Attempt: TypeAlias = Callable[[], Finding | None]

#: The recorded kernel must agree with itself this often more before a candidate is blamed.
_REPEATS_BEFORE_BLAME = 4
#: NaN is looked for in this many bytes at the middle of so many results.
_SAMPLE_SIZE, _SAMPLED_ARRAYS, _MOST_NEW_NANS = 16 << 10, 16, 0.5
_MOST_RESULTS = 256
#: Each check tries no new problem once it has lost this many workers. A hang counts as several.
_MOST_LOSSES, _COST_OF_HANG = 6, 3
#: It may lose as many for each of a sequence's kernels, up to this number of them.
_MOST_KERNELS = 8
#: A user's tolerance is as if the inputs moved by that share. In a wide type the errors of bland
#: recorded data understate it this many times.
_UNDERSTATEMENT = 4
_AS_RECORDED = Problem(name="as recorded")


class Answer(NamedTuple):
    result: OtherResult
    #: So many of its floats are NaN or infinite that it says little.
    loses_results: bool
    #: It has new NaNs beside integers. What a comparison with NaN makes of those is chance.
    is_arbitrary: bool


class Measured(NamedTuple):
    """An answer, with the noise around it."""

    name: str
    result: OtherResult
    noise: Noise


class Oracle:
    """Its problems must have names. Its methods raise TrialError and NoRoomError."""

    def __init__(self, reference: Reference, footprint: Footprint, values: ValueProblems) -> None:
        self._reference, self._footprint, self._values = reference, footprint, values
        self._state, self.guard = reference.state, reference.guard
        self._shelf, self._rooms = Shelf(reference.space), [Room(reference.space) for _ in range(2)]
        #: These are by the problems' names. Of large answers, only the last is held.
        self._answers: dict[str, Answer] = {}
        self._last: tuple[str, Answer] | None = None
        self._is_admitted: dict[str, bool] = {}
        self._facts: dict[tuple[str, ...], bool] = {}
        #: Its shortest time on each problem, in nanoseconds.
        self.times: dict[str, int] = {}
        self._measured: Measured | None = None
        #: The workers that each check has lost, and the checks in which it ran out of time.
        self._losses: Counter[Check | None] = Counter()
        self.timed_out: set[Check | None] = set()
        #: The array in which the last comparison that passed has needed most of the noise.
        self.rounded: Result | None = None

    def has_given_up(self, check: Check | None) -> bool:
        kernels = min(len(kernels_of(self._reference.kernel.program)), _MOST_KERNELS)
        return self._losses[check] >= _MOST_LOSSES * kernels

    def gaps_of(self, check: Check) -> list[Finding]:
        """What the check has had to leave out."""
        if check in self.timed_out:
            return [Gap.SLOW_PROBLEMS()]
        return [Gap.RISKY_PROBLEMS()] if self.has_given_up(check) else []

    def _samples(self) -> Iterator[tuple[Floats, Floats]]:
        """Of each of the largest results: some values in the record, and those on the device."""
        reference = self._reference
        arrays, memory = reference.arrays, reference.memory
        spans = self._footprint.written.spans(arrays.extents)
        for number in arrays.largest(sizes_of(spans), _SAMPLED_ARRAYS):
            array = arrays[number]
            dtype = typing_under(reference.policy, memory, array).dtype
            start, stop = (spans[number] - arrays.extents[number, 0]).tolist()
            size = min(stop - start, _SAMPLE_SIZE)
            offset = array.start + (start + stop - size) // 2 // dtype.size * dtype.size
            now = read_from(reference.device, int(self._state.homes[array.row]) + offset, size)
            was = memory.table.read(array.row, offset, size)
            yield values_of(was, dtype), values_of(now, dtype)

    def _with_verdicts(self, result: OtherResult) -> Answer:
        """The device holds the result."""
        samples = [(np.isfinite(was), now) for was, now in self._samples()]
        loses = any(
            (was & ~np.isfinite(now)).sum() > _MOST_NEW_NANS * was.size for was, now in samples
        )
        has_nans = any((was & np.isnan(now)).any() for was, now in samples)
        has_integers = has_nans and any(e.is_guessed or not e.dtype.is_float for e in self._results)
        return Answer(result, loses, has_integers)

    def launch(
        self, problem: Problem, turn: int = 0, *, is_doubtful: bool = False
    ) -> Finding | None:
        """As `Guard.launch`."""
        known = set(self.guard.lost)
        failure = self.guard.launch(turn, problem, is_doubtful=is_doubtful)
        for step in self.guard.lost - known:
            has_hung = step in self._reference.losses.known.lost_steps
            self._losses[problem.check] += _COST_OF_HANG if has_hung else 1
            self.timed_out |= {problem.check} if has_hung else set()
        if not failure:
            self.times[problem.name] = min(self.times.get(problem.name, 2**63), self.guard.time)
        return failure

    def _work_out(self, problem: Problem, *, is_doubtful: bool) -> Answer | None:
        reference = self._reference
        if self.launch(problem, is_doubtful=is_doubtful):
            return None
        if has_strayed(self.guard, problem, verdict := self._state.compare()):
            return None
        result = OtherResult(reference.device, self._shelf, self._state, verdict)
        answer = self._with_verdicts(result)
        if self._shelf.has_kept:
            self._answers[problem.name] = answer
        else:
            self._last = problem.name, answer
        return answer

    def _answer(self, problem: Problem) -> Answer | None:
        if self._last and self._last[0] == problem.name:
            return self._last[1]
        return self._answers.get(problem.name) or self._work_out(problem, is_doubtful=False)

    def admits(self, problem: Problem) -> bool:
        """Whether it ends, stays inside its arrays, and agrees with itself.

        The turns fill the gaps differently, so a kernel that reads out of bounds does not agree.
        """
        if problem.name not in self._is_admitted and not self.has_given_up(problem.check):
            again = problem + problem.scrutiny if problem.scrutiny else problem
            self._is_admitted[problem.name] = bool(
                self._work_out(problem, is_doubtful=True)
            ) and self._agrees(problem, again, 1, is_doubtful=bool(problem.scrutiny))
            if not self._is_admitted[problem.name]:
                self._answers.pop(problem.name, None)
        return self._is_admitted.get(problem.name, False)

    def answer(self, problem: Problem) -> Answer | None:
        """None unless it admits the problem. A large one is gone once another is worked out."""
        return self._answer(problem) if self.admits(problem) else None

    def _result(self, number: int, span: list[int]) -> Result | None:
        reference = self._reference
        array, first = reference.arrays[number], int(reference.arrays.extents[number, 0])
        typing = typing_under(reference.policy, reference.memory, array)
        dtype, (start, stop) = typing.dtype, (each - first for each in span)
        start, stop = (0, array.size) if array.size <= WHOLE_ARRAY else (start, stop)
        whole = range(start - start % dtype.size, stop - stop % dtype.size)
        rules = list(
            map(as_rule, self._state.regions.rules_within(array.row, array.start, array.stop))
        )
        if not whole or first % dtype.size or any(each.ignored for each in rules):
            return None
        if not dtype.is_float:
            return Result(array, dtype, whole, is_guessed=False)
        rtol, atol = (max(each, default=0) for each in zip(*map(bounds_of, rules), strict=True))
        typical = reference.memory.magnitudes(array, dtype)[0] if atol else 0
        more = (rtol + (atol / typical if typical else 0)) / epsilon(dtype)
        more *= _UNDERSTATEMENT if dtype.size >= 4 else 1
        return Result(array, dtype, whole, may_hold_integers(array, typing), more, atol)

    @cached_property
    def _results(self) -> list[Result]:
        """There are none if no float is read or written, since nothing is rounded then."""
        arrays = self._reference.arrays
        spans = self._footprint.written.spans(arrays.extents)
        numbers = arrays.largest(sizes_of(spans), _MOST_RESULTS)
        results = list(filter(None, map(self._result, numbers, spans[numbers].tolist())))
        dtypes = [*(e.dtype for e in results), *(e.dtype for e in self._values.inputs.all)]
        return results if any(each.is_float for each in dtypes) else []

    def measured(self, problem: Problem) -> Measured | None:
        """For a problem that it has answered. It lasts until another's noise is measured."""
        if self._measured and self._measured.name == problem.name:
            return self._measured
        reference, self._measured = self._reference, None
        if not self._results or self.launch(problem):
            return None
        result = OtherResult(reference.device, self._rooms[0], self._state, self._state.compare())
        noise = Noise(reference, self._rooms[1], self._results)
        noise.measure(
            self._values.nudges(problem, self._values.inputs.all),
            lambda nudge: (
                not self.has_given_up(problem.check) and not self.launch(problem + nudge, 1)
            ),
            asks_finite=False,
        )
        self._measured = Measured(problem.name, result, noise)
        return self._measured

    def difference(
        self,
        problem: Problem,
        guard: Guard,
        launched: Problem,
        attempt: Attempt,
        *,
        is_exact: bool = False,
    ) -> Finding | None:
        """How a launch differs from its answer by more than rounding, if it does.

        `attempt` runs the guard's kernel on the problem `launched`.
        """
        self.rounded = None
        measured = (
            self._measured if self._measured and self._measured.name == problem.name else None
        )
        if not measured:
            answer = self._answer(problem)
            if (failure := attempt()) or not answer:
                return failure
            if (verdict := answer.result.verify()).passed:
                return None
            if (
                has_strayed(guard, launched, verdict)
                or is_exact
                or not (measured := self.measured(problem))
            ):
                return verdict.failure
        if failure := attempt():
            return failure
        excesses = np.zeros(1) if is_exact else measured.noise.excuse()
        if not (verdict := measured.result.verify()).passed:
            has_strayed(guard, launched, verdict)
            return verdict.failure
        if (excesses := np.where(excesses <= 1, excesses, 0)).any():
            self.rounded = measured.noise.results[int(excesses.argmax())]
        return None

    def _agrees(
        self,
        problem: Problem,
        other: Problem,
        turn: int,
        *,
        is_doubtful: bool,
        is_exact: bool = False,
    ) -> bool:
        attempt = partial(self.launch, other, turn, is_doubtful=is_doubtful)
        return not self.difference(problem, self.guard, other, attempt, is_exact=is_exact)

    def _remembering(self, key: tuple[str, ...], find: Callable[[], bool]) -> bool:
        if key not in self._facts:
            self._facts[key] = find()
        return self._facts[key]

    def gives_same(self, problem: Problem, other: Problem, *, is_exact: bool = False) -> bool:
        """Whether its answer to a problem that it admits is its answer to another too.

        If it `is_exact`, a kernel that repeats itself to the bit must do so there too.
        """

        def find() -> bool:
            if self.has_given_up(other.check):
                return False
            is_strict = is_exact and self._remembering(
                ("exact", problem.name),
                partial(self._agrees, problem, problem, 1, is_doubtful=False, is_exact=True),
            )
            return self._agrees(problem, other, 0, is_doubtful=True, is_exact=is_strict)

        return self._remembering(("same", problem.name, other.name, str(is_exact)), find)

    def writes_for_every_thread(self, problem: Problem) -> bool:
        """Whether the recorded kernel still writes all its recorded outputs on the problem.

        That counts only if there is at least a byte of output for each thread. With a smaller size
        and the same grid, it shows a kernel that has no test such as `if (i < n)`.
        """
        shape = self._reference.launch.shape
        return (
            self._footprint.outputs.size >= math.prod(shape.grid) * shape.threads
            and self.admits(problem)
            and self.gives_same(problem, problem + self._values.other_poison)
        )

    def has_new_result(self, problem: Problem) -> bool:
        """Whether the recorded result would be wrong on a problem that it admits."""

        def find() -> bool:
            if self.launch(problem):
                return False
            verdict, written = self._state.compare(), self._footprint.written
            return bool(self._reference.some_failures(verdict, written))

        return self._remembering(("new", problem.name), find)

    def _depends_on_order(self, problem: Problem) -> bool:
        backwards = problem + forcing(Order.FALLING)
        return not self._agrees(problem, backwards, 0, is_doubtful=False)

    @cached_property
    def _shared_as_recorded(self) -> ByteSet:
        return self._reference.trace(self._reference.kernel).stores(self._footprint.written).shared

    def _has_race(self, problem: Problem) -> bool:
        reference = self._reference
        if reference.space.tracer:
            with suppress(TraceError):
                trace = reference.trace(reference.kernel, problem)
                shared = trace.stores(self._footprint.written).shared
                return bool(shared and shared - self._shared_as_recorded)
        if reference.space.has_parallel_threads:
            return any(each.how is How.REPEATED for each in problem.changes)
        return (
            self._depends_on_order(problem)
            and self.admits(_AS_RECORDED)
            and not self._depends_on_order(_AS_RECORDED)
        )

    def has_race(self, problem: Problem) -> bool:
        """One that it lacks on the recorded inputs. It must admit the problem."""
        return self._remembering(("race", problem.name), partial(self._has_race, problem))

    def is_legal(self, problem: Problem, moves: Callable[[], Iterable[Problem]]) -> bool:
        """The closer look that a problem gets before a candidate is blamed for it.

        An index may lead out of its array and into a neighbour. The answer then changes if one of
        the two is moved, as each of `moves` does.
        """

        def find() -> bool:
            turns = (number % len(TURNS) for number in range(_REPEATS_BEFORE_BLAME))
            return (
                all(self._agrees(problem, problem, turn, is_doubtful=False) for turn in turns)
                and not self.has_race(problem)
                and all(self.gives_same(problem, problem + each) for each in moves())
            )

        return self._remembering(("legal", problem.name), find)

    def can_move(self, move: Problem) -> bool:
        """Whether only the pointers that are moved lead into the array, and to nothing else."""
        return self.admits(_AS_RECORDED) and self.gives_same(_AS_RECORDED, move)


def has_strayed(guard: Guard, problem: Problem, verdict: Verdict) -> bool:
    """Whether the last launch wrote outside the record.

    Raises TrialError if it had no guard, since it may then have hit Mneme's own copies too.
    """
    if verdict.strays.size and not guard.was_guarded:
        role = guard.kernel.role
        failure = replace(verdict.stray, of_baseline=role is Running.BASELINE, check=problem.check)
        raise TrialError(failure, step=step_of(role, problem.number))
    return bool(verdict.strays.size)
