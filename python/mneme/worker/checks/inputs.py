"""The check `inputs`: a candidate must agree with the recorded kernel on other values.

Values of about the recorded kind catch an answer that is remembered or written into the source, a
skipped update of a fixed point, and `=` in place of `+=` on zeros. The harder kinds catch a dropped
maximum, clamp, epsilon or atomic.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence

from mneme.model.checks import Outcome, not_run, passed
from mneme.model.domain import Claim, Promise
from mneme.model.finding import Caution, Check, Failure, Gap, TrialError
from mneme.model.problem import How, Problem
from mneme.worker.checks.remembering import refuse_remembered
from mneme.worker.contest import Agreement, Contest
from mneme.worker.oracle import Oracle
from mneme.worker.problems.arrays import Input
from mneme.worker.problems.grounds import Ground, Harder
from mneme.worker.problems.recipes import kind_for
from mneme.worker.problems.values import ValueProblems
from mneme.worker.reference import Reference

#: A failure is reduced by trying up to so many arrays alone, and gets up to so many assumptions.
_MOST_ALONE, _MOST_ASSUMPTIONS = 16, 4
#: Of the pairs of kinds of value, so many are tried for lines that were not reached.
_MOST_PAIRS = 96
#: The bounds that are proposed, the weakest first.
_FLOAT_BOUNDS = 1000, 200, 80, 40, 10, 4, 1
_INTEGER_BOUNDS = 2**24, 2**16, 2**15, 2**8, 2**7
_LEAST_MAGNITUDES = 0.001, 0.1
#: An array of no more may hold settings, which the program keeps.
_FEW_BYTES = 64


def _ways_out(own: Input, how: How) -> Iterator[Promise]:
    """Promises that would rule out that kind of value in the array, the weakest first."""
    place, how = own.array.place or "", kind_for(own, how)

    def bound(relation: str, number: float, claim: Claim = Claim.VALUES) -> Promise:
        subject = f"abs({place})" if claim is Claim.MAGNITUDES else place
        return Promise(f"{subject} {relation} {number}", place, claim, relation, number)

    if how in (How.LARGE, How.LARGER, How.OFFSET, How.FAR_NEGATIVE):
        bounds = _FLOAT_BOUNDS if own.dtype.is_float else _INTEGER_BOUNDS
        yield from (bound("<", each, Claim.MAGNITUDES) for each in bounds)
    if how in (How.MIXED, How.NEGATIVE, How.FAR_NEGATIVE, How.MINUS_ONE):
        yield bound(">=", 0)
    if how in (How.SOME_ZEROS, How.ZEROS, How.SMALLER):
        yield bound("!=", 0)
    if how is How.TINY:
        yield from (bound(">", each, Claim.MAGNITUDES) for each in _LEAST_MAGNITUDES)
    if how is How.INFINITE:
        yield Promise(f"finite({place})", place, Claim.FINITE)
    if how in (How.TIES, How.REPEATED):
        yield Promise(f"unique({place})", place, Claim.UNIQUE)
    if (how is How.SCALED or len(own.extent) <= _FEW_BYTES) and not own.is_written:
        yield Promise(f"fixed({place})", place, Claim.FIXED)


class Inputs:
    """Its methods raise TrialError and NoRoomError."""

    def __init__(self, reference: Reference, values: ValueProblems, oracle: Oracle) -> None:
        self._reference, self._values, self._oracle = reference, values, oracle
        self._grounds: dict[frozenset[Promise], Ground] = {}
        self._is_true = functools.cache(values.inputs.is_true)

    def ground(self, promises: Sequence[Promise] = ()) -> Ground:
        if (key := frozenset(promises)) not in self._grounds:
            self._grounds[key] = Ground(self._reference, self._values, self._oracle, promises)
        return self._grounds[key]

    def refuse_false(self, promises: Sequence[Promise]) -> None:
        for each in promises:
            if not self._is_true(each):
                raise TrialError(
                    Failure.UNFIT(reason=f"--assume {each.text!r}: is false of the record")
                )

    def _problems(self, contest: Contest, ground: Ground, poison: Problem) -> Iterator[Harder]:
        if ground.varied.edits:
            yield ground.varied
        if not contest.trial.checks.is_brief:
            yield from ground.harder(poison)

    def _is_telling(self, contest: Contest, ground: Ground, poison: Problem) -> bool:
        problems = (ground.problem_of(e, poison) for e in self._problems(contest, ground, poison))
        return any(map(self._oracle.has_new_result, problems))

    def _first_failure(self, contest: Contest, ground: Ground, poison: Problem) -> Harder | None:
        """It is reduced to one array, if that is enough."""

        def fails(harder: Harder) -> bool:
            # Repeated indices make threads meet, and a launch's shape decides which do.
            is_plain = harder.how in (How.SCALED, How.REPEATED)
            judge = contest.on if is_plain else contest.on_data
            return judge(ground.problem_of(harder, poison)) is Agreement.DIFFERS

        for harder in filter(fails, self._problems(contest, ground, poison)):
            items = list(harder.edits.items())[:_MOST_ALONE]
            alone = (Harder(harder.how, {own: edits}) for own, edits in items)
            return next(filter(fails, alone), harder)
        return None

    def _assumptions(self, contest: Contest, failure: Harder, poison: Problem) -> list[str]:
        """Those with which every problem passes. Empty if none were found."""
        given, found, left = contest.trial.premises.promises, list[Promise](), [failure]
        while left and len(found) < _MOST_ASSUMPTIONS:
            how, edits = left[0]
            ways = (each for own in edits if own.array.place for each in _ways_out(own, how))
            for way in filter(self._is_true, ways):
                ground = self.ground([*given, *found, way])
                other = self._first_failure(contest, ground, poison)
                if not other or not (other.edits.keys() & edits.keys() and way in _all_ways(other)):
                    found.append(way)
                    left = [other] if other else []
                    break
            else:
                return []
        # With every input fixed, a remembered answer would pass.
        is_telling = not left and self._is_telling(contest, self.ground([*given, *found]), poison)
        return [each.text for each in found] if is_telling else []

    def reach_further(self, contest: Contest, poison: Problem) -> None:
        """Looks for values that take the candidate to lines that no problem has reached.

        Raises CounterexampleError too.
        """
        ground = self.ground(contest.trial.premises.promises)
        for problem in itertools.islice(ground.pairs(poison), _MOST_PAIRS):
            if not contest.has_unreached:
                break
            if contest.reaches_more(problem) and contest.on(problem) is Agreement.DIFFERS:
                changes = problem.changes[len(ground.problem.changes) :]
                raise contest.refusal(problem, changes, ())

    def run(self, contest: Contest, poison: Problem) -> Outcome:
        """Raises CounterexampleError too."""
        reference, trial = self._reference, contest.trial
        ground = self.ground(trial.premises.promises)
        if failure := self._first_failure(contest, ground, poison):
            assumptions = (
                [] if trial.checks.is_brief else self._assumptions(contest, failure, poison)
            )
            changes = self._values.problem(*failure).changes
            raise contest.refusal(ground.problem_of(failure, poison), changes, assumptions)
        tried = list(self._problems(contest, ground, poison))
        is_telling = self._is_telling(contest, ground, poison)
        changed = {
            own
            for each in tried
            for own in each.edits
            if not own.updates_zeros or own.dtype.is_float
        }
        if not is_telling or len(changed) < self._values.inputs.count:
            refuse_remembered(contest.candidate, reference.state, reference.device)
        if ground.is_lost:
            return not_run(Gap.EXPERIMENT_LOST(), Caution.CHECK_INCOMPLETE(check=Check.INPUTS))
        if not is_telling:
            why = Gap.SAME_RESULT if tried else Gap.ILL_BEHAVED if ground.has_any else Gap.NO_INPUTS
            return not_run(why())
        gaps = [Gap.HARDER_VALUES()] if trial.checks.is_brief else []
        gaps += self._oracle.gaps_of(Check.INPUTS)
        if not contest.rounded or contest.candidate.worst.size or reference.policy.rounding:
            return passed(*gaps)
        warning = Caution.ROUNDS_DIFFERENTLY(array=contest.rounded)
        return passed(*gaps, Gap.ROUNDING(), warning=warning)


def _all_ways(failure: Harder) -> set[Promise]:
    return {each for own in failure.edits for each in _ways_out(own, failure.how)}
