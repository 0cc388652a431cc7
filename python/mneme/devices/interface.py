"""All that a replay needs from a vendor.

A Device lasts as long as its worker. An AddressSpace holds all that belongs to one record, and is
closed before the next is opened, since records of one run overlap.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from enum import IntEnum
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from mneme import _core
from mneme._support.extents import Extents, Ints
from mneme.binary.elf import Variable
from mneme.errors import RecordError
from mneme.model.finding import Finding
from mneme.model.messages import Ready, Resources
from mneme.model.profile import KernelProfile
from mneme.model.races import Line, Order, Seen, Watch
from mneme.model.schedule import Code
from mneme.records.details import Details
from mneme.records.launch import RecordedLaunch
from mneme.records.sequence import StepKind
from mneme.records.shape import Shape
from mneme.snapshots.byte_set import ByteSet, Numbering
from mneme.snapshots.pieces import Bytes
from mneme.snapshots.tiles import Summaries

#: Runs a kernel to its end, and returns its nanoseconds. Raises TrialError.
Launch: TypeAlias = Callable[[], int]

#: An Alteration of cpp/replay/Alteration.hpp, which describes the fields and the actions.
TASK = np.dtype(
    [(name, np.int64) for name in ("target", "size", "position", "mask", "action")]
    + [("pattern", np.uint64), ("is_random", np.int64), ("type", np.int64)]
    + [(name, np.float64) for name in ("factor", "jitter", "offset")]
    + [(name, np.int64) for name in ("expected", "noise", "result")]
)
Tasks: TypeAlias = NDArray[np.void]


class Action(IntEnum):
    FILL = 0
    FLIP = 1
    SEED = 2
    OVERWRITE = 3
    SCALE = 4
    SIGN = 5
    TRUNCATE = 6
    REPEAT = 7
    CLAMP = 8
    NUDGE = 9
    SPREAD = 10
    ALLOW = 11
    WEIGH = 12


class Program(Protocol):
    """A loaded kernel, and the variables of its module."""

    @property
    def parameter_sizes(self) -> list[int] | None:
        """None where the code does not say."""

    @property
    def variables(self) -> list[Variable]:
        """The compiler's own are among them."""

    @property
    def borrowed(self) -> Mapping[str, int]:
        """The addresses that its code uses in place of some of its variables, by their symbols."""

    @property
    def constant_margin(self) -> range | None:
        """The addresses of zeros that follow its `__constant__` variables, and are Mneme's own.

        None if it has such variables, and no margin could be added.
        """

    @property
    def thread_locals(self) -> tuple[int, Bytes] | None:
        """Their address and their initial values, once the kernel has used any."""

    @property
    def probes(self) -> Collection[int]:
        """The offsets of the instructions of which `guarded` can tell whether they have run."""

    @property
    def narrow_members(self) -> Collection[tuple[int, int]]:
        """Where it is seen to load less than a word of an argument: its position and an offset."""

    def lines_at(self, offsets: Iterable[int]) -> dict[int, Line]:
        """Empty if its code has no line table."""

    def reset_thread_locals(self) -> None: ...

    def find_global(self, name: str, size: int) -> int:
        """Where the variable is in this process. Raises RecordError."""

    def bind(self, arguments: Sequence[Bytes], shape: Shape) -> Launch:
        """The arguments must fit the parameters. Raises TrialError."""

    def resources(self, shape: Shape) -> Resources: ...


class HostCode:
    """What a Program has if it is host code that launches kernels: no module of its own."""

    #: For messages, such as "a launcher".
    what: str
    parameter_sizes = thread_locals = None
    borrowed: Mapping[str, int] = MappingProxyType({})
    constant_margin = range(0)
    probes = ()

    @property
    def narrow_members(self) -> Collection[tuple[int, int]]:
        return ()

    def lines_at(self, offsets: Iterable[int]) -> dict[int, Line]:
        return {}

    def reset_thread_locals(self) -> None:
        pass

    def find_global(self, name: str, size: int) -> int:
        raise RecordError(f"{self.what} has no global {name}")


