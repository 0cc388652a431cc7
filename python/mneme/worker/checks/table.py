"""The checks that run in the worker, set up for one record. `sanitize` is the caller's."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from mneme.model.checks import Checks, Outcome, not_run
from mneme.model.domain import Admission, Domain
from mneme.model.finding import Caution, Check, Finding, Gap
from mneme.model.messages import Trial
from mneme.model.problem import AS_RECORDED, How, Problem
from mneme.records.knowledge import Knowledge
from mneme.worker.checks.inputs import Inputs
from mneme.worker.checks.overlap import Overlap
from mneme.worker.checks.poison import Poison
from mneme.worker.checks.races import Races
from mneme.worker.checks.sizes import Found, Sizes
from mneme.worker.checks.vacuous import Vacuous
from mneme.worker.contest import Contest
from mneme.worker.footprint.search import find_footprint
from mneme.worker.memory.other_result import NoRoomError
from mneme.worker.oracle import Oracle
from mneme.worker.problems.pointers import Pointers
from mneme.worker.problems.values import ValueProblems
from mneme.worker.reference import Reference, Steps
from mneme.worker.runnable import Runnable


@dataclass
class Checked:
    """What the checks have found so far. The fields are those of a TrialReport."""

    checks: dict[Check, Outcome] = field(default_factory=dict)
    remarks: tuple[Finding, ...] = ()
    domain: Domain | None = None
    admission: Admission | None = None
    unreached: list[str] | None = None


class CheckTable:
    def __init__(self, reference: Reference, steps: Steps, known: Knowledge) -> None:
        """Experiments on the recorded kernel. Raises TrialError, which ends the worker."""
        self._reference = reference
        self.footprint = footprint = find_footprint(reference, steps, known)
        self.poison = Poison(reference, footprint, steps)
        #: It makes do with less, since an experiment did not end.
        self._is_poison_weak = steps.losses > 0
        self.values = ValueProblems(reference, footprint)
        self._oracle = Oracle(reference, footprint, self.values)
        self.inputs = Inputs(reference, self.values, self._oracle)
        self.races = Races(reference, footprint)
        self._overlap, other = Overlap(reference, footprint), None
        with suppress(NoRoomError):
            ground = self.inputs.ground()
            if ground.varied.edits and (answer := self._oracle.answer(ground.problem)):
                other = ground.problem, answer.result
        self.vacuous = Vacuous(reference, footprint, self.poison, other)

    @cached_property
    def _pointers(self) -> Pointers:
        return Pointers(self._reference, self.footprint, self._reference.values.fields)

    @cached_property
    def _sizes(self) -> Sizes:
        return Sizes(self._reference, self.footprint, self.values, self._pointers)

    @cached_property
    def _finite_poison(self) -> Problem:
        in_private_memory = self.poison.problem.poisons_private_memory
        return self.values.poison + Problem(poisons_private_memory=in_private_memory)

    def _poison_under(self, checks: Checks) -> Problem:
        """That of the harder problems."""
        if Check.POISON in checks.waived:
            return AS_RECORDED
        return self._finite_poison

    def _grounds(self, trial: Trial) -> Iterator[Problem]:
        """What other scalars and orders are tried on, the most telling first."""
        checks = trial.checks
        if Check.INPUTS not in checks.waived:
            yield self.inputs.ground(trial.premises.promises).problem + self._poison_under(checks)
        yield self._poison_under(checks)

    def _check_poison(self, candidate: Runnable, checks: Checks) -> Outcome:
        outcome = self.poison.run(candidate, is_brief=checks.is_brief)
        if self._is_poison_weak:
            return not_run(Gap.EXPERIMENT_LOST(), Caution.CHECK_INCOMPLETE(check=Check.POISON))
        return outcome

    def _check_sizes(self, contest: Contest, checked: Checked) -> Sequence[Problem]:
        """Returns the problems of a smaller size that have passed."""
        checks = contest.trial.checks
        is_wanted = Check.SIZES not in checks.waived or checks.is_for_saving
        try:
            found = self._sizes.run(contest, self._grounds(contest.trial) if is_wanted else ())
        except NoRoomError:
            untried = self._sizes.run(contest, ())
            found = Found(not_run(Gap.NO_ROOM()), untried.domain, untried.admission)
        checked.checks[Check.SIZES], checked.remarks = found.outcome, found.notes
        checked.domain, checked.admission = found.domain, found.admission
        return found.smaller

    def _check_races(self, contest: Contest, smaller: Sequence[Problem]) -> Outcome:
        repeated = [
            each for each in contest.agreed if any(e.how is How.REPEATED for e in each.changes)
        ]
        others = dict.fromkeys([*repeated[:1], *smaller[:1], *smaller[len(smaller) // 2 :][:1]])
        grounds = (each + Problem(name="in order") for each in self._grounds(contest.trial))
        return self.races.run(contest, grounds, others)

    def run(self, candidate: Runnable, trial: Trial, checked: Checked) -> None:
        """The candidate has just matched the record. `checked` gets each outcome as it comes.

        Raises MismatchError, CounterexampleError and TrialError at the first check that fails.
        """
        checks = trial.checks
        contest = Contest(self._reference, self._oracle, lambda: self._pointers, candidate, trial)
        for check, run in (
            (Check.POISON, partial(self._check_poison, candidate, checks)),
            (Check.INPUTS, partial(self.inputs.run, contest, self._poison_under(checks))),
            (Check.VACUOUS, partial(self.vacuous.run, candidate)),
            (Check.OVERLAP, partial(self._overlap.run, candidate, is_edit=trial.is_edit)),
        ):
            try:
                if not checks.why_not(check):
                    checked.checks[check] = run()
            except NoRoomError:
                checked.checks[check] = not_run(Gap.NO_ROOM())
        if not checks.is_brief:
            smaller = self._check_sizes(contest, checked)
            if not checks.why_not(Check.INPUTS) and contest.has_unreached:
                with suppress(NoRoomError):
                    self.inputs.reach_further(contest, self._poison_under(checks))
            checked.unreached = contest.unreached()
            if not checks.why_not(Check.RACES):
                checked.checks[Check.RACES] = self._check_races(contest, smaller)
