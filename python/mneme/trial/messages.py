"""What a supervisor and its worker say to each other.

The first message is a ReplayRequest, whose answer is Ready. Jobs follow, and then None.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from mneme.snapshots.policy import ComparePolicy
from mneme.trial.config import Shape
from mneme.trial.timing import Timing

#: Some bytes of a record. By the number of a tile, a bit for each of its bytes, or -1 for all.
Mask: TypeAlias = dict[int, int]
#: What each step of the search for outputs found. None if the kernel faulted or hung in it.
Findings: TypeAlias = dict[str, Mask | None]


@dataclass(frozen=True)
class Allocation:
    address: int
    size: int
    kind: str


@dataclass(frozen=True)
class ReplayRequest:
    #: The kernel's JSON, for messages.
    record: Path
    vendor: str
    kernel_name: str
    #: None in a record of LLNL's Mneme.
    code: Path | None
    ptx: Path | None
    shape: Shape
    #: The instance's "Launch" object, which only its vendor understands.
    details: dict[str, Any]
    allocations: list[Allocation]
    hazards: dict[str, str]
    left_out_bytes: int
    prologue: Path
    epilogue: Path | None
    #: Why there is no epilogue.
    incomplete: str | None
    policy: ComparePolicy
    #: Which of the suitable GPUs to take, counting from the recorded one.
    device_rank: int = 0


@dataclass(frozen=True)
class Ready:
    architecture: str
    #: How many devices could run the record.
    devices: int


@dataclass(frozen=True)
class Prepare:
    """Comes before a worker's first candidate. Its answer is why none can be judged, or ""."""

    known: Findings


@dataclass(frozen=True)
class Finding:
    """Sent while a worker prepares, so that its successor can go on from there."""

    step: str
    mask: Mask | None


@dataclass(frozen=True)
class Code:
    path: Path
    symbol: str


@dataclass(frozen=True)
class Trial:
    """Its answer is a ReplayResult."""

    shape: Shape
    timing: Timing
    #: None: the recorded code.
    code: Code | None = None
    #: It is held to the poisoned record, and takes turns with the recorded launch.
    is_candidate: bool = False


class AddressTakenError(Exception):
    """Something else lies at a recorded address. A fresh process has another layout."""
