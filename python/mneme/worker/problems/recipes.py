"""The kinds of value that an input array is given, each as a few edits of its elements.

cpp/replay/Alteration.hpp says what each action does. A sorted array stays sorted.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mneme import _core
from mneme._support.dtypes import DType, elements_of, largest_float, numpy_type, values_of
from mneme.devices.interface import TASK, Action, Tasks
from mneme.model.domain import Claim, Promise
from mneme.model.problem import How
from mneme.rules.noise import mantissa_bits
from mneme.snapshots.metadata import native_dtype
from mneme.snapshots.pieces import Bytes
from mneme.worker.problems.arrays import Input, keeps

#: The harder kinds, in the order in which they are tried.
OF_FLOATS = (
    How.MIXED,
    How.NEGATIVE,
    How.LARGE,
    How.TINY,
    How.TIES,
    How.SOME_ZEROS,
    How.ZEROS,
    How.FAR_NEGATIVE,
    How.OFFSET,
    How.INFINITE,
)
OF_INTEGERS = (
    How.REPEATED,
    How.SMALLER,
    How.SOME_ZEROS,
    How.MINUS_ONE,
    How.NEGATIVE,
    How.LARGE,
    How.LARGER,
)

#: `exp` of this overflows in f32, and that of its negative is zero.
_LARGE = 256
#: The square of this is below any usual epsilon. In f16, smaller values are mostly subnormal.
_TINY, _TINY_HALF = 2.0**-14, 2.0**-8
#: A common offset is at most this many bits above the values.
_OFFSET_BITS = 10
_SCATTERED = 1 / 8
#: Of more zero integers than this only half are seeded, since flags that are all set might turn
#: the kernel off.
_FEW_INTEGERS = 16
_LEAST_FACTOR, _FACTOR_RANGE, _JITTER = 0.7531, 0.19, 0.2
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Edit(NamedTuple):
    action: Action
    factor: float = 1
    jitter: float = 0
    offset: float = 0
    pattern: int = 0
    is_random: bool = False
    #: It is for this share of the array, from its start.
    reach: float = 1

    def fill_in(self, tasks: Tasks) -> Tasks:
        for name in ("action", "factor", "jitter", "offset", "pattern", "is_random"):
            tasks[name] = getattr(self, name)
        return tasks


def _bits(value: float, dtype: DType) -> int:
    return int.from_bytes(np.array(value).astype(numpy_type(dtype)).tobytes(), "little")


def _overwrite(value: float, dtype: DType, share: float, reach: float = 1) -> Edit:
    return Edit(Action.OVERWRITE, share, pattern=_bits(value, dtype), reach=reach)


def edited(sample: Bytes, dtype: DType, edits: Sequence[Edit]) -> Bytes:
    """What they make of a sample, on the CPU."""
    data, task = np.zeros(sample.size // 8 + 1, np.uint64).view(np.uint8), np.zeros(1, TASK)
    data[: sample.size] = sample
    task["target"], task["size"], task["type"] = data.ctypes.data, sample.size, native_dtype(dtype)
    for each in edits:
        _core.host_alter(each.fill_in(task).view(np.uint8))
    return data[: sample.size]


def _halvings(first: float, last: float) -> Iterator[float]:
    """The first, and then smaller ones for an array whose values are promised to be bounded."""
    yield first
    while (first := first * 0.8) >= last:
        yield first


def _for_floats(own: Input, how: How, values: NDArray[np.float64]) -> Iterator[list[Edit]]:
    dtype, largest = own.dtype, float(abs(values).max(initial=0)) or 1
    scale = 2.0 ** math.ceil(math.log2(largest))
    # The bits of an integer among them would not survive the others, and nor would an 8-bit float.
    is_plain = own.is_sure and dtype.size > 1 and scale < largest_float(dtype) / 2**8
    match how:
        case How.MIXED if own.is_sorted and is_plain:
            yield [Edit(Action.SCALE, offset=-float(np.median(values)))]
        case How.NEGATIVE if own.is_sorted and is_plain:
            yield [Edit(Action.SCALE, offset=-2 * scale)]
        case How.MIXED | How.NEGATIVE if not own.is_sorted:
            yield [Edit(Action.SIGN, 1 if how is How.NEGATIVE else 0.5)]
        case How.LARGE if is_plain:
            yield from (
                [Edit(Action.SCALE, e)] for e in _halvings(max(2 * _LARGE / scale, 16), 1.1)
            )
        case How.TINY if is_plain:
            least = _TINY_HALF if dtype is DType.F16 else _TINY
            yield [Edit(Action.SCALE, min(least / scale, 1 / 16))]
        case How.OFFSET | How.FAR_NEGATIVE if is_plain:
            offset = scale * 2.0 ** min(_OFFSET_BITS, mantissa_bits(dtype) - 3)
            offset, sign = (offset, 1) if how is How.OFFSET else (max(16 * scale, _LARGE), -1)
            yield from ([Edit(Action.SCALE, offset=sign * e)] for e in _halvings(offset, 2 * scale))
        case How.TIES:
            yield [Edit(Action.TRUNCATE, pattern=2**64 - 2 ** max(mantissa_bits(dtype) - 2, 1))]
        case How.SOME_ZEROS if not own.is_sorted:
            yield [_overwrite(0, dtype, _SCATTERED), _overwrite(0, dtype, 1, reach=1 / 4)]
        case How.ZEROS if not own.is_sorted:
            yield [_overwrite(0, dtype, 1)]
        case How.INFINITE if is_plain and not own.is_sorted:
            yield [_overwrite(-math.inf, dtype, _SCATTERED)]


def _for_integers(own: Input, how: How) -> Iterator[list[Edit]]:
    dtype, is_signed = own.dtype, own.dtype.startswith("i")
    if own.is_sorted:
        if how is How.REPEATED:  # The last offset may be a count that an argument has too.
            yield [Edit(Action.REPEAT, reach=1 - dtype.size / len(own.extent))]
        elif how is How.NEGATIVE and is_signed and own.starts_over:  # A shift keeps the order.
            yield [Edit(Action.SCALE, offset=-float(own.values.max() // 2 + 1))]
        return
    match how:
        case How.REPEATED if own.only_value is None:
            yield [Edit(Action.REPEAT, pattern=own.extent.start, is_random=True)]
        case How.SOME_ZEROS if own.only_value != 0:
            yield [_overwrite(0, dtype, _SCATTERED if own.values.size > _FEW_INTEGERS else 0.5)]
        case How.LARGE if own.holds_flags:
            yield [_overwrite(1, dtype, 0.5)]
        case _ if own.holds_flags:
            return
        case How.SMALLER:
            yield [Edit(Action.SCALE, 1, jitter=1)]
        case How.LARGER:
            yield [Edit(Action.SCALE, 4, jitter=3)]
        case How.MINUS_ONE:
            yield [_overwrite(-1, dtype, _SCATTERED if own.values.size > _FEW_INTEGERS else 1)]
        case How.NEGATIVE if is_signed:
            yield [Edit(Action.SIGN, 0.5)]
        case How.LARGE if own.values.size > _FEW_INTEGERS:  # A few may count rounds, and never end.
            # They outgrow the next narrower type, and a 32-bit one outgrows a float's precision.
            most = {1: 2**8, 2: 2**16, 4: 2**26, 8: 2**35}[dtype.size] // (1 + is_signed) - 1
            largest = float(abs(own.values).max())
            for each in _halvings(most / largest, 1.5):
                yield [Edit(Action.SCALE, each, jitter=0.01 * each)]


def _varying(own: Input, seed: float) -> Iterator[list[Edit]]:
    """Values of about the recorded kind. `seed` is what zeros become."""
    if not own.dtype.is_float:
        share = 1 if own.values.size <= _FEW_INTEGERS else 0.5
        if own.updates_zeros:
            yield [Edit(Action.SEED, share, pattern=1)]
        return
    seeding = [Edit(Action.SEED, pattern=_bits(seed, own.dtype))]
    seeding = seeding if own.is_updated or own.only_value == 0 else []
    # Arrays get factors that are far apart.
    factor = _LEAST_FACTOR + _FACTOR_RANGE * (own.extent.start // 256 * _GOLDEN_RATIO % 1)
    for first in (seeding, []) if seeding else ([],):
        yield [*first, Edit(Action.SCALE, factor, 0 if own.is_sorted else _JITTER)]
        yield from ([*first, Edit(Action.SCALE, each)] for each in (0.5, 2))


def _clamping(dtype: DType, promises: Sequence[Promise]) -> list[Edit]:
    """A sample need not have an array's extremes, so promised bounds are enforced."""
    least, most = -math.inf, math.inf
    for each in promises:
        step = 2.0 ** -mantissa_bits(dtype) * abs(each.bound) if dtype.is_float else 1
        is_exact = "=" in each.relation and float(each.bound).is_integer()
        inset = 0 if is_exact else step
        if each.relation in ("<", "<=", "=="):
            most = min(most, each.bound - inset)
            least = max(least, -most) if each.claim is Claim.MAGNITUDES else least
        if each.relation in (">", ">=", "==") and each.claim is Claim.VALUES:
            least = max(least, each.bound + inset)
    return [Edit(Action.CLAMP, most, offset=least)] if math.isfinite(min(-least, most)) else []


