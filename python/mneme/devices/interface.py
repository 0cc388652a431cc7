"""All that a replay needs from a vendor.

A Device lasts as long as its worker. An AddressSpace holds all that belongs to one record, and is
closed before the next is opened, since records of one run overlap.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np

from mneme import _core
from mneme._support.extents import Extents
from mneme.arguments.arrays import Array
from mneme.binary.elf import Variable
from mneme.errors import RecordError
from mneme.records.launch import RecordedLaunch, Shape
from mneme.snapshots.pieces import Bytes
from mneme.snapshots.tiles import Summaries
from mneme.trial.messages import Code, Ready, Resources

#: Runs a kernel to its end, and returns its nanoseconds. Raises TrialError.
Launch: TypeAlias = Callable[[], int]


class Program(Protocol):
    """A loaded kernel, and the variables of its module."""

    @property
    def parameter_sizes(self) -> list[int] | None:
        """None where the code does not say."""

    @property
    def variables(self) -> list[Variable]: ...

    def find_global(self, name: str, size: int) -> int:
        """Where the variable is in this process. Raises RecordError."""

    def bind(self, arguments: Sequence[Bytes], shape: Shape) -> Launch:
        """The arguments must fit the parameters. Raises TrialError."""

    def resources(self, shape: Shape) -> Resources: ...


class AddressSpace(Protocol):
    #: All that is mapped for the record. That is more than its buffers, since pages are whole.
    mapped: Extents
    #: How a launch here differs from the recorded one, in ways that may change its time.
    notes: list[str]

    def load_recorded(self, code: Code) -> Program:
        """Raises RecordError, MachineError and StaleWorkerError."""

    def load_variant(self, code: Code) -> Program:
        """Raises TrialError."""

    def free_memory(self) -> int:
        """In bytes."""

    def allocate(self, size: int) -> int:
        """Memory for Mneme's own use, aligned for vectors and away from the kernel's."""

    def heap(self) -> range:
        """Addresses that include all that a kernel's own malloc can return."""

    def reads_back(
        self, record: RecordedLaunch, array: Array, written: range, launch: Launch
    ) -> bool:
        """Whether the recorded kernel is known to write the array first, and then to read it.

        `written` are addresses of the array in this process. `launch` runs that kernel.
        """

    def close(self) -> None:
        """Frees the record's code and memory.

        Raises StaleWorkerError if the record may have left something that the next could see.
        """


class Device(Protocol):
    ready: Ready

    def open(self, launch: RecordedLaunch, buffers: Extents) -> AddressSpace:
        """Maps at least the buffers, which ascend. Raises AddressTakenError and RecordError.

        What the memory holds is undefined, and may be an earlier record's. No other memory of an
        earlier record stays mapped.
        """

    def staging(self, size: int) -> Bytes:
        """Host memory from which `write` is fastest. Any thread may call this and `write`."""

    def write(self, address: int, data: Bytes) -> None:
        """To memory from `allocate`."""

    def read_into(self, address: int, data: Bytes) -> None: ...

    def copy(self, plan: _core.TilePlan) -> None:
        """Copies each source to its target."""

    def screen(self, plan: _core.TilePlan) -> Summaries:
        """Compares each target with its source."""

    def empty_cache(self) -> None:
        """Drives the record out of the L2 cache."""


def read_from(device: Device, address: int, size: int) -> Bytes:
    data = np.empty(size, np.uint8)
    device.read_into(address, data)
    return data


def read_code(path: Path) -> bytes:
    """Raises RecordError."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise RecordError(f"{path}: cannot be read: {error.strerror}") from None
