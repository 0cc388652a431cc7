"""The checks that run in the worker, set up for one record. `sanitize` is the caller's."""

from collections.abc import Iterator
from typing import Protocol

from mneme.model.checks import Checks, Outcome, not_run
from mneme.model.finding import Caution, Check, Gap
from mneme.records.knowledge import Knowledge
from mneme.worker.checks.inputs import Inputs
from mneme.worker.checks.overlap import Overlap
from mneme.worker.checks.poison import Poison
from mneme.worker.checks.vacuous import Vacuous
from mneme.worker.footprint.search import find_footprint
from mneme.worker.launcher import Launcher
from mneme.worker.reference import Reference, Steps


class CandidateCheck(Protocol):
    """It either makes problems for the candidate, or reads its trace."""

    def run(self, candidate: Launcher, *, is_edit: bool) -> Outcome:
        """The candidate has just matched the record. Raises MismatchError and TrialError.

        `is_edit` says that it is a variant, and not the recorded kernel with other settings.
        """


class CheckTable:
    def __init__(self, reference: Reference, steps: Steps, known: Knowledge) -> None:
        """Experiments on the recorded kernel. Raises TrialError, which ends the worker."""
        self.footprint = footprint = find_footprint(reference, steps, known)
        self.poison = Poison(reference, footprint, steps)
        losses = steps.losses
        self.inputs = inputs = Inputs(reference, footprint, steps)
        #: The checks that make do with less, since an experiment did not end.
        self._weakened = {Check.POISON: losses > 0, Check.INPUTS: steps.losses > losses}
        self.vacuous = Vacuous(reference, footprint, self.poison, inputs)
        self._rows: dict[Check, CandidateCheck] = {
            Check.POISON: self.poison,
            Check.INPUTS: inputs,
            Check.VACUOUS: self.vacuous,
            Check.OVERLAP: Overlap(reference, footprint),
        }

    def run(
        self, candidate: Launcher, checks: Checks, *, is_edit: bool
    ) -> Iterator[tuple[Check, Outcome]]:
        """Raises MismatchError and TrialError at the first check that fails."""
        for check, row in self._rows.items():
            if checks.why_not(check):
                continue
            outcome = row.run(candidate, is_edit=is_edit)
            if self._weakened.get(check):
                outcome = not_run(Gap.EXPERIMENT_LOST(), Caution.CHECK_INCOMPLETE(check=check))
            yield check, outcome
