"""Finds the scalar arguments that may change without making a verified candidate wrong.

A scalar is *free* if, for smaller and for far larger values of it, the recorded kernel touches the
bytes that it did and the candidate agrees with it. A step counter is such a scalar, and a size is
not. The values come in *tiers*, each of which stands for a wider interval than the one before.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mneme._support.dtypes import DType, format_value, largest_float, numpy_type
from mneme.judge.saving.experiments import Experiments
from mneme.model.messages import Response
from mneme.model.operands import Part
from mneme.planning.saved import span_of
from mneme.replacement.model import Between

#: At most so many scalars are tried one by one. The others keep their recorded values.
_MOST_SCALARS = 32
#: The first tier of a float reaches this many times below and above its value.
_NEAR = 16.3


class Tier(NamedTuple):
    #: The gentlest come first, so that a size shows itself before it can cause a fault.
    values: list[float]
    #: The ends of the interval that it stands for. None stands for all values.
    ends: tuple[float, float] | None


def _integer_tiers(value: int, least: int, most: int, *, is_whole_type: bool) -> list[Tier]:
    """The values lie from `least` to `most`."""
    far = most // 2 + 2
    usual = [value - 1, value + 1, value // 2, 0, 1, 2, 3, 2 * value + 1, 16 * value + 7]
    usual += [each for each in (1000, 2**16 + 3, 2**20) if each < far] + [far]
    low, high = min(value - 1, 0) if value < 0 else 0, min(max(value + 1, far), most)
    extremes = [-1, least // 2 - 1, least + 1, most - 1]
    return [
        Tier([each for each in usual if max(low, least) <= each <= high], (max(low, least), high)),
        Tier(
            [each for each in extremes if least <= each <= most],
            None if is_whole_type else (least, most),
        ),
    ]


def _float_tiers(value: float, largest: float) -> list[Tier]:
    size, sign = abs(value), math.copysign(1, value)
    low, high = (size / _NEAR, min(size * _NEAR, largest)) if size else (0, _NEAR)
    near = [0.73 * size, 1.37 * size] if size else [1e-3, 0.37]
    # Kernels often have paths of their own for the round ones.
    near = [each for each in (*near, 1, 2, 0.5, low, high) if low <= each <= high]
    wide = [min(each, largest) for each in (1, 0, 1.3e-6, 0.37, 1.7e3, 1.1e6)]
    return [
        Tier([sign * each for each in near], (sign * low, sign * high)),
        Tier([sign * each for each in wide], (sign * 0.0, sign * largest)),
        Tier([-sign * each for each in (high, 1, 0.37)], None),
    ]


@dataclass(frozen=True)
class Scalar:
    name: str
    part: Part
    dtype: DType
    data: bytes
    #: It is a word of a structure whose members are not known, and so may be padding.
    is_opaque: bool = False
    #: The least and the most that the candidate's own type for it can hold, if that is narrower.
    bounds: tuple[int, int] | None = None

    @property
    def number(self) -> float:
        element = np.frombuffer(self.data, numpy_type(self.dtype))[0]
        return float(element) if self.dtype.is_float else int(element)

    def encode(self, number: float) -> bytes:
        return np.array(number, numpy_type(self.dtype)).tobytes()

    @cached_property
    def tiers(self) -> list[Tier]:
        """Without the recorded value. There are none for a NaN or an infinity."""
        own = numpy_type(self.dtype)
        if not math.isfinite(self.number):
            return []
        if self.dtype.is_float:
            tiers = _float_tiers(self.number, largest_float(self.dtype))
        else:
            least, most = self.bounds or (int(np.iinfo(own).min), int(np.iinfo(own).max))
            tiers = _integer_tiers(int(self.number), least, most, is_whole_type=not self.bounds)
        return [
            Tier([v for v in dict.fromkeys(values) if self.encode(v) != self.data], ends)
            for values, ends in tiers
        ]

    def between(self, ends: tuple[float, float]) -> Between:
        """Floats of one sign have the order of their bits."""
        least, most = (format_value(each, self.dtype) for each in sorted(ends))
        text = f"{self.name} is from {least} to {most}"
        if not self.dtype.is_float:
            return Between(span_of(self.part), text, *map(int, ends))
        bits = (int.from_bytes(self.encode(each), "little") for each in ends)
        return Between(span_of(self.part), text, *bits)


@dataclass
class Freedom:
    #: The widest tier that each free scalar has passed.
    tiers: dict[Scalar, Tier] = field(default_factory=dict)
    #: Opaque words of which neither kernel takes any notice.
    ignored: list[Scalar] = field(default_factory=list)
    #: Why a scalar is not free, unless it is because it steers the recorded kernel.
    reasons: dict[Scalar, str] = field(default_factory=dict)


def _together(scalars: Iterable[Scalar], number: int) -> dict[Part, bytes]:
    """Each gets another of its first tier's values, in case the candidate confuses two."""
    values = {}
    for at, each in enumerate(scalars):
        own = each.tiers[0].values
        values[each.part] = each.encode(own[(number + at) % len(own)])
    return values


