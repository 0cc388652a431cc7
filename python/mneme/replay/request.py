"""What the supervisor asks of a worker, and what the worker says on the way to its result."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from mneme.compare_policy import ComparePolicy
from mneme.errors import InputError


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
    code: Path
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_mem: int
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
    iterations: int

    def __post_init__(self) -> None:
        if self.iterations < 1:
            raise InputError(f"iterations must be at least 1 (got {self.iterations})")


class Phase(Enum):
    """Tells the supervisor when to start its clock, and whom to blame if the worker dies."""

    KERNEL_STARTED = auto()
    KERNEL_ENDED = auto()


class AddressTakenError(Exception):
    """Something else lies at a recorded address. A fresh process has another layout."""
