"""The check `overlap`: under another launch shape, threads must not repeat each other's work.

Threads of one warp that all add 1 to an element mostly leave the right result, since they run in
step. Nothing promises that they will.
"""

from functools import cached_property, partial

from mneme._support.text import counted
from mneme.arguments.footprint import Footprint
from mneme.devices.interface import TraceError
from mneme.model.checks import PASSED, Check, not_run
from mneme.model.failure import Failure, FailureKind, TrialError
from mneme.snapshots.byte_set import ByteSet
from mneme.worker.checks.outcome import Outcome
from mneme.worker.function import FunctionProgram
from mneme.worker.launcher import Launcher
from mneme.worker.memory.alterations import Setup
from mneme.worker.reference import Reference

_TRACED = Setup(Check.OVERLAP, is_traced=True)
_SAMPLED_TILES = 16


class Overlap:
    def __init__(self, reference: Reference, footprint: Footprint) -> None:
        self._reference, self._footprint = reference, footprint

    def _shared_by(self, kernel: Launcher) -> ByteSet:
        """The bytes that several of its threads store to, atomics aside. Raises TraceError."""
        tracer, numbering = self._reference.space.tracer, self._reference.numbering
        assert tracer
        launch, written = partial(kernel.launch, 0, _TRACED), self._footprint.written
        return tracer.shared_stores(kernel.program, numbering, kernel.homes, launch, written)

    @cached_property
    def _shared_as_recorded(self) -> ByteSet:
        return self._shared_by(self._reference.kernel)

    def _unseen(self, candidate: Launcher) -> ByteSet:
        """Results for which the trace shows no store, as with tensor maps. Raises TraceError."""
        reference, footprint = self._reference, self._footprint
        tracer, numbering, arrays = reference.space.tracer, reference.numbering, reference.arrays
        assert tracer
        launch = partial(candidate.launch, 0, _TRACED)
        seen = tracer.accesses(candidate.program, numbering, candidate.homes, launch).written
        # An edit need not store an element that keeps its value, but it must store some.
        unwritten = numbering.set_of(arrays.extents[seen.counts(arrays.extents) == 0])
        reference.kernel.do_nothing(0)
        changed = reference.differing_bytes(
            reference.state.verify(), unwritten, only_failed=True, most_tiles=_SAMPLED_TILES
        )
        return ((footprint.outputs - seen) | changed) - reference.unjudged_places()

    def run(self, candidate: Launcher, *, is_edit: bool) -> Outcome:
        reference = self._reference
        if isinstance(candidate.program, FunctionProgram):
            return Outcome(not_run("a function chooses its own launches"))
        if candidate.shape[:2] == reference.launch.shape[:2]:
            return Outcome(not_run("the grid and the block are as recorded"))
        if not reference.space.tracer:
            return Outcome(not_run(reference.space.why_no_tracer))
        try:
            shared = self._shared_by(candidate)
            shared = shared and shared - self._shared_as_recorded
            if not shared & self._footprint.updated and (unseen := self._unseen(candidate)):
                first = reference.arrays.first_of(unseen)
                return Outcome(not_run(f"the trace shows no store to {first}, as with tensor maps"))
        except TraceError as error:
            return Outcome(not_run(str(error)))
        if not shared:
            return Outcome()
        # An edit may have all lanes of a warp store one result. That is harmless unless they read
        # it first.
        harmful = shared & self._footprint.updated if is_edit else shared
        named = harmful or shared
        message = (
            f"several threads store to {counted(named.size, 'byte')} that one thread stores to in "
            f"the recorded launch, the first in {reference.arrays.first_of(named)}"
        )
        if harmful:
            raise TrialError(Failure(FailureKind.MISMATCH, message, check=Check.OVERLAP))
        return Outcome(f"{PASSED}, but for repeated stores", message)
