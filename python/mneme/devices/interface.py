"""All that a replay needs from a vendor."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from mneme import _core
from mneme.binary.elf import Variable
from mneme.snapshots.comparison import Summaries
from mneme.snapshots.snapshot import Bytes
from mneme.trial.config import Shape
from mneme.trial.messages import Code, Ready
from mneme.trial.result import ReplayResult

#: A plan runs at full speed where a source and its target are aligned alike, modulo this.
VECTOR_SIZE = 16

#: Runs a kernel to its end, and returns its nanoseconds. Raises KernelError.
Launch: TypeAlias = Callable[[], int]


class KernelError(Exception):
    """The kernel faulted, which leaves the device unusable."""


class LaunchRefusedError(KernelError):
    """The kernel never started, and the device is unharmed."""


class UnloadableError(Exception):
    """The device does not take some code."""


class Program(Protocol):
    """A loaded kernel, and the variables of its module."""

    parameter_sizes: list[int] | None
    """None where the code does not say."""
    variables: list[Variable]

    def find_global(self, name: str, size: int) -> int:
        """Where the variable is in this process."""

    def bind(self, arguments: Sequence[Bytes], shape: Shape) -> Launch:
        """The arguments must fit the parameters."""

    def describe(self, shape: Shape) -> ReplayResult:
        """A result that holds only what the device knows: its name, resource use and notes."""


class Device(Protocol):
    """Lives in a worker, and frees nothing: the worker's end does that."""

    ready: Ready

    def map_memory(self, extents: Sequence[range]) -> list[range]:
        """Maps at least these ascending addresses, and returns all that it mapped.

        Comes first, since anything else might take a recorded address. Raises AddressTakenError.
        """

    def load_recorded(self, code: Code) -> Program:
        """Raises RecordError and MachineError."""

    def load_variant(self, code: Code) -> Program:
        """Raises UnloadableError."""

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

    def empty_cache(self) -> None:
        """Drives the record out of the L2 cache."""

    def heap(self) -> range:
        """Addresses that include all that a kernel's own malloc can return."""


def read_from(device: Device, address: int, size: int) -> Bytes:
    data = np.empty(size, np.uint8)
    device.read_into(address, data)
    return data


def aligned_like(address: int, lowest: int) -> int:
    """The first address from `lowest` on that a plan copies to `address` at full speed."""
    return lowest + (address - lowest) % VECTOR_SIZE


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
