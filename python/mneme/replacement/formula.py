"""Numbers that are worked out from a launch's arguments and shape.

Replay works them out for each problem, and cpp/recorder/replace/Formula.cpp for each launch.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple, TypeAlias

import msgspec
from msgspec import Meta

from mneme._support.dtypes import DType, number_in
from mneme.binary.signature.model import Stored
from mneme.records.shape import Shape

#: A kernel's parameters take at most 32 KiB on a GPU. A host kernel's are held to this.
MOST_ARGUMENT_BYTES = 1 << 20
#: The components of a shape, as expressions and messages name them.
COMPONENTS = (*(f"{name}Dim.{axis}" for name in ("grid", "block") for axis in "xyz"), "shared_mem")

ArgumentBytes: TypeAlias = Annotated[int, Meta(ge=0, le=MOST_ARGUMENT_BYTES)]
Component: TypeAlias = Annotated[int, Meta(ge=0, lt=len(COMPONENTS))]
#: By their numbers, with the watched globals.
Arguments: TypeAlias = Mapping[int, bytes]


class Span(msgspec.Struct, frozen=True, array_like=True):
    """Some bytes of one of the original kernel's arguments, or of a watched global."""

    argument: ArgumentBytes
    offset: ArgumentBytes
    size: ArgumentBytes

    def of(self, arguments: Arguments) -> bytes:
        return arguments[self.argument][self.offset : self.offset + self.size]

    def word(self, arguments: Arguments) -> int:
        return int.from_bytes(self.of(arguments), "little")


class _Node(Stored, frozen=True, tag=True, tag_field="Node"):
    pass


class Read(_Node, frozen=True):
    """A scalar argument."""

    span: Span
    dtype: DType = msgspec.field(name="DType")


class OfLaunch(_Node, frozen=True):
    """A component of the shape that the program has given the launch."""

    component: Component


class Apply(_Node, frozen=True):
    operation: str
    operands: "tuple[Formula, ...]"


Formula: TypeAlias = int | float | Read | OfLaunch | Apply
#: The formulas of a launch that has the program's own shape.
AS_LAUNCHED: tuple[Formula, ...] = tuple(map(OfLaunch, range(len(COMPONENTS))))


def cdiv(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _power(base: float, exponent: float) -> float:
    """Unlike `**`, it cannot be made to run for hours."""
    power = math.pow(base, exponent)
    are_whole = isinstance(base, int) and isinstance(exponent, int) and exponent >= 0
    return int(power) if are_whole else power


#: In the order of Formula.hpp, each with its number of operands.
OPERATIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "if": (lambda test, then, otherwise: then if test else otherwise, 3),
    "next_power_of_2": (lambda number: 1 << (max(int(number), 1) - 1).bit_length(), 1),
    "+": (operator.add, 2),
    "-": (operator.sub, 2),
    "*": (operator.mul, 2),
    "/": (operator.truediv, 2),
    "//": (operator.floordiv, 2),
    "cdiv": (cdiv, 2),
    "%": (operator.mod, 2),
    "**": (_power, 2),
    "&": (lambda one, other: int(one) & int(other), 2),
    "|": (lambda one, other: int(one) | int(other), 2),
    "min": (min, 2),
    "max": (max, 2),
    "<": (lambda one, other: int(one < other), 2),
    "<=": (lambda one, other: int(one <= other), 2),
    "==": (lambda one, other: int(one == other), 2),
}


def applied(operation: str, *operands: Formula) -> Formula:
    """It is a number if the operands are. Raises ArithmeticError and ValueError."""
    if all(isinstance(each, int | float) for each in operands):
        number: float = OPERATIONS[operation][0](*operands)
        return number
    return Apply(operation, operands)


def components_of(shape: Shape) -> tuple[int, ...]:
    return *shape.grid, *shape.block, shape.shared_mem


def shape_of_components(sizes: list[int]) -> Shape:
    x, y, z, width, height, depth, shared_mem = sizes
    return Shape((x, y, z), (width, height, depth), shared_mem)


def value_of(formula: Formula, arguments: Arguments, shape: Shape) -> float:
    """Raises ArithmeticError and ValueError."""
    match formula:
        case Read(span, dtype):
            return number_in(span.of(arguments), dtype)
        case OfLaunch(component):
            return components_of(shape)[component]
        case Apply("if", (test, then, otherwise)):
            chosen = then if value_of(test, arguments, shape) else otherwise
            return value_of(chosen, arguments, shape)
        case Apply(operation, operands):
            values = (value_of(each, arguments, shape) for each in operands)
            result: float = OPERATIONS[operation][0](*values)
            return result
    return formula


def nodes_in(formula: Formula) -> Iterator[Formula]:
    yield formula
    for each in formula.operands if isinstance(formula, Apply) else ():
        yield from nodes_in(each)


def spans_in(formula: Formula) -> list[Span]:
    return [each.span for each in nodes_in(formula) if isinstance(each, Read)]


def is_constant(formula: Formula) -> bool:
    return isinstance(formula, int | float)


class Launched(NamedTuple):
    """The recorded launch, as formulas see it."""

    arguments: Arguments
    shape: Shape
