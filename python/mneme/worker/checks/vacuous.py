"""The check `vacuous`: the rules must tell the recorded result from zeros, and from no result."""

import numpy as np

from mneme._support.extents import Ints
from mneme.arguments.footprint import Footprint
from mneme.devices.interface import Action
from mneme.model.checks import Outcome, passed
from mneme.model.finding import Check, Failure, TrialError
from mneme.model.problem import TURNS, Problem
from mneme.snapshots.judge import failed
from mneme.worker.checks.poison import Poison
from mneme.worker.memory.alterations import Pattern
from mneme.worker.memory.other_result import OtherResult
from mneme.worker.memory.verdict import Verdict
from mneme.worker.reference import Reference
from mneme.worker.runnable import Runnable


class Vacuous:
    """If a whole launch of nothing or of zeros would pass, the caller refuses every candidate.

    If that is so for only one array, a candidate is refused if it needs the tolerance there.
    """

    def __init__(
        self,
        reference: Reference,
        footprint: Footprint,
        poison: Poison,
        other: tuple[Problem, OtherResult] | None,
    ) -> None:
        """`other` is a problem with other inputs, and the oracle's answer to it."""
        self._reference = reference
        state, kernel = reference.state, reference.kernel
        self._has_tolerance = np.array([rule.threshold > 0 for rule in state.regions.rules])

        kernel.do_nothing(0)
        plain = state.verify()
        idle: list[tuple[Check | None, Verdict]] = [(None, plain)]
        for turn in TURNS:
            kernel.do_nothing(turn, poison.problem)
            idle.append((Check.POISON, state.verify()))
        if other:
            kernel.do_nothing(0, other[0])
            idle.append((Check.INPUTS, other[1].verify()))
        #: The checks that a kernel fails which does nothing. None stands for the record itself.
        self.noop_fails = frozenset(check for check, verdict in idle if not verdict.passed)
        noticed = np.concatenate([failed(verdict.differences)["region"] for _, verdict in idle])
        tolerated = self._tolerated(plain)
        #: Regions whose tolerance admits a wrong result, by whether that is zeros or the prologue.
        self._lax = {False: tolerated[~np.isin(tolerated, noticed)]}

        self.zeros_verify = False
        if self._has_tolerance.any() or state.excuse:
            alterer = reference.alterer
            zeros = alterer.of([alterer.tasks(Action.FILL, footprint.written, Pattern(0))])
            kernel.do_nothing(0, Problem(before=[[zeros]]))
            are_results = state.compare().passed
            self._lax[True] = self._tolerated(verdict := state.verify())
            self.zeros_verify = verdict.passed and (bool(self._lax[True].size) or not are_results)

    def _tolerated(self, verdict: Verdict) -> Ints:
        """The regions that differ, and pass only because of their tolerance."""
        found, regions = verdict.differences, self._reference.state.regions
        numbers = found["region"][(found["passed"] != 0) & (found["error"] > 0)]
        return np.asarray(numbers[self._has_tolerance[regions.rule_numbers[numbers]]])

    def run(self, candidate: Runnable) -> Outcome:
        differing = candidate.worst["region"][candidate.worst["error"] > 0]
        for admits_zeros, numbers in self._lax.items() if differing.size else ():
            for number in numbers[np.isin(numbers, differing)].tolist():
                region = self._reference.state.regions[number]
                array = region.place or region.label
                raise TrialError(
                    Failure.LAX_TOLERANCE(Check.VACUOUS, array=array, admits_zeros=admits_zeros)
                )
        return passed()
