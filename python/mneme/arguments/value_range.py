"""Sums up the values of an array, for people."""

from dataclasses import dataclass

import numpy as np

from mneme._support.dtypes import elements_of
from mneme.arguments.description import ArrayInfo
from mneme.arguments.memory import LaunchMemory

#: An array may run to the end of a pool of many GiB, so no more of it than this is read.
_MOST_BYTES = 256 << 20
_BLOCK_SIZE = 4 << 20


@dataclass(frozen=True)
class ValueRange:
    #: The elements that were looked at.
    elements: range
    #: Of the finite values. None if there are none.
    minimum: float | None
    maximum: float | None
    nans: int
    infinities: int


def value_range(memory: LaunchMemory, array: ArrayInfo) -> ValueRange:
    """Of the values after the launch. If it changed the array, only of the part that it changed."""
    table, size = memory.table, array.dtype.size
    starts = table.addresses.view(np.uint64)
    inside = (starts <= array.address) & (array.address - starts < table.sizes.view(np.uint64))
    row = int(inside.argmax())
    elements = (array.written_elements or range(array.count))[: _MOST_BYTES // size]
    elements = range(elements.start, min(elements.stop, array.count))
    ends, nans, infinities = [], 0, 0
    for first in elements[:: _BLOCK_SIZE // size]:
        offset = array.address - table[row].address + first * size
        data = table.read(row, offset, min(_BLOCK_SIZE, (elements.stop - first) * size))
        values = elements_of(data, array.dtype)
        if array.dtype.is_float and not np.isfinite(values).all():
            nans += int(np.isnan(values).sum())
            infinities += int(np.isinf(values).sum())
            values = values[np.isfinite(values)]
        ends += [values.min().item(), values.max().item()] if values.size else []
    return ValueRange(elements, min(ends, default=None), max(ends, default=None), nans, infinities)
