"""What a replay finds, as data.

Code goes by a finding's code and data. judge/verdict.py decides the status from findings, and
report/sentences.py puts them into words, so that is where each code's data is spelled out.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any, Self


class Check(StrEnum):
    """What a candidate meets beyond matching the record."""

    POISON = auto()
    INPUTS = auto()
    SIZES = auto()
    VACUOUS = auto()
    RACES = auto()
    OVERLAP = auto()
    SANITIZE = auto()


class Severity(StrEnum):
    #: The result is not verified.
    ERROR = auto()
    #: A likely cause of an error.
    HINT = auto()
    #: A reason to look again at a result that is verified.
    WARNING = auto()
    NOTE = auto()


class FindingCode(StrEnum):
    """Calling a member makes a finding, as in `Failure.FAULT(cause="SIGSEGV")`."""

    def __call__(self, check: Check | None = None, /, **data: Any) -> "Finding":
        return Finding(self, _SEVERITIES.get(type(self), Severity.NOTE), check, data)


class Failure(FindingCode):
    # Nothing ran.
    UNFIT = auto()
    MISSING_KERNEL = auto()
    COMPILE_ERROR = auto()
    BAD_RECORD = auto()
    MACHINE_ERROR = auto()
    INTERNAL_ERROR = auto()
    REFUSED = auto()
    NO_SHAPE = auto()
    # The launch did not end well.
    FAULT = auto()
    HANG = auto()
    RAISED = auto()
    LAUNCHER_FAILED = auto()
    WORKER_DIED = auto()
    OUT_OF_RESOURCES = auto()
    # Its result is wrong.
    MISMATCH = auto()
    NONDETERMINISTIC = auto()
    BYTES_DIFFER = auto()
    WRITE_OUTSIDE = auto()
    STRAY_WRITE = auto()
    STRAY_READ = auto()
    WRITE_BESIDE_GLOBAL = auto()
    WRITE_PAST_WORKSPACE = auto()
    WRONG_ON_OTHER_INPUTS = auto()
    RACE = auto()
    STRAY_ACCESS = auto()
    REPEATED_STORES = auto()
    SANITIZER_REPORT = auto()
    NO_EPILOGUE = auto()
    # The record cannot show whether it is right.
    INCOMPLETE_RECORD = auto()
    NO_FOOTPRINT = auto()
    UNRECORDED_MEMORY = auto()
    READS_TRIMMED = auto()
    NOOP_PASSES = auto()
    ZEROS_PASS = auto()
    LAX_TOLERANCE = auto()
    FEWER_THREADS = auto()
    REMEMBERS = auto()
    CANNOT_CHECK = auto()
    LIKE_FAILED_TRIAL = auto()


class Hint(FindingCode):
    MATCHES_RECORD = auto()
    ON_INSTANCE = auto()
    AS_IN_RECORDING = auto()
    RECORDING_FAILED = auto()
    HAZARD = auto()
    OLD_TEXTURES = auto()
    MEMORY_LEFT_OUT = auto()
    OTHER_COMPILER_OPTIONS = auto()
    CAPTURES_MAY_MOVE = auto()
    GUESSED_GRID = auto()
    RECORDED_TENSOR_MAP = auto()
    OWN_COPY_OF_GLOBAL = auto()


class Caution(FindingCode):
    LOW_PRECISION = auto()
    ROUNDS_DIFFERENTLY = auto()
    HARMLESS_STORES = auto()
    UNKNOWN_WRITES = auto()
    CHECK_INCOMPLETE = auto()
    INITIALISER_UNTESTED = auto()
    OTHER_TIME = auto()
    CAPTURES_BY_POSITION = auto()
    OTHER_PARAMETER_TYPE = auto()
    NAMES_MISLEAD = auto()
    OTHER_PARAMETER_ORDER = auto()


class Note(FindingCode):
    # How the candidate was built.
    FROM_IR = auto()
    FROM_PTX = auto()
    FROM_LIBRARY = auto()
    OWN_COMMAND = auto()
    LINKED = auto()
    TRITON_CONSTANTS = auto()
    REQUIRED_BLOCK = auto()
    EDITED_STEPS = auto()
    MATCHED_BY_NAME = auto()
    CAPTURES_BY_NAME = auto()
    NOT_SPECIALISED = auto()
    MAY_CHANGE = auto()
    SAME_CODE = auto()
    SAME_VARIANT_CODE = auto()
    LEVEL_UNUSED = auto()
    # How the replay differs from the recorded launch.
    REBUILT = auto()
    NO_REBUILT_KERNEL = auto()
    NO_BASELINE = auto()
    AS_DEVICE_MEMORY = auto()
    OTHER_MULTIPROCESSORS = auto()
    ATTRIBUTE_LEFT_OUT = auto()
    STREAMED = auto()
    TRIMMED = auto()
    OF_RECORD = auto()
    RETURN_IGNORED = auto()
    OWN_GLOBALS_RESET = auto()
    INITIALISER_REPLACED = auto()
    OWN_INITIALISER = auto()
    # What the checks have seen.
    WITHIN_NOISE = auto()
    NARROWED = auto()
    KEEPS_POINTERS = auto()
    SIZED_BY_FIRST_CALL = auto()
    UNREACHED = auto()
    # What a bisection has found.
    FIRST_BAD_PASS = auto()
    FAILS_WITHOUT_PASSES = auto()
    FAILS_SOMETIMES = auto()


class Gap(FindingCode):
    """Why a check did not run, or what it left out. These are only in a check's outcome."""

    NOT_ASKED = auto()
    ONLY_WINNER = auto()
    ONLY_FINALISTS = auto()
    ENDED_EARLIER = auto()
    NOTHING_CHANGED = auto()
    KERNEL_UNCHANGED = auto()
    RECORD_UNUSABLE = auto()
    NO_KERNEL = auto()
    EXPERIMENT_LOST = auto()
    NO_INPUTS = auto()
    NO_SIZES = auto()
    NO_ROOM = auto()
    ILL_BEHAVED = auto()
    SAME_RESULT = auto()
    OWN_LAUNCHES = auto()
    NO_THREADS = auto()
    SAME_SHAPE = auto()
    UNSEEN_STORE = auto()
    NOT_FOR_VENDOR = auto()
    TOOL_FAILED = auto()
    FAILS_RECORDED_TOO = auto()
    # What a check that passed has left out.
    ARRAYS = auto()
    SHARED_MEMORY = auto()
    PAST_CONSTANTS = auto()
    PAST_GLOBALS = auto()
    RISKY_PROBLEMS = auto()
    SLOW_PROBLEMS = auto()
    HARDER_VALUES = auto()
    ROUNDING = auto()
    ZEROS = auto()
    STORES = auto()
    REPEATED_KERNELS = auto()
    SAMPLE = auto()
    END_OF_WORK = auto()
    OTHER_PROBLEMS = auto()
    AS_RECORDED_KERNEL = auto()
    FORCED_ORDERS = auto()
    ORDERS_NEED_ROOM = auto()


