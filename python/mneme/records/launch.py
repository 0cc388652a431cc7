"""A recorded launch, with all that replay needs of it validated and typed."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mneme._support.dtypes import DType
from mneme._support.extents import ADDRESS_LIMIT, Extents, overlaps, round_out, subtract
from mneme.arguments.memory import LaunchMemory
from mneme.binary.signature.model import Signature
from mneme.errors import RecordError
from mneme.records.details import Details
from mneme.records.portable import PortableCode, portable_code
from mneme.records.sequence import RecordedStep, Steps
from mneme.records.shape import Shape
from mneme.snapshots.aliases import NO_ALIASES, Aliases
from mneme.snapshots.context import NO_CONTEXT, Context
from mneme.snapshots.pieces import NO_PIECES, Pieces
from mneme.snapshots.snapshot import load_snapshot, table_of
from mneme.snapshots.table import BufferTable, check_belongs

#: With these hazards a kernel may use texels that are not recorded, and would not fault on them.
UNSEEN_TEXELS = "foreign-texture", "surface-write"


@dataclass(frozen=True)
class Changes:
    """What was not the same in all launches of a kernel."""

    #: The positions of such arguments.
    arguments: frozenset[int] = frozenset()
    #: The grid or the block.
    shape: bool = False
    #: False if the record does not say. Then only its instances could be compared with each other.
    is_complete: bool = False


@dataclass(frozen=True, kw_only=True)
class RecordedLaunch:
    """`launch_of` makes one from an Instance. The paths of its files are absolute."""

    #: The kernel's JSON as the user named it, for messages.
    record: Path
    kernel_name: str
    #: The machine code. None in a record of LLNL's Mneme.
    code: Path | None
    #: The PTX that the program carried, and the files that the JSON lists as its modules.
    ptx: Path | None
    modules: tuple[Path, ...] = ()
    #: The recorded machine code cannot run here. `code` is then the kernel as it was rebuilt for
    #: this machine, or None if that could not be done.
    is_rebuilt: bool = False
    shape: Shape
    details: Details
    signature: Signature
    #: None in a record of LLNL's Mneme.
    argument_count: int | None
    #: The allocations that the kernel can reach, by their kind, such as "pinned".
    allocations: dict[str, Extents]
    hazards: dict[str, str]
    left_out_bytes: int
    prologue: Path
    epilogue: Path | None
    #: Why there is no epilogue, if there is none.
    incomplete: str | None
    #: If the kernel faulted while it was recorded, the driver's name for the fault.
    fault: str | None
    changes: Changes = Changes()
    aliases: Aliases = NO_ALIASES
    context: Context = NO_CONTEXT
    #: The address and the type of the NaN or infinity for which `--on nan` has kept it.
    non_finite: tuple[int, DType] | None = None
    #: How many nanoseconds it took in the program, if that was measured.
    program_time: int | None = None
    #: The kernel's source as its line table names it, and what `--copy-source` saved of it.
    source_file: Path | None = None
    source_copy: Path | None = None
    #: Set if it is a sequence. The code, the kernel's name and the shape are then those of its last
    #: launch, and the arguments those of all steps.
    sequence: Steps | None = None

    @property
    def name(self) -> str:
        """What a replacement knows it by: the kernel's symbol, or the sequence's name."""
        return self.sequence.name if self.sequence else self.kernel_name

    def of_step(self, step: RecordedStep) -> "RecordedLaunch":
        """With the code and the shape of one of its launches."""
        assert step.shape
        return replace(
            self, sequence=None, kernel_name=step.symbol, code=step.code, shape=step.shape
        )

    @property
    def portable(self) -> PortableCode:
        return portable_code(self.modules, self.kernel_name)

    @property
    def is_of_triton(self) -> bool:
        return bool(self.source_file and self.source_file.suffix == ".py")

    @property
    def has_ir(self) -> bool:
        return bool(self.portable.bitcode)

    @property
    def has_ptx(self) -> bool:
        return bool(self.ptx or self.portable.debug_ptx)


def attach(
    aliases: Aliases,
    context: Context,
    prologue: BufferTable,
    epilogue: BufferTable | None,
    record: Path,
) -> None:
    """Raises RecordError if the aliases do not fit the snapshots."""
    prologue.context = (prologue if epilogue is None else epilogue).context = context
    if not aliases:
        return
    buffers, edges = round_out(prologue.buffer_extents), aliases.extents.ravel()
    if (
        (np.diff(edges) < 0).any()
        or overlaps(aliases.extents, buffers).any()
        or subtract(round_out(aliases.original_extents), buffers).size
    ):
        raise RecordError(f"{record}: is damaged: its aliases do not fit its snapshots")
    prologue.aliases = (prologue if epilogue is None else epilogue).aliases = aliases


def load_snapshots(launch: RecordedLaunch) -> tuple[BufferTable, BufferTable | None]:
    """The prologue and the epilogue. Raises SnapshotError, and RecordError if they do not fit."""
    before = load_snapshot(launch.prologue)
    prologue = table_of(before)
    if launch.argument_count not in (None, len(prologue.arguments)):
        raise RecordError(f"{launch.prologue}: its arguments do not fit the kernel's JSON")
    epilogue = table_of(load_snapshot(launch.epilogue, before)) if launch.epilogue else None
    if epilogue is not None:
        check_belongs(epilogue, prologue)
    for column in (prologue.addresses, prologue.sizes):
        if ((column < 0) | (column >= ADDRESS_LIMIT)).any():
            raise RecordError(f"{launch.prologue}: is damaged: no process has such addresses")
    attach(launch.aliases, launch.context, prologue, epilogue, launch.record)
    return prologue, epilogue


def load_memory(launch: RecordedLaunch, outputs: Pieces = NO_PIECES) -> LaunchMemory:
    """Raises as `load_snapshots` does."""
    return LaunchMemory(launch.signature, *load_snapshots(launch), outputs)
