"""The arrays that the recorded kernel reads, and what they hold."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mneme._support.dtypes import DType, elements_of, values_of
from mneme._support.extents import Ints
from mneme.arguments.arrays import Array
from mneme.arguments.footprint import Footprint
from mneme.arguments.guess import Words
from mneme.model.domain import Claim, Promise
from mneme.rules.resolution import typing_under
from mneme.snapshots.byte_set import PAGE_SIZE, ByteSet
from mneme.snapshots.pieces import WORD, Bytes
from mneme.worker.reference import Reference

#: Of more arrays, those of which the kernel reads most are changed.
_MOST_ARRAYS = 256
#: Floats are changed in the whole of an array of up to this size, since an edit may read more of
#: it. In a larger one only the span that is read is, since the rest may be an allocator's pool.
WHOLE_ARRAY = 64 << 20
#: An array is judged by this many bytes at each end and in the middle.
_SAMPLE_SIZE = 4096
_SAMPLED_PAGES = 8
#: If this share of the steps between neighbours go one way, the array or each row is sorted.
_SORTED_SHARE = 0.9
_RELATIONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def keeps(promise: Promise, values: NDArray[Any]) -> bool:
    match promise.claim:
        case Claim.FINITE:
            return bool(np.isfinite(values).all())
        case Claim.UNIQUE:
            return np.unique(values).size == values.size
        case Claim.FIXED:
            return True
    compared = abs(values) if promise.claim is Claim.MAGNITUDES else values
    return bool(_RELATIONS[promise.relation](compared, promise.bound).all())


@dataclass(frozen=True, eq=False)
class Input:
    array: Array
    #: The positions to change.
    extent: range
    dtype: DType
    #: False if the type is a weak guess, or that of only some members of a structure.
    is_sure: bool
    #: Some of what is read, in order, without any zeros that pad the array.
    sample: Bytes
    #: The kernel reads some of its elements, and then writes them.
    is_updated: bool
    #: All of those are zeros.
    updates_zeros: bool
    is_written: bool

    @cached_property
    def values(self) -> NDArray[np.float64]:
        """Those of the sample that are finite."""
        values = values_of(self.sample, self.dtype)
        return values[np.isfinite(values)]

    @property
    def only_value(self) -> float | None:
        return float(self.values[0]) if self.values.size and not np.ptp(self.values) else None

    @cached_property
    def is_sorted(self) -> bool:
        steps = np.diff(self.values)
        rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        return bool(rises + falls > 2 and max(rises, falls) >= _SORTED_SHARE * (rises + falls))

    @property
    def starts_over(self) -> bool:
        """Whether it both rises and falls, as `i % 1000` does, and as offsets never do."""
        steps = np.diff(self.values)
        return bool((steps > 0).any() and (steps < 0).any())

    @property
    def holds_flags(self) -> bool:
        return bool(((self.values == 0) | (self.values == 1)).all())


class InputArrays:
    def __init__(self, reference: Reference, footprint: Footprint) -> None:
        self._reference, self._footprint = reference, footprint
        self._arrays, self._memory = reference.arrays, reference.memory

    def _words_at(self, start: int, stop: int) -> Words:
        """Some of an input's words that are not zero. What follows it in a pool may be anything."""
        start += -start % WORD
        stop = min(stop - stop % WORD, start + _SAMPLE_SIZE)
        if start >= stop:
            return np.zeros(0, np.uint64)
        words = self._arrays.read_before(start, stop).view(np.uint64)
        return words.compress(words != 0)

    def _without_padding(self, start: int, stop: int, size: int) -> int:
        """Without a trace, the zeros at an array's end may be no part of what is read."""
        tail = max(start, stop - PAGE_SIZE)
        if self._footprint.is_traced:
            return stop
        found = np.flatnonzero(self._arrays.read_before(tail, stop))
        return tail + (int(found[-1]) // size + 1) * size if found.size else stop

    def _sample(self, start: int, stop: int, size: int) -> Bytes:
        if stop - start <= 3 * _SAMPLE_SIZE:
            return self._arrays.read_before(start, stop)
        middle = start + (stop - start - _SAMPLE_SIZE) // 2 // size * size
        starts = start, middle, stop - _SAMPLE_SIZE
        return np.concatenate([self._arrays.read_before(at, at + _SAMPLE_SIZE) for at in starts])

    def _members(self, found: ByteSet, start: int, stop: int, step: int = 1) -> Iterator[Bytes]:
        """What the prologue holds at the set's positions in that span, in every so many pages."""
        for page in range(start // PAGE_SIZE, (stop - 1) // PAGE_SIZE + 1, step):
            first, end = max(start, page * PAGE_SIZE), min(stop, (page + 1) * PAGE_SIZE)
            chosen = found.flags(page)[first % PAGE_SIZE :][: end - first]
            yield self._arrays.read_before(first, end)[chosen]

    def _input(self, number: int, read: list[int], updated: list[int]) -> Input | None:
        """`read` and `updated` are the spans of those bytes in the array."""
        array, (first, end) = self._arrays[number], self._arrays.extents[number].tolist()
        typing = typing_under(self._reference.policy, self._memory, array)
        if not (typing.is_sure and typing.dtype.is_float) and typing.is_guessed:
            typing = self._memory.guess_from(array, self._words_at(*read)) or typing
        dtype, size = typing.dtype, typing.dtype.size
        start, stop = read[0] - read[0] % size, min(read[1] + -read[1] % size, end - end % size)
        if first % size or start >= stop:
            return None
        may_hold_pointers = typing.is_guessed or (not dtype.is_float and size in (1, WORD))
        if (
            may_hold_pointers
            and self._reference.pointers_in(start, min(stop, start + _SAMPLE_SIZE)).size
        ):
            return None
        is_updated, step = updated[0] < updated[1], array.size // PAGE_SIZE // _SAMPLED_PAGES + 1
        updates_zeros = is_updated and not any(
            each.any()
            for each in self._members(self._footprint.updated, updated[0], updated[1], step)
        )
        if updates_zeros and not self._memory.changed(array):
            return None  # A lock, or a count of finished blocks, is zero again afterwards.
        used = stop if updates_zeros else self._without_padding(start, stop, size)
        extent = range(start, used)
        if dtype.is_float:
            extent = (
                range(first, end - end % size) if array.size <= WHOLE_ARRAY else range(start, stop)
            )
        is_written = bool(self._footprint.written.counts(self._arrays.extents[[number]])[0])
        sample = self._sample(start, used, size)
        return Input(
            array, extent, dtype, typing.is_sure, sample, is_updated, updates_zeros, is_written
        )

    @cached_property
    def _bytes_read(self) -> Ints:
        """Of each array that may be changed."""
        arrays, footprint = self._arrays, self._footprint
        sizes = footprint.read.counts(arrays.extents)
        # An edit may fold a table that nothing writes into its code, or hold it in another form.
        is_table = np.isin(arrays.rows, list(self._reference.state.pristine_rows))
        sizes[is_table & (footprint.written.counts(arrays.extents) == 0)] = 0
        sizes[self._reference.scratch().counts(arrays.extents) > 0] = 0
        return sizes

    @property
    def count(self) -> int:
        """How many arrays it reads, apart from tables and scratch."""
        return int(np.count_nonzero(self._bytes_read))

    @cached_property
    def all(self) -> list[Input]:
        arrays, footprint = self._arrays, self._footprint
        numbers = arrays.largest(self._bytes_read, _MOST_ARRAYS)
        spans = (
            each.spans(arrays.extents[numbers]).tolist()
            for each in (footprint.read, footprint.updated)
        )
        return list(filter(None, map(self._input, numbers, *spans)))

    def promises_on(self, own: Input, promises: Iterable[Promise]) -> list[Promise]:
        return [each for each in promises if own.array in self._memory.arrays.find(each.place)]

    def is_true(self, promise: Promise) -> bool:
        """Whether it holds for all that the recorded launch reads in that place."""
        for array in self._memory.arrays.find(promise.place):
            known = next((each for each in self.all if each.array == array), None)
            dtype = (known or typing_under(self._reference.policy, self._memory, array)).dtype
            first = int(self._reference.numbering.starts[array.row]) + array.start
            stop = self._without_padding(first, first + array.size, dtype.size)
            read = self._footprint.read.widened(dtype.size)
            pages = (elements_of(each, dtype) for each in self._members(read, first, stop))
            if promise.claim is Claim.UNIQUE:
                return keeps(promise, np.concatenate(list(pages)))
            if not all(keeps(promise, each) for each in pages):
                return False
        return True
