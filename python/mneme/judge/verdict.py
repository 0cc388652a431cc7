"""The one decision: the status that follows from a trial's findings, and what follows from that."""

from collections.abc import Iterable
from dataclasses import replace

from mneme.errors import (
    InputError,
    InternalError,
    MachineError,
    MissingKernelError,
    MnemeError,
    RecordError,
    SnapshotError,
)
from mneme.model.checks import not_run
from mneme.model.finding import (
    DIFFERENCES,
    Check,
    Failure,
    Finding,
    FindingCode,
    Gap,
    Severity,
    of_severity,
)
from mneme.model.replayed import Change, Replayed
from mneme.model.result import ReplayResult, Status, changed, is_wrong
from mneme.model.timing import Speedup
from mneme.report.sentences import describe, describe_outcome, describe_slowness, worded

#: Of several failures, the one whose status comes first here decides.
_STATUSES = {
    Status.INTERNAL_ERROR: {Failure.INTERNAL_ERROR},
    Status.MACHINE_ERROR: {Failure.MACHINE_ERROR},
    Status.INVALID_RECORD: {Failure.BAD_RECORD},
    Status.COMPILE_ERROR: {Failure.COMPILE_ERROR},
    Status.INVALID_CONFIG: {Failure.UNFIT, Failure.MISSING_KERNEL},
    Status.INVALID_LAUNCH: {Failure.REFUSED, Failure.NO_SHAPE},
    Status.INCONCLUSIVE: {
        Failure.INCOMPLETE_RECORD,
        Failure.NO_FOOTPRINT,
        Failure.UNRECORDED_MEMORY,
        Failure.READS_TRIMMED,
        Failure.NOOP_PASSES,
        Failure.ZEROS_PASS,
        Failure.LAX_TOLERANCE,
        Failure.FEWER_THREADS,
        Failure.REMEMBERS,
        Failure.CANNOT_CHECK,
        Failure.LIKE_FAILED_TRIAL,
    },
    Status.RUNTIME_ERROR: {
        Failure.FAULT,
        Failure.HANG,
        Failure.RAISED,
        Failure.LAUNCHER_FAILED,
        Failure.WORKER_DIED,
        Failure.OUT_OF_RESOURCES,
    },
    Status.FAILED_VERIFICATION: {
        *DIFFERENCES,
        Failure.STRAY_WRITE,
        Failure.STRAY_READ,
        Failure.WRITE_BESIDE_GLOBAL,
        Failure.WRITE_PAST_WORKSPACE,
        Failure.WRONG_ON_OTHER_INPUTS,
        Failure.RACE,
        Failure.STRAY_ACCESS,
        Failure.REPEATED_STORES,
        Failure.SANITIZER_REPORT,
        Failure.NO_EPILOGUE,
    },
}
_STATUS_OF: dict[FindingCode, Status] = {
    code: status for status, codes in _STATUSES.items() for code in codes
}
#: The statuses for which a result's `failed` is false.
_RAN = Status.VERIFIED, Status.FAILED_VERIFICATION, Status.INCONCLUSIVE
#: Any other error of Mneme's is a bad option or variant.
_CODES_OF_ERRORS = {
    MissingKernelError: Failure.MISSING_KERNEL,
    RecordError: Failure.BAD_RECORD,
    SnapshotError: Failure.BAD_RECORD,
    MachineError: Failure.MACHINE_ERROR,
    InternalError: Failure.INTERNAL_ERROR,
}
_EXIT_STATUSES = {
    Status.VERIFIED: 0,
    Status.INVALID_CONFIG: InputError.exit_status,
    Status.COMPILE_ERROR: InputError.exit_status,
    Status.INVALID_RECORD: InputError.exit_status,
    Status.MACHINE_ERROR: MachineError.exit_status,
    Status.INTERNAL_ERROR: InternalError.exit_status,
}


def decide(findings: Iterable[Finding]) -> Status:
    """A failure of the recorded kernel says nothing of the candidate, whatever its code is."""
    found = {
        Status.INCONCLUSIVE if each.of_baseline else _STATUS_OF[each.code]
        for each in of_severity(findings, Severity.ERROR)
    }
    return next((status for status in _STATUSES if status in found), Status.VERIFIED)


def concluded(result: ReplayResult, *findings: Finding) -> ReplayResult:
    """A copy with these findings too, and with the status and the sentences that follow."""
    found = [*result.findings, *map(worded, findings)]
    status = decide(found)
    return changed(
        result,
        findings=found,
        status=status,
        verified=status is Status.VERIFIED,
        failed=any(decide([each]) not in _RAN for each in found),
        error=describe(*of_severity(found, Severity.ERROR, Severity.HINT)),
        warnings=[each.message for each in of_severity(found, Severity.WARNING)],
        notes=[each.message for each in of_severity(found, Severity.NOTE)],
    )


def failures_of(result: ReplayResult) -> list[Finding]:
    """Why it is not verified, with the likely causes."""
    return of_severity(result.findings, Severity.ERROR, Severity.HINT)


def result_without_trial(failure: Finding, compile_log: str = "") -> ReplayResult:
    checks = dict.fromkeys(map(str, Check), describe_outcome(not_run(Gap.ENDED_EARLIER())))
    return concluded(ReplayResult(compile_log=compile_log, checks=checks), failure)


def result_of_error(error: MnemeError) -> ReplayResult:
    codes = (code for kind, code in _CODES_OF_ERRORS.items() if isinstance(error, kind))
    return result_without_trial(next(codes, Failure.UNFIT)(reason=str(error)))


def _change_of(result: ReplayResult, *, is_unchanged: bool) -> Change:
    if any(each.code is Failure.MISSING_KERNEL for each in result.findings):
        return Change.MISSING
    if not result.verified:
        return Change.WRONG if is_wrong(result) else Change.UNJUDGED
    if is_unchanged:
        return Change.UNCHANGED
    return Change((result.speedup and result.speedup.verdict) or Change.TIE)


def _too_slow(speedup: Speedup | None, allowed: float | None) -> str:
    """Only if the whole confidence interval lies beyond what is allowed."""
    if allowed is None or not speedup or not speedup.high or speedup.verdict != "slower":
        return ""
    least = 100 * (1 / speedup.high - 1)
    return describe_slowness(least, allowed) if least > allowed else ""


def exit_status_of(result: ReplayResult) -> int:
    return _EXIT_STATUSES.get(result.status, 1)


def gated(replayed: Replayed, fail_slower: float | None, *, is_unchanged: bool = False) -> Replayed:
    """With its `change`, `too_slow` and `exit_status`."""
    result = replayed.result
    change = _change_of(result, is_unchanged=is_unchanged) if replayed.variant else None
    too_slow = _too_slow(result.speedup, fail_slower)
    status = 1 if too_slow or change is Change.MISSING else exit_status_of(result)
    return replace(replayed, change=change, too_slow=too_slow, exit_status=status)
