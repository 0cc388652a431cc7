"""A launch's memory as arrays: what each holds, and which part of it the launch writes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mneme._support.dtypes import DType, dtype_named, elements_of, numpy_type, values_of, viewed_as
from mneme._support.extents import Extents, extents_of, from_pairs, round_out, sizes_of
from mneme.arguments.arrays import Array, Arrays, unknown_place
from mneme.arguments.gemm import Gemm, Matrix, find_gemm
from mneme.arguments.guess import Hints, Words, guess_type, is_ordinary
from mneme.arguments.pointers import Pointer
from mneme.binary.signature.model import Signature
from mneme.errors import InputError
from mneme.snapshots.pieces import NO_PIECES, WORD, Bytes, Pieces, cut_up
from mneme.snapshots.table import BufferTable

#: Gives bytes by their row, their offset in it and their number.
Reader: TypeAlias = Callable[[int, int, int], Bytes]

_BLOCK_SIZE = 64 << 10
#: A sample has up to this many words from each of so many blocks.
_SAMPLED_WORDS, _SAMPLED_BLOCKS = 1024, 16
#: Of an array that is not written, only the start is sampled, since unrelated data may follow it.
_SAMPLED_INPUT_WORDS = 256


@dataclass(frozen=True)
class Typing:
    #: U8 if nothing at all is known.
    dtype: DType
    is_guessed: bool = False
    #: False if the evidence is too weak for a tolerance.
    is_sure: bool = True
    #: The values fit both f16 and bf16.
    either_half: bool = False

    @property
    def possible_types(self) -> tuple[DType, ...]:
        return (DType.F16, DType.BF16) if self.either_half else (self.dtype,)


class LaunchMemory:
    """It reads bytes only when they are needed, so any method may raise SnapshotError."""

    def __init__(
        self,
        signature: Signature,
        before: BufferTable | None,
        after: BufferTable | None,
        outputs: Pieces = NO_PIECES,
    ) -> None:
        """One of the snapshots may be missing.

        `outputs` are bytes that the launch is known to write, although it may not change them.
        """
        table = before if after is None else after
        assert table is not None
        self.signature, self.before, self.after, self.outputs = signature, before, after, outputs
        #: Rows are numbered as in this one.
        self.table = table
        self.arrays = Arrays(signature, table if before is None else before, table)
        self.arrays.other_names = lambda: self.gemm.pointers if self.gemm else {}
        self._changed: dict[Array, range] = {}
        self._guesses: dict[Array, Typing] = {}

    def with_outputs(self, more: Pieces) -> "LaunchMemory":
        return LaunchMemory(self.signature, self.before, self.after, self.outputs + more)

    @cached_property
    def _rows_before(self) -> NDArray[np.int64]:
        assert self.before is not None
        return self.table.counterparts_in(self.before)

    def read_before(self, row: int, offset: int, size: int) -> Bytes:
        assert self.before is not None
        return self.before.read(int(self._rows_before[row]), offset, size)

    @cached_property
    def _changes(self) -> Pieces:
        """No other bytes differ between the snapshots. Without a prologue, any may."""
        if self.after is None:
            return NO_PIECES
        if self.before is None:
            return cut_up(self.table.sizes, int(self.table.sizes.max(initial=1)))
        return self.after.changes_from(self.before)

    @cached_property
    def _sorted_outputs(self) -> Pieces:
        return self.outputs[np.argsort(self.outputs.owners, kind="stable")]

    @property
    def rows_maybe_written(self) -> list[int]:
        return sorted({*self._changes.owners.tolist(), *self.outputs.owners.tolist()})

    def _blocks(self, pieces: Pieces, array: Array) -> Extents:
        """The pieces within the array, as ascending blocks of offsets from its start."""
        own = pieces[slice(*np.searchsorted(pieces.owners, [array.row, array.row + 1]))]
        if not own:
            return from_pairs([])
        extents = np.clip(extents_of(own.offsets, own.sizes) - array.start, 0, array.size)
        extents = round_out(extents[sizes_of(extents) > 0])
        blocks = cut_up(sizes_of(extents), _BLOCK_SIZE)
        return extents_of(blocks.addresses(extents[:, 0]), blocks.sizes)

    def _changed_offsets(self, array: Array, blocks: Extents) -> Iterator[NDArray[np.intp]]:
        for start, stop in blocks.tolist():
            where = array.row, array.start + start, stop - start
            differing = np.flatnonzero(self.read_before(*where) != self.table.read(*where))
            if differing.size:
                yield start + differing

    def changed(self, array: Array) -> range:
        """From the first byte that the launch changed to the last, as offsets in the array.

        Without a prologue that is all of the array, unless it is declared const.
        """
        if self.before is None:
            return range(0 if array.element and array.element.is_const else array.size)
        if array not in self._changed:
            is_small = array.size <= _BLOCK_SIZE
            blocks = (
                from_pairs([(0, array.size)]) if is_small else self._blocks(self._changes, array)
            )
            self._changed[array] = range(0)
            if (first := next(self._changed_offsets(array, blocks), None)) is not None:
                last = (
                    next(self._changed_offsets(array, blocks[::-1])) if blocks[1:].size else first
                )
                self._changed[array] = range(int(first[0]), int(last[-1]) + 1)
        return self._changed[array]

    def written(self, array: Array, element_size: int = 1) -> range:
        """As `changed`, with the known outputs, and widened to whole elements."""
        ends = self._blocks(self._sorted_outputs, array).ravel().tolist() if self.outputs else []
        if changed := self.changed(array):
            ends += [changed.start, changed.stop]
        start, stop = min(ends, default=0), max(ends, default=0)
        return range(start - start % element_size, min(stop + -stop % element_size, array.size))

    def written_arrays(self) -> Iterator[Array]:
        for row in self.rows_maybe_written:
            yield from filter(self.written, self.arrays.in_row(row))

    def _words(self, array: Array, start: int, stop: int) -> Words:
        """The words that are not zero. They count from the array's start, and so fit its type."""
        start, stop = start - start % WORD, min(stop + -stop % WORD, array.size)
        data = np.zeros(stop - start + -stop % WORD, np.uint8)
        data[: stop - start] = self.table.read(array.row, array.start + start, stop - start)
        return (words := data.view(np.uint64)).compress(words != 0)

    def sample(self, array: Array) -> Words:
        """Some of what the launch leaves in the array, from the part that it writes."""
        if not (written := self.written(array)):
            return self._words(array, 0, _BLOCK_SIZE)[:_SAMPLED_INPUT_WORDS]
        if len(written) <= _BLOCK_SIZE:
            return self._words(array, written.start, written.stop)
        both = [self._blocks(each, array) for each in (self._changes, self._sorted_outputs)]
        extents = np.clip(np.concatenate(both), written.start, written.stop)
        extents = round_out(extents[sizes_of(extents) > 0], WORD)
        blocks = cut_up(sizes_of(extents), _BLOCK_SIZE)
        blocks = blocks[:: -(-len(blocks) // _SAMPLED_BLOCKS)]
        parts = []
        for start, stop in extents_of(blocks.addresses(extents[:, 0]), blocks.sizes).tolist():
            words = self._words(array, start, stop)
            most = _SAMPLED_WORDS * _SAMPLED_BLOCKS // len(blocks)
            parts.append(words[:: words.size // most + 1 | 1])
        return np.concatenate(parts)

    def magnitudes(self, array: Array, dtype: DType) -> tuple[float, float]:
        """The median and the largest magnitude in the sample, apart from zeros and non-finites."""
        values = np.sort(abs(values_of(self.sample(array), dtype)))
        values = values[np.isfinite(values) & (values > 0)]
        return (float(values[values.size // 2]), float(values[-1])) if values.size else (0.0, 0.0)

    def known_type(self, array: Array) -> DType | None:
        """From an annotation, or else from a declaration."""
        annotated = self.table.rules[self.table.rule_numbers[array.row]].builtin
        declared = array.element.dtype if array.element else None
        return declared if annotated is DType.U8 else annotated

    def guess_from(self, array: Array, words: Words) -> Typing | None:
        """`words` are a sample of the array, without zeros. None if there are none."""
        widest = next(n for n in (8, 4, 2, 1) if array.address % n == 0 and n <= array.size)
        operands = {each.dtype for each in self.table.context.arrays if each.dtype}
        if not (guess := guess_type(words, widest, Hints(self.signature.mentions, operands))):
            return None
        # A structure that is known to mix types is not all of any one.
        is_mixed = array.element and array.element.size and not array.element.dtype
        return Typing(guess.dtype, True, guess.is_sure and not is_mixed, guess.either_half)

    def _guess(self, array: Array) -> Typing:
        if array not in self._guesses:
            found = self.guess_from(array, self.sample(array))
            self._guesses[array] = found or Typing(DType.U8, is_guessed=True, is_sure=False)
        return self._guesses[array]

    def typing(self, array: Array) -> Typing:
        """The known type, or else a guess from the values."""
        known, element = self.known_type(array), array.element
        if known is None:
            return self._guess(array)
        if not (
            known.is_float and element and element.dtype is known and element.size > known.size
        ):
            return Typing(known)
        # A vector such as float4 may serve to move narrower floats, or hold an index in one part.
        guess = self._guess(array)
        if guess.is_sure and guess.dtype.is_float and guess.dtype.size < known.size:
            return guess
        return Typing(known, self._share_of_odd_values(array, known) > 1 / 8)

    def _share_of_odd_values(self, array: Array, dtype: DType) -> float:
        """Of those in the sample that would be NaN, tiny or huge, as integers are."""
        are_odd = ~is_ordinary(values_of(self.sample(array), dtype), dtype)
        return int(are_odd.sum()) / max(are_odd.size, 1)

    def typing_as(self, array: Array, dtype: DType, *, is_for_all: bool = False) -> Typing:
        """For a type that the user gives. It still counts as a guess if the values deny it.

        A type that `is_for_all` unknown arrays does not apply to one that surely holds integers.
        """
        if not dtype.is_float or dtype is self.known_type(array):
            return Typing(dtype)
        guess = self._guess(array)
        if is_for_all and guess.is_sure and not guess.dtype.is_float:
            return guess
        # In f16, a few results are often subnormal.
        return Typing(dtype, self._share_of_odd_values(array, dtype) > (dtype is DType.F16) / 8)

    def _matrices(self, pointer: Pointer, read: Reader) -> list[Matrix]:
        """One for each type that its elements may have."""
        array = self.arrays.at(pointer.row, pointer.start)
        data, types = read(array.row, array.start, array.size), self.typing(array).possible_types
        floats = (numpy_type(each) for each in types if each.is_float)
        return [Matrix(pointer, viewed_as(data, each)) for each in floats]

    @cached_property
    def gemm(self) -> Gemm | None:
        """None unless it is a library's GEMM, with its matrices in a structure."""
        if not self.signature.may_be_gemm or self.before is None or self.after is None:
            return None
        arguments = self.table.arguments
        own = [p for p in self.arrays.pointers if isinstance(p.holder, int) and not p.is_indirect]
        if all(len(arguments[int(each.holder)]) == WORD or each.type for each in own):
            return None
        by_array = {self.arrays.at(each.row, each.start): each for each in reversed(own)}
        output = max(by_array, key=lambda each: len(self.changed(each)))
        pointer, changed = by_array.pop(output), self.changed(output).stop
        inputs = [
            m
            for a, p in by_array.items()
            if not self.changed(a)
            for m in self._matrices(p, self.read_before)
        ]
        numbers = {
            int(n) for each in arguments for n in np.frombuffer(each, np.int32, len(each) // 4)
        }
        numbers |= {size for each in own if each.tensor_map for size in each.tensor_map.dims}
        results = zip(
            self._matrices(pointer, self.table.read),
            self._matrices(pointer, self.read_before),
            strict=True,
        )
        found = (
            find_gemm(new, old.values, -(-changed // new.values.itemsize), inputs, numbers)
            for new, old in results
        )
        return next(filter(None, found), None)

    def locate(self, place: str) -> tuple[Array, int]:
        """The first array of a place, and the bytes of all of them. Raises InputError.

        An array that was trimmed in the middle ends where the first trimmed part starts.
        """
        arrays = self.arrays.find(place, with_sequels=False)
        if not arrays:
            raise InputError(unknown_place(repr(place), self.arrays.places))
        if (rows := len({each.row for each in arrays})) > 1:
            raise InputError(
                f"{place!r} is the tag or name of {rows} buffers; name one by its pointer"
            )
        return arrays[0], sum(each.size for each in arrays)

    def elements(self, read: Reader, place: str, dtype: DTypeLike | None) -> NDArray[Any]:
        """The array of a place. `dtype` is one of Mneme's names, a numpy type, or None for its own.

        Raises InputError.
        """
        array, size = self.locate(place)
        data = read(array.row, array.start, size)
        try:
            return viewed_as(data, self.typing(array).dtype if dtype is None else dtype)
        except TypeError:
            return elements_of(data, dtype_named(dtype))
