"""The outcome of a replay."""

import statistics
from collections.abc import Mapping
from dataclasses import InitVar, dataclass, field, is_dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any

import msgspec
from numpy.typing import DTypeLike, NDArray

from mneme._support.defaults import L2, WARM_UPS
from mneme._support.dtypes import DType
from mneme._support.strict_json import number
from mneme._support.text import format_size
from mneme.arguments.memory import LaunchMemory
from mneme.errors import InputError
from mneme.model.domain import Domain
from mneme.model.finding import Failure, Finding
from mneme.model.timing import Speedup, noise_of
from mneme.records.launch import RecordedLaunch, load_memory
from mneme.records.shape import Shape, shape_json
from mneme.rules.actual import MOST_BYTES, Actual
from mneme.rules.mismatch import Mismatch, PolicyJson, mismatch_json
from mneme.rules.policy import ComparePolicy
from mneme.rules.resolution import typing_under
from mneme.snapshots.pieces import Pieces
from mneme.snapshots.reports import BufferReport, buffers_json


class Status(StrEnum):
    VERIFIED = "verified"
    FAILED_VERIFICATION = "failed_verification"
    #: The record cannot tell a right kernel from a wrong one.
    INCONCLUSIVE = "inconclusive"
    #: The driver refused it.
    INVALID_LAUNCH = "invalid_launch"
    #: The variant or the configuration does not fit the record.
    INVALID_CONFIG = "invalid_config"
    COMPILE_ERROR = "compile_error"
    #: A fault, a hang, or an exception in a Python function.
    RUNTIME_ERROR = "runtime_error"
    # A replay of several records reports the rest as results. A replay of one raises them.
    #: The record is damaged, or cannot be replayed as it is.
    INVALID_RECORD = "invalid_record"
    #: This machine has no GPU that fits, too little memory or no compiler.
    MACHINE_ERROR = "machine_error"
    #: A bug in Mneme.
    INTERNAL_ERROR = "internal_error"


@dataclass(frozen=True)
class NoisyRange:
    """The written part of an array in which launches from the same inputs differ."""

    label: str
    address: int
    size: int
    #: The known type, or else a guess from the values.
    dtype: DType
    #: The largest difference of one element between two launches.
    spread: float
    #: The largest magnitude of an element, to weigh the spread against.
    largest_value: float
    #: An absolute bound that covers it, with a margin. None unless the spread is like rounding.
    threshold: float | None
    place: str | None = None


@dataclass(frozen=True)
class Nondeterminism:
    #: How many launches were compared with each other.
    launches: int
    ranges: list[NoisyRange]
    #: Whether the policy would have let each of them pass.
    explains_mismatch: bool
    #: The contents of a file for `--compare-policy`.
    policy: PolicyJson | None = None


@dataclass(frozen=True)
class Counterexample:
    """A harder problem on which a candidate fails. Its memory is given beside the epilogue."""

    before: Actual
    #: What the recorded kernel leaves.
    expected: Actual
    #: The scalars that are not as recorded, and the candidate's grid and block.
    numbers: dict[str, Any]
    #: False if the candidate faults or hangs on it, and so leaves no result.
    has_result: bool


@dataclass(frozen=True)
class FailedOutputs:
    """It holds only the tiles that differ, and reads the others from the record."""

    launch: RecordedLaunch
    policy: ComparePolicy
    actual: Actual
    #: What the recorded launch is known to write without changing it.
    known_outputs: Pieces
    #: None if it has failed on the recorded inputs.
    counterexample: Counterexample | None = None

    def load(self) -> LaunchMemory:
        """Raises InputError."""
        other = self.counterexample
        parts = (self.actual, other.before, other.expected) if other else (self.actual,)
        if not all(each.is_complete for each in parts):
            limit = format_size(MOST_BYTES)
            raise InputError(f"more than {limit} of the result differs, which is too much to keep")
        return load_memory(self.launch, self.known_outputs)

    def array(self, place: str, dtype: DTypeLike | None) -> NDArray[Any]:
        """Raises InputError."""
        memory = self.load()
        if self.counterexample and not self.counterexample.has_result:
            raise InputError("the launch did not end well, so it has left no result")
        if dtype is None:
            dtype = typing_under(self.policy, memory, memory.locate(place)[0]).dtype
        return memory.elements(partial(self.actual.read, memory.table), place, dtype)


