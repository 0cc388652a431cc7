"""Finds the memory that `mneme trim` must keep.

That is the footprint, and a little more that keeps the record's places and rules what they are.
Where the kernel cannot be traced, the footprint takes all inputs to be read. Then experiments find
how much of each array's end the kernel does without.
"""

from functools import partial

import numpy as np

from mneme._support.extents import Extents, extents_of, from_pairs, round_out, sizes_of
from mneme.records.findings import Findings
from mneme.snapshots.byte_set import PAGE_SIZE, ByteSet
from mneme.snapshots.metadata import Metadata
from mneme.trial.messages import Needed
from mneme.worker.footprint.search import find_footprint
from mneme.worker.reference import Reference, Steps

#: The ends of this many of the largest arrays are tried.
_MOST_ARRAYS = 64
#: Further pointers are looked for in this many bytes behind a pointer.
_BEHIND_POINTER = 4096


def _unneeded_end(reference: Reference, steps: Steps, start: int, stop: int) -> int:
    """The lowest position from which on the kernel is shown to verify with all bits flipped."""

    def passes(pages: int) -> bool | None:
        end = reference.numbering.set_of(from_pairs([(start + pages * PAGE_SIZE, stop)]))
        setup = reference.alterer.poisoning(reference.numbering.nothing, end)
        return steps.attempt(f"end {start} {pages}", partial(reference.kernel.passes, setup))

    # It fails from `failing` pages on, and passes from `passing` on.
    failing, passing = 0, (stop - start - 1) // PAGE_SIZE
    if not passes(passing):
        return stop
    if not passing or passes(0):
        return start
    while passing - failing > 1:
        outcome = passes(middle := (failing + passing) // 2)
        # A fault costs a new worker, so only a large gain is worth the risk of another.
        if outcome is None and passing - middle < _MOST_ARRAYS:
            break
        failing, passing = (failing, middle) if outcome else (middle, passing)
    return start + passing * PAGE_SIZE


def _unneeded_ends(reference: Reference, steps: Steps, written: ByteSet) -> ByteSet:
    arrays = reference.arrays
    starts, stops = written.spans(arrays.extents)[:, 1], arrays.extents[:, 1]
    sizes = (stops - starts) * (arrays.rows < reference.memory.table.first_global)
    numbers = arrays.largest(sizes * (sizes >= PAGE_SIZE), _MOST_ARRAYS)
    ends = [(int(starts[number]), int(stops[number])) for number in numbers]
    found = from_pairs((_unneeded_end(reference, steps, *each), each[1]) for each in ends)
    return reference.numbering.set_of(found)


def _addresses(reference: Reference, positions: Extents) -> Extents:
    """Each extent lies within one row. Those in globals are left out."""
    table = reference.memory.table
    pieces = reference.numbering.pieces_of(positions[sizes_of(positions) > 0])
    pieces = pieces[pieces.owners < table.first_global]
    return round_out(extents_of(pieces.addresses(table.addresses), pieces.sizes))


def _landmarks(reference: Reference) -> Extents:
    """Where pointers lead, annotated buffers, and memory that is mapped twice."""
    table = reference.memory.table
    targets = [table[each.row].address + each.start for each in reference.memory.arrays.pointers]
    has_rule = np.array([rule != Metadata() for rule in table.rules])[table.rule_numbers]
    return np.concatenate(
        [
            from_pairs((address, address + _BEHIND_POINTER) for address in targets),
            extents_of(table.addresses, table.sizes)[has_rule],
            table.aliases.original_extents,
        ]
    )


def find_needed(reference: Reference, steps: Steps, known: Findings) -> Needed:
    """Raises TrialError, after which the worker is unusable."""
    footprint, cells = find_footprint(reference, steps, known), reference.numbering.cells
    touched = footprint.read | footprint.written
    if not footprint.is_traced:
        touched -= _unneeded_ends(reference, steps, footprint.written)
    kept = np.concatenate([_addresses(reference, touched.spans(cells)), _landmarks(reference)])
    outputs = footprint.outputs.spans(cells)
    is_dense = footprint.outputs.counts(cells) == sizes_of(outputs)
    return Needed(round_out(kept), _addresses(reference, outputs[is_dense]))
