"""A mismatch as users see it: which arrays differ, by how much, and what would make them pass."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypeAlias

from mneme._support.dtypes import DType
from mneme._support.strict_json import number

#: The contents of a file for `--compare-policy`.
PolicyJson: TypeAlias = dict[str, dict[str, dict[str, str | float]]]
#: "rtol" and "atol" for each float type.
Tolerances: TypeAlias = dict[DType, dict[str, float]]


class Cause(StrEnum):
    """What a difference looks like, where it may be harmless."""

    ROUNDING = "rounding"
    #: It is like the rounding of a narrower type, as with TF32 or a 16-bit accumulator.
    PRECISION = "precision"
    #: It is more than rounding usually explains, but the recorded kernel varies by as much.
    NOISE = "noise"
    #: The array holds the same elements in another order.
    ORDER = "order"
    #: The recorded kernel writes the array and then reads it, and its other results match.
    SCRATCH = "scratch"
    #: The recorded kernel counts in one word of an undeclared array, and its other results match.
    COUNTER = "counter"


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
    #: Whether the rounding of a narrower type would explain it.
    is_imprecise: bool = False
    #: The largest error as a multiple of the recorded kernel's noise. None if that is not known.
    noise_ratio: float | None = None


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

    @property
    def is_rounding(self) -> bool:
        return all(each.is_rounding for each in self.arrays)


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


#: Variation of a larger share of the values than this is no rounding.
WIDEST_NOISE = 0.05
