"""A mismatch as users see it: which arrays differ, by how much, and what would make them pass."""

import json
import math
import shlex
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypeAlias

from mneme._support.dtypes import DType, format_value
from mneme._support.strict_json import number
from mneme._support.text import counted

#: The contents of a file for `--compare-policy`.
PolicyJson: TypeAlias = dict[str, dict[str, dict[str, str | float]]]
#: "rtol" and "atol" for each float type.
Tolerances: TypeAlias = dict[DType, dict[str, float]]


class Cause(StrEnum):
    """What a difference looks like, where it may be harmless."""

    ROUNDING = "rounding"
    #: It is more than rounding usually explains, but the recorded kernel varies by as much.
    NOISE = "noise"
    #: The array holds the same elements in another order.
    ORDER = "order"
    #: The recorded kernel writes the array and then reads it, and its other results match.
    SCRATCH = "scratch"


_LOOKS = {
    Cause.ROUNDING: "that looks like rounding",
    Cause.NOISE: "that is more than rounding usually explains, but the launches vary by as much",
    Cause.ORDER: "these are the recorded elements in another order",
    Cause.SCRATCH: "that looks like scratch, since the recorded kernel writes it and then reads it",
}


@dataclass(frozen=True, kw_only=True)
class ArrayMismatch:
    #: The array's place, or else its buffer's label.
    name: str
    dtype: DType
    #: Whether the type comes from the values.
    guessed: bool
    #: The elements from the first that the recorded launch writes to the last. 0 for an input.
    written: int
    #: The elements that differ at all.
    differing: int
    #: Whether that count and the errors are only those of a sample.
    sampled: bool
    #: The indices of the first of them and of the worst, and the two values of the worst.
    first: int
    worst: int
    expected: int | float
    actual: int | float
    max_absolute_error: float
    max_relative_error: float
    #: None for integers.
    max_ulp_error: float | None
    #: None if it looks like a bug.
    cause: Cause | None
    #: Whether rounding in that type is enough to explain it.
    is_rounding: bool
    #: Why the rule that was asked for did not admit it, if one was.
    remark: str = ""
    #: Rounding would explain it if its small elements were differences of larger terms, and there
    #: was no kernel to show whether they are.
    is_doubtful: bool = False

    def describe(self) -> str:
        name = f"({self.name})" if " " in self.name else self.name
        kind = f"{self.dtype} element"
        if self.dtype is DType.U8 and self.guessed:
            kind = "byte"
        count = counted(self.differing, kind)
        if self.sampled:
            count = f"at least {count}"
        elif self.differing <= self.written:
            count = f"{self.differing:,} of {counted(self.written, kind)}"
        expected, actual = (format_value(v, self.dtype) for v in (self.expected, self.actual))
        parts = [
            f"{self.name} differs in {count}"
            + " (the type is a guess)" * (self.guessed and kind != "byte")
            + (f", from index {self.first} on" if self.first != self.worst else ""),
            f"{name}[{self.worst}] is {actual} where {expected} was expected",
        ]
        if self.max_ulp_error is None:
            parts += [f"the largest error is {self.max_absolute_error:,}"] * (self.differing > 1)
        elif math.isfinite(self.max_absolute_error):
            parts.append(
                f"the largest errors are {self.max_absolute_error:.3g} absolute, "
                f"{self.max_relative_error:.3g} relative and {format_count(self.max_ulp_error)} ULP"
            )
        looks = _LOOKS[Cause.ROUNDING] if self.is_rounding else "that is not rounding"
        if self.is_doubtful:
            looks = "that is rounding only if the small elements are differences of larger terms"
        parts += [self.remark, _LOOKS[self.cause] if self.cause else looks]
        return "; ".join(filter(None, parts))


def format_count(count: float) -> str:
    return f"{count:,.0f}" if count < 1e9 else f"{count:.3g}"


@dataclass(frozen=True)
class Mismatch:
    #: Those that look like a bug come first.
    arrays: list[ArrayMismatch]
    #: Words to add to the command, with which this result passes. Empty if there are none.
    options: list[str] = field(default_factory=list)
    #: Entries for a compare policy with which it passes. None if there are none.
    policy: PolicyJson | None = None
    #: Those among the options.
    tolerances: Tolerances = field(default_factory=dict)

    def describe(self, more_faults: int = 0) -> str:
        """`more_faults` are those that are not among the arrays."""
        text = self.arrays[0].describe()
        if others := len(self.arrays) - 1 + more_faults:
            text += f" (and {counted(others, 'more fault' if more_faults else 'more array')})"
        if self.options:
            return f"{text}; it would pass with {shlex.join(self.options)}"
        if self.policy:
            entries = {section: each for section, each in self.policy.items() if each}
            return f"{text}; it would pass with the compare policy {json.dumps(entries)}"
        return text


def mismatch_json(mismatch: Mismatch | None) -> dict[str, Any] | None:
    if mismatch is None:
        return None
    arrays = [
        {
            key: number(value) if isinstance(value, float) else value
            for key, value in vars(each).items()
        }
        for each in mismatch.arrays
    ]
    return vars(mismatch) | {"arrays": arrays}
