"""The check `vacuous`: the rules must tell the recorded result from zeros, and from no result."""

import numpy as np

from mneme._support.extents import Ints
from mneme.arguments.footprint import Footprint
from mneme.devices.interface import Action
from mneme.model.checks import Check
from mneme.model.failure import Failure, FailureKind, TrialError
from mneme.snapshots.judge import failed
from mneme.worker.checks.inputs import Inputs
from mneme.worker.checks.outcome import Outcome
from mneme.worker.checks.poison import Poison
from mneme.worker.launcher import Launcher
from mneme.worker.memory.alterations import Pattern, Setup
from mneme.worker.memory.state import TURNS
from mneme.worker.memory.verdict import Verdict
from mneme.worker.reference import Reference


class Vacuous:
    """If a whole launch of nothing or of zeros would pass, the caller refuses every candidate.

    If that is so for only one array, a candidate is refused if it needs the tolerance there.
    """

    def __init__(
        self, reference: Reference, footprint: Footprint, poison: Poison, inputs: Inputs
    ) -> None:
        self._reference = reference
        state, kernel = reference.state, reference.kernel
        self._has_tolerance = np.array([rule.threshold > 0 for rule in state.regions.rules])

        kernel.do_nothing(0)
        plain = state.verify()
        idle: list[tuple[Check | None, Verdict]] = [(None, plain)]
        for turn in TURNS:
            kernel.do_nothing(turn, poison.setup)
            idle.append((Check.POISON, state.verify()))
        if inputs.second:
            setup, result = inputs.second
            kernel.do_nothing(0, setup)
            idle.append((Check.INPUTS, result.verify()))
        #: The checks that a kernel fails which does nothing. None stands for the record itself.
        self.noop_fails = frozenset(check for check, verdict in idle if not verdict.passed)
        noticed = np.concatenate([failed(verdict.differences)["region"] for _, verdict in idle])
        tolerated = self._tolerated(plain)
        #: Regions whose tolerance admits a wrong result, by what that result is.
        self._lax = {"leaving it as it was": tolerated[~np.isin(tolerated, noticed)]}

        self.zeros_verify = False
        if self._has_tolerance.any():
            alterer = reference.alterer
            zeros = alterer.of([alterer.tasks(Action.FILL, footprint.written, Pattern(0))])
            kernel.do_nothing(0, Setup(before=[[zeros]]))
            self._lax["zeros"] = self._tolerated(verdict := state.verify())
            self.zeros_verify = verdict.passed and bool(self._lax["zeros"].size)

    def _tolerated(self, verdict: Verdict) -> Ints:
        """The regions that differ, and pass only because of their tolerance."""
        found, regions = verdict.differences, self._reference.state.regions
        numbers = found["region"][(found["passed"] != 0) & (found["error"] > 0)]
        return np.asarray(numbers[self._has_tolerance[regions.rule_numbers[numbers]]])

    def run(self, candidate: Launcher, *, is_edit: bool) -> Outcome:
        differing = candidate.worst["region"][candidate.worst["error"] > 0]
        for wrong_result, numbers in self._lax.items() if differing.size else ():
            for number in numbers[np.isin(numbers, differing)].tolist():
                region = self._reference.state.regions[number]
                message = (
                    f"{region.place or region.label} differs from the record, and its tolerance is "
                    f"so wide that {wrong_result} would pass too"
                )
                raise TrialError(Failure(FailureKind.UNPROVEN, message, check=Check.VACUOUS))
        return Outcome()
