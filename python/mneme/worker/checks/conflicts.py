"""Says where a conflict is, in the record's arrays and in the kernel's source."""

from typing import Any

import numpy as np

from mneme._support.extents import from_pairs
from mneme.binary.elf import function_name
from mneme.model.finding import Check, Failure, Finding
from mneme.model.problem import How, Problem
from mneme.model.races import Cause, Conflict
from mneme.worker.reference import Reference
from mneme.worker.runnable import Runnable


def position_of(reference: Reference, conflict: Conflict, kernel: Runnable) -> int | None:
    """None unless it is on a byte of the record."""
    if conflict.is_shared:
        return None
    byte = from_pairs([(conflict.address, conflict.address + 1)])
    found = reference.numbering.at_addresses(kernel.homes, byte)
    return int(found[0, 0]) if found.size else None


def _place_of(reference: Reference, conflict: Conflict, kernel: Runnable) -> dict[str, Any]:
    """For an access outside the record, the offset is from the nearest allocation's edge."""
    address = conflict.address
    if conflict.is_shared or conflict.cause is Cause.STREAM:
        return {"element": "", "offset": address}
    if conflict.cause is Cause.OUTSIDE:
        rows, starts = reference.numbering.by_address(kernel.homes)
        offsets = np.where(address < rows[:, 0], address - rows[:, 0], address - rows[:, 1])
        nearest = int(abs(offsets + 0.5).argmin())
        offset, (start, stop) = int(offsets[nearest]), rows[nearest].tolist()
        edge = int(starts[nearest]) + (0 if offset < 0 else stop - start - 1)
        array = reference.arrays[reference.arrays.number_at(edge)]
        return {"element": array.label, "offset": offset}
    if (position := position_of(reference, conflict, kernel)) is not None:
        return {"element": reference.arrays.element_at(position), "offset": 0}
    for own in kernel.variables.own() if kernel.variables else ():
        if 0 <= (offset := address - own.address) < own.initial.size:
            return {"element": f"byte {offset:,} of {own.name}", "offset": 0}
    for scratch in kernel.scratch:
        if address in scratch:
            return {"element": f"byte {address - scratch.start:,} of its scratch", "offset": 0}
    is_launcher = kernel.step.is_launcher
    return {"element": "its own memory" if is_launcher else f"{address:#x}", "offset": 0}


def finding_on(
    reference: Reference, conflict: Conflict, kernel: Runnable, problem: Problem
) -> Finding:
    code, offsets = conflict.kernel, [each.offset or 0 for each in conflict.accesses]
    lines = code.lines_at(offsets) if code else {}
    accesses = [
        {
            "deed": each.deed,
            "block": list(each.block),
            "thread": list(each.thread),
            "instruction": each.offset,
            "line": str(lines.get(offset, "")),
        }
        for each, offset in zip(conflict.accesses, offsets, strict=True)
    ]
    failure = Failure.STRAY_ACCESS if conflict.cause is Cause.OUTSIDE else Failure.RACE
    found = failure(
        Check.RACES,
        cause=conflict.cause,
        is_shared=conflict.is_shared,
        accesses=accesses,
        kernel=function_name(code.symbol) if code and kernel.step.chooses_launches else "",
        **_place_of(reference, conflict, kernel),
    )
    changes = [each for each in problem.changes if each.how in (How.SET, How.REPEATED)]
    return found.with_data(when=changes) if changes else found
