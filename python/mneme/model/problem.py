"""What a schedule runs on: the recorded memory and arguments, with some changes to them."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from typing import Protocol

from mneme._support.extents import Ints
from mneme._support.text import encode
from mneme.model.finding import Check
from mneme.model.operands import Part
from mneme.model.races import Order
from mneme.records.shape import Shape
from mneme.replacement.formula import Launched
from mneme.snapshots.pieces import Bytes

#: Launches alternate between two *turns*, which fill memory with different patterns. A kernel that
#: happens to write one pattern's value is then caught in the other turn.
TURNS = (0, 1)


class Alteration(Protocol):
    def apply(self, homes: Ints) -> None:
        """`homes` are the addresses of the rows, and never change."""


class How(StrEnum):
    """How an input differs from the record's. report/differences.py has the words for each."""

    # An array has other values of about the recorded kind.
    SCALED = auto()
    VARIED = auto()
    SEEDED = auto()
    # It has harder ones.
    NEGATIVE = auto()
    MIXED = auto()
    LARGE = auto()
    TINY = auto()
    OFFSET = auto()
    FAR_NEGATIVE = auto()
    TIES = auto()
    SOME_ZEROS = auto()
    ZEROS = auto()
    INFINITE = auto()
    REPEATED = auto()
    SMALLER = auto()
    LARGER = auto()
    MINUS_ONE = auto()
    # An argument has another value.
    SET = auto()
    MISALIGNED = auto()
    # The threads run in a forced order.
    ORDERED = auto()


@dataclass(frozen=True)
class InputChange:
    #: The array's place, or the argument's name.
    name: str
    how: How
    #: The one value that a varied array had, a scalar's new value, an alignment or an order.
    value: str = ""


@dataclass(frozen=True, eq=False)
class Problem:
    #: The check that it is for.
    check: Check | None = None
    #: For each turn: what is done before the launch, and what after it.
    before: Sequence[Sequence[Alteration]] = ((),) * len(TURNS)
    after: Sequence[Sequence[Alteration]] = ((),) * len(TURNS)
    #: Shared memory, registers and stacks.
    poisons_private_memory: bool = False
    #: Other values for some parts of the arguments.
    arguments: Mapping[Part, bytes] = field(default_factory=dict)
    #: For some globals, by their rows: the bits that are flipped while the kernel runs.
    flips: Mapping[int, Bytes] = field(default_factory=dict)
    #: The handles that stand for no texture or surface of the record's while the kernel runs.
    displaced: frozenset[int] = frozenset()
    #: What it does to the inputs, for a finding.
    changes: tuple[InputChange, ...] = ()
    #: It says all that it changes, alike in every worker. A problem that has a name is a *harder*
    #: one: a launch that ends a worker on it is known to the next.
    name: str = ""
    #: The shape that the program would give the launch, if that is not the recorded one.
    shape: Shape | None = None
    #: These come last before the launch, and first after it. They move arrays into `room`.
    moves: Sequence[Alteration] = ()
    moves_back: Sequence[Alteration] = ()
    room: range = range(0)
    #: A further change that must make no difference to the recorded kernel.
    scrutiny: "Problem | None" = None
    #: That of the threads. Only a Guard forces it.
    order: Order | None = None

    def __add__(self, more: "Problem") -> "Problem":
        return Problem(
            more.check or self.check,
            [(*one, *other) for one, other in zip(self.before, more.before, strict=True)],
            [(*other, *one) for one, other in zip(self.after, more.after, strict=True)],
            self.poisons_private_memory or more.poisons_private_memory,
            {**self.arguments, **more.arguments},
            {**self.flips, **more.flips},
            self.displaced | more.displaced,
            self.changes + more.changes,
            ", ".join(filter(None, [self.name, more.name])),
            more.shape or self.shape,
            more.moves or self.moves,
            more.moves_back or self.moves_back,
            more.room or self.room,
            more.scrutiny or self.scrutiny,
            more.order or self.order,
        )

    def launched(self, recorded: Launched) -> Launched:
        """Its arguments and the program's shape, as formulas and conditions see them."""
        arguments = dict(recorded.arguments)
        for part, value in self.arguments.items():
            whole = arguments[part.argument]
            arguments[part.argument] = (
                whole[: part.offset] + value + whole[part.offset + part.size :]
            )
        return Launched(arguments, self.shape or recorded.shape)

    @cached_property
    def number(self) -> int:
        """It stands for the name, and is 0 without one."""
        return 1 + zlib.crc32(encode(self.name)) if self.name else 0


AS_RECORDED = Problem()


def forcing(order: Order) -> Problem:
    change = InputChange("", How.ORDERED, order)
    return Problem(Check.RACES, changes=(change,), name=f"in {order} order", order=order)
