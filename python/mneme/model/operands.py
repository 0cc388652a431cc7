"""How a variant's arguments are made from the recorded ones.

The worker makes them anew for each problem, so that an argument which a check changes, or a pointer
to a global that has moved, reaches the variant too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from mneme._support.dtypes import DType, numpy_type
from mneme._support.extents import Ints
from mneme._support.text import counted
from mneme.records.shape import Shape
from mneme.replacement.formula import Formula, value_of
from mneme.replacement.model import MOST_SCRATCH
from mneme.snapshots.pieces import Bytes


class Supplies(NamedTuple):
    arguments: Sequence[Bytes]
    #: Where the kernel has each row of the record.
    homes: Ints
    #: That of the program's launch.
    shape: Shape
    #: Gives the address of that many bytes of the device's memory. It is told if they are zeros.
    allocate: Callable[[int, bool], int]

    def number(self, formula: Formula) -> float:
        """Raises ArithmeticError and ValueError."""
        return value_of(formula, dict(enumerate(map(bytes, self.arguments))), self.shape)


def _pointer(address: int) -> Bytes:
    return np.array([address], np.uint64).view(np.uint8)


@dataclass(frozen=True)
class Part:
    """Some bytes of a recorded argument, or all of them."""

    argument: int
    offset: int
    size: int

    def overlaps(self, other: "Part") -> bool:
        ends = self.offset + self.size, other.offset + other.size
        return self.argument == other.argument and max(self.offset, other.offset) < min(ends)

    def value(self, supplies: Supplies) -> Bytes:
        return supplies.arguments[self.argument][self.offset : self.offset + self.size]


@dataclass(frozen=True)
class Constant:
    data: bytes

    def value(self, supplies: Supplies) -> Bytes:
        return np.frombuffer(self.data, np.uint8)


@dataclass(frozen=True)
class AddressOf:
    row: int
    offset: int
    #: Set if it is the linear memory behind the texture whose handle is there.
    handle: Part | None = None

    def value(self, supplies: Supplies) -> Bytes:
        return _pointer(int(supplies.homes[self.row]) + self.offset)


@dataclass(frozen=True)
class Scratch:
    """A pointer to memory that is no part of the record."""

    size: Formula
    is_zeroed: bool = False

    def value(self, supplies: Supplies) -> Bytes:
        """Raises ArithmeticError and ValueError."""
        if not 0 <= (size := supplies.number(self.size)) <= MOST_SCRATCH:
            raise ValueError(f"its scratch would have {size:,} bytes")
        return _pointer(supplies.allocate(int(size), self.is_zeroed))


@dataclass(frozen=True)
class Computed:
    formula: Formula
    dtype: DType

    def value(self, supplies: Supplies) -> Bytes:
        """Raises ArithmeticError and ValueError."""
        number = supplies.number(self.formula)
        if not self.dtype.is_float:
            limits = np.iinfo(numpy_type(self.dtype))
            if not limits.min <= number <= limits.max:
                raise ValueError(f"{number} does not fit {self.dtype}")
        with np.errstate(over="ignore"):
            return np.array([number], numpy_type(self.dtype)).view(np.uint8)


@dataclass(frozen=True)
class Converted:
    number: "Operand"
    recorded: DType
    wanted: DType

    def convert(self, number: Bytes) -> Bytes:
        return number.view(numpy_type(self.recorded)).astype(numpy_type(self.wanted)).view(np.uint8)

    def value(self, supplies: Supplies) -> Bytes:
        return self.convert(self.number.value(supplies))


@dataclass(frozen=True)
class Joined:
    """A structure with its members in another order."""

    parts: tuple[Part | Constant, ...]

    def value(self, supplies: Supplies) -> Bytes:
        return np.concatenate([each.value(supplies) for each in self.parts])


Operand: TypeAlias = Part | Constant | AddressOf | Scratch | Computed | Converted | Joined


def parts_in(operand: Operand) -> Iterator[Part]:
    match operand:
        case Part():
            yield operand
        case Converted(inner) | AddressOf(handle=Part() as inner):
            yield from parts_in(inner)
        case Joined(parts):
            yield from (each for each in parts if isinstance(each, Part))


def formulas_in(operands: Sequence[Operand] | None) -> list[Formula]:
    sizes = [each.size for each in operands or () if isinstance(each, Scratch)]
    return sizes + [each.formula for each in operands or () if isinstance(each, Computed)]


def keeps_arguments(operands: Sequence[Operand] | None) -> bool:
    """Whether each parameter gets the recorded argument in its own position, or else nothing."""
    return all(
        each.argument == at if isinstance(each, Part) else each == Constant(bytes(8))
        for at, each in enumerate(operands or ())
    )


def size_misfit(sizes: Sequence[int], recorded: Sequence[int]) -> str:
    """How a kernel's parameters differ from the arguments, if they do. A size of 0 is not known."""
    if len(sizes) != len(recorded):
        return f"takes {counted(len(sizes), 'parameter')}, and the record has {len(recorded)}"
    for at, (size, wanted) in enumerate(zip(sizes, recorded, strict=True)):
        if size not in (0, wanted):
            return f"takes {size} bytes as parameter {at}, and the record has {wanted}"
    return ""
