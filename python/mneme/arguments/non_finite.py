"""Names the element for which `mneme record --on nan` has kept a launch."""

import numpy as np

from mneme._support.dtypes import DType, values_of
from mneme.arguments.memory import LaunchMemory
from mneme.errors import RecordError


def describe_non_finite(memory: LaunchMemory, address: int, seen_as: DType) -> str:
    """The recorder may have taken the elements for another type than the array is known to have.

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
