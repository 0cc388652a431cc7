"""The launches for which a verdict holds, and what a candidate may take for granted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from mneme.model.operands import Part
from mneme.replacement.formula import Component
from mneme.replacement.model import Condition, Dropped, FreeScalar, Watched, WatchedTexture

#: A bound beyond this is only that of its type.
_ENDLESS = 1e38


class Claim(Enum):
    FINITE = auto()
    UNIQUE = auto()
    FIXED = auto()
    #: Each element, or else its magnitude, compares with a number.
    VALUES = auto()
    MAGNITUDES = auto()


@dataclass(frozen=True)
class Promise:
    """An assumption about an array's contents."""

    #: As `--assume` takes it.
    text: str
    place: str
    claim: Claim
    #: Such as "<=", with the element on its left.
    relation: str = ""
    bound: float = 0


class Stance(Enum):
    """What it means if a candidate differs from the recorded kernel at other arguments."""

    #: It has other parameters or a launch in numbers, so its domain is only narrower.
    NARROWS = auto()
    #: It is wrong, unless it only faults on a pointer that is less aligned.
    REFUSES = auto()
    #: It has taken the recorded kernel's place in a build, so it is wrong in any case.
    KEEPS_ALL = auto()


@dataclass(frozen=True)
class Premises:
    """No problem that breaks them is tried."""

    conditions: tuple[Condition, ...] = ()
    promises: tuple[Promise, ...] = ()
    stance: Stance = Stance.NARROWS


@dataclass(frozen=True)
class Interval:
    """The values of one scalar. An end is None if there is none."""

    least: float | None = None
    most: float | None = None
    multiple_of: int = 1

    def conditions_on(self, name: str) -> list[str]:
        """Its range, and then its divisor, if it has them."""
        if self.least is None or self.most is None:
            return []
        least, most = (
            f"{e:g}" if isinstance(e, float) else str(e) for e in (self.least, self.most)
        )
        if not self.least < self.most:
            return [f"{name} is {least}"]
        text = f"{least} <= {name} <= {most}"
        if max(self.most, -self.least) > _ENDLESS:
            text = f"{name} >= {least}" if self.most > _ENDLESS else f"{name} <= {most}"
        return [text, f"{name} % {self.multiple_of} == 0"] if self.multiple_of > 1 else [text]


@dataclass(frozen=True)
class Domain:
    """The launches for which a verdict holds. It is evidence, and no proof."""

    #: All of it in words, except for `launch`.
    text: str = ""
    #: By their names.
    scalars: dict[str, Interval] = field(default_factory=dict)
    #: Further conditions on the arguments, such as "cols == stride".
    relations: list[str] = field(default_factory=list)
    #: The least alignment of each pointer, in bytes.
    alignments: dict[str, int] = field(default_factory=dict)
    #: The pointers whose arrays must not overlap.
    apart: list[str] = field(default_factory=list)
    #: Conditions on the program's launch. Whatever they do not name is as recorded.
    launch: list[str] = field(default_factory=list)
    #: What the user has said of the arrays' contents.
    assumptions: list[str] = field(default_factory=list)
    #: There are arguments or globals that were not tried, and so must be as recorded.
    has_untried: bool = False


@dataclass(frozen=True)
class Admission:
    """A domain as `mneme run` tests it. The fields are those of a replacement's Original."""

    conditions: tuple[Condition, ...]
    free: tuple[FreeScalar, ...]
    watched: tuple[Watched, ...]
    varying: tuple[Component, ...]
    #: Of a sequence: the arrays that the program must free; and for each stale copy of a pointer
    #: that the candidate takes, the pointer that a step uses.
    dropped: tuple[Dropped, ...] = ()
    twins: Mapping[Part, Part] = field(default_factory=dict)
    #: Why no condition can keep it within its domain. Empty if they do.
    obstacle: str = ""
    textures: tuple[WatchedTexture, ...] = ()