@dataclass
class ReplayResult:
    """Mneme makes each result once and never changes it. It is not frozen, so that callers may."""

    # The outputs are in a slot, so that `vars` and `asdict` give only what JSON can hold.
    __slots__ = ("__dict__", "__weakref__", "_outputs")

    #: Every launch ran and matched the recorded result.
    verified: bool = False
    #: The kernel ran to its end.
    executed: bool = False
    #: It could not be launched, faulted or hung. A mismatch alone is no such failure.
    failed: bool = False
    #: Doing nothing would have passed too, so the verdict says little.
    noop_verifies: bool = False
    #: Nanoseconds on the device for each launch, the warm-ups first.
    exec_time: list[int] = field(default_factory=list)
    #: Registers and local bytes per thread, and constant bytes. None on the host vendor.
    reg_usage: int | None = None
    local_mem_usage: int | None = None
    const_mem_usage: int | None = None
    #: Why it is not verified, in short lines: what is wrong, where, and what to do.
    error: str = ""
    device: str = ""
    #: How the replay differs from the recorded launch, in ways that may change its timing.
    notes: list[str] = field(default_factory=list)
    #: Of the buffers that the launch writes, or that differ. If all launches matched, each has its
    #: largest error.
    buffers: list[BufferReport] = field(default_factory=list)
    #: Set if a mismatch was followed by launches that disagreed with each other.
    nondeterminism: Nondeterminism | None = None
    status: Status = Status.FAILED_VERIFICATION
    #: How many of `exec_time` and of `baseline_time` are warm-ups.
    warm_ups: int = WARM_UPS
    #: None on the host vendor.
    l2: L2 | None = None
    #: For a verified candidate, the nanoseconds of the recorded kernel's launches beside it.
    baseline_time: list[int] = field(default_factory=list)
    speedup: Speedup | None = None
    #: Output that the check `poison` overwrote.
    poisoned_bytes: int = 0
    #: Static and dynamic bytes per block.
    shared_mem_usage: int | None = None
    #: Bytes per thread that are stored for lack of registers. Known only for code built from PTX.
    spill_bytes: int | None = None
    #: The share of a multiprocessor's threads that this launch can keep resident.
    occupancy: float | None = None
    #: What the compiler printed, or the traceback of a Python function.
    compile_log: str = ""
    #: Set if values differ from the record's.
    mismatch: Mismatch | None = None
    #: Reasons to look again at a result that is verified.
    warnings: list[str] = field(default_factory=list)
    outputs: InitVar[FailedOutputs | None] = None
    #: The outcome of each check, by its name: "passed", "failed", "waived" or "not run", and
    #: perhaps some words more.
    checks: dict[str, str] = field(default_factory=dict)
    #: The nanoseconds that the recorded launch took in the program. None if the record lacks them.
    program_time: int | None = None
    #: The grid, the block and the dynamic shared memory that it ran with. None if it got no trial,
    #: and for a launcher or a Python function.
    shape: Shape | None = None
    #: Seconds that it took to compile, when it was first compiled. `codegen_time` is that of llc
    #: and ptxas together. A step that was not needed has None.
    opt_time: float | None = None
    codegen_time: float | None = None
    llc_time: float | None = None
    ptxas_time: float | None = None
    #: The bytes of the cubin, if Mneme has assembled it.
    obj_size: int | None = None
    #: What a bisection of the pipeline has found.
    first_bad_pass: str | None = None
    #: All that was found. `status`, `error`, `warnings` and `notes` are made from these.
    findings: list[Finding] = field(default_factory=list)
    #: The launches for which a verified candidate's verdict holds.
    domain: Domain | None = None
    #: The candidate's source lines whose accesses to memory no problem reached, as "FILE:LINE".
    #: None if that is not known.
    unreached: list[str] | None = None
    #: The nanoseconds until a GPU's launcher returns. Its `exec_time` is that of its work.
    host_time: int | None = None
    #: In a plain replay of a sequence: the nanoseconds of each step, when it is timed alone.
    step_times: list[int] = field(default_factory=list)
    #: For a verified candidate, one line on why it takes its time.
    explanation: str = ""

    def __post_init__(self, outputs: FailedOutputs | None) -> None:
        self._outputs = outputs

    def actual(self, place: str, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """A new flat array of what the launch that did not match left in a place.

        `dtype` is as for `Instance.after`. Raises InputError.
        """
        return outputs_of(self).array(place, dtype)

    @property
    def median_time(self) -> float | None:
        """In nanoseconds, without the warm-ups. None if only they ran."""
        timed = self.exec_time[self.warm_ups :]
        return statistics.median(timed) if timed else None

    @property
    def baseline_median(self) -> float | None:
        """As `median_time`, for the recorded kernel beside a verified candidate."""
        timed = self.baseline_time[self.warm_ups :]
        return statistics.median(timed) if timed else None

    @property
    def noise(self) -> float | None:
        """The relative standard deviation of the same launches. None with fewer than two."""
        timed = self.exec_time[self.warm_ups :]
        return noise_of(timed) if len(timed) > 1 else None


def changed(result: ReplayResult, **fields: Any) -> ReplayResult:
    """A copy with other fields. Unlike `replace`, it keeps the failed outputs."""
    return replace(result, outputs=result._outputs, **fields)


def is_wrong(result: ReplayResult) -> bool:
    """Whether the candidate is at fault. A result may be neither wrong nor verified."""
    return result.status in (
        Status.FAILED_VERIFICATION,
        Status.RUNTIME_ERROR,
        Status.INVALID_LAUNCH,
    )


def has_outputs(result: ReplayResult) -> bool:
    return result._outputs is not None


def outputs_of(result: ReplayResult) -> FailedOutputs:
    """Raises InputError."""
    if result._outputs is None:
        raise InputError(f"only a mismatch keeps its outputs, and this result is {result.status}")
    return result._outputs


def _nondeterminism_json(found: Nondeterminism) -> dict[str, Any]:
    ranges = [msgspec.to_builtins(each) | {"address": hex(each.address)} for each in found.ranges]
    return vars(found) | {"ranges": ranges}


def _data_json(value: object) -> object:
    if isinstance(value, Finding):
        return {"code": value.code, "data": _data_json(value.data)}
    if isinstance(value, BufferReport):
        return buffers_json([value])[0]
    if is_dataclass(value):
        return _data_json(vars(value))
    if isinstance(value, Mapping):
        return {key: _data_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_data_json, value))
    return number(value) if isinstance(value, float) else value


def _finding_json(finding: Finding) -> object:
    fields = vars(finding).items()
    return _data_json({key: value for key, value in fields if value or key != "of_baseline"})


def result_json(result: ReplayResult) -> dict[str, Any]:
    return vars(result) | {
        "median_time": result.median_time,
        "noise": result.noise,
        "shape": result.shape and shape_json(result.shape),
        "mismatch": mismatch_json(result.mismatch),
        "speedup": msgspec.to_builtins(result.speedup),
        "domain": _data_json(result.domain),
        "buffers": buffers_json(result.buffers),
        "findings": list(map(_finding_json, result.findings)),
        "nondeterminism": result.nondeterminism and _nondeterminism_json(result.nondeterminism),
    }


def finding_of(mismatch: Mismatch, more_faults: int = 0) -> Finding:
    """`more_faults` are those that are in none of its arrays."""
    first, *others = mismatch.arrays
    found = Failure.MISMATCH(array=first, more_arrays=len(others), more_faults=more_faults)
    if mismatch.options:
        return found.with_data(options=mismatch.options)
    return found.with_data(policy=mismatch.policy) if mismatch.policy else found
