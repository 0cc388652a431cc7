"""Makes the user's result from a worker's report, or from an error."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from mneme._support.text import format_time
from mneme.devices.vendors import VENDORS
from mneme.errors import InternalError, MachineError, MnemeError, RecordError, SnapshotError
from mneme.model.checks import FAILED, Check, Checks, not_run, with_waiver
from mneme.model.failure import Failure, FailureKind
from mneme.model.messages import Code, Function, TrialReport
from mneme.model.outputs import FailedOutputs
from mneme.model.result import ReplayResult, Status
from mneme.model.timing import speedup_of
from mneme.planning.plan import Plan
from mneme.records.launch import RecordedLaunch
from mneme.snapshots.reports import BufferReport

_STATUSES = {
    FailureKind.UNFIT: Status.INVALID_CONFIG,
    FailureKind.REFUSED: Status.INVALID_LAUNCH,
    FailureKind.FAULT: Status.RUNTIME_ERROR,
    FailureKind.HANG: Status.RUNTIME_ERROR,
    FailureKind.RAISED: Status.RUNTIME_ERROR,
    FailureKind.WORKER_DIED: Status.RUNTIME_ERROR,
    FailureKind.MISMATCH: Status.FAILED_VERIFICATION,
    FailureKind.STRAY_WRITE: Status.FAILED_VERIFICATION,
    FailureKind.UNPROVEN: Status.INCONCLUSIVE,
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
_WRONG_RESULTS = (FailureKind.MISMATCH, FailureKind.STRAY_WRITE, FailureKind.FAULT)
#: The time in the program and that in a replay "differ much" beyond this ratio.
_MOST_TIME_RATIO = 1.5

_ENDED_EARLIER = not_run("the trial ended before it")


def _status_and_error(failure: Failure | None) -> tuple[Status, str]:
    if failure is None:
        return Status.VERIFIED, ""
    error = failure.message + ("; see --timeout" if failure.kind is FailureKind.HANG else "")
    if failure.of_baseline:
        return Status.INCONCLUSIVE, f"the recorded kernel itself fails: {error}"
    status = _STATUSES[failure.kind]
    if failure.check is Check.INPUTS and failure.kind is not FailureKind.UNPROVEN:
        status, error = Status.INCONCLUSIVE, f"it matches the record, but on other inputs {error}"
    return status, with_waiver(error, failure.check) if failure.check else error


def _outcomes(report: TrialReport, checks: Checks, absent: str) -> dict[str, str]:
    """`absent` is the outcome of a check that was wanted, and of which the report says nothing."""
    failure = report.failure
    failed = {failure.check: FAILED} if failure and not failure.of_baseline else {}
    return {
        str(check): failed.get(check) or checks.why_not(check) or report.checks.get(check, absent)
        for check in Check
    }


def _time_warnings(launch: RecordedLaunch, times: Sequence[int]) -> Iterator[str]:
    """`times` are those of the recorded kernel in a replay."""
    if times and launch.program_time:
        replayed = statistics.median(times)
        shorter, longer = sorted([replayed, launch.program_time])
        if longer > _MOST_TIME_RATIO * shorter + VENDORS[launch.details.vendor].cold_start:
            yield (
                f"the recorded launch took {format_time(launch.program_time)} in the program and "
                f"takes {format_time(replayed)} here, so a speed-up here may not carry over"
            )


def _costs(plan: Plan) -> dict[str, Any]:
    """The result's fields for code that Mneme has assembled."""
    times = plan.times
    if times.ptxas is None or not isinstance(plan.code, Code):
        return {}
    return {
        "opt_time": times.opt,
        "codegen_time": round((times.llc or 0) + times.ptxas, 6),
        "llc_time": times.llc,
        "ptxas_time": times.ptxas,
        "obj_size": plan.code.path.stat().st_size,
    }


def result_of(
    report: TrialReport,
    buffers: list[BufferReport],
    launch: RecordedLaunch,
    checks: Checks,
    *,
    is_plain: bool = False,
    plan: Plan | None = None,
    refusal: str = "",
    causes: Sequence[str] = (),
    notes: Sequence[str] = (),
    outputs: FailedOutputs | None = None,
) -> ReplayResult:
    """`refusal` says why the record cannot judge a candidate, which makes it inconclusive.

    A trial `is_plain` if it is the recorded launch as it was.
    """
    status, error = _status_and_error(report.failure)
    failed = status not in _RAN
    if refusal and status not in (Status.INVALID_CONFIG, Status.INVALID_LAUNCH):
        status = Status.INCONCLUSIVE
        error = f"{refusal}; of this trial: {error or 'matches the record'}"
    verified = status is Status.VERIFIED
    baseline = report.baseline_times if verified else ()
    timed = slice(report.warm_ups, None)
    recorded_times = (report.times if is_plain and verified else baseline)[timed]
    plan, failure = plan or Plan(None, launch.shape), report.failure
    if failure and failure.kind in _WRONG_RESULTS and not (failure.check or failure.of_baseline):
        arrays = report.mismatch.arrays if report.mismatch else []
        is_rounding = bool(arrays) and all(each.is_rounding for each in arrays)
        causes = [*causes, *plan.likely_causes(), *plan.suspicions * (not is_rounding)]
    absent = not_run("nothing was changed") if is_plain else _ENDED_EARLIER
    absent = not_run("the record can judge no candidate") if refusal else absent
    return ReplayResult(
        verified=verified,
        executed=report.executed,
        failed=failed,
        noop_verifies=report.noop_verifies,
        exec_time=list(report.times),
        error="; ".join([error, *causes]),
        notes=[*report.notes, *plan.notes, *notes],
        buffers=buffers,
        nondeterminism=report.nondeterminism,
        status=status,
        warm_ups=report.warm_ups,
        l2=report.l2,
        baseline_time=list(baseline),
        speedup=speedup_of(baseline[timed], report.times[timed]) if baseline else None,
        poisoned_bytes=report.poisoned_bytes,
        spill_bytes=plan.spills,
        compile_log=plan.log + (failure.log if failure else ""),
        mismatch=report.mismatch,
        warnings=[
            *report.warnings,
            *plan.warnings * verified,
            *_time_warnings(launch, recorded_times),
        ],
        checks=_outcomes(report, checks, absent),
        program_time=launch.program_time,
        shape=None if isinstance(plan.code, Function) else plan.shape,
        outputs=outputs,
        **_costs(plan),
        **vars(report.resources),
    )


def result_without_trial(status: Status, error: str, compile_log: str = "") -> ReplayResult:
    checks = dict.fromkeys(map(str, Check), _ENDED_EARLIER)
    return ReplayResult(
        status=status, failed=True, error=error, compile_log=compile_log, checks=checks
    )


def result_of_error(error: MnemeError) -> ReplayResult:
    statuses = (each for kind, each in _STATUSES_OF_ERRORS.items() if isinstance(error, kind))
    return result_without_trial(next(statuses, Status.INVALID_CONFIG), str(error))
