"""What a launch that failed left in memory, for its result."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import DTypeLike, NDArray

from mneme._support.text import format_size
from mneme.arguments.memory import LaunchMemory
from mneme.errors import InputError
from mneme.records.launch import RecordedLaunch, load_memory
from mneme.rules.actual import MOST_BYTES, Actual
from mneme.rules.policy import ComparePolicy
from mneme.rules.resolution import typing_under
from mneme.snapshots.pieces import Pieces


@dataclass(frozen=True)
class FailedOutputs:
    """It holds only the tiles that differ, and reads the others from the record."""

    launch: RecordedLaunch
    policy: ComparePolicy
    actual: Actual
    #: What the recorded launch is known to write without changing it.
    known_outputs: Pieces

    def load(self) -> LaunchMemory:
        """Raises InputError."""
        if not self.actual.is_complete:
            limit = format_size(MOST_BYTES)
            raise InputError(f"more than {limit} of the result differs, which is too much to keep")
        return load_memory(self.launch, self.known_outputs)

    def array(self, place: str, dtype: DTypeLike | None) -> NDArray[Any]:
        """Raises InputError."""
        memory = self.load()
        if dtype is None:
            dtype = typing_under(self.policy, memory, memory.locate(place)[0]).dtype
        return memory.elements(partial(self.actual.read, memory.table), place, dtype)
