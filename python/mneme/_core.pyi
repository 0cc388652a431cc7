from collections.abc import Callable, Sequence, Set
from typing import Annotated

import numpy
from numpy.typing import NDArray

class Metadata:
    def __init__(
        self, builtin: int, threshold: float, threshold_kind: int, norm: int, tag: bytes
    ) -> None: ...
    @property
    def builtin(self) -> int: ...
    @property
    def threshold(self) -> float: ...
    @property
    def threshold_kind(self) -> int: ...
    @property
    def norm(self) -> int: ...
    @property
    def tag(self) -> bytes: ...

class Global:
    @property
    def address(self) -> int: ...
    @property
    def size(self) -> int: ...
    def read_into(
        self,
        offset: int,
        destination: Annotated[NDArray[numpy.uint8], dict(shape=(None,), order="C", device="cpu")],
    ) -> None: ...
    @property
    def name(self) -> bytes: ...

class Blob:
    @property
    def address(self) -> int: ...
    @property
    def size(self) -> int: ...
    def read_into(
        self,
        offset: int,
        destination: Annotated[NDArray[numpy.uint8], dict(shape=(None,), order="C", device="cpu")],
    ) -> None: ...
    @property
    def reserved_size(self) -> int: ...
    @property
    def metadata(self) -> Metadata: ...
    @property
    def kind(self) -> str | None: ...

class Snapshot:
    @property
    def globals(self) -> list[Global]: ...
    @property
    def blobs(self) -> list[Blob]: ...
    @property
    def args(self) -> list[bytes]: ...
    @property
    def is_diff(self) -> bool: ...
    @property
    def version(self) -> int: ...
    def entries(
        self,
    ) -> tuple[Annotated[NDArray[numpy.int64], dict(shape=(None, 3))], list[Metadata]]:
        """
        The address, size and rule's number of each blob and then each global; and the rules.
        """

    def non_zeros(self) -> Annotated[NDArray[numpy.int64], dict(shape=(None, 3))]: ...
    def changes_from(
        self,
        before: Snapshot,
        counterparts: Annotated[
            NDArray[numpy.int64], dict(shape=(None, 1), order="C", device="cpu", writable=False)
        ],
    ) -> Annotated[NDArray[numpy.int64], dict(shape=(None, 3))]: ...
    def write_flipped(
        self,
        prologue: Snapshot,
        pieces: Annotated[
            NDArray[numpy.int64], dict(shape=(None, 3), order="C", device="cpu", writable=False)
        ],
        flips: Annotated[
            NDArray[numpy.uint8], dict(shape=(None,), order="C", device="cpu", writable=False)
        ],
        path: bytes,
    ) -> None:
        """
        Writes an epilogue with bits flipped. A piece is an entry's number, an offset and a size.
        """

    def write_trimmed(
        self,
        epilogue: Snapshot,
        kept: Annotated[
            NDArray[numpy.int64], dict(shape=(None, 2), order="C", device="cpu", writable=False)
        ],
        blank: Annotated[
            NDArray[numpy.int64], dict(shape=(None, 2), order="C", device="cpu", writable=False)
        ],
        prologue_path: bytes,
        epilogue_path: bytes,
    ) -> None:
        """Writes a prologue and its epilogue as snapshot/Trimmed.hpp says."""

    def gather(
        self,
        pieces: Annotated[
            NDArray[numpy.int64], dict(shape=(None, 4), order="C", device="cpu", writable=False)
        ],
        destination: Annotated[NDArray[numpy.uint8], dict(shape=(None,), order="C", device="cpu")],
    ) -> None:
        """
        A piece is an entry's number, an offset in it, a size and a place in the destination.
        """

def read_snapshot(path: bytes, base: Snapshot | None) -> Snapshot: ...

class ChunkSet:
    def __init__(self) -> None: ...
    def add_snapshot(self, path: bytes) -> None: ...
    @property
    def size(self) -> int: ...

def copy_chunks(
    chunks: ChunkSet, source: bytes, destination: bytes, progress: Callable[[int, int], None]
) -> None: ...
def collect_chunks(
    needed: ChunkSet,
    directory: bytes,
    packs: Set[str],
    tolerated_waste: float,
    progress: Callable[[int, int], None],
) -> None: ...
def sync_chunks(directory: bytes) -> None: ...
def process_name() -> str: ...
def demangle(symbol: bytes) -> bytes: ...

class CodeImage:
    def __init__(self, image: bytes) -> None: ...
    def section(self, name: bytes) -> bytes: ...
    def digest_of_code(self, kernel: bytes) -> int: ...
    def imports(self, function: bytes) -> bool: ...
    def symbols(self) -> list[tuple[bytes, bytes, int, int, bool]]:
        """
        The name, section, value and size of each, and whether it is a function.
        """

class Rule:
    def __init__(
        self,
        metadata: Metadata,
        rtol_and_atol: tuple[float, float] | None = None,
        guessed: bool = False,
        ignored: bool = False,
        unordered_size: int = 0,
        either_half: bool = False,
    ) -> None: ...

def tile_size() -> int: ...
def replay_kernels() -> bytes: ...
def replay_kernels_ptx() -> bytes: ...
def trace_patches() -> bytes: ...
def trace_patches_ptx() -> bytes: ...

