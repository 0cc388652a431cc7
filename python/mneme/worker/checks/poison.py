"""The check `poison`: a candidate must write every output, and nothing else.

In a time loop the outputs often hold the right answer before the launch, and a stray write often
stores the value that is already there. Poison takes that luck away.
"""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from mneme._support.extents import extents_of, from_pairs, sizes_of
from mneme.arguments.footprint import Footprint
from mneme.devices.interface import TraceError
from mneme.model.checks import Outcome, passed
from mneme.model.finding import Caution, Check, Failure, Gap, TrialError
from mneme.model.problem import TURNS, Problem
from mneme.snapshots.byte_set import PAGE_SIZE, ByteSet
from mneme.worker.memory.alterations import POISONS, Pattern, fill
from mneme.worker.reference import Reference, Steps
from mneme.worker.runnable import MismatchError, Runnable

#: The zeros after what the kernel reads are looked for in this many input arrays.
_MOST_PADDED_ARRAYS = 64


def _padding(reference: Reference, read: ByteSet, inputs: NDArray[np.bool_]) -> ByteSet:
    """The zeros that follow the last byte that is read, in arrays that are only read."""
    arrays = reference.arrays
    starts = read.spans(arrays.extents)[:, 1]
    stops = np.minimum(arrays.extents[:, 1], starts + PAGE_SIZE)
    numbers = arrays.largest((stops - starts) * inputs, _MOST_PADDED_ARRAYS)
    tails = [(int(starts[number]), int(stops[number])) for number in numbers]
    zeros = from_pairs(tail for tail in tails if not arrays.read_before(*tail).any())
    return reference.numbering.set_of(zeros)


def _guarded(reference: Reference, footprint: Footprint) -> ByteSet:
    """The bytes that the recorded kernel does not touch, and that no right edit depends on.

    A right edit may read more of an input than the recorded kernel does, as a binary search does
    in place of a scan. So inputs are spared, and so are globals that are not written. So is an
    array under --ignore or --unordered, in which an edit may use other elements.
    """
    arrays, numbering = reference.arrays, reference.numbering
    is_read, is_written = (
        each.counts(arrays.extents) > 0 for each in (footprint.read, footprint.written)
    )
    is_global = arrays.rows >= reference.memory.table.first_global
    guarded = numbering.set_of(arrays.extents[is_written | ~(is_read | is_global)])
    guarded |= _padding(reference, footprint.read, is_read & ~is_written & ~is_global)
    return guarded - footprint.read - footprint.written - reference.unjudged_places()


class Poison:
    def __init__(self, reference: Reference, footprint: Footprint, steps: Steps) -> None:
        """Raises TrialError."""
        self._reference, self._footprint = reference, footprint
        self._guarded = _guarded(reference, footprint)
        poisoning = partial(reference.alterer.poisoning, footprint.outputs, self._guarded)
        #: The recorded kernel passes under it.
        self.problem = poisoning(in_private_memory=True)
        self._left_out = [Gap.ARRAYS(arrays=footprint.unaccounted)] if footprint.unaccounted else []
        if not steps.attempt("shared memory", partial(reference.kernel.passes, self.problem)):
            self.problem = poisoning()
            self._left_out.append(Gap.SHARED_MEMORY())

    def check_memory(self, candidate: Runnable) -> None:
        """Raises MismatchError and TrialError."""
        try:
            for turn in TURNS:
                candidate.launch_and_verify(self.problem, turn=turn)
        except MismatchError as error:
            reference = self._reference
            if strays := reference.differing_bytes(error.verdict, within=self._guarded):
                first = reference.arrays.first_of(strays)
                failure = Failure.STRAY_WRITE(Check.POISON, size=strays.size, first=first)
                raise TrialError(failure) from None
            raise

    def _reads_past_constants(self, kernel: Runnable) -> bool:
        """The kernel must pass under the other poison. Raises TrialError."""
        if not (margin := kernel.program.constant_margin):
            return False
        for turn in TURNS:
            fill(self._reference.device, margin, POISONS[turn])
            kernel.launch(turn, self.problem)
            fill(self._reference.device, margin, Pattern(0))
            if not self._reference.state.verify().passed:
                return True
        return False

    def _check_past_constants(self, candidate: Runnable) -> bool:
        """Returns whether the check could be made. Raises TrialError."""
        if not self._reads_past_constants(candidate):
            return candidate.program.constant_margin is not None
        if self._reads_past_constants(self._reference.kernel_as_variant()):
            return False
        raise TrialError(Failure.STRAY_READ(Check.POISON))

    def _check_beside_globals(self, candidate: Runnable, *, may_trace: bool) -> bool:
        """What lies between a module's variables is not Mneme's to poison, so it is watched.

        Returns whether the check could be made. Raises TrialError.
        """
        variables, reference = candidate.variables, self._reference
        if not variables or not variables.writable.size:
            return True
        if not may_trace:
            return False
        rows = extents_of(candidate.homes, reference.memory.table.sizes)
        allowed = np.concatenate([variables.extents, rows[sizes_of(rows) > 0]])
        trace = reference.trace(candidate, Problem(Check.POISON))
        try:
            if address := trace.write_beside(variables.writable, allowed):
                raise TrialError(variables.write_beside(address))
        except TraceError:
            return False
        return True

    def run(self, candidate: Runnable, *, is_brief: bool) -> Outcome:
        self.check_memory(candidate)
        gaps = [*self._left_out]
        if not self._check_past_constants(candidate):
            gaps.append(Gap.PAST_CONSTANTS())
        may_trace = not is_brief or self._reference.space.guards_freely
        if not self._check_beside_globals(candidate, may_trace=may_trace):
            gaps.append(Gap.PAST_GLOBALS())
        if not (arrays := self._footprint.unaccounted):
            return passed(*gaps)
        own, recorded = (
            math.prod(shape.grid) * shape.threads
            for shape in (candidate.shape, self._reference.launch.shape)
        )
        if own < recorded:
            raise TrialError(
                Failure.FEWER_THREADS(Check.POISON, threads=own, recorded=recorded, arrays=arrays)
            )
        return passed(*gaps, warning=Caution.UNKNOWN_WRITES(arrays=arrays))
