"""Finds the sizes and pointers that a kernel takes from globals, as from a large Kokkos functor.

`mneme run` reads such a *watched* global before each launch. Conditions treat it as one more
argument, which comes after the kernel's own.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mneme._support import cache
from mneme._support.extents import Ints, from_pairs, round_out
from mneme.arguments.footprint import ArrayMap
from mneme.arguments.memory import LaunchMemory
from mneme.arguments.pointers import LARGEST_SEARCHED_GLOBAL
from mneme.binary.elf import is_compilers_own, is_constant_of_compiler, source_name
from mneme.binary.signature.model import POINTER_SIZE
from mneme.model.operands import Part
from mneme.model.problem import Problem
from mneme.planning.values import Value
from mneme.replacement.formula import Span
from mneme.replacement.model import Equals
from mneme.snapshots.byte_set import ByteSet
from mneme.snapshots.pieces import Bytes
from mneme.worker.domain.together import halvings, passing_together

_WORD = 4
#: The bits of a float are hardly ever below this, and a size mostly is.
_SMALL = 2**24
#: They change a number plainly, whether the word is a float or the upper half of a double.
_SOME_FLOAT, _MANTISSA_BIT = 0x3FC1_3FC1, 1 << 19
#: After so many groups of words have been tried, the rest keep their recorded values.
_MOST_GROUPS = 128

#: Whether both kernels are still right after a change to the globals.
IsData: TypeAlias = Callable[[Problem], bool]
_Values: TypeAlias = Callable[[NDArray[np.uint32]], Iterator[NDArray[np.uint32]]]


class Global(NamedTuple):
    """One that the kernel may read."""

    row: int
    symbol: str
    data: Bytes
    #: The offsets of the bytes that it may read, and that the launch does not write.
    inputs: Ints


def read_globals(memory: LaunchMemory, only_read: ByteSet) -> Iterator[Global]:
    """Those with some of these bytes. A larger one than constant memory can hold is an array."""
    table, starts = memory.table, ArrayMap(memory).numbering.starts
    for row, symbol in table.names.items():
        size = int(table.sizes[row])
        is_programs = not is_compilers_own(symbol) and not is_constant_of_compiler(symbol)
        if is_programs and 0 < size <= LARGEST_SEARCHED_GLOBAL:
            positions = starts[row] + np.arange(size)
            inputs = np.flatnonzero(only_read.counts(np.stack([positions, positions + 1], 1)))
            if inputs.size:
                yield Global(row, symbol, memory.read_before(row, 0, size), inputs)


def _flipping(flips: Mapping[int, Bytes]) -> Problem:
    name = cache.digest(*(part for row, bits in flips.items() for part in (row, bits.tobytes())))
    return Problem(flips=flips, name=name)


def _pointers_in(found: Global, argument: int, memory: LaunchMemory) -> Iterator[Value]:
    for each in memory.arrays.pointers:
        if each.holder == found.symbol and each.offset in found.inputs:
            data = found.data[each.offset :][:POINTER_SIZE].tobytes()
            name = source_name(found.symbol) if found.data.size == POINTER_SIZE else each.places[0]
            part, array = (
                Part(argument, each.offset, POINTER_SIZE),
                memory.arrays.at(each.row, each.start),
            )
            yield Value(name, part, data, is_pointer=True, array=array)


def used_pointers(
    found: Global, argument: int, memory: LaunchMemory, is_data: IsData
) -> list[Value]:
    """There are none if the launch is the same with all of them null.

    `argument` is the number that conditions know the global by.
    """
    pointers, bits = list(_pointers_in(found, argument, memory)), np.zeros_like(found.data)
    for each in pointers:
        bits[each.part.offset :][:POINTER_SIZE] = list(each.data)
    return [] if not pointers or is_data(_flipping({found.row: bits})) else pointers


def _smaller(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Subtracts one from each word, except from 0 and from the float -0.0."""
    return np.where(words << 1 != 0, words - 1, words)


