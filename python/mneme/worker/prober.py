"""Runs the recorded kernel and a verified candidate with other arguments than the recorded ones.

The answers decide which launches `mneme run` may replace. They do not change the verdict.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from mneme._support.extents import Ints, from_pairs
from mneme.devices.interface import Action, Device, TraceError
from mneme.model.checks import Checks
from mneme.model.finding import Check
from mneme.model.messages import Move, Probe, Response
from mneme.model.problem import AS_RECORDED, TURNS, Problem
from mneme.snapshots.byte_set import ByteSet
from mneme.snapshots.pieces import WORD
from mneme.snapshots.tiles import plan_of
from mneme.worker.checks.table import CheckTable
from mneme.worker.launcher import Launcher
from mneme.worker.memory.alterations import POISONS
from mneme.worker.memory.other_result import NoRoomError, OtherResult, Room
from mneme.worker.reference import Reference

#: An array that is moved keeps its address's remainder by this, and so its alignment.
_ALIGNMENT = 256


class _Copy:
    def __init__(self, device: Device, source: int, target: int, size: int) -> None:
        self._device, self._plan = device, plan_of(source, target, size)

    def apply(self, homes: Ints) -> None:
        self._device.copy(self._plan)


class Prober:
    """Its methods raise TrialError."""

    def __init__(self, reference: Reference, checks: CheckTable) -> None:
        self._reference, self._checks, self._footprint = reference, checks, checks.footprint
        self._state, self._room = reference.state, Room(reference.space)

    def _usual_problem(self, checks: Checks) -> Problem:
        return AS_RECORDED if checks.why_not(Check.POISON) else self._checks.poison.problem

    def _touched(self, changed: Problem) -> ByteSet | None:
        """By the recorded kernel: to the byte if it can be traced, and else to the page."""
        reference = self._reference
        problem = Problem(arguments=changed.arguments, flips=changed.flips)
        trace = reference.trace(reference.kernel, problem)
        if not (reference.space.tracer and self._footprint.is_traced):
            return trace.touched_pages()
        with suppress(TraceError):
            return trace.accesses.read | trace.accesses.written
        return None

    @cached_property
    def _touched_as_recorded(self) -> ByteSet | None:
        return self._touched(AS_RECORDED)

    def _with_values(self, job: Probe, candidate: Launcher) -> Response:
        reference, checks = self._reference, job.trial.checks
        problem = replace(self._usual_problem(checks), arguments=job.values, flips=job.flips)
        reference.kernel.launch(0, problem)
        verdict = self._state.verify()
        if verdict.strays.size:
            return Response.STRAYS
        if job.is_quick and not verdict.passed:
            return Response.MATTERS
        if job.is_quick:
            return Response.AGREES if candidate.passes(problem) else Response.DIFFERS
        unwritten = reference.numbering.everything - self._footprint.written
        if reference.differing_bytes(verdict, within=unwritten):
            return Response.STEERS
        result = OtherResult(reference.device, self._room, self._state, verdict)

        def matches(kernel: Launcher, turn: int) -> bool:
            kernel.launch(turn, problem)
            return result.verify().passed

        if not matches(reference.kernel, 1):
            return Response.STEERS
        usual = self._touched_as_recorded
        touched = None if usual is None else self._touched(problem)
        if usual is None or touched is None:
            if not verdict.passed:
                return Response.UNSEEN
        elif usual - touched or touched - usual:
            return Response.STEERS
        agrees = all(matches(candidate, turn) for turn in TURNS)
        if agrees and not checks.why_not(Check.INPUTS):
            agrees = self._checks.inputs.agrees(candidate, problem, self._room)
        return Response.AGREES if agrees else Response.DIFFERS

    def _moving(self, job: Move) -> Problem:
        """Only the array's own bytes are right in the copy, and only the others in the buffer.

        So the result differs if its pointers reach beyond it, or if any other reaches into it.
        """
        reference, around, array = self._reference, job.surroundings, job.array
        numbering, device, alterer = reference.numbering, reference.device, reference.alterer
        extents = from_pairs([(around.start, around.stop)])
        home = int(numbering.pieces_of(extents).addresses(self._state.homes)[0])
        block = self._room.take(len(around) + _ALIGNMENT)
        distance = block - home + (home - block) % _ALIGNMENT
        start = home + array.start - around.start
        own = numbering.set_of(from_pairs([(array.start, array.stop)]))
        flip_own, flip_all = (
            alterer.of([alterer.tasks(Action.FLIP, each, POISONS[1])])
            for each in (own, numbering.set_of(extents))
        )
        flip_rest = flip_own, flip_all
        moving = *flip_rest, _Copy(device, home, home + distance, len(around)), flip_all
        back = _Copy(device, start + distance, start, len(array))
        values = {}
        for each in job.pointers:
            address = self._state.arguments[each.argument][each.offset :][:WORD].view(np.int64)
            values[each] = (address + distance).tobytes()
        usual = self._usual_problem(job.trial.checks)
        return replace(
            usual,
            before=[(*each, *moving) for each in usual.before],
            after=[(back, *each) for each in usual.after],
            arguments=values,
        )

    def _with_array_moved(self, job: Move, candidate: Launcher) -> Response:
        problem = self._moving(job)
        if not self._reference.kernel.passes(problem):
            return Response.STEERS
        return Response.AGREES if candidate.passes(problem) else Response.DIFFERS

    def answer(self, job: Probe | Move, candidate: Launcher) -> Response:
        if candidate.variables and candidate.variables.own():
            candidate.launch(0)  # It may keep something that it has worked out from the arguments.
        try:
            if isinstance(job, Probe):
                return self._with_values(job, candidate)
            return self._with_array_moved(job, candidate)
        except NoRoomError:
            return Response.UNSEEN