@runtime_checkable
class Launcher(Protocol):
    """What a Program has more if it is a launcher."""

    #: The bytes that its first call has kept, and whose overrun nothing would notice.
    unguarded_bytes: int

    @property
    def kept(self) -> Extents | None:
        """The device's memory that it has allocated and not freed. None if that is not known."""

    def host_time(self, launch: Callable[[], object]) -> int | None:
        """The nanoseconds until it returns, where kernels outlast it. `launch` calls it."""


class Accesses(NamedTuple):
    #: Before anything wrote them.
    read: ByteSet
    written: ByteSet
    #: Read after they were written.
    read_back: ByteSet


class Stores(NamedTuple):
    """Atomics are not stores."""

    #: The bytes that more than one thread stores to.
    shared: ByteSet
    #: How many bytes any thread stores to.
    size: int


class TraceError(Exception):
    """Says why this launch cannot be traced. The device is unharmed."""


class Tracer(Protocol):
    """Its methods raise TraceError. `launch` restores the memory and runs the program's kernel,
    which has the record's rows at `homes`.
    """

    def accesses(
        self, program: Program, numbering: Numbering, homes: Ints, launch: Callable[[], object]
    ) -> Accesses: ...

    def stores(
        self,
        program: object,
        numbering: Numbering,
        homes: Ints,
        launch: Callable[[], object],
        within: ByteSet,
    ) -> Stores:
        """It watches only the pages that have members of `within`.

        `program` may also be one of `RaceWatcher.single_launches`.
        """


class RaceWatcher(Protocol):
    """Its methods raise TraceError. `launch` is as for a Tracer."""

    def watch(
        self, program: Program, shape: Shape, watch: Watch, launch: Callable[[], object]
    ) -> Seen: ...

    def single_launches(
        self, launcher: Program, launch: Callable[[], object]
    ) -> tuple[Sequence[object], bool]:
        """The kernels that it launches once, and whether those are all."""

    def orders_for(self, program: Program) -> Sequence[Order]:
        """Those that are worth forcing on a program that it has watched."""

    def in_order(self, program: Program, order: Order, launch: Callable[[], object]) -> None:
        """Raises StoppedError too."""

    def waits_for_producer(self, program: Program) -> bool:
        """Whether it has the wait of a dependent launch."""


class Profiler(Protocol):
    """Its methods raise TraceError. `launch` is as for a Tracer."""

    #: As in a Profile.
    clock: float

    def kernels(
        self, program: Program, shape: Shape, launch: Callable[[], object]
    ) -> dict[object, KernelProfile]:
        """Each kernel that the program launches, without its traffic."""

    def count(
        self,
        kernel: object,
        profile: KernelProfile,
        spans: Ints,
        pages: Ints,
        launch: Callable[[], object],
    ) -> KernelProfile:
        """Adds the traffic to one of those.

        Each span is an address, its end and its position. Bytes are seen to be read again only in
        the pages for which `pages` is not 0.
        """


class Textures(Protocol):
    """A record's textures and surfaces, under their recorded handles."""

    def load(self, displaced: Set[int]) -> None:
        """Copies the texels from the record's buffers into the CUDA arrays.

        The `displaced` handles then stand for a dummy object, and not for the recorded one.
        """

    def store(self) -> None:
        """Copies the texels from the CUDA arrays back into the record's buffers."""

    def twin_of(self, handle: int) -> int:
        """Another handle of the same texels, which are sampled in the same way."""


