"""A launch's scalar arguments, and the other values that each is tried with."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from mneme._support.dtypes import DType, format_value, largest_float, number_in, numpy_type
from mneme.arguments.description import guessed_scalar
from mneme.model.finding import Check
from mneme.model.operands import Part
from mneme.model.problem import How, InputChange, Problem
from mneme.planning.values import Value, span_of
from mneme.replacement.formula import Read

#: The first tier of a float reaches this many times below and above its value.
_NEAR = 16.3
#: A structure whose members are not known is tried in words of this size.
_WORD = 4
_TILE, _WARP = 128, 32


class Tier(NamedTuple):
    """Far values of a scalar that is data. Each tier stands for more than the one before."""

    #: The gentlest come first, so that a size shows itself before it can cause a fault.
    values: list[float]
    #: The ends of the interval that it stands for. None stands for all values.
    ends: tuple[float, float] | None


def _integer_tiers(value: int, least: int, most: int) -> list[Tier]:
    """The values lie from `least` to `most`."""
    far = most // 2 + 2
    usual = [value - 1, value + 1, 2 * value + 1, 16 * value + 7, value // 2, 0, 1, 2, 3]
    usual += [each for each in (1000, 2**16 + 3, 2**20, 2**24 + 1) if each < far] + [far]
    low, high = min(value - 1, 0) if value < 0 else 0, min(max(value + 1, far), most)
    extremes = [-1, least // 2 - 1, least + 1, most - 1]
    return [
        Tier([each for each in usual if max(low, least) <= each <= high], (max(low, least), high)),
        Tier(
            [each for each in extremes if least <= each <= most],
            None,
        ),
    ]


def _float_tiers(value: float, largest: float) -> list[Tier]:
    size, sign = abs(value), math.copysign(1, value)
    low, high = (size / _NEAR, min(size * _NEAR, largest)) if size else (0, _NEAR)
    near = [0.73 * size, 1.37 * size] if size else [1e-3, 0.37]
    # Kernels often have paths of their own for the round ones.
    near = [each for each in (*near, 1, 2, 0.5, low, high) if low <= each <= high]
    wide = [min(each, largest) for each in (1, 0.37, 1.7e3, 1.3e-3, 1.1e6, 1.3e-6, 0)]
    return [
        Tier([sign * each for each in near], (sign * low, sign * high)),
        Tier([sign * each for each in wide], (sign * 0.0, sign * largest)),
        Tier([-sign * each for each in (high, 1, 0.37)], None),
    ]


@dataclass(frozen=True, eq=False)
class Scalar:
    name: str
    part: Part
    dtype: DType
    data: bytes
    #: It is a word of a structure whose members are not known, and so may be padding.
    is_opaque: bool = False
    is_flag: bool = False

    @cached_property
    def number(self) -> float:
        return number_in(self.data, self.dtype)

    @property
    def read(self) -> Read:
        return Read(span_of(self.part), self.dtype)

    @property
    def may_be_size(self) -> bool:
        return not self.dtype.is_float and self.number > 1

    def fits(self, number: float) -> bool:
        if self.dtype.is_float:
            return abs(number) <= largest_float(self.dtype)
        limits = np.iinfo(numpy_type(self.dtype))
        return number == int(number) and limits.min <= number <= limits.max

    def encode(self, number: float) -> bytes:
        return np.array(number, numpy_type(self.dtype)).tobytes()

    def number_of(self, bits: int) -> float:
        """From as many of the lowest bits as it has."""
        return number_in(bits.to_bytes(8, "little"), self.dtype)

    def show(self, number: float) -> str:
        return format_value(number, self.dtype)

    def others(self, *, are_few: bool = False) -> Sequence[float]:
        """The values at which an edit must be right. Those of a size descend."""
        value = self.number
        if self.is_flag:
            return [int(not value)]
        if self.dtype.is_float:
            return self.tiers[0].values[:3] if self.tiers else []
        if not self.may_be_size:
            return [each for each in (1, 2, 3) if each > value >= 0][:2]
        size, whole = int(value), 3 * int(value) // 4 // _TILE - 1 | 1
        # They leave the remainders 3, 0, 2 and 1 by four, if the size is a multiple of 16.
        found = [size - 1, whole * _TILE, size // 2 + 2, size // 4 - 3, _WARP, 3, 1]
        found = [size - 1, size // 2, size // 4 - 3, 1] if are_few else found
        return sorted({each for each in found if 1 <= each < size}, reverse=True)

    @cached_property
    def tiers(self) -> list[Tier]:
        """Without the recorded value. There are none for a flag, a NaN or an infinity."""
        if self.is_flag or not math.isfinite(self.number):
            return []
        if self.dtype.is_float:
            tiers = _float_tiers(self.number, largest_float(self.dtype))
        else:
            limits = np.iinfo(numpy_type(self.dtype))
            tiers = _integer_tiers(int(self.number), int(limits.min), int(limits.max))
        return [
            Tier([v for v in dict.fromkeys(values) if self.encode(v) != self.data], ends)
            for values, ends in tiers
        ]


#: Other values for some scalars.
Setting: TypeAlias = Mapping[Scalar, float]


def problem_with(setting: Setting) -> Problem:
    items = sorted(setting.items(), key=lambda each: (each[0].part.argument, each[0].part.offset))
    changes = tuple(InputChange(each.name, How.SET, each.show(number)) for each, number in items)
    return Problem(
        Check.SIZES,
        arguments={each.part: each.encode(number) for each, number in items},
        changes=changes,
        name=" ".join(f"{each.name}={each.value}" for each in changes),
    )


def _words_of(value: Value, narrow: Collection[tuple[int, int]]) -> Iterator[Scalar]:
    """A word with a `narrow` member comes as bytes, since the rest of it may be padding."""
    whole, offset = value.part, 0
    mixed = {at - at % _WORD for argument, at in narrow if argument == whole.argument}
    while offset < whole.size:
        start = whole.offset + offset
        is_word = start % _WORD == 0 and offset + _WORD <= whole.size and start not in mixed
        data = value.data[offset:][: _WORD if is_word else 1]
        name, dtype = f"{value.name}+{offset}", guessed_scalar(data).dtype or DType.U8
        part = Part(whole.argument, start, len(data))
        yield Scalar(name, part, dtype, data, is_opaque=True)
        offset += len(data)


def scalars_in(
    value: Value, sizes: Sequence[int], narrow: Collection[tuple[int, int]]
) -> list[Scalar]:
    """Those that may be tried. A null pointer would only cause a fault.

    `narrow` are the recorded program's `narrow_members`.
    """
    is_argument = 1 < value.part.size == sizes[value.part.argument]
    if value.is_null and (is_argument or value.is_pointer):
        return []
    if not value.dtype or (value.is_guessed and not is_argument):
        return list(_words_of(value, narrow))
    # No formula reads a narrow float, so no assumption could name it.
    is_opaque = not isinstance(value.formula, Read)
    return [Scalar(value.name, value.part, value.dtype, value.data, is_opaque, value.is_bool)]
