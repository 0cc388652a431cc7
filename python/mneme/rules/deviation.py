"""Measures how one array differs from the record, in the array's own type."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mneme._support import progress
from mneme._support.dtypes import DType, elements_of, values_of
from mneme._support.extents import round_out, sizes_of
from mneme.arguments.arrays import Array
from mneme.arguments.guess import is_ordinary
from mneme.arguments.memory import LaunchMemory
from mneme.rules.actual import Actual
from mneme.rules.noise import Allowance, Floats, epsilon, least_rtol, lower_precision, own_rounding
from mneme.snapshots.pieces import Bytes, cut_up

_BLOCK_SIZE = 128 << 10

#: If at least so many different elements are all off by one factor, that is a wrong formula.
#: Rounding errors scatter, by more than so many ULP and that share of their size.
_LEAST_BIASED, _LEAST_SCATTER, _LEAST_SHARE = 32, 16, 0.01
#: Arithmetic in a narrower type changes at least this share of the results.
_IMPRECISE_SHARE = 0.25
#: Errors lie to one side if their balance is at least this share of their number.
_ONE_SIDED = 0.8
#: A product is too small by up to this share if its factors are cut off to TF32, and not rounded.
_MOST_CUT_OFF = 2.0**-9


@dataclass(frozen=True)
class Errors:
    """The largest of each kind, among some elements. A wrong NaN or infinity counts as inf."""

    absolute: float = 0.0
    relative: float = 0.0
    #: In units in the last place. 0 for integers.
    ulp: float = 0
    #: As a multiple of what rounding explains. Infinite for integers, unless they have noise.
    excess: float = 0.0
    #: The relative error of the elements that are at least as large as a typical one; and the
    #: absolute error of the others, less what `least_rtol` allows them.
    of_large: float = 0.0
    of_small: float = 0.0

    def __or__(self, other: "Errors") -> "Errors":
        return Errors(*map(max, vars(self).values(), vars(other).values()))


class Bias(NamedTuple):
    """Of the elements that differ: their signed relative errors, and their expected values."""

    least: float = math.inf
    most: float = -math.inf
    distinct_values: int = 0
    #: How many more of the errors are positive than negative.
    balance: int = 0

    def with_more(self, expected: NDArray[np.float64], actual: NDArray[np.float64]) -> "Bias":
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(actual / expected - 1)
        distinct = max(self.distinct_values, np.unique(expected[: 4 * _LEAST_BIASED]).size)
        least, most = min(self.least, float(errors.min())), max(self.most, float(errors.max()))
        return Bias(least, most, distinct, self.balance + int(np.sign(errors).sum()))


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
    #: How many elements the recorded launch writes.
    written: int = 0
    #: Whether the excess is over measured noise. Otherwise each element has the least noise.
    is_measured: bool = False

    @property
    def is_biased(self) -> bool:
        """Whether all elements that differ do so by nearly the same factor."""
        least, most, distinct_values, _ = self.bias
        if distinct_values < _LEAST_BIASED or least * most <= 0:
            return False
        if abs(most + 1) < _LEAST_SHARE:  # Beside the expected values, the others are zeros.
            return False
        return most - least < _LEAST_SCATTER * epsilon(self.dtype) + _LEAST_SHARE * abs(most) and (
            min(abs(least), abs(most)) > own_rounding(self.dtype)
        )

    @property
    def is_rounding(self) -> bool:
        return self.dtype.is_float and self.errors.excess <= 1

    @property
    def may_be_rounding(self) -> bool:
        """It is, if its small elements are differences of larger terms, which was not measured."""
        if self.is_rounding or self.is_measured or not self.errors.excess < math.inf:
            return False
        return self.scaled_error <= own_rounding(self.dtype)

    @property
    def is_imprecise(self) -> bool:
        """Whether it is like the rounding of a narrower type."""
        if not self.dtype.is_float or self.is_rounding or not self.is_measured or self.is_biased:
            return False
        is_everywhere = self.count >= max(_IMPRECISE_SHARE * self.written, _LEAST_BIASED)
        least, most, _, balance = self.bias
        is_cut_off = max(-_MOST_CUT_OFF, 2 * most) < least <= most < -_MOST_CUT_OFF / 8
        # A dropped term of a positive sum errs to one side too, but not so evenly.
        is_like_it = abs(balance) < _ONE_SIDED * self.count or is_cut_off
        return is_everywhere and is_like_it and self.errors.excess <= lower_precision(self.dtype)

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
    old: NDArray[Any],
    new: NDArray[Any],
    found: Deviation,
    allowed: Floats | None,
    *,
    is_guessed: bool,
) -> tuple[Errors, int]:
    """Of elements whose bits differ. Also returns the position of the worst."""
    dtype, typical = found.dtype, found.typical
    steps, expected, actual = _steps(old, new, dtype), values_of(old, dtype), values_of(new, dtype)
    size = abs(expected)
    if not dtype.is_float:
        excess = np.full(steps.size, math.inf) if allowed is None else steps / allowed
        worst = int((steps * (excess > 1)).argmax())
        return Errors(int(steps.max()), _largest(steps / size), 0, _largest(excess)), worst
    distance, ulp = abs(actual - expected), float(steps.max())
    if not np.isfinite(distance).all():
        are_nan = np.isnan(expected) & np.isnan(actual)
        distance = np.where(are_nan, 0, np.where(np.isnan(distance), np.inf, distance))
        size[~np.isfinite(size)] = 0
        ulp = float(steps[~are_nan].max(initial=0)) if np.isfinite(distance).all() else math.inf
    excess = np.fmax(distance / (own_rounding(dtype) * size if allowed is None else allowed), 0)
    if allowed is None:  # The worst is then the one that no difference of larger terms explains.
        worst = int(np.fmax(distance / np.maximum(size, typical), 0).argmax())
    else:
        # The noise does not bound such an element, so nothing is asked of it.
        distance[np.isinf(allowed)], worst = 0, int(excess.argmax())
    if is_guessed and dtype is not DType.F16:  # In f16, results are often subnormal.
        are_odd = ~(is_ordinary(expected, dtype) & is_ordinary(actual, dtype)) & (distance > 0)
        excess[are_odd], worst = np.inf, int(are_odd.argmax()) if are_odd.any() else worst
    relative, is_small = distance / size, size < typical
    of_small = _largest((distance - least_rtol(dtype) * size) * is_small)
    largest = _largest(distance), _largest(relative), ulp, _largest(excess)
    return Errors(*largest, _largest(relative * ~is_small), of_small), worst


def measure(
    memory: LaunchMemory,
    actual: Actual,
    array: Array,
    dtype: DType,
    other_result: Actual | None,
    allowance: Allowance,
    *,
    is_guessed: bool,
) -> Deviation:
    """`other_result` is what is expected, if that is not what the record holds."""
    written = len(memory.written(array, dtype.size)) // dtype.size
    found = Deviation(array, dtype, *memory.magnitudes(array, dtype), written=written)
    for start, *both in differing_blocks(memory, actual, array, dtype.size, other_result):
        old, new = (each.view(f"u{dtype.size}") for each in both)
        numbers = np.flatnonzero(old != new)
        if not numbers.size:
            continue
        old, new, numbers = old[numbers], new[numbers], numbers + start // dtype.size
        allowed = allowance(array, dtype, numbers)
        errors, at = _errors_of(old, new, found, allowed, is_guessed=is_guessed)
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
            is_measured=allowed is not None,
        )
        if dtype.is_float and found.errors.excess < math.inf:
            bias = found.bias.with_more(values_of(old, dtype), values_of(new, dtype))
            found = replace(found, bias=bias)
    return found