class AddressSpace(Protocol):
    #: All that is mapped for the record. That is more than its buffers, since pages are whole.
    mapped: Extents
    #: How a launch here differs from the recorded one, in ways that may change its time.
    notes: list[Finding]
    #: `guarded` slows no kernel.
    guards_freely: bool
    #: Otherwise a kernel's threads run one after another, in an order that can be chosen.
    has_parallel_threads: bool

    @property
    def textures(self) -> Textures | None: ...

    @property
    def tracer(self) -> Tracer | None: ...

    @property
    def why_no_tracer(self) -> str: ...

    @property
    def races(self) -> RaceWatcher:
        """Raises TraceError."""

    @property
    def profiler(self) -> Profiler | None: ...

    def showing_to_profiler(self) -> AbstractContextManager[None]:
        """Meanwhile, timed work is marked for the vendor's own profiler."""

    def expect_function(self) -> None:
        """It is called before a Python function is loaded."""

    def load_recorded(self, code: Code, details: Details) -> Program:
        """Kernels of one file share its variables. Raises RecordError, MachineError and
        StaleWorkerError.
        """

    def load_variant(self, code: Code, details: Details | None = None) -> Program:
        """`details` are those of the step that it edits, if any. Raises TrialError."""

    def transfer(self, kind: StepKind, target: int, source: int, size: int) -> int:
        """Makes a sequence's copy or fill, and returns its nanoseconds. Raises TrialError."""

    def time_together(self, kernels: Sequence[Program], launches: Sequence[Launch]) -> int:
        """Runs these launches of those kernels without a pause. Raises TrialError."""

    def load_launcher(self, code: Code) -> Program:
        """A new copy of it, which is a Launcher too. Raises TrialError."""

    def lend(self, variant: Program, addresses: Mapping[str, int]) -> Program:
        """Makes a variant borrow as many of these addresses as it can. Raises TrialError.

        If it returns another program, the given one is gone.
        """

    def array_at(self, address: int, dtype: np.dtype[Any], size: int) -> object:
        """That many elements, as a Python function gets them."""

    def time_call(self, work: Callable[[], None]) -> int:
        """The nanoseconds of all that it has the device do. Raises TrialError."""

    def clear(self, addresses: range) -> int:
        """Fills memory from `allocate` with zeros. Returns the nanoseconds that this took."""

    def free_memory(self) -> int:
        """In bytes."""

    def allocate(self, size: int) -> int:
        """Memory for Mneme's own use, aligned for vectors and away from the kernel's."""

    def heap(self) -> range:
        """Addresses that include all that a kernel's own malloc can return."""

    def written_pages(self, launch: Launch) -> Extents | None:
        """Mapped addresses that include all that the launch writes. None if it cannot tell."""

    def touched_pages(self, launch: Launch) -> Extents | None:
        """As `written_pages`, with those that it only reads."""

    def reads_back(self, addresses: range, launch: Launch) -> bool:
        """For want of a tracer: whether the launch is seen to write there first, and then read."""

    def read_in(self, program: Program, absent: Extents, launch: Launch) -> int:
        """An address in these extents, which need not be mapped, that the launch reads; or 0."""

    def write_beside(
        self, variant: Program, variables: Extents, allowed: Extents, launch: Callable[[], object]
    ) -> int:
        """An address near a variant's variables that it writes, and that is not allowed; or 0.

        `launch` is as for a Tracer. Raises TraceError.
        """

    def guarded(
        self, program: Program, allowed: Extents, probes: Set[int], launch: Callable[[], object]
    ) -> Set[int]:
        """Has `launch` run the kernel so that a fault does not harm the worker.

        `launch` is as for a Tracer. It may also be stopped at any address outside `allowed`, which
        ascend. Returns those of the `probes` that have run. Raises StoppedError and TraceError.
        """

    def close(self) -> None:
        """Frees the record's code and memory.

        Raises StaleWorkerError if the record may have left something that the next could see.
        """


class Device(Protocol):
    ready: Ready
    #: As a result shows it.
    name: str
    #: The bytes of its L2 cache, or 0.
    cache_size: int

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

    def alter(self, tasks: Tasks) -> None:
        """The array must not change afterwards."""

    def poison_private_memory(self, program: Program, pattern: int) -> None:
        """Leaves these eight bytes in shared memory, registers and stacks, for its next launch.

        A launcher finds poison in what it allocates too.
        """

    def time_stream(self, read: int, written: int) -> int:
        """The nanoseconds that it takes to do nothing but read and write so many bytes, which
        have just been written. Raises MachineError and MemoryError if there is no room for them.
        """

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
