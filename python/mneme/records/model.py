"""Records: each kernel's JSON, and the launches that it lists."""

import copy
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import astuple, replace
from numpy.typing import DTypeLike, NDArray

import mneme
from mneme._support.defaults import DEFAULT_ITERATIONS, DEFAULT_TIMEOUT
from mneme._support.dtypes import DType
from mneme.arguments.arrays import Bounds, DTypes, Places
from mneme.arguments.description import Argument, describe_arguments
from mneme.arguments.footprint import ArrayMap, ArrayUse, Footprint
from mneme.arguments.memory import LaunchMemory
from mneme.arguments.value_range import describe_non_finite
from mneme.binary.signature.model import Parameter, Signature
from mneme.binary.signature.spelling import signature_of_name
from mneme.errors import RecordError
from mneme.records.details import DETAILS, LLNL_DETAILS, CudaDetails, Details
from mneme.records.directory import Json, find_records, locate
from mneme.records.journal import read_record
from mneme.records.knowledge import recall
from mneme.records.launch import Changes, RecordedLaunch, attach
from mneme.records.layout import aliases_of, context_of, extents_by_kind
from mneme.records.origin import Origin
from mneme.records.portable import NEEDS_VARIANT, portable_code
from mneme.records.schema import (
    InstanceFields,
    KernelFields,
    MemoryFields,
    Placement,
    Text,
    validated,
)
from mneme.records.sequence import RecordedStep, Steps, steps_of
from mneme.records.shape import Shape
from mneme.snapshots.snapshot import Snapshot, StrPath, load_snapshot, table_of
from mneme.snapshots.table import check_belongs

#: The form in which "Incomplete" stores a fault. It is part of the format.
_STORED_FAULT = re.compile(r"the kernel faulted \(\w+ returned (\w+)\)")

_GEMM = re.compile("gemm|nvjet|xmma|cutlass", re.I)


@dataclass(frozen=True)
class Source:
    """Where a kernel's code came from."""

    file: str
    line: int | None
    end_line: int | None
    #: What `mneme record --copy-source` saved.
    copy: Path | None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}-{self.end_line}"


