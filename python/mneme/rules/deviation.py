"""Measures how one array differs from the record, in the array's own type."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mneme._support.dtypes import DType, elements_of, values_of
from mneme._support.extents import round_out, sizes_of
from mneme.arguments.arrays import Array
from mneme.arguments.guess import is_ordinary
from mneme.arguments.memory import LaunchMemory
from mneme.rules.actual import Actual
from mneme.snapshots.pieces import Bytes, cut_up

_BLOCK_SIZE = 1 << 20

#: For each float type: the distance from 1 to the next value; and how many of those rounding may
#: add up to, as a share of the element and as a share of a typical element. A narrow type holds the
#: result of arithmetic in a wider one, and so is rounded only once.
_ROUNDING = {
    DType.F64: (2.0**-52, 2**16, 2**16),
    DType.F32: (2.0**-23, 2**10, 2**10),
    DType.F16: (2.0**-10, 2, 0.5),
    DType.BF16: (2.0**-7, 2, 0.5),
    DType.F8E4M3: (2.0**-3, 1, 0.125),
    DType.F8E5M2: (2.0**-2, 1, 0.125),
}


def epsilon(dtype: DType) -> float:
    return _ROUNDING[dtype][0]


@dataclass(frozen=True)
class Errors:
    """The largest of each kind, among some elements. A wrong NaN or infinity counts as inf."""

    absolute: float = 0.0
    relative: float = 0.0
    #: In units in the last place. 0 for integers.
    ulp: float = 0
    #: As a multiple of what rounding in that type explains. Infinite for integers.
    excess: float = 0.0
    #: The relative error of the elements that are at least as large as a typical one, and the
    #: absolute error of the others. As rtol and atol, these two would just pass.
    of_large: float = 0.0
    of_small: float = 0.0

    def __or__(self, other: "Errors") -> "Errors":
        return Errors(*map(max, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Deviation:
    array: Array
    dtype: DType
    #: The median and the largest magnitude of what the recorded launch writes there.
    typical: float
    largest: float
    #: The elements that differ: how many, the first, the last, and the worst with its two values.
    count: int = 0
    first: int = 0
    last: int = 0
    worst: int = 0
    expected: int | float = 0
    actual: int | float = 0
    errors: Errors = Errors()
    #: The sum of the actual elements' bits, less that of the expected. A permutation leaves it 0.
    checksum: int = 0

    @property
    def is_rounding(self) -> bool:
        return self.errors.excess <= 1

    @property
    def scaled_error(self) -> float:
        """The largest error as a share of its element, or of a typical one if that is larger."""
        return max(self.errors.of_large, self.errors.of_small / (self.typical or math.inf))


def differing_blocks(
    memory: LaunchMemory, actual: Actual, array: Array, size: int
) -> Iterator[tuple[int, Bytes, Bytes]]:
    """Offsets in the array, with the expected and the actual bytes of whole elements there."""
    extents = np.minimum(round_out(actual.extents_in(array), size), array.size - array.size % size)
    blocks = cut_up(sizes_of(extents), _BLOCK_SIZE)
    for start, length in zip(blocks.addresses(extents[:, 0]), blocks.sizes, strict=True):
        expected = memory.table.read(array.row, array.start + start, length)
        yield int(start), expected, actual.apply(array.row, array.start + int(start), expected)


def _ranks(bits: NDArray[Any], dtype: DType) -> NDArray[np.uint64]:
    """Unsigned numbers in the order of the values, in which neighbouring values differ by 1."""
    bits, sign = bits.astype(np.uint64), np.uint64(1 << 8 * dtype.size - 1)
    if dtype.is_float:
        return np.asarray(np.where(bits >= sign, sign - (bits - sign), sign + bits))
    return np.asarray(bits ^ sign if dtype[0] == "i" else bits)


@np.errstate(all="ignore")
def _errors_of(
    old: NDArray[Any], new: NDArray[Any], dtype: DType, typical: float, *, is_guessed: bool
) -> tuple[Errors, int]:
    """Of elements whose bits differ. Also returns the position of the worst."""
    low, high = np.sort([_ranks(old, dtype), _ranks(new, dtype)], axis=0)
    steps, expected, actual = high - low, values_of(old, dtype), values_of(new, dtype)
    size, distance = abs(expected), steps.astype(np.float64)
    excess = distance
    if dtype.is_float:
        are_equal = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
        distance = np.where(
            are_equal, 0, np.nan_to_num(abs(actual - expected), False, np.inf, np.inf)
        )
        step, of_own, of_typical = _ROUNDING[dtype]
        excess = distance / (step * np.fmax(of_own * size, of_typical * typical))
        if is_guessed and dtype is not DType.F16:  # In f16, results are often subnormal.
            excess[~(is_ordinary(expected, dtype) & is_ordinary(actual, dtype))] = np.inf
    relative = distance / size
    for each in (relative, excess):
        each[np.isnan(each)] = np.where(distance[np.isnan(each)] > 0, np.inf, 0)
    is_finite = np.isfinite(distance).all()
    errors = Errors(
        float(distance.max()) if dtype.is_float else int(steps.max()),
        float(relative.max()),
        (int(steps[distance > 0].max(initial=0)) if is_finite else math.inf) * dtype.is_float,
        float(excess.max()) if dtype.is_float else math.inf,
        float(relative[~(size < typical)].max(initial=0)),
        float(distance[size < typical].max(initial=0)),
    )
    return errors, int(excess.argmax())


def measure(
    memory: LaunchMemory, actual: Actual, array: Array, dtype: DType, *, is_guessed: bool
) -> Deviation:
    found = Deviation(array, dtype, *memory.magnitudes(array, dtype))
    for start, *both in differing_blocks(memory, actual, array, dtype.size):
        old, new = (each.view(f"u{dtype.size}") for each in both)
        numbers = np.flatnonzero(old != new)
        if not numbers.size:
            continue
        old, new, numbers = old[numbers], new[numbers], numbers + start // dtype.size
        errors, at = _errors_of(old, new, dtype, found.typical, is_guessed=is_guessed)
        known = found.errors
        if not found.count or (
            errors.excess > known.excess if dtype.is_float else errors.absolute > known.absolute
        ):
            expected, value = (elements_of(each[at:][:1], dtype).item() for each in (old, new))
            found = replace(found, worst=int(numbers[at]), expected=expected, actual=value)
        change = int(new.sum(dtype=np.uint64)) - int(old.sum(dtype=np.uint64))
        found = replace(
            found,
            count=found.count + numbers.size,
            first=found.first if found.count else int(numbers[0]),
            last=int(numbers[-1]),
            errors=known | errors,
            checksum=(found.checksum + change) % 2**64,
        )
    return found