class TilePlan:
    def __init__(
        self,
        tasks: Annotated[
            NDArray[numpy.int64], dict(shape=(None, 5), order="C", device="cpu", writable=False)
        ],
        rules: Sequence[Rule],
    ) -> None:
        """
        A task is a source, a target, a size, whether the source repeats, and a rule's number.
        """

    @property
    def tasks(self) -> int: ...
    @property
    def tiles(self) -> int: ...
    @property
    def table(self) -> bytes: ...
    def copy_on_host(self) -> None: ...
    def screen_on_host(
        self,
        summaries: Annotated[
            NDArray[numpy.float64], dict(shape=(None, 4), order="C", device="cpu")
        ],
    ) -> None: ...

def draw_verdicts(
    summaries: Annotated[NDArray[numpy.float64], dict(shape=(None, 4), order="C", device="cpu")],
    sizes_and_rules: Annotated[
        NDArray[numpy.int64], dict(shape=(None, 2), order="C", device="cpu", writable=False)
    ],
    rules: Sequence[Rule],
    read_tiles: Callable,
) -> Annotated[NDArray[numpy.int64], dict(shape=(None, 9))]: ...
def find_conflicts(
    events: Annotated[
        NDArray[numpy.uint8], dict(shape=(None,), order="C", device="cpu", writable=False)
    ],
    traits: Annotated[
        NDArray[numpy.uint8], dict(shape=(None,), order="C", device="cpu", writable=False)
    ],
    refusal: int,
) -> list[Annotated[NDArray[numpy.int64], dict(shape=(None, 5))]]:
    """A table for each group, whose rows have the fields of a Conflict."""

def open_scope(enabled: bool, all_threads: bool) -> int: ...
def close_scope(token: int) -> None: ...
def add_annotation(address: int, size: int, metadata: Metadata) -> int: ...
def remove_annotation(token: int) -> None: ...
def describe_dlpack(
    array: Annotated[NDArray, dict(writable=False)],
) -> tuple[int, int, int, list[int], list[int]]:
    """The address, type code, bits, shape, and strides in elements."""

class NamePattern:
    def __init__(self, text: str) -> None: ...
    def matches(self, name: str) -> bool: ...

class Launcher:
    def __init__(
        self, image: bytes, directory: bytes, symbol: bytes, parameters: bytes
    ) -> None: ...
    @property
    def bias(self) -> int: ...
    def call(
        self,
        arguments: Sequence[bytes],
        is_guarded: bool = False,
        order: int = 0,
        stack_pattern: int = 0,
    ) -> tuple[int, bytes, int]:
        """Its nanoseconds, how it has failed, and the bytes that it has kept."""

def host_map(
    extents: Annotated[
        NDArray[numpy.int64], dict(shape=(None, 2), order="C", device="cpu", writable=False)
    ],
) -> int | None:
    """Stops at an extent that is taken, and returns its start."""

def host_unmap(
    extents: Annotated[
        NDArray[numpy.int64], dict(shape=(None, 2), order="C", device="cpu", writable=False)
    ],
) -> None: ...
def host_write(
    address: int,
    source: Annotated[
        NDArray[numpy.uint8], dict(shape=(None,), order="C", device="cpu", writable=False)
    ],
) -> None: ...
def host_read(
    address: int,
    destination: Annotated[NDArray[numpy.uint8], dict(shape=(None,), order="C", device="cpu")],
) -> None: ...
def host_reads_after_writing(address: int, size: int, launch: Callable[[], int]) -> bool: ...
def host_used_pages(
    mapped: Annotated[
        NDArray[numpy.int64], dict(shape=(None, 2), order="C", device="cpu", writable=False)
    ],
    launch: Callable[[], int],
    with_reads: bool,
) -> Annotated[NDArray[numpy.int64], dict(shape=(None, 2))]: ...
def host_first_read_in(
    pages: Annotated[
        NDArray[numpy.int64], dict(shape=(None, 2), order="C", device="cpu", writable=False)
    ],
    launch: Callable[[], int],
) -> int: ...
def host_first_access_in(
    gaps: Annotated[
        NDArray[numpy.int64], dict(shape=(None, 2), order="C", device="cpu", writable=False)
    ],
    launch: Callable[[], int],
) -> tuple[int, bool]:
    """The address or 0, and whether it is written."""

def host_reached_among(addresses: Sequence[int], launch: Callable[[], None]) -> list[int]: ...
def host_alter(
    tasks: Annotated[
        NDArray[numpy.uint8], dict(shape=(None,), order="C", device="cpu", writable=False)
    ],
) -> None: ...

class HostLibrary:
    def __init__(self, path: bytes) -> None: ...
    @property
    def bias(self) -> int: ...
    @property
    def loaded_others(self) -> bool: ...
    @property
    def thread_locals_address(self) -> int: ...
    @property
    def first_thread_locals(self) -> bytes: ...
    def reset_thread_locals(self) -> None: ...
    def reset(self) -> None: ...

def host_run_kernel(
    kernel: int,
    invoker: int,
    grid: Sequence[int],
    block: Sequence[int],
    arguments: Sequence[bytes],
    is_guarded: bool,
    order: int,
    stack_pattern: int,
) -> int: ...
