"""Records: each kernel's JSON, and the launches that it lists."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from mneme import _core
from mneme.errors import InputError, RecordError
from mneme.recording.filter_file import check_pattern
from mneme.records.directory import Json, find_records, locate, read_record
from mneme.replay.replayer import Replayer
from mneme.snapshots.policy import ComparePolicy
from mneme.snapshots.snapshot import Snapshot, StrPath, load_snapshot
from mneme.trial.config import Shape
from mneme.trial.defaults import DEFAULT_ITERATIONS, DEFAULT_TIMEOUT
from mneme.trial.messages import Allocation, ReplayRequest
from mneme.trial.result import ReplayResult
from mneme.variants.candidates import NEEDS_VARIANT

#: The other surrogates stand for bytes that are not UTF-8.
_NO_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_T = TypeVar("_T")
_JSON_TYPES = {str: "a string", int: "a whole number", list: "a list", dict: "an object"}


@dataclass(frozen=True)
class _Fields:
    """A JSON object whose values are checked as they are taken."""

    where: str
    values: Json

    def required(self, key: str, kind: type[_T]) -> _T:
        value: Any = self.values.get(key)
        if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 2**64):
            raise RecordError(f"{self.where}{key} must be {_JSON_TYPES[kind]}; it is damaged")
        if isinstance(value, str) and _NO_TEXT.search(value):
            raise RecordError(f"{self.where}{key} holds a null or half a character; it is damaged")
        return value

    def optional(self, key: str, kind: type[_T]) -> _T | None:
        return None if self.values.get(key) in (None, "") else self.required(key, kind)

    def child(self, key: str) -> "_Fields":
        return _Fields(f"{self.where}{key}.", self.required(key, dict))

    def items(self, key: str) -> "_Fields":
        """A list that may be absent, as an object whose keys are "[0]", "[1]"..."""
        values = self.optional(key, list) or []
        return _Fields(self.where + key, {f"[{at}]": value for at, value in enumerate(values)})

    def dimensions(self, key: str) -> tuple[int, int, int]:
        axes = self.child(key)
        return axes.required("x", int), axes.required("y", int), axes.required("z", int)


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
    """One recorded launch."""

    def __init__(self, kernel: "Kernel", key: str, fields: _Fields) -> None:
        self._fields = fields
        self.kernel = kernel
        #: What `mneme replay -rid` takes.
        self.id = key
        self.grid = fields.dimensions("GridDims")
        self.block = fields.dimensions("BlockDims")
        self.shared_mem = fields.required("SharedMem", int)
        #: Which of the kernel's launches in its process this was, counting from 0.
        self.launch_number = fields.optional("LaunchNumber", int)
        self.occurrences = fields.optional("Occurrences", int)
        self.capture_mode = fields.optional("CaptureMode", str)
        #: Live memory that the record does not hold, in bytes.
        self.left_out_bytes = fields.optional("LeftOutBytes", int)
        launch = _Fields(f"{fields.where}Launch.", fields.optional("Launch", dict) or {})
        #: The number of the GPU in its process. None on the host vendor.
        self.device = launch.optional("Device", int)
        #: Whether it was a node of a CUDA graph.
        self.in_graph = launch.values.get("InGraph") is True
        hazards = _Fields(f"{fields.where}Hazards.", fields.optional("Hazards", dict) or {})
        #: What may keep it from replaying, such as a texture object: a sentence for each kind.
        self.hazards = {kind: hazards.required(kind, str) for kind in hazards.values}
        self.prologue_path = locate(kernel.path.parent, fields.required("Prologue", str))
        epilogue = fields.optional("Epilogue", str)
        self.epilogue_path = locate(kernel.path.parent, epilogue) if epilogue else None
        #: Why there is no epilogue. None if there is one.
        self.incomplete = (
            None if epilogue else fields.optional("Incomplete", str) or "the cause is not recorded"
        )

    @property
    def _shape(self) -> Shape:
        return Shape(self.grid, self.block, self.shared_mem)

    @property
    def _snapshot_paths(self) -> list[Path]:
        return [path for path in (self.prologue_path, self.epilogue_path) if path]

    @cached_property
    def prologue(self) -> Snapshot:
        """The state before the launch."""
        return load_snapshot(self.prologue_path)

    @cached_property
    def epilogue(self) -> Snapshot | None:
        """The state after the launch. None if the kernel faulted or the program was killed."""
        return load_snapshot(self.epilogue_path, self.prologue) if self.epilogue_path else None

    def replay(
        self,
        *,
        iterations: int = DEFAULT_ITERATIONS,
        compare_policy: StrPath | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> ReplayResult:
        """Runs the launch in a new process, twice to warm up and then `iterations` times.

        Every run starts from the prologue and is verified. A mismatch, a fault, or a launch that
        takes over `timeout` seconds gives a result that is not verified. Raises InputError for a
        bad record or policy, and MachineError if this machine cannot run the kernel.
        """
        if self.kernel.vendor is None:
            raise RecordError(f"{self.kernel.path}: {NEEDS_VARIANT}")
        with Replayer(self, compare_policy=compare_policy, timeout=timeout) as replayer:
            return replayer.run(iterations=iterations)

    def _request(self, policy: ComparePolicy | StrPath | None) -> ReplayRequest:
        """A policy that is already loaded counts as checked: it may be for several records."""
        if not isinstance(policy, ComparePolicy):
            policy = ComparePolicy.load(policy)
            if self.epilogue:
                policy.check_against([self.epilogue])
        kernel = self.kernel
        is_ours = kernel.vendor is not None
        if is_ours and (len(kernel.modules) != 1 or not kernel.modules[0].is_file()):
            missing = ", ".join(map(str, kernel.modules))
            raise RecordError(f"{kernel.path}: the kernel's code is missing ({missing})")
        if is_ours and len(self.prologue.args) != len(self._fields.required("Args", list)):
            raise RecordError(f"{self.prologue_path}: its arguments do not fit the kernel's JSON")
        # Absolute paths, since a later worker may start in another working directory.
        return ReplayRequest(
            record=kernel.path,
            vendor=kernel.vendor or "cuda",
            kernel_name=kernel.name,
            code=kernel.modules[0].absolute() if is_ours else None,
            ptx=kernel.ptx and kernel.ptx.absolute(),
            shape=self._shape,
            details=self._fields.required("Launch", dict) if is_ours else {},
            allocations=self._allocations(),
            hazards=self.hazards,
            left_out_bytes=self.left_out_bytes or 0,
            prologue=self.prologue.path.absolute(),
            epilogue=self.epilogue.path.absolute() if self.epilogue else None,
            incomplete=self.incomplete,
            policy=policy,
        )

    def _allocations(self) -> list[Allocation]:
        listed = self._fields.items("Allocations")
        allocations = []
        for entry in map(listed.child, listed.values):
            try:
                address = int(entry.required("Address", str), 16)
            except ValueError:
                raise RecordError(f"{entry.where}Address must be hexadecimal") from None
            allocations.append(
                Allocation(address, entry.required("Size", int), entry.required("Kind", str))
            )
        return allocations

    def __repr__(self) -> str:
        return f"<Instance {self.id} of {self.kernel.demangled_name}>"


class Kernel:
    """One kernel's JSON. Opening it reads no snapshot and runs no recorded code."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self._json = read_record(self.path)
        fields = _Fields(f"{self.path}: ", self._json)
        #: The symbol, which C++ compilers mangle.
        self.name = fields.required("KernelName", str)
        self.demangled_name = fields.optional("DemangledName", str) or self.name
        #: "cuda" or "host". None in a record of LLNL's Mneme.
        self.vendor = fields.optional("Vendor", str)
        #: None if the program was killed before it could say.
        self.total_launches = fields.optional("TotalLaunches", int) or None
        modules = fields.items("Modules")
        #: The saved code.
        self.modules = [
            locate(self.path.parent, modules.required(at, str)) for at in modules.values
        ]

        ptx = fields.optional("PTX", str)
        #: The PTX of its module, as text or in a fatbin. None if the program had none for its GPU.
        self.ptx = locate(self.path.parent, ptx) if ptx else None

        self.source: Source | None = None
        if file := fields.optional("SourceFile", str):
            copy = fields.optional("SourceCopy", str)
            self.source = Source(
                file,
                fields.optional("SourceLine", int),
                fields.optional("SourceEndLine", int),
                locate(self.path.parent, copy) if copy else None,
            )

        listed = fields.child("instances")
        #: In the order of their launches.
        self.instances = sorted(
            (Instance(self, key, listed.child(key)) for key in listed.values),
            key=lambda instance: instance.launch_number or 0,
        )

    @property
    def files(self) -> list[Path]:
        """Every file that the JSON names. Kernels share code, source and the chunk store."""
        named = [*self.modules, self.ptx, self.source.copy if self.source else None]
        for instance in self.instances:
            named += instance._snapshot_paths
        return list(dict.fromkeys(path for path in named if path))

    def __repr__(self) -> str:
        return f"<Kernel {self.demangled_name}: {len(self.instances)} instances>"


def matching(kernels: list[Kernel], pattern: str | None) -> list[Kernel]:
    """Those whose demangled or mangled name matches. Raises InputError if none does."""
    if pattern is None:
        return kernels
    try:
        regex = _core.NamePattern(check_pattern(pattern))
    except ValueError as error:
        raise InputError(f"-k/--kernel {error}") from None
    found = [k for k in kernels if regex.matches(k.demangled_name) or regex.matches(k.name)]
    if kernels and not found:
        raise InputError(f"no kernel matches {pattern!r}; see `mneme list`")
    return found


def open_records(directory: StrPath) -> list[Kernel]:
    """The kernels of a record directory and of its ranks, or of one JSON. Raises RecordError."""
    kernels = [Kernel(path) for path in find_records(Path(directory))]
    return sorted(kernels, key=lambda kernel: (kernel.path.parent, kernel.demangled_name))
