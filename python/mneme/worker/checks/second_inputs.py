"""Makes other inputs from the recorded ones, on which a right edit is still right.

Each float array is scaled by a factor a little under 1, which keeps its signs, order, ties and
symmetry. Indices and pointers stay. The recorded inputs hide mistakes where they are zeros or all
alike, so those get values that are not.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mneme._support import cache
from mneme._support.dtypes import DType, format_value, numpy_type, values_of
from mneme._support.extents import Extents, Ints, from_pairs
from mneme.arguments.footprint import Footprint
from mneme.arguments.guess import Words
from mneme.arguments.pointers import parameters_of
from mneme.devices.interface import TASK, Action, Tasks
from mneme.model.finding import Check
from mneme.model.operands import Part
from mneme.model.problem import TURNS, How, InputChange, Problem
from mneme.rules.resolution import typing_under
from mneme.snapshots.byte_set import PAGE_SIZE
from mneme.snapshots.pieces import WORD
from mneme.worker.memory.alterations import Pattern
from mneme.worker.reference import Reference

#: Of more arrays, those of which the kernel reads most are changed.
_MOST_ARRAYS = 256
#: An array of up to this size is scaled as a whole, since an edit may read more of it. In a larger
#: one only the span that is read is, since the rest may be an allocator's whole pool.
_WHOLE_ARRAY = 64 << 20
#: An array is taken to hold one value if this many bytes at each end and in the middle do.
_SAMPLE_SIZE = 4096
_SAMPLED_PAGES = 8
#: Of more zero integers than this only half are seeded, since flags that are all set might turn
#: the kernel off.
_FEW_INTEGERS = 16
_LEAST_FACTOR, _FACTOR_RANGE = 0.75, 0.19
#: In an array of one value, each element's factor is less by a random amount of up to this.
_JITTER = 0.2
_NUDGES = {
    DType.F64: 2.0**-36,
    DType.F32: 2.0**-13,
    DType.F16: 2.0**-9,
    DType.BF16: 2.0**-6,
    DType.F8E4M3: 2.0**-3,
    DType.F8E5M2: 2.0**-2,
}
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class _Recipe:
    #: One factor for all keeps the order among arrays too. With None, each gets its own.
    factor: float | None
    #: Whether zeros and arrays of one value are replaced, in floats and in integers.
    varies_floats: bool
    varies_integers: bool
    #: Whether arrays are changed that only probably hold floats.
    trusts_guesses: bool = False

    def applies_to(self, array: "_Input") -> bool:
        return self.trusts_guesses or array.is_sure or not array.dtype.is_float


#: They are tried in this order, until the recorded kernel is well behaved on one.
_RECIPES = (
    _Recipe(None, True, True, trusts_guesses=True),
    _Recipe(None, True, False),
    _Recipe(0.87, True, True),
    _Recipe(0.87, False, False),
)
_HALVING = _Recipe(0.5, False, False, trusts_guesses=True)


@dataclass(frozen=True)
class _Input:
    """An array that the kernel reads."""

    name: str
    #: The positions to change, as one extent.
    extent: Extents
    dtype: DType
    is_sure: bool
    #: If it holds only one value, that value's bits.
    only_value: int | None
    #: Whether the kernel updates zeros in it. Of integers, it must update nothing else.
    has_zeros_to_seed: bool
    #: What its zeros become.
    seed: Pattern


def _factor(number: int) -> float:
    """Neighbouring numbers get factors that are far apart."""
    return _LEAST_FACTOR + _FACTOR_RANGE * ((number + 1) * _GOLDEN_RATIO % 1)


class SecondInputs:
    def __init__(self, reference: Reference, footprint: Footprint) -> None:
        self._reference, self._footprint = reference, footprint
        self._arrays, self._memory = reference.arrays, reference.memory

    def _words_at(self, start: int, stop: int) -> Words:
        """Some of an input's words that are not zero. What follows it in a pool may be anything."""
        start += -start % WORD
        stop = min(stop - stop % WORD, start + _SAMPLE_SIZE)
        words = (
            self._arrays.read_before(start, stop).view(np.uint64)
            if start < stop
            else np.zeros(0, np.uint64)
        )
        return words.compress(words != 0)

    def _only_value(self, start: int, stop: int, size: int) -> int | None:
        """The bits of the one value that an array seems to hold. Zeros may follow, as padding."""
        length = min(_SAMPLE_SIZE, stop - start)
        starts = start, start + (stop - start - length) // 2 // size * size, stop - length
        samples = [self._arrays.read_before(at, at + length) for at in starts]
        elements = np.concatenate(samples).view(f"u{size}")
        return int(elements[0]) if ((elements == elements[0]) | (elements == 0)).all() else None

    def _updates_only_zeros(self, start: int, stop: int) -> bool:
        pages = range(start // PAGE_SIZE, (stop - 1) // PAGE_SIZE + 1)
        for page in pages[:: -(-len(pages) // _SAMPLED_PAGES)]:
            first, end = max(start, page * PAGE_SIZE), min(stop, (page + 1) * PAGE_SIZE)
            is_updated = self._footprint.updated.flags(page)[first % PAGE_SIZE :][: end - first]
            if self._arrays.read_before(first, end)[is_updated].any():
                return False
        return True

    def _input(self, number: int, read: list[int], updated: list[int]) -> _Input | None:
        """`read` and `updated` are the spans of those bytes in the array."""
        array, (first, end) = self._arrays[number], self._arrays.extents[number].tolist()
        typing = typing_under(self._reference.policy, self._memory, array)
        if not (typing.is_sure and typing.dtype.is_float) and typing.is_guessed:
            typing = self._memory.guess_from(array, self._words_at(*read)) or typing
        dtype, size = typing.dtype, typing.dtype.size
        start, stop = read[0] - read[0] % size, min(read[1] + -read[1] % size, end - end % size)
        if first % size or start >= stop:
            return None
        if (
            typing.is_guessed
            and self._reference.pointers_in(start, min(stop, start + _SAMPLE_SIZE)).size
        ):
            return None
        extent = (first, end - end % size) if array.size <= _WHOLE_ARRAY else (start, stop)
        is_updated, seed = updated[0] < updated[1], 1.0
        if dtype.is_float:
            # The sum of a tiny result and a large seed would be judged by a tolerance for neither.
            seed = (self._memory.magnitudes(array, dtype)[0] if is_updated else 0) or seed
        elif not (
            # A lock, or a count of finished blocks, is zero again afterwards. It must start so.
            is_updated and self._memory.changed(array) and self._updates_only_zeros(*updated)
        ):
            return None
        bits = int.from_bytes(np.array(seed).astype(numpy_type(dtype)).tobytes(), "little")
        only_value = self._only_value(start, stop, size) if dtype.is_float else None
        extents = from_pairs([extent])
        is_sparse = not dtype.is_float and updated[1] - updated[0] > _FEW_INTEGERS * size
        pattern = Pattern(bits, is_random=is_sparse)
        return _Input(array.label, extents, dtype, typing.is_sure, only_value, is_updated, pattern)

    @cached_property
    def _bytes_read(self) -> Ints:
        """Of each array."""
        arrays, footprint = self._arrays, self._footprint
        sizes = footprint.read.counts(arrays.extents)
        # An edit may fold a table that nothing writes into its code, or hold it in another form.
        is_table = np.isin(arrays.rows, list(self._reference.state.pristine_rows))
        sizes[is_table & (footprint.written.counts(arrays.extents) == 0)] = 0
        return sizes

    @cached_property
    def _inputs(self) -> list[_Input]:
        arrays, footprint = self._arrays, self._footprint
        numbers = arrays.largest(self._bytes_read, _MOST_ARRAYS)
        spans = (
            each.spans(arrays.extents[numbers]).tolist()
            for each in (footprint.read, footprint.updated)
        )
        return list(filter(None, map(self._input, numbers, *spans)))

    @cached_property
    def changes_every_array(self) -> bool:
        changed = sum(each.dtype.is_float for each in self._inputs)
        return changed == np.count_nonzero(self._bytes_read)

    def _arguments(self, recipe: _Recipe) -> dict[Part, bytes]:
        """Other values for the floats that the program itself changes from launch to launch."""
        arguments = self._memory.table.arguments
        changed = {}
        for at, parameter in enumerate(parameters_of(self._memory.signature, arguments)):
            dtype = parameter.type and parameter.type.dtype
            is_float = dtype in (DType.F32, DType.F64) and dtype.size == len(arguments[at])
            if dtype and is_float and at in self._reference.launch.changes.arguments:
                value = np.frombuffer(arguments[at], numpy_type(dtype))
                factor = value.dtype.type(recipe.factor or _factor(-2 - at))
                changed[Part(at, 0, dtype.size)] = (value * factor).tobytes()
        return changed

    def _tasks(self, recipe: _Recipe) -> tuple[list[Tasks], list[Tasks]]:
        """Those that seed, and those that scale."""
        tasks, everything = self._reference.alterer.tasks, self._reference.numbering.everything
        seeds, scalings = [], []
        for number, each in enumerate(self._inputs):
            is_float = each.dtype.is_float
            if not recipe.applies_to(each):
                continue
            varies = recipe.varies_floats if is_float else recipe.varies_integers
            if varies and (each.has_zeros_to_seed or each.only_value == 0):
                zeros = self._footprint.updated if each.has_zeros_to_seed else everything
                seeds.append(
                    tasks(Action.SEED, zeros, each.seed, within=each.extent, dtype=each.dtype)
                )
            if is_float:
                scaling = tasks(Action.SCALE, everything, within=each.extent, dtype=each.dtype)
                scaling["factor"] = recipe.factor or _factor(number)
                scaling["jitter"] = _JITTER if varies and each.only_value is not None else 0
                scalings.append(scaling)
        return seeds, scalings

    def _changes(self, recipe: _Recipe) -> Iterator[InputChange]:
        for each in filter(recipe.applies_to, self._inputs):
            varies = recipe.varies_floats if each.dtype.is_float else recipe.varies_integers
            if (
                varies
                and each.has_zeros_to_seed
                and (each.only_value == 0 or not each.dtype.is_float)
            ):
                yield InputChange(each.name, How.SEEDED)
            elif varies and each.only_value is not None:
                bits = np.frombuffer(each.only_value.to_bytes(each.dtype.size, "little"), np.uint8)
                value = format_value(float(values_of(bits, each.dtype)[0]), each.dtype)
                yield InputChange(each.name, How.VARIED, value)
            elif each.dtype.is_float:
                yield InputChange(each.name, How.SCALED)
        parameters = parameters_of(self._memory.signature, self._memory.table.arguments)
        for part in self._arguments(recipe):
            yield InputChange(parameters[part.argument].name, How.SCALED)

    def _problem(self, stages: Iterable[list[Tasks]], recipe: _Recipe) -> Problem:
        before = [list(map(self._reference.alterer.of, stages))] * len(TURNS)
        arguments, changes = self._arguments(recipe), tuple(self._changes(recipe))
        return Problem(Check.INPUTS, before, arguments=arguments, changes=changes)

    def problems(self) -> Iterator[tuple[str, Problem]]:
        """The most telling comes first. There are none if nothing can be changed.

        Each comes with a digest of its changes, which depend on the types that the user gives.
        """
        seen = set()
        for recipe in _RECIPES:
            stages = self._tasks(recipe)
            tasks = np.concatenate([np.zeros(0, TASK), *stages[0], *stages[1]])
            tasks["mask"] = 0  # It is an address in this worker.
            arguments = self._arguments(recipe)
            if (key := tasks.tobytes()) not in seen and (key or arguments):
                seen.add(key)
                yield cache.digest(key, arguments), self._problem(stages, recipe)

    def nudged(self, dtype: DType, count: int) -> tuple[list[Problem], float]:
        """Inputs whose floats are each smaller by a random share; and the largest such share.

        The share is tiny, but spans several steps of every input's type and of `dtype`.
        """
        floats = [each for each in self._inputs if each.dtype.is_float and each.is_sure]
        share = max(_NUDGES[each] for each in (dtype, *(each.dtype for each in floats)))
        alterer, everything, problems = (
            self._reference.alterer,
            self._reference.numbering.everything,
            [],
        )
        for number in range(count if floats else 0):
            seed = Pattern(number << 48)
            tasks = [
                alterer.tasks(Action.SCALE, everything, seed, within=each.extent, dtype=each.dtype)
                for each in floats
            ]
            for each in tasks:
                each["factor"], each["jitter"] = 1, share
            problems.append(Problem(Check.INPUTS, [[alterer.of(tasks)]] * len(TURNS)))
        return problems, share

    def halved(self) -> Problem:
        """Floats at half their values. Sums that were exact on the recorded inputs still are."""
        return self._problem(self._tasks(_HALVING), _HALVING)