def _first_that_keeps(
    own: Input, sample: Bytes, ways: Iterable[list[Edit]], promises: Sequence[Promise]
) -> list[Edit]:
    if any(each.claim is Claim.FIXED for each in promises):
        return []
    for edits in ways:
        values = elements_of(edited(sample, own.dtype, edits), own.dtype) if promises else sample
        if all(keeps(each, values) for each in promises):
            return edits + _clamping(own.dtype, promises)
    return []


def varying(own: Input, seed: float, promises: Sequence[Promise]) -> list[Edit]:
    """The edits that every harder problem starts with. Empty if there are none."""
    clamping = _clamping(own.dtype, promises)
    return _first_that_keeps(own, own.sample, (e + clamping for e in _varying(own, seed)), promises)


def kind_for(own: Input, how: How) -> How:
    """A mask gets zeros beside the `-inf` of floats, since a product would not hide those."""
    return How.SOME_ZEROS if how is How.INFINITE and not own.dtype.is_float else how


def harder(
    own: Input, how: How, earlier: Sequence[Edit], promises: Sequence[Promise]
) -> list[Edit]:
    """The edits that follow the `earlier` ones. Empty if the array gets no values of that kind."""
    sample = edited(own.sample, own.dtype, earlier)
    values = values_of(sample, own.dtype)
    if own.dtype.is_float:
        ways = _for_floats(own, how, values[np.isfinite(values)])
    else:
        ways = _for_integers(own, kind_for(own, how))
    return _first_that_keeps(own, sample, ways, promises)
