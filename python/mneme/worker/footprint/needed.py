"""Finds the memory that `mneme trim` and `mneme export` must keep.

For trimming that is the footprint, and a little more that keeps the record's places and rules what
they are. Where the kernel cannot be traced, the footprint takes all inputs to be read. Then
experiments find how much of each array's ends the kernel does without.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from mneme._support.extents import Extents, extents_of, from_pairs, round_out, sizes_of
from mneme.arguments.footprint import Footprint
from mneme.model.messages import Needed
from mneme.records.knowledge import Knowledge
from mneme.snapshots.byte_set import PAGE_SIZE, ByteSet
from mneme.snapshots.metadata import Metadata
from mneme.snapshots.pieces import WORD
from mneme.worker.footprint.search import find_footprint, holds
from mneme.worker.reference import Reference, Steps

#: The ends of this many of the largest arrays are tried.
_MOST_ARRAYS = 64
#: Each fault costs a new worker, so the search for one end stops after so many.
_MOST_FAULTS = 4
#: Further pointers are looked for in this many bytes behind a pointer.
_BEHIND_POINTER = 4096


def _unneeded_end(reference: Reference, steps: Steps, edges: range) -> range:
    """The longest part of an array with which the kernel is shown to verify with all bits flipped.

    The part lies between one of `edges` and `edges.stop`, which is either end of the array.
    """

    def part(number: int) -> range:
        return range(*sorted((edges[number], edges.stop)))

    def passes(number: int) -> bool | None:
        own = part(number)
        flipped = reference.numbering.set_of(from_pairs([(own.start, own.stop)]))
        problem = reference.alterer.poisoning(reference.numbering.nothing, flipped)
        name = f"end {own.start} {own.stop}"
        return steps.attempt(name, partial(reference.kernel.passes, problem))

    # It fails from the edge `failing` on, and passes from `passing` on.
    failing, passing, faults = 0, len(edges) - 1, 0
    if not edges or not passes(passing):
        return range(0)
    if not passing or passes(0):
        return part(0)
    while passing - failing > 1 and faults < _MOST_FAULTS:
        outcome = passes(middle := (failing + passing) // 2)
        faults += outcome is None
        failing, passing = (failing, middle) if outcome else (middle, passing)
    return part(passing)


def _set_of(reference: Reference, parts: Iterable[range]) -> ByteSet:
    return reference.numbering.set_of(from_pairs((each.start, each.stop) for each in parts))


def _unneeded_ends(reference: Reference, steps: Steps, written: ByteSet) -> ByteSet:
    arrays = reference.arrays
    starts, stops = written.spans(arrays.extents)[:, 1], arrays.extents[:, 1]
    sizes = (stops - starts) * (arrays.rows < reference.memory.table.first_global)
    numbers = arrays.largest(sizes * (sizes >= PAGE_SIZE), _MOST_ARRAYS)
    ends = (range(starts[number], stops[number], PAGE_SIZE) for number in numbers)
    return _set_of(reference, (_unneeded_end(reference, steps, each) for each in ends))


def _addresses(reference: Reference, positions: Extents) -> Extents:
    """Each extent lies within one row. Those in globals are left out."""
    table = reference.memory.table
    pieces = reference.numbering.pieces_of(positions[sizes_of(positions) > 0])
    pieces = pieces[pieces.owners < table.first_global]
    return round_out(extents_of(pieces.addresses(table.addresses), pieces.sizes))


def _landmarks(reference: Reference) -> Extents:
    """Where pointers lead, annotated buffers, texels, and memory that is mapped twice."""
    table = reference.memory.table
    targets = [table[each.row].address + each.start for each in reference.memory.arrays.pointers]
    has_rule = np.array([rule != Metadata() for rule in table.rules])[table.rule_numbers]
    return np.concatenate(
        [
            from_pairs((address, address + _BEHIND_POINTER) for address in targets),
            extents_of(table.addresses, table.sizes)[has_rule],
            from_pairs(each.extent for each in table.context.textures),
            table.aliases.original_extents,
        ]
    )


def find_needed(reference: Reference, steps: Steps, known: Knowledge) -> Needed:
    """Raises TrialError, after which the worker is unusable."""
    footprint, cells = find_footprint(reference, steps, known), reference.numbering.cells
    touched = footprint.read | footprint.written
    if not footprint.is_traced:
        touched -= _unneeded_ends(reference, steps, footprint.written)
    kept = np.concatenate([_addresses(reference, touched.spans(cells)), _landmarks(reference)])
    outputs = footprint.outputs.spans(cells)
    is_dense = footprint.outputs.counts(cells) == sizes_of(outputs)
    return Needed(round_out(kept), _addresses(reference, outputs[is_dense]))


def smallest_footprint(reference: Reference, steps: Steps, known: Knowledge) -> Footprint:
    """Raises TrialError, after which the worker is unusable."""
    footprint, numbering = find_footprint(reference, steps, known), reference.numbering
    if footprint.is_traced:
        return footprint
    arrays, read, kernel = reference.arrays, footprint.read, reference.kernel
    pages = steps.attempt("touched", partial(kernel.launch_inside, reference.space.touched_pages))
    if pages is not None:
        read &= numbering.set_of(numbering.at_addresses(reference.state.homes, pages)) | (
            numbering.set_of(arrays.extents[arrays.rows >= reference.memory.table.first_global])
        )
    spans = (read - footprint.written - reference.constants()).spans(arrays.extents)
    for start, stop in spans[arrays.largest(sizes_of(spans), _MOST_ARRAYS)].tolist():
        tail = _unneeded_end(reference, steps, range(start, stop, WORD))
        stop = tail.start if tail else stop
        head = _unneeded_end(reference, steps, range(stop - (stop - start) % WORD, start, -WORD))
        read -= _set_of(reference, [head, tail]) - footprint.written
    smaller = replace(footprint, read=read)
    return (
        smaller
        if steps.attempt("proof of smallest", partial(holds, reference, smaller))
        else footprint
    )
