"""The check `inputs`: a candidate must agree with the recorded kernel on a second set of inputs.

That catches an answer that is remembered or written into the source, a skipped update of a fixed
point, and `=` in place of `+=` on zeros.

Recorded inputs are often small whole numbers, whose sum is exact in any order. On the second inputs
a reordered sum then rounds differently, although it is right. So a difference that looks like
rounding is excused, if the candidate also agrees on the recorded inputs halved.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mneme._support.dtypes import values_of
from mneme._support.extents import sizes_of
from mneme.arguments.footprint import Footprint
from mneme.devices.interface import read_from
from mneme.model.checks import PASSED, Check, not_run
from mneme.model.failure import Failure, FailureKind, TrialError
from mneme.rules.case import Case
from mneme.rules.deviation import Deviation
from mneme.rules.explanation import mismatch_of
from mneme.rules.resolution import typing_under
from mneme.snapshots.judge import failed
from mneme.worker.checks.outcome import Outcome
from mneme.worker.checks.remembering import variable_relied_on
from mneme.worker.checks.second_inputs import SecondInputs
from mneme.worker.function import FunctionProgram
from mneme.worker.launcher import Launcher
from mneme.worker.memory.alterations import Setup
from mneme.worker.memory.other_result import NoRoomError, OtherResult, Room
from mneme.worker.memory.state import TURNS
from mneme.worker.reference import Reference, Steps

#: A difference is first examined in this many bytes. If that looks like rounding, all of it is
#: examined, up to the second number.
_GLANCE, _MOST_BYTES = 1 << 20, 1 << 30
#: The recorded kernel must agree with itself this often at first, and again before a candidate
#: is blamed.
_REPEATS, _REPEATS_BEFORE_BLAME = 2, 6
#: NaN is looked for in this many bytes at the middle of so many results. A few do no harm.
_SAMPLE_SIZE, _SAMPLED_ARRAYS, _MOST_NEW_NANS = 16 << 10, 16, 0.25
_SAMPLED_TILES = 16

_ILL_BEHAVED = "the recorded kernel is not well behaved on other inputs"
_CAUTIOUS = f"{PASSED}, but for the boldest inputs: the recorded kernel is not well behaved on them"


class _Differences(NamedTuple):
    """How a launch on other inputs differs from the recorded kernel's result on them."""

    #: Empty if it passes by the record's rules.
    error: str = ""
    #: If all that breaks those rules looks like rounding, the array that is off by most.
    rounding: Deviation | None = None

    @property
    def is_wrong(self) -> bool:
        return bool(self.error) and not self.rounding


