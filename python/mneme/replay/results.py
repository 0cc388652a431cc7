"""Makes the user's result from a worker's report, or from an error."""

from collections.abc import Sequence

from mneme.errors import InternalError, MachineError, MnemeError, RecordError, SnapshotError
from mneme.snapshots.reports import BufferReport
from mneme.trial.failure import Failure, FailureKind
from mneme.trial.messages import TrialReport
from mneme.trial.outputs import FailedOutputs
from mneme.trial.result import ReplayResult, Status
from mneme.trial.timing import speedup_of
from mneme.variants.builder import Build

_STATUSES = {
    FailureKind.UNFIT: Status.INVALID_CONFIG,
    FailureKind.REFUSED: Status.INVALID_LAUNCH,
    FailureKind.FAULT: Status.RUNTIME_ERROR,
    FailureKind.HANG: Status.RUNTIME_ERROR,
    FailureKind.WORKER_DIED: Status.RUNTIME_ERROR,
    FailureKind.MISMATCH: Status.FAILED_VERIFICATION,
    FailureKind.NO_EPILOGUE: Status.FAILED_VERIFICATION,
    FailureKind.UNRECORDED_MEMORY: Status.INCONCLUSIVE,
}
#: Any other error of Mneme's is a bad option or variant.
_STATUSES_OF_ERRORS = {
    RecordError: Status.INVALID_RECORD,
    SnapshotError: Status.INVALID_RECORD,
    MachineError: Status.MACHINE_ERROR,
    InternalError: Status.INTERNAL_ERROR,
}
#: The statuses for which a result's `failed` is false.
_RAN = (Status.VERIFIED, Status.FAILED_VERIFICATION, Status.INCONCLUSIVE)


def _status_and_error(failure: Failure | None) -> tuple[Status, str]:
    if failure is None:
        return Status.VERIFIED, ""
    error = failure.message + ("; see --timeout" if failure.kind is FailureKind.HANG else "")
    if failure.of_baseline:
        return Status.INCONCLUSIVE, f"the recorded kernel itself fails: {error}"
    return _STATUSES[failure.kind], error


def result_of(
    report: TrialReport,
    buffers: list[BufferReport],
    *,
    build: Build | None = None,
    refusal: str = "",
    causes: Sequence[str] = (),
    notes: Sequence[str] = (),
    outputs: FailedOutputs | None = None,
) -> ReplayResult:
    """`refusal` says why the record cannot judge a candidate, which makes it inconclusive."""
    status, error = _status_and_error(report.failure)
    failed = status not in _RAN
    if refusal and status not in (Status.INVALID_CONFIG, Status.INVALID_LAUNCH):
        status = Status.INCONCLUSIVE
        error = f"{refusal}; of this trial: {error or 'matches the record'}"
    verified = status is Status.VERIFIED
    baseline = report.baseline_times if verified else ()
    timed = slice(report.warm_ups, None)
    return ReplayResult(
        verified=verified,
        executed=report.executed,
        failed=failed,
        noop_verifies=report.noop_verifies,
        exec_time=list(report.times),
        error="; ".join([error, *causes]),
        notes=[*report.notes, *notes],
        buffers=buffers,
        nondeterminism=report.nondeterminism,
        status=status,
        warm_ups=report.warm_ups,
        l2=report.l2,
        baseline_time=list(baseline),
        speedup=speedup_of(baseline[timed], report.times[timed]) if baseline else None,
        poisoned_bytes=report.poisoned_bytes,
        spill_bytes=build.spills if build else None,
        compile_log=build.log if build else "",
        mismatch=report.mismatch,
        warnings=list(report.warnings),
        outputs=outputs,
        **vars(report.resources),
    )


def result_without_trial(status: Status, error: str, compile_log: str = "") -> ReplayResult:
    return ReplayResult(status=status, failed=True, error=error, compile_log=compile_log)


def result_of_error(error: MnemeError) -> ReplayResult:
    statuses = (each for kind, each in _STATUSES_OF_ERRORS.items() if isinstance(error, kind))
    return result_without_trial(next(statuses, Status.INVALID_CONFIG), str(error))
