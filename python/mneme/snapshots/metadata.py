"""The rule by which a buffer is verified."""

from dataclasses import dataclass
from enum import StrEnum

from mneme import _core
from mneme._support.dtypes import DType
from mneme._support.text import decode, encode


class ThresholdKind(StrEnum):
    ABSOLUTE = "absolute"
    RELATIVE = "relative"


class Norm(StrEnum):
    NONE = "none"
    L1 = "l1"
    L2 = "l2"
    LINF = "linf"


# The numbers of MnemeMetadata.hpp. They follow the order of DType, and go on from 128 at BF16.
_DTYPE_NUMBERS = dict(zip(DType, [*range(11), 128, 129, 130], strict=True))
_DTYPES = {number: dtype for dtype, number in _DTYPE_NUMBERS.items()}


@dataclass(frozen=True)
class Metadata:
    """The default value compares bytes exactly."""

    builtin: DType = DType.U8
    threshold: float = 0.0
    threshold_kind: ThresholdKind = ThresholdKind.ABSOLUTE
    norm: Norm = Norm.NONE
    tag: str | None = None

    def __post_init__(self) -> None:
        """Accepts the enumerations' strings. Raises ValueError for any other."""
        for name, kind in (("builtin", DType), ("threshold_kind", ThresholdKind), ("norm", Norm)):
            object.__setattr__(self, name, kind(getattr(self, name)))

    @property
    def is_exact(self) -> bool:
        """Whether only identical bytes pass."""
        return self.threshold == 0 and not self.builtin.is_float

    def describe(self) -> str:
        """The rule, without the tag: for example "f32 relative linf <= 1e-06"."""
        if self.is_exact and self.builtin is DType.U8:
            return "exact"
        norm = "" if self.norm is Norm.NONE else f" {self.norm}"
        return f"{self.builtin} {self.threshold_kind}{norm} <= {self.threshold:g}"


def metadata_from_native(native: _core.Metadata) -> Metadata:
    return Metadata(
        _DTYPES[native.builtin],
        native.threshold,
        list(ThresholdKind)[native.threshold_kind],
        list(Norm)[native.norm],
        decode(native.tag) or None,
    )


def native_metadata(rule: Metadata) -> _core.Metadata:
    return _core.Metadata(
        _DTYPE_NUMBERS[rule.builtin],
        rule.threshold,
        list(ThresholdKind).index(rule.threshold_kind),
        list(Norm).index(rule.norm),
        encode(rule.tag or ""),
    )


def native_dtype(dtype: DType) -> int:
    """Its number as a BuiltinDType."""
    return int(_DTYPE_NUMBERS[dtype])
