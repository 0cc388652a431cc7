"""How much error rounding explains.

An element's *noise* is how far the recorded kernel's own result moves there if its inputs move by
one unit in the last place. worker/noise.py measures it. A sum in another order is off by some tens
of times the noise, a product in TF32 by hundreds, and a dropped term by tens of thousands.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mneme._support.dtypes import DType, values_of
from mneme._support.extents import Ints
from mneme.arguments.arrays import Array
from mneme.arguments.memory import LaunchMemory, Typing

Floats: TypeAlias = NDArray[np.float64]
#: The error that rounding explains in some elements of an array, by their ascending indices. None
#: if that cannot be measured.
Allowance: TypeAlias = Callable[[Array, DType, Ints], Floats | None]

_MANTISSA_BITS = {
    DType.F64: 52,
    DType.F32: 23,
    DType.F16: 10,
    DType.BF16: 7,
    DType.F8E4M3: 3,
    DType.F8E5M2: 2,
}
#: By the size of a float: how many times the noise is rounding, and how many times that again is
#: what a narrower type would give. The narrow types get little, because they hold results of
#: arithmetic in a wider type, and so are rounded only once.
_FACTORS = {8: (100, 2.0**34), 4: (100, 2.0**8), 2: (4, 16), 1: (2, 1)}
#: For integers that are worked out from floats.
_FACTOR_OF_INTEGERS = 4

#: A suggested tolerance is up to this many times the largest error.
_SLACK = 4
#: An absolute tolerance does no harm to an element of which it is less than this share.
_HARMLESS_SHARE = 1e-3
#: Small elements are looked for in up to so many blocks of an array, and so many are examined.
_BLOCK_SIZE, _MOST_BLOCKS, _MOST_SMALL = 256 << 10, 128, 2048


def unmeasured(array: Array, dtype: DType, indices: Ints) -> None:
    """Serves as an Allowance where there is no kernel to run."""


def may_hold_integers(array: Array, typing: Typing) -> bool:
    """On harder problems, floats may be so tiny that they look like integers. Only in such an array
    are they taken for that.
    """
    return not typing.is_sure or (typing.is_guessed and array.holds_structures)


def mantissa_bits(dtype: DType) -> int:
    return _MANTISSA_BITS[dtype]


def epsilon(dtype: DType) -> float:
    return 2.0 ** -_MANTISSA_BITS[dtype]


def noise_factor(dtype: DType) -> float:
    """How many times the noise counts as rounding."""
    return _FACTORS[dtype.size][0] if dtype.is_float else _FACTOR_OF_INTEGERS


def lower_precision(dtype: DType) -> float:
    """How many times the error of rounding in this type that in a narrower one may be."""
    return _FACTORS[dtype.size][1]


def own_rounding(dtype: DType) -> float:
    """The largest relative error that is rounding in an element with the least noise."""
    return epsilon(dtype) * noise_factor(dtype)


def least_rtol(dtype: DType) -> float:
    """No suggested rtol is smaller. It admits two units in the last place."""
    return 2 * epsilon(dtype)


def harmless_share(dtype: DType) -> float:
    return max(_HARMLESS_SHARE, least_rtol(dtype))


def _small_elements(memory: LaunchMemory, array: Array, dtype: DType, bound: float) -> Ints:
    """Some of the written elements that are smaller than `bound`, and not zero."""
    written, found = memory.written(array, dtype.size), [np.zeros(0, np.int64)]
    starts = written[::_BLOCK_SIZE]
    for start in starts[:: len(starts) // _MOST_BLOCKS + 1]:
        data = memory.table.read(
            array.row, array.start + start, min(_BLOCK_SIZE, written.stop - start)
        )
        sizes = abs(values_of(data, dtype))
        found.append(start // dtype.size + np.flatnonzero((sizes > 0) & (sizes < bound)))
    indices = np.concatenate(found)
    return indices[:: indices.size // _MOST_SMALL + 1]


def is_harmless(
    memory: LaunchMemory, array: Array, dtype: DType, atol: float, allowance: Allowance
) -> bool:
    """Whether that absolute tolerance excuses little beyond rounding in any of the elements."""
    if not atol:
        return True
    indices = _small_elements(memory, array, dtype, atol / harmless_share(dtype))
    if not indices.size:
        return True
    allowed = allowance(array, dtype, indices)
    return allowed is not None and bool((atol <= _SLACK * allowed).all())
