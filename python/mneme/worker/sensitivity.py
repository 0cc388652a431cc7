"""Measures how large the terms are that the recorded kernel makes its results of.

rules/cancellation.py says what that is for.
"""

from functools import cached_property

import numpy as np

from mneme._support.dtypes import DType, values_of
from mneme._support.extents import Ints
from mneme.arguments.arrays import Array
from mneme.arguments.footprint import Footprint
from mneme.rules.cancellation import Floats
from mneme.snapshots.pieces import pack
from mneme.worker.checks.second_inputs import SecondInputs
from mneme.worker.reference import Reference

#: In each launch an element may happen to move little, but hardly in all of them.
_LAUNCHES = 6


class Sensitivity:
    def __init__(self, reference: Reference, footprint: Footprint | None) -> None:
        self._reference, self._footprint = reference, footprint

    @cached_property
    def _maker(self) -> SecondInputs:
        numbering = self._reference.numbering
        unknown = Footprint(numbering.everything, numbering.nothing, False)
        return SecondInputs(self._reference, self._footprint or unknown)

    def term_sizes(self, array: Array, dtype: DType, indices: Ints, values: Floats) -> Floats:
        """As TermSizes. Raises TrialError."""
        state, (problems, share) = self._reference.state, self._maker.nudged(dtype, _LAUNCHES)
        addresses = state.homes[array.row] + array.start + indices * dtype.size
        sizes, largest = np.full_like(indices, dtype.size), np.zeros(indices.size)
        packing = pack(addresses, sizes)
        for problem in problems:
            self._reference.kernel.launch(0, problem)
            block = state.gatherer.read(addresses, sizes, packing)
            moved = values_of(block[packing.places[:, None] + np.arange(dtype.size)], dtype)
            with np.errstate(invalid="ignore"):
                largest = np.fmax(largest, np.nan_to_num(abs(moved - values), posinf=0))
        return largest / share
