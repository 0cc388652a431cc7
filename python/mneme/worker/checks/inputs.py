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

import numpy as np

from mneme.arguments.footprint import Footprint
from mneme.devices.interface import Device, read_from
from mneme.model.checks import Outcome, not_run, passed
from mneme.model.finding import Caution, Check, Failure, Gap, TrialError
from mneme.model.problem import Problem
from mneme.worker.checks.second_inputs import SecondInputs
from mneme.worker.function import FunctionProgram
from mneme.worker.launcher import Launcher
from mneme.worker.memory.other_result import NoRoomError, Room
from mneme.worker.memory.state import ReplayState
from mneme.worker.oracle import Answer, Oracle
from mneme.worker.reference import Reference, Steps

_SAMPLED_TILES = 16


class Inputs:
    def __init__(self, reference: Reference, footprint: Footprint, steps: Steps) -> None:
        """Raises TrialError."""
        self._reference, self._footprint, self._state = reference, footprint, reference.state
        self._oracle, self._maker = Oracle(reference, footprint), SecondInputs(reference, footprint)
        #: The second inputs and the recorded kernel's result on them, if there are any.
        self.second: Answer | None = None
        self._why_none = Gap.NO_INPUTS
        #: Whether the recorded result would be wrong on them.
        self._change_result = False
        #: Whether the recorded kernel was not well behaved on the most telling ones.
        self._is_cautious = False
        try:
            for number, (digest, problem) in enumerate(self._maker.problems()):
                self._why_none, self._is_cautious = Gap.ILL_BEHAVED, number > 0
                self.second = steps.attempt(
                    f"inputs {digest}", partial(self._oracle.answer, problem)
                )
                if self.second:
                    self._change_result = self._differs_from_record()
                    break
        except NoRoomError:
            self._why_none = Gap.NO_ROOM

    def _differs_from_record(self) -> bool:
        """The device holds the recorded kernel's result on other inputs."""
        verdict, written = self._state.verify(), self._footprint.written
        return bool(
            self._reference.differing_bytes(
                verdict, written, only_failed=True, most_tiles=_SAMPLED_TILES
            )
        )

    @cached_property
    def _halved(self) -> Answer | None:
        with suppress(NoRoomError):
            return self._oracle.answer(self._maker.halved())
        return None

    def agrees(self, candidate: Launcher, changed: Problem, room: Room) -> bool:
        """On the second inputs, with those scalars. Raises NoRoomError and TrialError."""
        if not self.second:
            return True
        problem = replace(self.second.problem, arguments=changed.arguments, flips=changed.flips)
        answer = self._oracle.answer(problem, room)
        return not (answer and self._oracle.is_wrong(candidate, answer))

    def _is_only_rounding(self, candidate: Launcher) -> bool:
        if not self._halved:
            return False
        candidate.launch(0, self._halved.problem)
        return self._halved.result.verify().passed

    def _refuse_remembered(self, candidate: Launcher) -> None:
        """Raises TrialError."""
        name, is_certain = None, True
        if isinstance(candidate.program, FunctionProgram):
            name, is_certain = candidate.program.remembered, False
        elif candidate.variables and candidate.variables.remembers:
            name = variable_relied_on(candidate, self._state, self._reference.device)
        if name:
            raise TrialError(Failure.REMEMBERS(Check.INPUTS, name=name, is_certain=is_certain))

    def run(self, candidate: Launcher, *, is_edit: bool) -> Outcome:
        outcome = self._compare(candidate)
        if not (self.second and self._change_result and self._maker.changes_every_array):
            self._refuse_remembered(candidate)
        return outcome

    def _compare(self, candidate: Launcher) -> Outcome:
        if not (second := self.second):
            return not_run(self._why_none())
        if not (found := self._oracle.compare(candidate, second)):
            if not self._change_result:
                return not_run(Gap.SAME_RESULT())
            return passed(Gap.BOLDEST_INPUTS()) if self._is_cautious else passed()
        if not found.rounding and not self._oracle.is_steady(second):
            self.second, self._why_none = None, Gap.ILL_BEHAVED
            return not_run(self._why_none())
        if (rounding := found.rounding) and self._is_only_rounding(candidate):
            warning = Caution.ROUNDS_DIFFERENTLY(
                array=rounding.array.label, error=rounding.errors.absolute, largest=rounding.largest
            )
            return passed(Gap.ROUNDING(), warning=warning)
        data = {**found.difference.data, "changes": second.problem.changes}
        raise TrialError(Failure.WRONG_ON_OTHER_INPUTS(Check.INPUTS, **data))


#: Of more variables, those that changed most are tried.
_MOST_VARIABLES = 16
#: If more bytes of a variable changed, only their middle half is damaged. A key or a flag beside
#: the answer so stays valid. For the same reason, the variables are damaged one at a time.
_FEW_BYTES = 64

_DAMAGED = Problem(Check.INPUTS)


def variable_relied_on(candidate: Launcher, state: ReplayState, device: Device) -> str | None:
    """The variable of its own in which the candidate remembers its answer, if there is one.

    Other inputs expose a remembered answer, but integers cannot be changed, since they may be
    indices. So what the candidate remembers is damaged instead, and put back afterwards. Raises
    TrialError.
    """
    own = candidate.variables.own() if candidate.variables else []
    kept = [read_from(device, each.address, each.initial.size) for each in own]
    changes = [np.flatnonzero(now != each.initial) for each, now in zip(own, kept, strict=True)]
    for number in sorted(range(len(own)), key=lambda at: -changes[at].size)[:_MOST_VARIABLES]:
        if not (changed := changes[number]).size:
            break
        margin = changed.size // 4 if changed.size > _FEW_BYTES else 0
        damaged = kept[number].copy()
        damaged[changed[margin : changed.size - margin]] ^= 1
        device.write(own[number].address, damaged)
        candidate.launch(0, _DAMAGED)
        is_unharmed = state.verify().passed
        for each, values in zip(own, kept, strict=True):
            device.write(each.address, values)
        if not is_unharmed:
            return own[number].name
    return None
