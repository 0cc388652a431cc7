"""The checks that run in the worker, set up for one record. `sanitize` is the caller's."""

from collections.abc import Iterator

from mneme.model.checks import Check, Checks, not_run
from mneme.records.findings import Findings
from mneme.worker.checks.inputs import Inputs
from mneme.worker.checks.outcome import CandidateCheck, Outcome
from mneme.worker.checks.overlap import Overlap
from mneme.worker.checks.poison import Poison
from mneme.worker.checks.vacuous import Vacuous
from mneme.worker.footprint.search import find_footprint
from mneme.worker.launcher import Launcher
from mneme.worker.reference import Reference, Steps


class CheckTable:
    def __init__(self, reference: Reference, steps: Steps, known: Findings) -> None:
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
                outcome = Outcome(
                    not_run("the recorded kernel did not finish an experiment for it"),
                    f"the check `{check}` is incomplete, since the recorded kernel ran out of time "
                    "or was killed on other inputs; a larger --timeout gives it longer",
                )
            yield check, outcome
