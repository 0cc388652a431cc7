"""Decides whether small elements may be excused by an absolute error.

An element that is the difference of much larger terms has the rounding error of those terms. One
that is merely small has not, however large its neighbours are. Only the recorded kernel can tell
the two apart: the first kind moves far more than its own size when the inputs move a little.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mneme._support.dtypes import DType, values_of
from mneme._support.extents import Ints
from mneme.arguments.arrays import Array
from mneme.arguments.memory import LaunchMemory
from mneme.rules.deviation import Deviation, least_rtol, rounding_share
from mneme.snapshots.pieces import Pieces

Floats: TypeAlias = NDArray[np.float64]
#: For some elements of an array, given with their recorded values: about how large the terms are
#: that each is made of. None if that cannot be measured.
TermSizes: TypeAlias = Callable[[Array, DType, Ints, Floats], Floats | None]

#: Random changes to many terms mostly cancel, so their sizes are measured too small.
_UNDERESTIMATE = 8
#: A suggested tolerance is up to this many times the largest error.
_SLACK = 4
#: An absolute tolerance does no harm to an element of which it is less than this share.
_HARMLESS_SHARE = 1e-3
#: Small elements are looked for in up to so many blocks of an array, and so many are examined.
_BLOCK_SIZE, _MOST_BLOCKS, _MOST_SMALL = 256 << 10, 128, 2048


def unmeasured(array: Array, dtype: DType, indices: Ints, values: Floats) -> None:
    """Serves as TermSizes where there is no kernel to run."""


def _recorded(memory: LaunchMemory, array: Array, dtype: DType, indices: Ints) -> Floats:
    sizes, data = np.full_like(indices, dtype.size), np.empty(indices.size * dtype.size, np.uint8)
    pieces = Pieces(np.full_like(indices, array.row), array.start + indices * dtype.size, sizes)
    memory.table.read_into(pieces, np.arange(indices.size) * dtype.size, data)
    return values_of(data, dtype)


def _rounding_errors(
    memory: LaunchMemory, array: Array, dtype: DType, indices: Ints, term_sizes: TermSizes
) -> Floats:
    """The largest that cancellation explains in each of those elements."""
    values = _recorded(memory, array, dtype, indices)
    if (sizes := term_sizes(array, dtype, indices, values)) is None:
        return np.zeros(indices.size)
    # A product of two inputs moves by twice their share, with no cancellation at all.
    return np.asarray(rounding_share(dtype) * _UNDERESTIMATE * np.fmax(sizes - 2 * abs(values), 0))


def with_suspects_cleared(
    memory: LaunchMemory, found: Deviation, term_sizes: TermSizes
) -> Deviation:
    """Leaves those that cancellation does not explain. The largest is then the worst element."""
    if not found.may_be_rounding or not found.suspects:
        return found
    errors = np.array([each.error for each in found.suspects])
    indices = np.array([each.element for each in found.suspects])
    explained = errors <= _rounding_errors(memory, found.array, found.dtype, indices, term_sizes)
    if not (left := tuple(itertools.compress(found.suspects, ~explained))):
        return replace(found, suspects=())
    _, worst, expected, actual = max(left)
    return replace(found, suspects=left, worst=worst, expected=expected, actual=actual)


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
    memory: LaunchMemory, array: Array, dtype: DType, atol: float, term_sizes: TermSizes
) -> bool:
    """Whether that absolute tolerance excuses little beyond rounding in any of the elements."""
    if not atol:
        return True
    indices = _small_elements(memory, array, dtype, atol / harmless_share(dtype))
    if not indices.size:
        return True
    return bool(
        (atol <= _SLACK * _rounding_errors(memory, array, dtype, indices, term_sizes)).all()
    )
