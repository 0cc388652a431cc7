"""Examines what a launch left on the device: why it fails, or how narrowly it passes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mneme.arguments.arrays import Array
from mneme.arguments.memory import LaunchMemory
from mneme.model.finding import Caution, Finding
from mneme.model.messages import TrialReport
from mneme.model.result import finding_of
from mneme.rules.actual import MOST_BYTES
from mneme.rules.case import MOST_ARRAYS, Case
from mneme.rules.deviation import Deviation
from mneme.rules.explanation import mismatch_of
from mneme.rules.noise import Allowance, unmeasured
from mneme.rules.policy import ComparePolicy
from mneme.rules.remedies import find_remedies
from mneme.rules.resolution import regions_of
from mneme.snapshots.judge import failed
from mneme.snapshots.pieces import NO_PIECES, WORD, Pieces
from mneme.snapshots.rule import as_rule
from mneme.worker.checks import nondeterminism
from mneme.worker.memory.state import ReplayState
from mneme.worker.memory.verdict import Verdict
from mneme.worker.runnable import Runnable

#: A launch that passes is examined in this many tiles: those with the largest errors.
_TILES_OF_A_PASS = 32
#: Where nobody asks for the whole result, a launch that fails is examined in this many bytes.
_BYTES_OF_A_GLANCE = 16 << 20
#: If only scattered elements differ, the kernel probably writes beyond the first and the last of
#: them too. Their span is widened on each side by this many times the mean gap between them.
_REACH = 16
#: A candidate that passes is warned of if it is off by this many times what rounding explains.
_MOST_EXCESS = 2


class Examiner:
    def __init__(
        self,
        state: ReplayState,
        memory: LaunchMemory,
        policy: ComparePolicy,
        is_scratch: Callable[[Array, range], bool],
        allowance: Allowance,
    ) -> None:
        """`is_scratch` gets an array and its written offsets. The last two may launch a kernel."""
        self._state, self._memory, self._policy = state, memory, policy
        self._is_scratch, self._allowance = is_scratch, allowance

    def learn(self, outputs: Pieces) -> Pieces:
        """Notes more bytes that the launch writes. Returns them if the rules would change."""
        before, self._memory = self._memory, self._memory.with_outputs(outputs)
        if self._policy == ComparePolicy(self._policy.path):
            return NO_PIECES
        is_same = regions_of(self._policy, self._memory).is_like(self._state.regions)
        for each in self._memory.written_arrays() if self._policy.rounding else ():
            is_same &= before.written(each, WORD) == self._memory.written(each, WORD)
        return NO_PIECES if is_same else outputs

    def _examine(
        self, verdict: Verdict, most: int = _BYTES_OF_A_GLANCE, allowance: Allowance = unmeasured
    ) -> tuple[Case, list[Deviation]]:
        actual = self._state.actual(verdict, most)
        case = Case(self._policy, self._memory, actual, allowance=allowance)
        return case, case.deviations(self._state.regions, failed(verdict.differences)["region"])

    def _unrecorded_outputs(self, deviations: Sequence[Deviation]) -> Pieces:
        """What the recorded kernel has just changed, where the record shows no change."""
        found = NO_PIECES
        for each in deviations:
            array, size = each.array, each.dtype.size
            written = self._memory.written(array, size)
            is_const = array.element is not None and array.element.is_const
            if not is_const and not (each.first * size in written and each.last * size in written):
                reach = _REACH * ((each.last - each.first) // each.count)
                start = max(each.first - reach, 0) * size
                stop = min((each.last + 1 + reach) * size, array.size)
                found += Pieces.one(array.row, array.start + start, stop - start)
        return found

    def difference(self, verdict: Verdict) -> Finding:
        """What differs, with no advice. The device must still hold the mismatch."""
        case, deviations = self._examine(verdict)
        if not deviations:
            return verdict.failure
        return finding_of(mismatch_of(case, self._state.regions, deviations, ()))

    def explain(
        self,
        subject: Runnable,
        verdict: Verdict,
        *,
        is_recorded: bool,
        may_relaunch: bool,
        in_full: bool,
    ) -> TrialReport:
        """The device must still hold the subject's mismatch. Raises TrialError.

        `is_recorded` says that the subject is the recorded kernel in its recorded shape.
        """
        most = MOST_BYTES if in_full else _BYTES_OF_A_GLANCE
        examine = partial(self._examine, most=most, allowance=self._allowance)
        (turn, problem), launches = subject.last, subject.launches
        has_passed = subject.has_passed_like_last
        first = case, deviations = examine(verdict)

        def relaunch() -> Verdict:
            # The poison stays the same, since a kernel that reads it is not nondeterministic.
            subject.launch(turn, problem)
            return self._state.verify()

        study = nondeterminism.Study(1, deviations, {}, bool(verdict.strays.size))
        if may_relaunch:
            study = nondeterminism.study(
                verdict, first, relaunch, examine, passed_before=has_passed
            )
        unrecorded = self._unrecorded_outputs(study.deviations) if is_recorded else NO_PIECES
        outputs = self.learn(unrecorded) if unrecorded else NO_PIECES
        case = replace(case, memory=self._memory)

        def is_scratch(array: Array) -> bool:
            written = self._memory.written(array)
            return bool(written) and self._is_scratch(array, written)

        remedies = find_remedies(
            case, study.deviations, study.noisy, is_scratch, is_recorded=is_recorded
        )
        noise, mismatch = nondeterminism.report_of(study, case, remedies), None
        failure = verdict.failure
        if deviations:
            may_pass = not study.has_strays and len(remedies) == len(study.deviations)
            regions = self._state.regions
            unmeasured = failed(verdict.differences)[MOST_ARRAYS:].size
            mismatch = mismatch_of(case, regions, deviations, remedies, may_pass=may_pass)
            failure = finding_of(mismatch, unmeasured + verdict.strays.size)
        if (
            subject.variables
            and launches > 1
            and (subject.variables.remembers or not problem.check)
        ):
            failure = failure.with_data(launch=launches)
        if problem.check:
            failure = replace(failure.with_data(is_poisoned=True), check=problem.check)
        return TrialReport(
            failure=nondeterminism.with_noise(failure, noise) if noise else failure,
            executed=True,
            differences=verdict.differences,
            nondeterminism=noise,
            mismatch=mismatch,
            actual=case.actual if in_full else None,
            outputs=outputs,
        )

    def _deviations_of_pass(self, runnable: Runnable) -> list[Deviation]:
        """Launches once more if a float has differed. Raises MismatchError and TrialError."""
        regions = self._state.regions
        are_floats = np.array([r.builtin.is_float and r.threshold > 0 for r in regions.rules])
        are_floats &= [not as_rule(rule).unordered for rule in regions.rules]
        numbers = runnable.worst["region"]
        numbers = numbers[are_floats[regions.rule_numbers[numbers]]]
        if not numbers.size:
            return []
        if runnable.variables:
            runnable.variables.reset_own()
        verdict = runnable.launch_and_verify()
        actual = self._state.worst_tiles(verdict, numbers, _TILES_OF_A_PASS)
        case = Case(self._policy, self._memory, actual, allowance=self._allowance)
        return case.deviations(regions, numbers)

    def warnings(self, candidate: Runnable) -> list[Finding]:
        """For one that passes only because its tolerance is far wider than rounding needs.

        Raises MismatchError and TrialError.
        """
        return [
            Caution.LOW_PRECISION(
                array=each.array.label,
                error=each.errors.absolute,
                largest=each.largest,
                dtype=each.dtype,
            )
            for each in self._deviations_of_pass(candidate)
            if each.dtype.is_float
            and each.errors.excess > _MOST_EXCESS
            and not each.may_be_rounding
        ]
