"""Finds the sizes and pointers that a kernel takes from globals, as from a large Kokkos functor.

`mneme run` reads such a *watched* global before each launch. Conditions treat it as one more
argument, which comes after the kernel's own.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mneme._support.extents import Ints, from_pairs, round_out
from mneme.arguments.footprint import ArrayMap, Footprint
from mneme.arguments.memory import LaunchMemory
from mneme.arguments.pointers import LARGEST_SEARCHED_GLOBAL
from mneme.binary.elf import is_compilers_own, is_constant_of_compiler, source_name
from mneme.binary.signature.model import POINTER_SIZE
from mneme.model.operands import Part
from mneme.planning.values import Value
from mneme.replacement.formula import Span
from mneme.replacement.model import Equals
from mneme.snapshots.pieces import Bytes
from mneme.worker.domain.together import halvings, passing_together

_WORD = 4
#: The bits of a float are hardly ever below this, and a size mostly is.
_SMALL = 2**24
#: After so many groups of words have been tried, the rest keep their recorded values.
_MOST_GROUPS = 128

#: Whether both kernels are still right with those bits of that row flipped.
IsData: TypeAlias = Callable[[int, Bytes], bool]
_Values: TypeAlias = Callable[[NDArray[np.uint32]], Iterator[NDArray[np.uint32]]]


class Global(NamedTuple):
    """One that the launch reads."""

    row: int
    symbol: str
    data: Bytes
    #: The offsets of the bytes that the launch reads and does not write.
    inputs: Ints


def read_globals(memory: LaunchMemory, footprint: Footprint) -> Iterator[Global]:
    """A larger one than constant memory can hold is an array of data."""
    table, starts = memory.table, ArrayMap(memory).numbering.starts
    only_read = footprint.read - footprint.written
    for row, symbol in table.names.items():
        size = int(table.sizes[row])
        is_programs = not is_compilers_own(symbol) and not is_constant_of_compiler(symbol)
        if is_programs and 0 < size <= LARGEST_SEARCHED_GLOBAL:
            positions = starts[row] + np.arange(size)
            inputs = np.flatnonzero(only_read.counts(np.stack([positions, positions + 1], 1)))
            if inputs.size:
                yield Global(row, symbol, memory.read_before(row, 0, size), inputs)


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
    return [] if not pointers or is_data(found.row, bits) else pointers


def _smaller(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Subtracts one from each word, except from 0 and from the float -0.0."""
    return np.where(words << 1 != 0, words - 1, words)


def _other_values(words: NDArray[np.uint32]) -> Iterator[NDArray[np.uint32]]:
    """They change a size or an index, but move a float by only its last bit.

    Smaller ones come first, so that a size shows itself before it can cause a fault.
    """
    is_small = words < _SMALL
    yield _smaller(words)
    yield np.where(is_small, words // 2, words)
    yield words + 1
    yield np.where(is_small, 2 * words + 64, words)


def _switched_values(words: NDArray[np.uint32]) -> Iterator[NDArray[np.uint32]]:
    """Some words get smaller while the rest get larger, since one may be a flag for another."""
    for is_smaller in halvings(words.size):
        yield np.where(is_smaller, _smaller(words), words + 1)


def _data_among(numbers: list[int], found: Global, is_data: IsData) -> list[int]:
    """The words that may change: they steer no address, and the candidate follows them."""
    words = np.pad(found.data, (0, -found.data.size % _WORD)).view(np.uint32)

    def are_data(values_for: _Values, some: Sequence[int]) -> bool:
        for values in values_for(own := words[list(some)]):
            flips = np.zeros_like(words)
            flips[list(some)] = own ^ values
            bits = flips.view(np.uint8)[: found.data.size]
            if bits.any() and not is_data(found.row, bits):
                return False
        return True

    for values_for in (_other_values, _switched_values):
        numbers = passing_together(numbers, partial(are_data, values_for), _MOST_GROUPS)
    return numbers


def fixed_words(
    found: Global, argument: int, pointers: list[Value], is_data: IsData
) -> Iterator[Equals]:
    """The conditions on all that is not one of those pointers."""
    taken = [each.part.offset // _WORD + half for each in pointers for half in (0, 1)]
    numbers = np.setdiff1d(found.inputs // _WORD, taken)
    fixed = np.setdiff1d(numbers, _data_among(numbers.tolist(), found, is_data)).tolist()
    for start, stop in round_out(from_pairs((n * _WORD, (n + 1) * _WORD) for n in fixed)).tolist():
        data, name = found.data[start:stop].tobytes(), source_name(found.symbol)
        number = int.from_bytes(data, "little", signed=True)
        value = number if len(data) <= _WORD and abs(number) < _SMALL else "as recorded"
        text = (
            f"{name} is {value}" if len(data) == found.data.size else f"{name}+{start} is {value}"
        )
        yield Equals(Span(argument, start, len(data)), text, data.hex())
