"""Why a trial is not verified. Code goes by a failure's kind, and only people read its message."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from mneme.model.checks import Check

_OWN_FAULTS = re.compile(
    r"SIG(SEGV|BUS|FPE|ILL|ABRT|TRAP)"
    r"|CUDA_ERROR_(ILLEGAL_\w+|MISALIGNED_ADDRESS|ASSERT|LAUNCH_FAILED|INVALID_ADDRESS_SPACE"
    r"|INVALID_PC|HARDWARE_STACK_ERROR)"
)


class FailureKind(Enum):
    #: The variant or the configuration does not fit the record, or the device cannot load it.
    UNFIT = auto()
    #: The driver did not start the kernel. The device is unharmed.
    REFUSED = auto()
    FAULT = auto()
    HANG = auto()
    #: A Python function raised an exception. The device is unharmed.
    RAISED = auto()
    #: The worker ended while no kernel was running.
    WORKER_DIED = auto()
    MISMATCH = auto()
    #: The kernel wrote to memory that no restore reaches.
    STRAY_WRITE = auto()
    #: It matches the record, but a check gives reason to doubt it.
    UNPROVEN = auto()
    NO_EPILOGUE = auto()
    #: The kernel may have results in memory that the record does not hold.
    UNRECORDED_MEMORY = auto()


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    message: str
    #: The name of a FAULT, such as "SIGSEGV"; or the kind of hazard behind UNRECORDED_MEMORY.
    cause: str = ""
    #: It was the recorded kernel that failed, while it ran beside a candidate.
    of_baseline: bool = False
    #: The check that found it. None for a launch on the recorded inputs.
    check: Check | None = None
    #: A Python function's traceback.
    log: str = ""

    @property
    def is_kernels_own(self) -> bool:
        """Whether the same launch would fail again, on any machine and under any timeout."""
        return self.kind is FailureKind.FAULT and bool(_OWN_FAULTS.fullmatch(self.cause))

    @property
    def ends_worker(self) -> bool:
        """Whether the worker's process can no longer be trusted."""
        fatal = FailureKind.FAULT, FailureKind.HANG, FailureKind.WORKER_DIED
        return self.kind in (*fatal, FailureKind.STRAY_WRITE) or self.of_baseline


def fault(name: str) -> Failure:
    return Failure(FailureKind.FAULT, f"the kernel faulted: {name}", name)


class TrialError(Exception):
    """Carries a failure to the code that turns it into a result."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure
