"""Measures how one array differs from the record, in the array's own type."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mneme._support import progress
from mneme._support.dtypes import DType, elements_of, values_of
from mneme._support.extents import Ints, round_out, sizes_of
from mneme.arguments.arrays import Array
from mneme.arguments.guess import is_ordinary
from mneme.arguments.memory import LaunchMemory
from mneme.rules.actual import Actual
from mneme.snapshots.pieces import Bytes, cut_up

_BLOCK_SIZE = 128 << 10

#: For each float type: its epsilon, and the largest error that looks like rounding, first in ULP of
#: the element and then in ULP of a typical element. The narrow types get little, because they hold
#: results of arithmetic in a wider type, and so are rounded only once.
_ROUNDING = {
    DType.F64: (2.0**-52, 2**16, 2**16),
    DType.F32: (2.0**-23, 2**10, 2**10),
    DType.F16: (2.0**-10, 2, 0.5),
    DType.BF16: (2.0**-7, 2, 0.5),
    DType.F8E4M3: (2.0**-3, 1, 0.125),
    DType.F8E5M2: (2.0**-2, 1, 0.125),
}


#: Of the elements whose errors only cancellation could explain, this many are examined.
_MOST_SUSPECTS = 1024
#: If at least so many different elements are all off by one factor, and by at least so many ULP,
#: that is a wrong formula. Rounding errors scatter.
_LEAST_BIASED, _LEAST_BIAS = 32, 128


def own_rounding(dtype: DType) -> float:
    """The largest relative error that looks like rounding without any cancellation."""
    return _ROUNDING[dtype][0] * _ROUNDING[dtype][1]


def rounding_share(dtype: DType) -> float:
    """The share of its terms' size by which rounding can move a result that is much smaller."""
    return _ROUNDING[dtype][0] * _ROUNDING[dtype][2]


def least_rtol(dtype: DType) -> float:
    """No suggested rtol is smaller. It admits two units in the last place."""
    return 2 * _ROUNDING[dtype][0]


@dataclass(frozen=True)
class Errors:
    """The largest of each kind, among some elements. A wrong NaN or infinity counts as inf."""

    absolute: float = 0.0
    relative: float = 0.0
    #: In units in the last place. 0 for integers.
    ulp: float = 0
    #: As a multiple of what rounding in that type explains. Infinite for integers.
    excess: float = 0.0
    #: The relative error of the elements that are at least as large as a typical one; and the
    #: absolute error of the others, less what `least_rtol` allows them.
    of_large: float = 0.0
    of_small: float = 0.0

    def __or__(self, other: "Errors") -> "Errors":
        return Errors(*map(max, vars(self).values(), vars(other).values()))


class Suspect(NamedTuple):
    """An element that is off by more than its own size explains."""

    error: float
    element: int
    expected: float
    actual: float


class Bias(NamedTuple):
    """Of the elements that differ: their signed relative errors, and their expected values."""

    least: float = math.inf
    most: float = -math.inf
    distinct_values: int = 0

    def with_more(self, expected: NDArray[np.float64], actual: NDArray[np.float64]) -> "Bias":
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(actual / expected - 1)
        distinct = max(self.distinct_values, np.unique(expected[: 4 * _LEAST_BIASED]).size)
        return Bias(min(self.least, errors.min()), max(self.most, errors.max()), distinct)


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
    bias: Bias = field(default_factory=Bias)
    #: Those with the largest errors. They are rounded only if they are differences of larger terms.
    suspects: tuple[Suspect, ...] = ()

    @property
    def is_biased(self) -> bool:
        """Whether all elements that differ do so by nearly the same factor."""
        least, most, distinct_values = self.bias
        if distinct_values < _LEAST_BIASED or least * most <= 0:
            return False
        smaller, larger = sorted(map(abs, (least, most)))
        return smaller > _LEAST_BIAS * _ROUNDING[self.dtype][0] and larger < 1.25 * smaller

    @property
    def may_be_rounding(self) -> bool:
        """It is, if the suspects are cleared."""
        return self.errors.excess <= 1 and not self.is_biased

    @property
    def is_rounding(self) -> bool:
        return self.may_be_rounding and not self.suspects

    @property
    def scaled_error(self) -> float:
        """The largest error as a share of its element, or of a typical one if that is larger."""
        return max(self.errors.of_large, self.errors.of_small / (self.typical or math.inf))


def differing_blocks(
    memory: LaunchMemory,
    actual: Actual,
    array: Array,
    size: int,
    other_result: Actual | None = None,
) -> Iterator[tuple[int, Bytes, Bytes]]:
    """Offsets in the array, with the expected and the actual bytes of whole elements there."""
    extents = np.minimum(round_out(actual.extents_in(array), size), array.size - array.size % size)
    blocks = cut_up(sizes_of(extents), _BLOCK_SIZE)
    spans = list(zip(blocks.addresses(extents[:, 0]), blocks.sizes, strict=True))
    for start, length in progress.each("examining", spans):
        expected = memory.table.read(array.row, array.start + start, length)
        if other_result:
            expected = other_result.apply(array.row, array.start + int(start), expected)
        yield int(start), expected, actual.apply(array.row, array.start + int(start), expected)


def _steps(old: NDArray[Any], new: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """From each old element to its new one, in steps from a value of the type to the next."""
    if not dtype.is_float:
        both = elements_of(old, dtype), elements_of(new, dtype)
        return np.asarray(np.maximum(*both) - np.minimum(*both)).view(old.dtype)
    sign = old.dtype.type(1 << 8 * dtype.size - 1)
    one, other = old & ~sign, new & ~sign
    apart = np.maximum(one, other) - np.minimum(one, other)
    return np.asarray(np.where(old ^ new >= sign, one + other, apart))


def _largest(errors: NDArray[Any]) -> float:
    """NaN arises from 0 / 0 and from infinity times 0, and counts as no error."""
    return float(np.fmax.reduce(errors, initial=0))


@np.errstate(all="ignore")
def _errors_of(
    old: NDArray[Any], new: NDArray[Any], dtype: DType, typical: float, *, is_guessed: bool
) -> tuple[Errors, int]:
    """Of elements whose bits differ. Also returns the position of the worst."""
    steps, expected, actual = _steps(old, new, dtype), values_of(old, dtype), values_of(new, dtype)
    size = abs(expected)
    if not dtype.is_float:
        return Errors(int(steps.max()), _largest(steps / size), 0, math.inf), int(steps.argmax())
    distance, ulp = abs(actual - expected), float(steps.max())
    if not np.isfinite(distance).all():
        are_nan = np.isnan(expected) & np.isnan(actual)
        distance = np.where(are_nan, 0, np.where(np.isnan(distance), np.inf, distance))
        size[~np.isfinite(size)] = 0
        ulp = float(steps[~are_nan].max(initial=0)) if np.isfinite(distance).all() else math.inf
    step, of_own, of_typical = _ROUNDING[dtype]
    excess = np.fmax(distance / np.maximum(step * of_own * size, step * of_typical * typical), 0)
    if is_guessed and dtype is not DType.F16:  # In f16, results are often subnormal.
        excess[~(is_ordinary(expected, dtype) & is_ordinary(actual, dtype))] = np.inf
    relative, is_small = distance / size, size < typical
    of_small = _largest((distance - least_rtol(dtype) * size) * is_small)
    largest = _largest(distance), _largest(relative), ulp, _largest(excess)
    return Errors(*largest, _largest(relative * ~is_small), of_small), int(excess.argmax())


def _with_floats(
    found: Deviation, old: NDArray[Any], new: NDArray[Any], indices: Ints
) -> Deviation:
    """Adds to the bias and the suspects, for as long as they can matter."""
    if not found.dtype.is_float or found.errors.excess > 1:
        return found
    expected, actual = values_of(old, found.dtype), values_of(new, found.dtype)
    with np.errstate(invalid="ignore"):
        distances = abs(actual - expected)
        chosen = np.flatnonzero(distances > own_rounding(found.dtype) * abs(expected))
    chosen = chosen[np.argsort(distances[chosen])[-_MOST_SUSPECTS:]]
    more = map(Suspect, *(each[chosen].tolist() for each in (distances, indices, expected, actual)))
    suspects = tuple(heapq.nlargest(_MOST_SUSPECTS, [*found.suspects, *more]))
    return replace(found, bias=found.bias.with_more(expected, actual), suspects=suspects)


def measure(
    memory: LaunchMemory,
    actual: Actual,
    array: Array,
    dtype: DType,
    other_result: Actual | None = None,
    *,
    is_guessed: bool,
) -> Deviation:
    """`other_result` is what is expected, if that is not what the record holds."""
    found = Deviation(array, dtype, *memory.magnitudes(array, dtype))
    for start, *both in differing_blocks(memory, actual, array, dtype.size, other_result):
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
        found = _with_floats(found, old, new, numbers)
    return found
