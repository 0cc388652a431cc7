"""Describes the values of an array for people: their range, and the first that is not finite."""

from dataclasses import dataclass

import numpy as np

from mneme._support.dtypes import DType, elements_of, values_of
from mneme.arguments.description import ArrayInfo
from mneme.arguments.memory import LaunchMemory
from mneme.errors import RecordError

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


def describe_non_finite(memory: LaunchMemory, address: int, seen_as: DType) -> str:
    """Names the element for which `mneme record --on nan` has kept a launch.

    The recorder may have taken the elements for another type than the array is known to have.
    Raises InputError.
    """
    table = memory.table
    rows = np.flatnonzero((table.addresses <= address) & (address < table.addresses + table.sizes))
    if not rows.size:
        raise RecordError(f"{table.path}: lacks the address of the record's NaN; it is damaged")
    array = memory.arrays.at(int(rows[0]), address - int(table.addresses[rows[0]]))
    known = memory.known_type(array)
    for dtype in (known if known and known.is_float else seen_as, seen_as):
        first = (address - array.address) // dtype.size
        size = min(max(dtype.size, seen_as.size), array.size - first * dtype.size)
        values = values_of(table.read(array.row, array.start + first * dtype.size, size), dtype)
        for at in np.flatnonzero(~np.isfinite(values)).tolist():
            what = "a NaN" if np.isnan(values[at]) else "an infinity"
            element = array.element_name(first + at)
            return f"it writes {what} that its inputs did not hold, first to {element} ({dtype})"
    raise RecordError(f"{table.path}: has a number where the record's NaN should be; it is damaged")
