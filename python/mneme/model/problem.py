"""What a schedule runs on: the recorded memory and arguments, with some changes to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Protocol

from mneme._support.extents import Ints
from mneme.model.finding import Check
from mneme.model.operands import Part
from mneme.snapshots.pieces import Bytes

#: Launches alternate between two *turns*, which fill memory with different patterns. A kernel that
#: happens to write one pattern's value is then caught in the other turn.
TURNS = (0, 1)


class Alteration(Protocol):
    def apply(self, homes: Ints) -> None:
        """`homes` are the addresses of the rows, and never change."""


class How(StrEnum):
    """How an input differs from the record's."""

    #: All of its elements are multiplied by one factor.
    SCALED = auto()
    #: Its elements were all alike, and now differ.
    VARIED = auto()
    #: The kernel updates zeros in it, which start from other values.
    SEEDED = auto()


@dataclass(frozen=True)
class InputChange:
    #: The array's place, or the argument's name.
    name: str
    how: How
    #: The one value that it had, if it is varied.
    recorded: str = ""


@dataclass(frozen=True, eq=False)
class Problem:
    #: The check that it is for.
    check: Check | None = None
    #: For each turn: what is done before the launch, and what after it.
    before: Sequence[Sequence[Alteration]] = ((),) * len(TURNS)
    after: Sequence[Sequence[Alteration]] = ((),) * len(TURNS)
    poisons_shared_memory: bool = False
    #: Other values for some parts of the arguments.
    arguments: Mapping[Part, bytes] = field(default_factory=dict)
    #: For some globals, by their rows: the bits that are flipped while the kernel runs.
    flips: Mapping[int, Bytes] = field(default_factory=dict)
    #: What the alterations do to the inputs, for a finding.
    changes: tuple[InputChange, ...] = ()


AS_RECORDED = Problem()