class Inputs:
    def __init__(self, reference: Reference, footprint: Footprint, steps: Steps) -> None:
        """Raises TrialError."""
        self._reference, self._footprint, self._state = reference, footprint, reference.state
        #: The second inputs and the recorded kernel's result on them, if there are any.
        self.second: tuple[Setup, OtherResult] | None = None
        self._why_none = "the kernel has no inputs that can safely be changed"
        #: Whether the recorded result would be wrong on them.
        self._change_result = False
        #: Whether the recorded kernel was not well behaved on the most telling ones.
        self._is_cautious = False
        self._maker = SecondInputs(reference, footprint)
        try:
            for number, (digest, setup) in enumerate(self._maker.setups()):
                self._why_none, self._is_cautious = _ILL_BEHAVED, number > 0
                if result := steps.attempt(f"inputs {digest}", partial(self._result_on, setup)):
                    self.second, self._change_result = (setup, result), self._differs_from_record()
                    break
        except NoRoomError:
            self._why_none = "the device has no room for a second result"

    def _differs_from_record(self) -> bool:
        """The device holds the recorded kernel's result on other inputs."""
        verdict, written = self._state.verify(), self._footprint.written
        return bool(
            self._reference.differing_bytes(
                verdict, written, only_failed=True, most_tiles=_SAMPLED_TILES
            )
        )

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

    def _differences(
        self, kernel: Launcher, turn: int, setup: Setup, result: OtherResult
    ) -> _Differences:
        """Launches the kernel on those inputs."""
        kernel.launch(turn, setup)
        verdict, regions = result.verify(), self._state.regions
        if verdict.passed:
            return _Differences()
        for most in (_GLANCE, _MOST_BYTES):
            expected, actual = result.examine(verdict, most)
            case = Case(self._reference.policy, self._reference.memory, actual, expected)
            found = case.deviations(regions, failed(verdict.differences)["region"])
            if verdict.strays.size or not found:
                break
            wrong = [each for each in found if not each.may_be_rounding]
            if wrong or actual.is_complete:
                error = mismatch_of(case, regions, wrong or found, ()).describe()
                return _Differences(
                    error, None if wrong else max(found, key=lambda d: d.scaled_error)
                )
        return _Differences(verdict.error)

    def _is_steady(self, setup: Setup, result: OtherResult, repeats: int) -> bool:
        """The turns fill the gaps differently, so a kernel that reads out of bounds is not."""
        turns = (number % len(TURNS) for number in range(1, repeats + 1))
        kernel = self._reference.kernel
        return not any(self._differences(kernel, turn, setup, result).is_wrong for turn in turns)

    def _result_on(self, setup: Setup, room: Room | None = None) -> OtherResult | None:
        """None unless the recorded kernel is well behaved on these inputs."""
        reference = self._reference
        reference.kernel.launch(0, setup)
        verdict = self._state.verify()
        if verdict.strays.size or self._loses_results():
            return None
        result = OtherResult(reference.device, room or Room(reference.space), self._state, verdict)
        return result if self._is_steady(setup, result, _REPEATS) else None

    @cached_property
    def _halved(self) -> tuple[Setup, OtherResult] | None:
        with suppress(NoRoomError):
            if result := self._result_on(setup := self._maker.halved()):
                return setup, result
        return None

    def agrees(self, candidate: Launcher, changed: Setup, room: Room) -> bool:
        """On the second inputs, with those scalars. Raises NoRoomError and TrialError."""
        if not self.second:
            return True
        setup = replace(self.second[0], arguments=changed.arguments, flips=changed.flips)
        result = self._result_on(setup, room)
        return not (result and self._differences(candidate, 0, setup, result).is_wrong)

    def _is_only_rounding(self, candidate: Launcher) -> bool:
        if not self._halved:
            return False
        setup, result = self._halved
        candidate.launch(0, setup)
        return result.verify().passed

    def _refuse_remembered(self, candidate: Launcher) -> None:
        """Raises TrialError."""
        name, verb = None, "depends"
        if isinstance(candidate.program, FunctionProgram):
            name, verb = candidate.program.remembered, "may depend"
        elif candidate.variables and candidate.variables.remembers:
            name = variable_relied_on(candidate, self._state, self._reference.device)
        if name:
            message = (
                f"its result {verb} on what an earlier launch left in {name}, and not all of the "
                "kernel's inputs could be changed to show that this is kept up to date"
            )
            raise TrialError(Failure(FailureKind.UNPROVEN, message, check=Check.INPUTS))

    def run(self, candidate: Launcher, *, is_edit: bool) -> Outcome:
        outcome = self._compare(candidate)
        if not (self.second and self._change_result and self._maker.changes_every_array):
            self._refuse_remembered(candidate)
        return outcome

    def _compare(self, candidate: Launcher) -> Outcome:
        found = self._differences(candidate, 0, *self.second) if self.second else _Differences()
        if (
            self.second
            and found.is_wrong
            and not self._is_steady(*self.second, _REPEATS_BEFORE_BLAME)
        ):
            self.second, self._why_none = None, _ILL_BEHAVED
        if not self.second or not (found.error or self._change_result):
            why = "other inputs give the same result" if self.second else self._why_none
            return Outcome(not_run(why))
        if not found.error:
            return Outcome(_CAUTIOUS if self._is_cautious else PASSED)
        if found.rounding and self._is_only_rounding(candidate):
            return Outcome(
                f"{PASSED}, but for rounding",
                f"on other inputs, {found.rounding.array.label} differs from the recorded kernel's "
                f"result by up to {found.rounding.scaled_error:.2g} of its values; that is "
                "rounding, which the recorded inputs do not show",
            )
        message = (
            f"it matches the record, but not the recorded kernel on other inputs: {found.error}"
        )
        raise TrialError(Failure(FailureKind.UNPROVEN, message, check=Check.INPUTS))
