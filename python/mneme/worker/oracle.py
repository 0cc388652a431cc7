"""The recorded kernel as an oracle, whose answer to a problem is what a candidate must give."""

from typing import NamedTuple

import numpy as np

from mneme._support.dtypes import values_of
from mneme._support.extents import sizes_of
from mneme.arguments.footprint import Footprint
from mneme.devices.interface import read_from
from mneme.model.finding import Finding
from mneme.model.problem import TURNS, Problem
from mneme.model.result import finding_of
from mneme.rules.case import Case
from mneme.rules.deviation import Deviation
from mneme.rules.explanation import mismatch_of
from mneme.rules.resolution import typing_under
from mneme.snapshots.judge import failed
from mneme.worker.launcher import Launcher
from mneme.worker.memory.other_result import OtherResult, Room
from mneme.worker.reference import Reference

#: A difference is first examined in this many bytes. If that looks like rounding, all of it is
#: examined, up to the second number.
_GLANCE, _MOST_BYTES = 1 << 20, 1 << 30
#: The recorded kernel must agree with itself this often at first, and again before a candidate
#: is blamed.
_REPEATS, _REPEATS_BEFORE_BLAME = 2, 6
#: NaN is looked for in this many bytes at the middle of so many results. A few do no harm.
_SAMPLE_SIZE, _SAMPLED_ARRAYS, _MOST_NEW_NANS = 16 << 10, 16, 0.25


class Answer(NamedTuple):
    problem: Problem
    result: OtherResult


class Disagreement(NamedTuple):
    """How a launch differs from the oracle's answer."""

    difference: Finding
    #: If all that breaks the record's rules looks like rounding, the array that is off by most.
    rounding: Deviation | None = None


class Oracle:
    """Its methods raise TrialError."""

    def __init__(self, reference: Reference, footprint: Footprint) -> None:
        self._reference, self._footprint, self._state = reference, footprint, reference.state

    def _loses_results(self) -> bool:
        """Whether many floats that the record has are now NaN or infinite, and so say nothing."""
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
            was, is_now = (
                np.isfinite(values_of(each, dtype))
                for each in (memory.table.read(array.row, offset, size), now)
            )
            if (was & ~is_now).sum() > _MOST_NEW_NANS * was.size:
                return True
        return False

    def compare(self, kernel: Launcher, answer: Answer, turn: int = 0) -> Disagreement | None:
        """Launches the kernel on the answer's problem. None if it passes by the record's rules."""
        kernel.launch(turn, answer.problem)
        verdict, regions = answer.result.verify(), self._state.regions
        if verdict.passed:
            return None
        for most in (_GLANCE, _MOST_BYTES):
            expected, actual = answer.result.examine(verdict, most)
            case = Case(self._reference.policy, self._reference.memory, actual, expected)
            found = case.deviations(regions, failed(verdict.differences)["region"])
            if verdict.strays.size or not found:
                break
            wrong = [each for each in found if not each.may_be_rounding]
            if wrong or actual.is_complete:
                difference = finding_of(mismatch_of(case, regions, wrong or found, ()))
                rounding = None if wrong else max(found, key=lambda each: each.scaled_error)
                return Disagreement(difference, rounding)
        return Disagreement(verdict.failure)

    def is_wrong(self, kernel: Launcher, answer: Answer, turn: int = 0) -> bool:
        """Whether it differs by more than rounding."""
        found = self.compare(kernel, answer, turn)
        return bool(found and not found.rounding)

    def is_steady(self, answer: Answer, repeats: int = _REPEATS_BEFORE_BLAME) -> bool:
        """The turns fill the gaps differently, so a kernel that reads out of bounds is not."""
        turns = (number % len(TURNS) for number in range(1, repeats + 1))
        return not any(self.is_wrong(self._reference.kernel, answer, turn) for turn in turns)

    def answer(self, problem: Problem, room: Room | None = None) -> Answer | None:
        """None unless the recorded kernel is well behaved on it. Raises NoRoomError."""
        reference = self._reference
        reference.kernel.launch(0, problem)
        verdict = self._state.verify()
        if verdict.strays.size or self._loses_results():
            return None
        result = OtherResult(reference.device, room or Room(reference.space), self._state, verdict)
        answer = Answer(problem, result)
        return answer if self.is_steady(answer, _REPEATS) else None
