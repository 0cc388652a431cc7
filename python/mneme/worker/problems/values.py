"""Makes the problems in which input arrays have other values."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mneme._support import cache
from mneme._support.dtypes import DType, format_value, values_of
from mneme._support.extents import Extents, from_pairs, sizes_of
from mneme.arguments.footprint import Footprint
from mneme.devices.interface import Action, Tasks
from mneme.model.finding import Check
from mneme.model.operands import Part
from mneme.model.problem import TURNS, How, InputChange, Problem
from mneme.rules.noise import epsilon
from mneme.snapshots.byte_set import ByteSet
from mneme.worker.memory.alterations import POISONS
from mneme.worker.noise import Nudge
from mneme.worker.problems.arrays import Input, InputArrays
from mneme.worker.problems.recipes import Edit, kind_for
from mneme.worker.reference import Reference

#: In each launch an element may happen to move little, but hardly in all of them.
_NUDGES, _COARSE_NUDGES = 4, 2
#: An array of integers that is no larger may hold only counters.
_FEW_BYTES = 64
#: A coarse nudge shrinks the inputs by 10 to 20%. Two large terms may move by the same step in all
#: fine nudges, and so hide that a result is their difference.
_COARSE_FACTOR, _COARSE_JITTER, _COARSE_SHARE = 0.9, 0.1, 0.15


def change_of(own: Input, how: How, edits: Sequence[Edit]) -> InputChange:
    name = own.array.label
    if how is not How.SCALED:
        return InputChange(name, kind_for(own, how))
    if own.updates_zeros and edits[0].action is Action.SEED:
        return InputChange(name, How.SEEDED)
    if own.only_value is not None:
        return InputChange(name, How.VARIED, format_value(own.only_value, own.dtype))
    return InputChange(name, how)


class ValueProblems:
    def __init__(self, reference: Reference, footprint: Footprint) -> None:
        self._reference, self._footprint = reference, footprint
        self.inputs = InputArrays(reference, footprint)
        self._problems: dict[str, Problem] = {}

    def _tasks(self, own: Input, edit: Edit) -> Tasks:
        reference, size = self._reference, own.dtype.size
        chosen = reference.numbering.everything
        if edit.action is Action.SEED and own.is_updated:
            chosen = self._footprint.updated
        elif own.is_written and not own.dtype.is_float:
            chosen = self._footprint.read
        length = round(len(own.extent) // size * edit.reach) * size
        within = from_pairs([(own.extent.start, own.extent.start + length)] if length else [])
        return edit.fill_in(
            reference.alterer.tasks(edit.action, chosen, within=within, dtype=own.dtype)
        )

    def _edited(self, edits: Mapping[Input, Sequence[Edit]]) -> Problem:
        name = repr([(own.extent, str(own.dtype), each) for own, each in edits.items()])
        if name not in self._problems:
            stages = [
                self._reference.alterer.of(
                    [self._tasks(own, each[at]) for own, each in edits.items() if at < len(each)]
                )
                for at in range(max(map(len, edits.values()), default=0))
            ]
            self._problems[name] = Problem(before=[stages] * len(TURNS), name=cache.digest(name))
        return self._problems[name]

    def problem(self, how: How, edits: Mapping[Input, Sequence[Edit]]) -> Problem:
        changes = tuple(change_of(own, how, each) for own, each in edits.items())
        return replace(self._edited(edits), check=Check.INPUTS, changes=changes)

    def is_only_result(self, own: Input) -> bool:
        written = self._footprint.written.counts(self._reference.arrays.extents)
        return own.is_written and np.count_nonzero(written) == 1 and len(own.extent) > _FEW_BYTES

    def seed_for(self, own: Input) -> float:
        """The sum of a tiny result and a large seed would be judged by a tolerance for neither."""
        if own.is_updated and own.dtype.is_float:
            return self._reference.memory.magnitudes(own.array, own.dtype)[0] or 1
        return 1

    @cached_property
    def poison(self) -> Problem:
        """It is finite, since nothing is asked where the recorded kernel leaves a NaN."""
        alterer = self._reference.alterer
        fill = alterer.of([alterer.tasks(Action.FILL, self._footprint.outputs, POISONS[1])])
        return Problem(before=[[fill]] * len(TURNS), name="poison")

    @cached_property
    def other_poison(self) -> Problem:
        """It changes the result only where an output is left unwritten."""
        alterer = self._reference.alterer
        flip = alterer.of([alterer.tasks(Action.FLIP, self._footprint.outputs, POISONS[1])])
        return Problem(before=[[flip]] * len(TURNS), name="other poison")

    def _flipping(self, chosen: ByteSet, name: str) -> Problem:
        alterer = self._reference.alterer
        flips = [[alterer.of([alterer.tasks(Action.FLIP, chosen, POISONS[1])])]] * len(TURNS)
        return Problem(before=flips, after=flips, name=name)

    def _touched_arrays(self) -> tuple[Extents, NDArray[np.bool_]]:
        """The span of each array that the recorded launch touches, and which must stay whole."""
        arrays, footprint = self._reference.arrays, self._footprint
        spans = (footprint.read | footprint.written).spans(arrays.extents)
        return spans, arrays.rows >= self._reference.memory.table.first_global

    @cached_property
    def beyond_arrays(self) -> Problem:
        """Changes the arrays that the recorded launch does not touch."""
        spans, is_global = self._touched_arrays()
        untouched = self._reference.arrays.extents[(sizes_of(spans) == 0) & ~is_global]
        return self._flipping(self._reference.numbering.set_of(untouched), "other arrays")

    @cached_property
    def beyond_spans(self) -> Problem:
        """Also changes what lies before and after the bytes that it touches in each array."""
        (spans, is_global), numbering = self._touched_arrays(), self._reference.numbering
        whole = numbering.set_of(self._reference.arrays.extents[~is_global])
        return self._flipping(whole - numbering.set_of(spans), "beyond the spans")

    def beyond(self, extents: Extents) -> Problem:
        """Changes the bytes at those positions."""
        return self._flipping(self._reference.numbering.set_of(extents), f"not {extents.tolist()}")

    def _nudged_scalars(self, dtype: DType, problem: Problem, number: int) -> dict[Part, bytes]:
        found = {}
        for at, each in enumerate(self._reference.values.fields):
            if each.dtype is dtype and not each.is_guessed:
                data = problem.arguments.get(each.part, each.data)
                if values_of(np.frombuffer(data, np.uint8), dtype)[0] not in (
                    0,
                    math.inf,
                    -math.inf,
                ):
                    bits = int.from_bytes(data, "little") + (1 if (number >> at % 2) & 1 else -1)
                    found[each.part] = (bits % 256**dtype.size).to_bytes(dtype.size, "little")
        return found

    def nudges(self, problem: Problem, inputs: Iterable[Input]) -> list[Nudge]:
        """The changes to a problem that measure its noise. They move the floats among `inputs`."""
        floats = [each for each in inputs if each.dtype.is_float]
        scalars = (each.dtype for each in self._reference.values.fields if not each.is_guessed)
        dtypes = {each.dtype for each in floats} | {e for e in scalars if e and e.is_float}
        keeps_ties = any(each.how is How.TIES for each in problem.changes)
        nudges = [Nudge(Problem(name="again"), 0)]
        for dtype, number in itertools.product(sorted(dtypes), range(_NUDGES)):
            edit = Edit(Action.NUDGE, pattern=(number + 1) << 48, is_random=not keeps_ties)
            arrays = self._edited({each: [edit] for each in floats if each.dtype is dtype})
            arguments = self._nudged_scalars(dtype, problem, number)
            own = replace(arrays, arguments=arguments, name=f"{arrays.name} {dtype} {number}")
            nudges.append(Nudge(own, epsilon(dtype)))
        for number in range(_COARSE_NUDGES):
            edit = Edit(Action.SCALE, _COARSE_FACTOR, _COARSE_JITTER, pattern=(number + 1) << 48)
            if shrunk := {each: [edit] for each in floats if not each.is_sorted}:
                nudges.append(Nudge(self._edited(shrunk), _COARSE_SHARE, is_coarse=True))
        return nudges
