"""The check `races`: a candidate's threads must not conflict, or stray outside its memory.

It has two methods. A device lists the *conflicts* in a launch, which needs a model of how threads
synchronise. And it *forces orders* on the threads, under which the result must not change, which
needs none. What the recorded kernel does too is excused.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from mneme._support.extents import Extents, extents_of, from_pairs, round_out, subtract
from mneme.arguments.footprint import Footprint
from mneme.binary.elf import unqualified_name
from mneme.devices.interface import TraceError
from mneme.model.checks import Outcome, not_run, passed
from mneme.model.domain import Claim, Promise
from mneme.model.finding import Check, Failure, Finding, Gap, StoppedError, TrialError
from mneme.model.problem import Problem, forcing
from mneme.model.races import Cause, Conflict, Seen, Watch
from mneme.model.schedule import Code, Function
from mneme.worker.checks.conflicts import finding_on, position_of
from mneme.worker.checks.excuses import Placed, is_excused
from mneme.worker.contest import Contest
from mneme.worker.memory.other_result import NoRoomError
from mneme.worker.memory.verdict import Verdict
from mneme.worker.reference import Reference
from mneme.worker.runnable import Runnable

#: A kernel that takes more nanoseconds is watched only once: on the recorded inputs, and only if it
#: has not failed already.
_LONGEST_WATCHED_OFTEN = 10_000_000
_AS_RECORDED = Problem(Check.RACES)


class Races:
    """Its methods raise TrialError."""

    def __init__(self, reference: Reference, footprint: Footprint | None = None) -> None:
        self._reference, self._footprint = reference, footprint
        #: What has shown no conflict, by the candidate's code and launch, and the problem.
        self._clean: dict[Hashable, Seen] = {}

    @cached_property
    def _outside(self) -> Extents:
        reference = self._reference
        gaps = subtract(reference.space.mapped, reference.state.buffers)
        return subtract(gaps, round_out(reference.launch.context.trimmed))

    @cached_property
    def _constant(self) -> Extents:
        reference, numbering = self._reference, self._reference.numbering
        if not self._footprint:
            return from_pairs([])
        extents = reference.arrays.extents
        used = (self._footprint.written | reference.unjudged_places()).counts(extents)
        is_buffer = reference.arrays.rows < reference.memory.table.first_global
        pieces = numbering.pieces_of(extents[(used == 0) & is_buffer])
        return round_out(extents_of(pieces.addresses(reference.state.homes), pieces.sizes))

    def _inherits_producer(self, kernel: Runnable) -> bool:
        """A variant that is no edit of the recorded kernel would get a launch of its own."""
        reference, step = self._reference, kernel.step
        is_edit = step.operands is None or (
            isinstance(step.code, Code)
            and unqualified_name(step.code.symbol) == unqualified_name(reference.launch.kernel_name)
        )
        return (
            is_edit
            and not step.chooses_launches
            and reference.launch.details.overlaps_producer
            and reference.space.races.waits_for_producer(reference.kernel.program)
        )

    def _watch(self, kernel: Runnable, problem: Problem, focus: Sequence[Placed] = ()) -> Seen:
        """Raises TraceError too."""
        samples = (
            np.concatenate(
                [from_pairs([]), *(e.sample for e in focus if e.conflict.is_shared == is_shared)]
            )
            for is_shared in (False, True)
        )
        watch = Watch(self._outside, self._constant, self._inherits_producer(kernel), *samples)
        try:
            return self._reference.trace(kernel, replace(problem, check=Check.RACES)).seen(watch)
        except TrialError as error:
            if error.failure.code is Failure.REFUSED:
                raise TraceError(
                    "the driver refuses to launch the kernel under the trace"
                ) from None
            raise

    def _placed(self, conflict: Conflict, kernel: Runnable) -> Placed:
        reference, address = self._reference, conflict.address
        if conflict.is_shared:
            return Placed(conflict, "shared", conflict.elements)
        if conflict.cause is Cause.OUTSIDE:
            gap = int(np.searchsorted(self._outside[:, 1], address, side="right"))
            return Placed(conflict, gap, conflict.elements)
        if (position := position_of(reference, conflict, kernel)) is None:
            return Placed(conflict, None, from_pairs([]))
        piece = reference.numbering.pieces_of(from_pairs([(position, position + 1)]))
        elements = conflict.elements + (piece.addresses(reference.state.homes)[0] - address)
        return Placed(conflict, reference.arrays.number_at(position), elements)

    def _of_recorded(self, problem: Problem, focus: Sequence[Placed] = ()) -> list[Placed]:
        """Raises TraceError too."""
        kernel = self._reference.kernel
        with suppress(StoppedError):
            return [self._placed(e, kernel) for e in self._watch(kernel, problem, focus).conflicts]
        return []

    @cached_property
    def _usual_kinds(self) -> set[Hashable]:
        return {each.kind for each in self._of_recorded(_AS_RECORDED)}

    def _may_come_early(
        self, conflict: Conflict, kernel: Runnable, promises: Sequence[Promise]
    ) -> bool:
        """The producer writes neither a variant's own variables nor an array that is fixed."""
        if (position := position_of(self._reference, conflict, kernel)) is None:
            return True
        arrays = self._reference.arrays
        place = arrays[arrays.number_at(position)].place
        return any(each.claim is Claim.FIXED and each.place == place for each in promises)

    def _first_new(
        self, seen: Seen, candidate: Runnable, problem: Problem, promises: Sequence[Promise]
    ) -> Conflict | None:
        """Raises TraceError too."""
        found = [
            self._placed(each, candidate)
            for each in seen.conflicts
            if each.cause is not Cause.EARLY or not self._may_come_early(each, candidate, promises)
        ]
        known = self._of_recorded(problem, found) if found else []
        if known and problem.name and {each.kind for each in known} - self._usual_kinds:
            return None  # The recorded kernel is not well behaved on this problem.
        has_same_code = candidate.step.code is None
        new = (each for each in found if not is_excused(each, known, has_same_code=has_same_code))
        return next((each.conflict for each in new), None)

    def behind(self, kernel: Runnable, problem: Problem, *, has_excuses: bool) -> Finding | None:
        """The race that may be why a kernel has differed on a problem."""
        problem = replace(problem, order=None) if problem.name else _AS_RECORDED
        if not self._reference.space.tracer or kernel.usual_time > _LONGEST_WATCHED_OFTEN:
            return None
        with suppress(TraceError, StoppedError):
            seen = self._watch(kernel, problem)
            races = [each for each in seen.conflicts if len(each.accesses) == 2]
            first = next(iter(races), None)
            if has_excuses:
                first = self._first_new(Seen(races, seen.is_sample), kernel, problem, ())
            return first and finding_on(self._reference, first, kernel, problem).with_data(
                is_cause=True
            )
        return None

    def _gaps_in(self, seen: Sequence[Seen]) -> Iterator[Finding]:
        if any(each.is_sample for each in seen):
            yield Gap.SAMPLE()
        if any(each.is_cut for each in seen):
            yield Gap.END_OF_WORK()

    def _seen_in(self, contest: Contest, problem: Problem) -> Seen:
        """A search saves a finalist that has just been watched. Raises TraceError too."""
        step = contest.candidate.step
        if step.chooses_launches:
            return self._watch(contest.candidate, problem)
        key = step, step.formulas, problem.name
        if not (contest.trial.checks.is_for_saving and (seen := self._clean.get(key))):
            seen = self._watch(contest.candidate, problem)
        if not seen.conflicts:
            self._clean[key] = seen
        return seen

    def _conflicts(self, contest: Contest, problems: Iterable[Problem]) -> list[Finding]:
        """Returns the gaps. Raises TraceError too."""
        candidate, promises = contest.candidate, contest.trial.premises.promises
        watched, gaps = list[Seen](), []
        for problem in (_AS_RECORDED, *problems):
            if watched and candidate.usual_time > _LONGEST_WATCHED_OFTEN:
                gaps.append(Gap.OTHER_PROBLEMS())
                break
            watched.append(seen := self._seen_in(contest, problem))
            if new := self._first_new(seen, candidate, problem, promises):
                raise TrialError(finding_on(self._reference, new, candidate, problem))
        if any(e.cause is not Cause.EARLY for e in watched[0].conflicts):
            gaps.append(Gap.AS_RECORDED_KERNEL())
        return [*self._gaps_in(watched), *gaps]

    def _has_no_threads(self, kernel: Runnable) -> bool:
        is_function = isinstance(kernel.step.code, Function)
        return is_function and not self._reference.space.has_parallel_threads

    def run(
        self, contest: Contest, grounds: Iterable[Problem], others: Iterable[Problem]
    ) -> Outcome:
        """Orders are forced on the first ground that serves. Raises CounterexampleError too."""
        space, candidate = self._reference.space, contest.candidate
        if self._has_no_threads(candidate):
            return not_run(Gap.NO_THREADS())
        try:
            gaps = self._conflicts(contest, others if space.tracer else ())
            orders = space.races.orders_for(candidate.program)
        except TraceError as error:
            raise TrialError(Failure.CANNOT_CHECK(Check.RACES, reason=str(error))) from None
        try:
            ground = next(filter(contest.oracle.admits, grounds), None)
            if not ground or not contest.holds_in(orders, ground):
                gaps.append(Gap.FORCED_ORDERS())
        except NoRoomError:
            gaps.append(Gap.ORDERS_NEED_ROOM())
        return passed(*gaps)

    def run_alone(self, difference: Callable[[Verdict], Finding], *, is_needed: bool) -> Outcome:
        """Checks the reference's own kernel, and excuses nothing.

        `difference` says how the device's memory differs from the record. Unless the check
        `is_needed`, a kernel that cannot be watched is no failure.
        """
        reference, kernel = self._reference, self._reference.kernel
        if self._has_no_threads(kernel):
            return not_run(Gap.NO_THREADS())
        try:
            seen = self._watch(kernel, _AS_RECORDED)
            orders = reference.space.races.orders_for(kernel.program)
        except TraceError as error:
            if is_needed:
                raise TrialError(Failure.CANNOT_CHECK(Check.RACES, reason=str(error))) from None
            return not_run(Gap.TOOL_FAILED(reason=str(error)))
        if first := next((e for e in seen.conflicts if e.cause is not Cause.EARLY), None):
            raise TrialError(finding_on(self._reference, first, kernel, _AS_RECORDED))
        for problem in map(forcing, orders):
            failure = reference.guard.launch(0, problem, is_doubtful=False)
            if not failure and not (verdict := reference.state.verify()).passed:
                failure = Failure.WRONG_ON_OTHER_INPUTS(**difference(verdict).data)
            if failure:
                failure = replace(failure, check=Check.RACES, of_baseline=False)
                raise TrialError(failure.with_data(changes=problem.changes))
        return passed(*self._gaps_in([seen]))