class Instance:
    """One recorded launch, or one recorded sequence."""

    def __init__(self, kernel: "Kernel", key: str, fields: Json) -> None:
        self._json = fields
        self._name = f"{kernel.path}: instance {key}"
        stored = validated(fields, InstanceFields, self._name)
        self.kernel = kernel
        #: What `mneme replay -rid` takes.
        self.id = key
        self.grid: tuple[int, int, int] = astuple(stored.grid_dims)
        self.block: tuple[int, int, int] = astuple(stored.block_dims)
        self.shared_mem = stored.shared_mem
        #: Which of the kernel's launches in its process this was, counting from 0.
        self.launch_number = stored.launch_number
        self.occurrences = stored.occurrences
        #: How many nanoseconds it took in the program. None if that was not measured.
        self.program_time = stored.nanoseconds
        self.capture_mode = stored.capture_mode or None
        #: Live memory that the record does not hold, in bytes.
        self.left_out_bytes = stored.left_out_bytes
        placement = stored.launch or Placement()
        #: The number of the GPU in its process. None on the host vendor.
        self.device = placement.device
        #: Whether it was a node of a CUDA graph.
        self.in_graph = bool(placement.in_graph)
        #: What may keep it from replaying, such as the device heap: a sentence for each kind.
        self.hazards = stored.hazards or {}
        self._aliases = aliases_of(stored.aliases)
        self._sequence = None
        if stored.steps is not None:
            given = stored.steps, fields.get("Args"), stored.call
            self._sequence = steps_of(kernel.name, *given, _details_type(kernel), kernel.path)
        #: A sequence's launches, copies and fills, in order. It is empty for a single launch. The
        #: grid and the block of a sequence are those of its last launch.
        self.steps: tuple[RecordedStep, ...] = self._sequence.all if self._sequence else ()
        self._context = context_of(stored, self._sequence)
        #: Whether `mneme trim` has cut it down, and how many bytes of addresses that has dropped.
        self.is_trimmed = stored.trimmed is not None
        self.trimmed_bytes = sum(each.size for each in stored.trimmed or [])
        #: Where in the program it was launched.
        self.origin = validated(stored.origin or {}, Origin, f"{self._name}: its Origin")
        found = stored.non_finite
        self._non_finite = (int(found.address, 16), DType(found.dtype)) if found else None
        self._run = stored.run_started or 0.0, stored.run_id
        directory = kernel.path.parent
        self.prologue_path = locate(directory, stored.prologue)
        self.epilogue_path = locate(directory, stored.epilogue) if stored.epilogue else None
        #: Why there is no epilogue. None if there is one.
        self.incomplete = (
            None if stored.epilogue else stored.incomplete or "the cause is not recorded"
        )

    @cached_property
    def prologue(self) -> Snapshot:
        """The state before the launch."""
        return load_snapshot(self.prologue_path)

    @cached_property
    def epilogue(self) -> Snapshot | None:
        """The state after the launch. None if the kernel faulted or the program was killed."""
        return load_snapshot(self.epilogue_path, self.prologue) if self.epilogue_path else None

    @cached_property
    def _memory(self) -> LaunchMemory:
        before, after = table_of(self.prologue), table_of(self.epilogue) if self.epilogue else None
        if after is not None:
            check_belongs(after, before)
        attach(self._aliases, self._context, before, after, self.kernel.path)
        return LaunchMemory(signature_of(self), before, after)

    @property
    def arguments(self) -> list[Argument]:
        """Each parameter's name, type and value, and the array that a pointer leads to."""
        shapes = {each.arguments.stop for each in self.steps if each.shape}
        return [each for each in describe_arguments(self._memory) if each.index not in shapes]

    @property
    def footprint(self) -> list[ArrayUse] | None:
        """How many bytes of each array the launch reads and writes.

        It is None until this machine has judged a candidate on the instance.
        """
        found = footprint_of(self)
        return ArrayMap(self._memory).uses(found) if found else None

    def before(self, place: str, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """A new flat array of what a place held before the launch. Raises InputError.

        `dtype` is one of Mneme's names or a numpy type. It defaults to the array's own type.
        """
        return self._memory.elements(self._memory.read_before, place, dtype)

    def after(self, place: str, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """As `before`, for what the recorded launch left there."""
        if self.incomplete:
            raise RecordError(f"{self._name} has no epilogue, since {self.incomplete}")
        return self._memory.elements(self._memory.table.read, place, dtype)

    def replay(
        self,
        *,
        iterations: int = DEFAULT_ITERATIONS,
        compare_policy: StrPath | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        rounding: bool = False,
        rtol: Bounds = None,
        atol: Bounds = None,
        dtype: DTypes = None,
        ignore: Places = (),
        unordered: Places = (),
    ) -> "mneme.ReplayResult":
        """Runs the launch in a new process, twice to warm up and then `iterations` times.

        Every run starts from the prologue and is verified. A mismatch, a fault, or a launch that
        takes over `timeout` seconds gives a result that is not verified. Raises InputError for a
        bad record or policy, and MachineError if this machine cannot run the kernel.
        """
        if self.kernel.vendor is None and not self.kernel.has_ir:
            raise RecordError(f"{self.kernel.path}: {NEEDS_VARIANT}")
        # Through the public name, which is imported on first use: records know nothing of replay.
        with mneme.Replayer(
            self,
            compare_policy=compare_policy,
            timeout=timeout,
            rounding=rounding,
            rtol=rtol,
            atol=atol,
            dtype=dtype,
            ignore=ignore,
            unordered=unordered,
        ) as replayer:
            return replayer.run(iterations=iterations)

    def __repr__(self) -> str:
        return f"<Instance {self.id} of {self.kernel.demangled_name}>"


class Kernel:
    """One kernel's JSON. Opening it reads no snapshot and runs no recorded code."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self._json = read_record(self.path)
        stored = validated(self._json, KernelFields, f"{self.path}:")
        directory = self.path.parent
        #: The symbol, which C++ compilers mangle.
        self.name = stored.kernel_name
        self.demangled_name = stored.demangled_name or self.name
        #: "cuda" or "host". None in a record of LLNL's Mneme.
        self.vendor = stored.vendor or None
        #: None if the program was killed before it could say.
        self.total_launches = stored.total_launches or None
        #: The saved code.
        self.modules = [locate(directory, name) for name in stored.modules or []]
        #: The PTX of its module, as text or in a fatbin. None if the program had none for its GPU.
        self.ptx = locate(directory, stored.ptx) if stored.ptx else None
        self.source: Source | None = None
        if stored.source_file:
            saved = locate(directory, stored.source_copy) if stored.source_copy else None
            self.source = Source(
                stored.source_file, stored.source_line, stored.source_end_line, saved
            )
        self._stored = stored
        #: In the order of their launches.
        self.instances = sorted(
            (Instance(self, key, fields) for key, fields in stored.instances.items()),
            key=lambda instance: instance.launch_number or 0,
        )

    @cached_property
    def _signature(self) -> Signature:
        return replace(self._declared, may_be_gemm=bool(_GEMM.search(self.name)))

    @property
    def _declared(self) -> Signature:
        stored, details = self._stored, DETAILS.get(self.vendor or "", LLNL_DETAILS)
        if stored.signature is not None:
            return validated(stored.signature, Signature, f"{self.path}: its Signature")
        of_name = signature_of_name(self.demangled_name, details.hidden_parameters)
        with suppress(RecordError):  # LLNL's Mneme has names there.
            names = validated(stored.arg_names, list[Text], "")
            types = [each.type for each in of_name.parameters] or [None] * len(names)
            if len(names) == len(types):
                return replace(of_name, parameters=tuple(map(Parameter, names, types)))
        return of_name

    @cached_property
    def _changes(self) -> Changes:
        stored, listed = self._stored, [each._json.get("Args") for each in self.instances]
        values = zip(*(each for each in listed if isinstance(each, list)), strict=False)
        differing = {at for at, own in enumerate(values) if own.count(own[0]) < len(own)}
        return Changes(
            frozenset(differing.union(stored.changed_arguments or ())),
            bool(stored.changed_shape),
            is_complete=stored.changed_arguments is not None,
        )

    @property
    def has_ir(self) -> bool:
        """Whether the record holds the kernel's LLVM IR, which `mneme.ir_text` gives."""
        return bool(portable_code(self.modules, self.name).bitcode)

    @property
    def has_ptx(self) -> bool:
        """Whether it holds PTX: what the program carried, or what the cubin's line tables have."""
        return bool(self.ptx or portable_code(self.modules, self.name).debug_ptx)

    @property
    def files(self) -> list[Path]:
        """Every file that the JSON names. Kernels share code, source and the chunk store."""
        named = [*self.modules, self.ptx, self.source.copy if self.source else None]
        for instance in self.instances:
            named += [*snapshot_paths(instance), *(each.code for each in instance.steps)]
        return list(dict.fromkeys(path for path in named if path))

    def __repr__(self) -> str:
        return f"<Kernel {self.demangled_name}: {len(self.instances)} instances>"


def json_of(kernel: Kernel) -> Json:
    """A copy of the record as it was when it was opened."""
    return copy.deepcopy(kernel._json)


def snapshot_paths(instance: Instance) -> list[Path]:
    return [path for path in (instance.prologue_path, instance.epilogue_path) if path]


def shape_of(instance: Instance) -> Shape:
    return Shape(instance.grid, instance.block, instance.shared_mem)


def signature_of(instance: Instance) -> Signature:
    """The stored one, or else what the kernel's name gives. Raises RecordError."""
    return instance._sequence.signature if instance._sequence else instance.kernel._signature


def sequence_of(instance: Instance) -> Steps | None:
    return instance._sequence


def memory_of(instance: Instance) -> LaunchMemory:
    """Raises InputError."""
    return instance._memory


def run_of(instance: Instance) -> tuple[float, str | None]:
    """When the run that recorded it started, or 0; and that run's id."""
    return instance._run


def is_ordinary(instance: Instance) -> bool:
    """Whether it ran to its end, and was not kept for the NaN that it made."""
    return not instance.incomplete and not instance._non_finite


def non_finite_of(instance: Instance) -> str | None:
    """Says which element `--on nan` has kept the launch for. Raises InputError."""
    found = instance._non_finite
    return describe_non_finite(instance._memory, *found) if found else None


def _details_type(kernel: Kernel) -> type[Details]:
    """Raises RecordError."""
    if kernel.vendor not in DETAILS:
        raise RecordError(f"{kernel.path}: its vendor, {kernel.vendor}, needs a newer Mneme")
    return DETAILS[kernel.vendor]


def _details_of(instance: Instance) -> Details:
    """A variant of a sequence takes no attributes from any step. Raises RecordError."""
    if instance.kernel.vendor is None:
        return LLNL_DETAILS
    what = f"{instance._name}: its description of the launch"
    details = validated(instance._json.get("Launch"), _details_type(instance.kernel), what)
    if instance.steps and isinstance(details, CudaDetails):
        return msgspec.structs.replace(
            details, attributes={}, attributes_left_out=[], function_attributes={}, cache_config=0
        )
    return details


def launch_of(instance: Instance) -> RecordedLaunch:
    """Validates the fields that only replay needs. Reads no snapshot. Raises RecordError."""
    kernel, details = instance.kernel, _details_of(instance)
    code = memory = None
    launches = instance._sequence.launches if instance._sequence else []
    if kernel.vendor is not None:
        modules = [each.code for each in launches if each.code] or kernel.modules
        missing = [each for each in modules if not each.is_file()]
        if missing or len(modules) != (len(launches) or 1):
            names = ", ".join(map(str, dict.fromkeys(missing or modules)))
            raise RecordError(f"{kernel.path}: the kernel's code is missing ({names})")
        code = modules[-1].absolute()
        memory = validated(instance._json, MemoryFields, instance._name)
    fault = _STORED_FAULT.match(instance.incomplete or "")
    return RecordedLaunch(
        record=kernel.path,
        kernel_name=launches[-1].symbol if launches else kernel.name,
        code=code,
        ptx=kernel.ptx and kernel.ptx.absolute(),
        modules=tuple(each.absolute() for each in kernel.modules),
        shape=shape_of(instance),
        details=details,
        signature=signature_of(instance),
        argument_count=len(memory.args) if memory else None,
        allocations=extents_by_kind(memory.allocations or []) if memory else {},
        hazards=instance.hazards,
        left_out_bytes=instance.left_out_bytes or 0,
        prologue=instance.prologue_path.absolute(),
        epilogue=instance.epilogue_path and instance.epilogue_path.absolute(),
        incomplete=instance.incomplete,
        fault=fault[1] if fault else None,
        changes=kernel._changes,
        aliases=instance._aliases,
        context=instance._context,
        non_finite=instance._non_finite,
        program_time=instance.program_time,
        source_file=Path(kernel.source.file) if kernel.source else None,
        source_copy=kernel.source.copy if kernel.source else None,
        sequence=instance._sequence,
    )


def footprint_of(instance: Instance) -> Footprint | None:
    """What an earlier replay has left in the cache."""
    with suppress(RecordError):
        return recall(launch_of(instance)).footprint
    return None


def in_listing_order(kernels: list[Kernel]) -> list[Kernel]:
    return sorted(kernels, key=lambda kernel: (kernel.path.parent, kernel.demangled_name))


def open_records(directory: StrPath) -> list[Kernel]:
    """The kernels of a record directory and of its ranks, or of one JSON. Raises RecordError."""
    return in_listing_order([Kernel(path) for path in find_records(Path(directory))])