class _Search:
    def __init__(self, experiments: Experiments) -> None:
        self._experiments, self.found = experiments, Freedom()

    def _matches_record(self, values: dict[Part, bytes]) -> bool:
        return self._experiments.probe(values, is_quick=True) is Response.AGREES

    def seems_ignored(self, scalar: Scalar) -> bool:
        nearest = scalar.encode(scalar.tiers[0].values[0])
        return scalar.is_opaque and self._matches_record({scalar.part: nearest})

    def ignored_among(self, words: Sequence[Scalar]) -> Iterator[Scalar]:
        """Padding may be thousands of words, so they are tried in groups."""
        patterns = (0, 1, 0x0101_0101, 0x3F80_0000, 0x7FFF_FFF1, 0xFFFF_FFFF)
        if not words or all(
            self._matches_record({e.part: bits.to_bytes(4, "little")[: e.part.size] for e in words})
            for bits in patterns
        ):
            yield from words
        elif len(words) > 1:
            yield from self.ignored_among(words[: len(words) // 2])
            yield from self.ignored_among(words[len(words) // 2 :])

    def _passes(self, scalar: Scalar, tier: Tier) -> bool:
        for value in tier.values:
            response = self._experiments.probe({scalar.part: scalar.encode(value)})
            if response is Response.DIFFERS:
                shown = format_value(value, scalar.dtype)
                self.found.reasons[scalar] = f"the result differs when it is {shown}"
            elif response is Response.UNSEEN:
                self.found.reasons[scalar] = "other values could not be judged"
            if response is not Response.AGREES:
                return False
        return True

    def widest_tier(self, scalar: Scalar) -> Tier | None:
        passed = None
        for tier in scalar.tiers:
            if not self._passes(scalar, tier):
                break
            passed = tier
        return passed

    def can_join(self, scalars: Sequence[Scalar]) -> bool:
        """One scalar may matter only once another has changed, so they also change together."""
        everything = [*self.found.tiers, *scalars]
        return len(everything) == 1 or all(
            self._experiments.probe(_together(everything, number)) is Response.AGREES
            for number in (0, 1, -1)
        )


def find_freedom(scalars: Sequence[Scalar], experiments: Experiments) -> Freedom:
    """The scalars that are most worth trying come first."""
    search, idle = _Search(experiments), list[Scalar]()
    found, tried = search.found, 0
    for scalar in (each for each in scalars if each.tiers and each.tiers[0].values):
        if search.seems_ignored(scalar):
            idle.append(scalar)
        elif (tried := tried + 1) <= _MOST_SCALARS and (tier := search.widest_tier(scalar)):
            if search.can_join([scalar]):
                found.tiers[scalar] = tier
            else:
                found.reasons[scalar] = "it cannot change together with the other scalars"
    if (ignored := list(search.ignored_among(idle))) and search.can_join(ignored):
        found.ignored = ignored
    return found