_SEVERITIES = {Failure: Severity.ERROR, Hint: Severity.HINT, Caution: Severity.WARNING}
#: The memory after a launch is not the expected one.
DIFFERENCES = frozenset(
    {Failure.MISMATCH, Failure.NONDETERMINISTIC, Failure.BYTES_DIFFER, Failure.WRITE_OUTSIDE}
)
_FATAL = frozenset(
    {
        Failure.FAULT,
        Failure.HANG,
        Failure.WORKER_DIED,
        Failure.WRITE_BESIDE_GLOBAL,
        Failure.WRITE_PAST_WORKSPACE,
    }
)


@dataclass(frozen=True)
class Finding:
    code: FindingCode
    severity: Severity
    #: The check that found it. None for a launch on the recorded inputs.
    check: Check | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    #: It is about the recorded kernel, which ran to judge a candidate.
    of_baseline: bool = False
    #: These two are made last, for a result. The remedy is words to add to the command.
    message: str = ""
    remedy: tuple[str, ...] = ()

    def with_data(self, **more: Any) -> Self:
        return replace(self, data={**self.data, **more})

    @property
    def ends_worker(self) -> bool:
        """For a failure: whether the worker's process can no longer be trusted."""
        return self.code in _FATAL or self.of_baseline

    @property
    def is_plainly_wrong(self) -> bool:
        """Whether the candidate has faulted, hung or differed on the recorded inputs."""
        is_wrong = self.code in (*DIFFERENCES, Failure.FAULT, Failure.HANG)
        return is_wrong and not self.check and not self.of_baseline


def of_severity(findings: Iterable[Finding], *severities: Severity) -> list[Finding]:
    return [each for each in findings if each.severity in severities]


class TrialError(Exception):
    """Carries a failure to the code that turns it into a result."""

    def __init__(self, failure: Finding, log: str = "", step: str = "") -> None:
        """`log` is a Python function's traceback.

        `step` names the launch on a harder problem that has ended the worker, if one has.
        """
        super().__init__(failure, log, step)
        self.failure, self.log, self.step = failure, log, step


class StoppedError(TrialError):
    """A launch has faulted or would have, and the worker is unharmed."""
