"""The host vendor's kernels and launchers, once they are loaded."""

import operator
import platform
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from mneme import _core
from mneme._support.extents import Extents, from_pairs
from mneme.binary.elf import MachineCode, Variable, source_name
from mneme.devices.interface import Launch, read_code
from mneme.devices.launcher import LauncherCopy, Manner, time_or_fault
from mneme.errors import RecordError
from mneme.model.messages import Resources
from mneme.model.races import Line, Order
from mneme.model.schedule import Code
from mneme.records.shape import Shape
from mneme.snapshots.pieces import Bytes

DEVICE_NAME = f"host CPU ({platform.machine()})"
#: By their numbers in cpp/replay/HostReplay.hpp.
_ORDERS = Order.RISING, Order.FALLING, Order.SHUFFLED


@dataclass
class HostProgram:
    path: Path
    addresses: dict[str, int]
    variables: list[Variable]
    parameter_sizes: list[int] | None
    #: What lay between a variant's variables when it was loaded, by address.
    margins: dict[int, bytes]
    narrow_members = ()
    #: These say how its next launch runs.
    is_guarded: bool = field(default=False, init=False)
    order: Order = field(default=Order.RISING, init=False)
    stack_pattern: int = field(default=0, init=False)
    around: Callable[[Launch], int] = field(default_factory=lambda: operator.call, init=False)

    @property
    def bias(self) -> int:
        raise NotImplementedError

    def _run(self, values: list[bytes], shape: Shape, manner: Manner) -> int:
        """Returns its nanoseconds. Raises TrialError."""
        raise NotImplementedError

    @property
    def borrowed(self) -> Mapping[str, int]:
        return {}

    @property
    def constant_margin(self) -> range:
        """Empty, since the margins are poisoned once, when the variant is loaded."""
        return range(0)

    def find_global(self, name: str, size: int) -> int:
        if name not in self.addresses:
            raise RecordError(f"{self.path}: the record does not say where its global {name} is")
        return self.addresses[name]

    def bind(self, arguments: Sequence[Bytes], shape: Shape) -> Launch:
        values = [argument.tobytes() for argument in arguments]

        def run() -> int:
            pattern, self.stack_pattern = self.stack_pattern, 0
            manner = Manner(self.is_guarded, _ORDERS.index(self.order), pattern)
            return self.around(partial(self._run, values, shape, manner))

        return run

    def resources(self, shape: Shape) -> Resources:
        return Resources(device=DEVICE_NAME)


def run_so(
    programs: Sequence[HostProgram],
    launch: Callable[[], object],
    order: Order = Order.RISING,
    around: Callable[[Launch], int] | None = None,
) -> None:
    """They are guarded, unless something `around` each handles the faults."""
    for each in programs:
        each.is_guarded, each.order, each.around = not around, order, around or operator.call
    try:
        launch()
    finally:
        for each in programs:
            each.is_guarded, each.order, each.around = False, Order.RISING, operator.call


@dataclass
class HostKernel(HostProgram):
    library: _core.HostLibrary
    kernel: int
    invoker: int

    @property
    def bias(self) -> int:
        return self.library.bias

    @cached_property
    def _statements(self) -> dict[int, tuple[str, int]]:
        from mneme.binary.line_tables import LineTable  # Its ELF library is slow to import.

        return LineTable(read_code(self.path)).statements_in_library(self.kernel - self.bias)

    @property
    def probes(self) -> Collection[int]:
        """Those at which a line of the kernel's own function starts."""
        return self._statements.keys()

    def lines_at(self, offsets: Iterable[int]) -> dict[int, Line]:
        return {each: Line(*self._statements[each]) for each in offsets}

    @property
    def thread_locals(self) -> tuple[int, Bytes] | None:
        if address := self.library.thread_locals_address:
            return address, np.frombuffer(self.library.first_thread_locals, np.uint8)
        return None

    def reset_thread_locals(self) -> None:
        self.library.reset_thread_locals()

    def _run(self, values: list[bytes], shape: Shape, manner: Manner) -> int:
        launch = self.kernel, self.invoker, shape.grid, shape.block, values
        return time_or_fault(_core.host_run_kernel(*launch, *manner))


class HostLauncher(HostProgram):
    """Its variables are only those that the record has too. The others are its own business."""

    thread_locals, probes = None, ()

    def __init__(self, code: Code, recorded_globals: Set[str]) -> None:
        """`recorded_globals` are their names in the source. Raises TrialError."""
        self._copy = LauncherCopy(code)
        listed = MachineCode(self._copy.image).all_variables
        shared = [each for each in listed if source_name(each.symbol) in recorded_globals]
        addresses = {each.symbol: self.bias + each.offset for each in shared}
        super().__init__(code.path, addresses, shared, None, {})
        self.unguarded_bytes, self._was_called = 0, False

    @property
    def bias(self) -> int:
        return self._copy.bias

    @property
    def kept(self) -> Extents:
        return from_pairs([])

    def host_time(self, launch: Callable[[], object]) -> None:
        return None

    def lines_at(self, offsets: Iterable[int]) -> dict[int, Line]:
        return {}

    def reset_thread_locals(self) -> None:
        pass

    def _run(self, values: list[bytes], shape: Shape, manner: Manner) -> int:
        is_first, self._was_called = not self._was_called, True
        if is_first and not manner.stack_pattern:  # What this call allocates may be kept.
            manner = manner._replace(stack_pattern=2**64 - 1)
        made = self._copy.call(values, manner)
        self.unguarded_bytes += made.kept * is_first
        return made.nanoseconds
