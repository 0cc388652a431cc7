"""What a device shows of a kernel's threads, for the check `races`."""

from collections.abc import Iterable, Sequence
from enum import StrEnum, auto
from pathlib import PurePath
from typing import NamedTuple, Protocol

from mneme._support.extents import Extents, from_pairs

_NOWHERE = from_pairs([])


class Order(StrEnum):
    """One that is forced on threads and blocks. report/races.py has the words for each."""

    RISING = auto()
    FALLING = auto()
    SHUFFLED = auto()
    #: For a function: the caller's stream is still at work on its inputs.
    CALLER_LATE = auto()


class Cause(StrEnum):
    #: Nothing orders two lanes of a warp, two warps of a block, or two blocks.
    LANES = auto()
    WARPS = auto()
    BLOCKS = auto()
    #: One thread signals to another, with no fence before that.
    FENCE = auto()
    #: An atomic is one only within its block.
    SCOPE = auto()
    #: One access is outside the kernel's memory, or before its wait for its producer.
    OUTSIDE = auto()
    EARLY = auto()
    #: The caller's stream does not wait for a function's kernel.
    STREAM = auto()


class Access(NamedTuple):
    #: "read", "write", or "update" for an atomic.
    deed: str
    #: The rest are empty where the device does not show them.
    block: tuple[int, ...] = ()
    thread: tuple[int, ...] = ()
    #: That of its instruction, in the kernel's code.
    offset: int | None = None


class Line(NamedTuple):
    path: str
    number: int

    def __str__(self) -> str:
        return f"{PurePath(self.path).name}:{self.number}"


class Located(Protocol):
    symbol: str

    def lines_at(self, offsets: Iterable[int]) -> dict[int, Line]: ...


class Conflict(NamedTuple):
    cause: Cause
    is_shared: bool = False
    #: In shared memory, it is an offset.
    address: int = 0
    #: In the order in which they were made.
    accesses: tuple[Access, ...] = ()
    kernel: Located | None = None
    #: For a race: all that the same two instructions were seen to race on. They may overlap.
    elements: Extents = _NOWHERE


class Watch(NamedTuple):
    """What to look for. The extents have addresses, and ascend."""

    #: Memory that can be read without a fault, and that is in no recorded allocation.
    outside: Extents
    #: Memory that the recorded launch does not write, and whose reads can be in no race.
    constant: Extents
    #: Accesses before the wait for a producer are wanted too.
    has_producer: bool = False
    #: What no sample may leave out: addresses, and offsets in shared memory, in any order.
    focus: Extents = _NOWHERE
    shared_focus: Extents = _NOWHERE


class Seen(NamedTuple):
    conflicts: Sequence[Conflict]
    #: Only some blocks or addresses were watched.
    is_sample: bool = False
    #: The end of the work was not.
    is_cut: bool = False
