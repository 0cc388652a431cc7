"""All that a replay needs from a vendor."""

from collections.abc import Sequence
from typing import Protocol

from mneme import _core
from mneme.comparison import Summaries
from mneme.replay.result import ReplayResult
from mneme.snapshot import Bytes

#: A plan runs at full speed where a source and its target are aligned alike, modulo this.
VECTOR_SIZE = 16


class KernelError(Exception):
    """The kernel could not be launched, or faulted."""


class Device(Protocol):
    """Lives in a worker, and frees nothing: the worker's end does that."""

    def map_memory(self, extents: Sequence[range]) -> list[range]:
        """Maps at least these ascending addresses, and returns all that it mapped.

        Raises AddressTakenError.
        """

    def load_kernel(self) -> None:
        """Comes after `map_memory`, since the code might otherwise take a recorded address."""

    def find_global(self, name: str, size: int) -> int:
        """Where the variable is in this process."""

    def free_memory(self) -> int:
        """In bytes, with the recorded memory mapped."""

    def allocate(self, size: int) -> int:
        """Memory of our own, away from where the kernel has reason to write."""

    def staging(self, size: int) -> Bytes:
        """Host memory that `write` is fastest from. Any thread may call the two."""

    def write(self, address: int, data: Bytes) -> None: ...

    def read_into(self, address: int, data: Bytes) -> None: ...

    def copy(self, plan: _core.TilePlan) -> None:
        """Copies each source to its target."""

    def screen(self, plan: _core.TilePlan) -> Summaries:
        """Compares each target with its source."""

    def launch(self, arguments: Sequence[Bytes]) -> int:
        """Runs the kernel to its end, and returns its nanoseconds. Raises KernelError."""

    def heap(self) -> range:
        """Addresses that include all that a kernel's own malloc can return."""

    def describe(self) -> ReplayResult:
        """A result that holds only what the device knows: its name, resource use and notes."""


def round_out(extents: Sequence[range], alignment: int) -> list[range]:
    """The fewest aligned spans that cover the ascending extents."""
    spans: list[range] = []
    for extent in extents:
        start = extent.start - extent.start % alignment
        stop = extent.stop + -extent.stop % alignment
        if spans and start <= spans[-1].stop:
            previous = spans.pop()
            start, stop = previous.start, max(stop, previous.stop)
        spans.append(range(start, stop))
    return spans