def _other_floats(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Adding one to a float's bits would change it by no more than rounding does."""
    return np.where(words == 0, _SOME_FLOAT, np.where(words < _SMALL, words, words ^ _MANTISSA_BIT))


def _other_values(words: NDArray[np.uint32]) -> Iterator[NDArray[np.uint32]]:
    """A word's type is not known, so it is changed as an integer and then as a float.

    Smaller values come first, so that a size shows itself before it can cause a fault.
    """
    is_small = words < _SMALL
    yield _smaller(words)
    yield np.where(is_small, words // 2, words)
    yield words + 1
    yield np.where(is_small, 2 * words + 64, words)
    yield _other_floats(words)


def _switched_values(words: NDArray[np.uint32]) -> Iterator[NDArray[np.uint32]]:
    """Some words change in one way and the rest in another, since one may be a flag for another."""
    ways = _smaller(words), words + 1, _other_floats(words)
    for is_first in halvings(words.size):
        for one, other in itertools.combinations(ways, 2):
            yield np.where(is_first, one, other)


class Words:
    """The 4-byte words of all the globals in one array, since one may be a flag for another."""

    def __init__(self, found: Mapping[int, Global], pointers: Mapping[int, list[Value]]) -> None:
        """The keys of both are the argument numbers that stand for the globals in conditions."""
        self._found, self._starts, self._inputs = found, dict[int, int](), dict[int, Ints]()
        self._values = np.zeros(0, np.uint32)
        for at, each in found.items():
            taken = [own.part.offset // _WORD + half for own in pointers[at] for half in (0, 1)]
            self._starts[at] = self._values.size
            self._inputs[at] = self._starts[at] + np.setdiff1d(each.inputs // _WORD, taken)
            words = np.pad(each.data, (0, -each.data.size % _WORD)).view(np.uint32)
            self._values = np.append(self._values, words)

    def _flips(self, some: Sequence[int], values: NDArray[np.uint32]) -> dict[int, Bytes]:
        flips = np.zeros_like(self._values)
        flips[list(some)] = self._values[list(some)] ^ values
        bits = {
            each.row: flips[self._starts[at] :].view(np.uint8)[: each.data.size]
            for at, each in self._found.items()
        }
        return {row: each for row, each in bits.items() if each.any()}

    def _passing(
        self, numbers: Sequence[int], values_for: _Values, tests: Sequence[IsData]
    ) -> list[int]:
        def are_data(some: Sequence[int]) -> bool:
            tried = (self._flips(some, each) for each in values_for(self._values[list(some)]))
            return all(is_data(_flipping(flips)) for flips in tried if flips for is_data in tests)

        return passing_together(numbers, are_data, _MOST_GROUPS)

    def data(self, is_data: IsData, elsewhere: Sequence[IsData]) -> list[int]:
        """The words that may change: they steer no address, and the candidate follows them.

        `is_data` tests that at the recorded arguments, and each of `elsewhere` at other ones.
        """
        numbers = [
            number
            for own in self._inputs.values()
            for number in self._passing(own.tolist(), _other_values, [is_data])
        ]
        numbers = self._passing(numbers, _switched_values, [is_data])
        return self._passing(numbers, _other_values, elsewhere)

    def conditions(self, argument: int, data: Sequence[int]) -> Iterator[Equals]:
        """On all of one global that is neither a pointer nor `data`."""
        found = self._found[argument]
        fixed = (np.setdiff1d(self._inputs[argument], data) - self._starts[argument]).tolist()
        extents = round_out(from_pairs((int(n) * _WORD, (int(n) + 1) * _WORD) for n in fixed))
        for start, stop in extents.tolist():
            own, name = found.data[start:stop].tobytes(), source_name(found.symbol)
            number = int.from_bytes(own, "little", signed=True)
            value = number if len(own) <= _WORD and abs(number) < _SMALL else "as recorded"
            place = name if len(own) == found.data.size else f"{name}+{start}"
            yield Equals(Span(argument, start, len(own)), f"{place} is {value}", own.hex())
