"""Estimates the footprint where the kernel cannot be traced.

It takes one *part* at a time: an array, or a few of them if there are many.

1. It flips the part's bits, runs the kernel, and flips them back. A byte that then differs from
   the epilogue was written.
2. It overwrites the written bytes, and runs the kernel. A byte counts as an output only if the
   kernel still verifies when that byte is overwritten.
3. It flips the rest of the part. If the kernel verifies, it reads none of that.

Flipped inputs may steer the kernel's writes elsewhere, so step 1 can miss some. The footprint names
each array in which there is a sign of that.
"""

from functools import partial

import numpy as np

from mneme._support import progress
from mneme._support.extents import Extents, overlaps, sizes_of
from mneme.arguments.footprint import Footprint
from mneme.model.problem import TURNS
from mneme.snapshots.byte_set import ByteSet
from mneme.snapshots.pieces import WORD
from mneme.worker.memory.alterations import Pattern
from mneme.worker.reference import Reference, Steps

_MOST_PARTS = 64
_MOST_NARROWINGS = 6
#: Pointers are spared in a part of up to this many bytes. Finding them means reading the part.
_SMALL_PART = 16 << 20
#: A byte that is copied within the part may come back unchanged by chance, but not three times.
_HARSH = [Pattern(seed, is_random=True) for seed in (1, 2, 3)]
#: These turn an index into a neighbouring one, for kernels that fault on anything else.
_GENTLE = [Pattern(bit << 32 | bit) for bit in (1, 2)]
_INDEX_SIZE = 4


class Scrambler:
    def __init__(self, reference: Reference, steps: Steps, within: ByteSet | None = None) -> None:
        """If it is to look only `within` some bytes, it takes all others to be read."""
        self._reference, self._steps, self._within = reference, steps, within
        self._numbering, self._arrays = reference.numbering, reference.arrays
        self._kernel, self._state = reference.kernel, reference.state
        self._nothing = self._numbering.nothing
        # Under a tolerance, poison in the low bytes of a float may pass for an output's.
        self._grain = 4 if any(rule.threshold for rule in self._state.regions.rules) else 1

    def _written_pages(self) -> Extents | None:
        """The positions of the buffers' pages that the kernel writes, if the vendor can tell."""
        launch = self._kernel.launch_inside
        found = self._steps.attempt("pages", lambda: launch(self._reference.space.written_pages))
        return None if found is None else self._numbering.at_addresses(self._state.homes, found)

    def _suspects(self, pages: Extents | None) -> ByteSet:
        """All bytes that the kernel may write."""
        arrays, memory = self._arrays, self._reference.memory
        if pages is None:
            starts = self._numbering.starts
            inputs = [
                arrays.number_at(starts[each.row] + each.start)
                for each in memory.arrays.pointers
                if each.type and each.type.pointee and each.type.pointee.is_const
            ]
            inputs = [n for n in inputs if (e := arrays[n].element) and e.is_const]
            suspects = np.delete(arrays.extents, inputs, axis=0)
        else:
            suspects = np.concatenate(
                [pages, arrays.extents[arrays.rows >= memory.table.first_global]]
            )
        return self._numbering.set_of(suspects) - self._reference.constants()

    def _pointers_in(self, part: ByteSet, extents: Extents) -> ByteSet:
        spans = part.spans(extents)
        if not 0 < sizes_of(spans).sum() <= _SMALL_PART:
            return self._nothing
        found = [self._reference.pointers_in(*span) for span in spans.tolist()]
        return self._numbering.set_of(np.concatenate(found))

    def _written_in(self, part: ByteSet, patterns: list[Pattern]) -> ByteSet:
        written = self._nothing
        for pattern in patterns:
            problem = self._reference.alterer.poisoning(self._nothing, part, [pattern] * len(TURNS))
            self._kernel.launch(0, problem)
            written |= self._reference.differing_bytes(self._state.verify(), within=part)
        return written

    def _narrowed(self, outputs: ByteSet) -> ByteSet:
        """Drops the bytes that come back wrong, until the kernel passes with the rest poisoned."""
        for _ in range(_MOST_NARROWINGS):
            problem, wrong, passed = (
                self._reference.alterer.poisoning(outputs, self._nothing),
                self._nothing,
                True,
            )
            for turn in TURNS if outputs else ():
                self._kernel.launch(turn, problem)
                if not (verdict := self._state.verify()).passed:
                    passed = False
                    wrong |= self._reference.differing_bytes(
                        verdict, within=outputs, only_failed=True
                    )
            if passed:
                return outputs
            if not wrong:
                break
            outputs -= wrong.widened(self._grain)
        return self._nothing

    def _outputs_among(self, name: str, written: ByteSet, changed: ByteSet) -> ByteSet:
        outputs = self._steps.attempt(f"{name} outputs", partial(self._narrowed, written))
        outputs = outputs or self._nothing
        # Poison in updated bytes may have spoilt true outputs. Updated bytes mostly change, so
        # those that kept their values get a second try.
        steady = written - changed.widened(_INDEX_SIZE)
        if steady - outputs and written - steady:
            work = partial(self._narrowed, outputs | steady)
            outputs = self._steps.attempt(f"{name} steady outputs", work) or outputs
        return outputs

    def footprint(self) -> Footprint:
        """Raises TrialError."""
        arrays, steps, pages = self._arrays, self._steps, self._written_pages()
        self._kernel.do_nothing(0)
        written = changed = self._reference.differing_bytes(
            self._state.verify(), self._numbering.everything
        )
        suspects, label = self._suspects(pages) | changed, "part"
        if self._within:
            suspects, label = self._within, "chosen part"
        numbers = np.flatnonzero(suspects.counts(arrays.extents))
        groups = np.array_split(numbers, min(numbers.size, _MOST_PARTS) or 1)
        unread, doubtful = self._nothing, np.zeros(len(arrays.extents), bool)
        for index, group in enumerate(progress.each("scrambling", groups)):
            name, whole = f"{label} {index}", self._numbering.set_of(arrays.extents[group])
            part = whole & suspects
            pointers = self._pointers_in(part, arrays.extents[group])
            found = steps.attempt(name, partial(self._written_in, part - pointers, _HARSH))
            if found is None:
                found = steps.attempt(
                    f"{name} gently", partial(self._written_in, part - pointers, _GENTLE)
                )
                doubtful[group] = found is None or bool(found | (changed & part))
                found = (found or self._nothing).widened(_INDEX_SIZE) & part
            found |= changed & part
            if not found:
                continue
            outputs = self._outputs_among(name, found, changed)
            # Not every byte of an element that is updated need change.
            found |= (found - outputs).widened(_INDEX_SIZE) & part
            rest = whole - found - (found - outputs).widened(WORD) - pointers
            problem = self._reference.alterer.poisoning(outputs, rest)
            is_unread = steps.attempt(f"{name} rest", partial(self._kernel.passes, problem))
            unread |= rest if is_unread else self._nothing
            written, unread = written | found, unread | outputs

        if pages is not None:
            missed = pages[written.counts(pages) == 0]
            doubtful |= overlaps(arrays.extents, missed[np.argsort(missed[:, 0])])
        labels = tuple(arrays[number].label for number in np.flatnonzero(doubtful)[:_MOST_PARTS])
        return Footprint(self._numbering.everything - unread, written, False, labels)
