"""The check `overlap`: under another launch shape, threads must not repeat each other's work.

Threads of one warp that all add 1 to an element mostly leave the right result, since they run in
step. Nothing promises that they will.
"""

from functools import cached_property

from mneme.arguments.footprint import Footprint
from mneme.devices.interface import TraceError
from mneme.model.checks import Outcome, not_run, passed
from mneme.model.finding import Caution, Check, Failure, Finding, Gap, TrialError
from mneme.model.problem import Problem
from mneme.model.schedule import Code
from mneme.snapshots.byte_set import ByteSet
from mneme.worker.function import FunctionProgram
from mneme.worker.reference import Reference
from mneme.worker.runnable import Runnable
from mneme.worker.trace import Trace

_PROBLEM = Problem(Check.OVERLAP)


class Overlap:
    def __init__(self, reference: Reference, footprint: Footprint) -> None:
        self._reference, self._footprint = reference, footprint

    @cached_property
    def _shared_as_recorded(self) -> ByteSet:
        trace = self._reference.trace(self._reference.kernel, _PROBLEM)
        return trace.stores(self._footprint.written).shared

    def _unseen(self, trace: Trace) -> ByteSet:
        """Results for which the trace shows no store, as with tensor maps. Raises TraceError."""
        reference, seen = self._reference, trace.accesses.written
        # An edit need not store an element that keeps its value, but it must store some.
        extents = reference.arrays.extents
        unwritten = reference.numbering.set_of(extents[seen.counts(extents) == 0])
        reference.kernel.do_nothing(0)
        changed = reference.some_failures(reference.state.verify(), unwritten)
        return ((self._footprint.outputs - seen) | changed) - reference.unjudged_places()

    def _of_launcher(self, trace: Trace) -> tuple[ByteSet, list[Finding]]:
        """What threads of one launch store to together, and the gaps. Raises TraceError."""
        (kernels, are_all), shared = trace.single_launches(), self._reference.numbering.nothing
        for each in kernels:
            shared |= trace.stores(self._footprint.written, each).shared
        return shared, [] if are_all else [Gap.REPEATED_KERNELS()]

    def run(self, candidate: Runnable, *, is_edit: bool) -> Outcome:
        reference, footprint = self._reference, self._footprint
        if isinstance(candidate.program, FunctionProgram):
            return not_run(Gap.OWN_LAUNCHES())
        is_launcher, gaps = candidate.step.is_launcher, list[Finding]()
        is_fused = reference.launch.sequence and isinstance(candidate.step.code, Code)
        if candidate.shape[:2] == reference.launch.shape[:2] and not (is_launcher or is_fused):
            return not_run(Gap.SAME_SHAPE())
        trace = reference.trace(candidate, _PROBLEM)
        try:
            if is_launcher:
                (shared, gaps), may_miss_some = self._of_launcher(trace), False
            else:
                shared, size = trace.stores(footprint.written)
                may_miss_some = size < footprint.written.size or not footprint.is_traced
            shared = shared and shared - self._shared_as_recorded
            if may_miss_some and not shared & footprint.updated and (unseen := self._unseen(trace)):
                return not_run(Gap.UNSEEN_STORE(first=reference.arrays.first_of(unseen)))
        except TraceError as error:
            return not_run(Gap.TOOL_FAILED(reason=str(error)))
        if not shared:
            return passed(*gaps)
        # An edit may have all lanes of a warp store one result. That is harmless unless they read
        # it first.
        if harmful := shared & footprint.updated if is_edit else shared:
            first = reference.arrays.first_of(harmful)
            raise TrialError(Failure.REPEATED_STORES(Check.OVERLAP, size=harmful.size, first=first))
        first = reference.arrays.first_of(shared)
        warning = Caution.HARMLESS_STORES(size=shared.size, first=first)
        return passed(*gaps, Gap.STORES(), warning=warning)
