"""Makes the user's result from a worker's report."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from mneme.devices.vendors import VENDORS
from mneme.judge.verdict import concluded, decide
from mneme.model.checks import Checks, Outcome, State, not_run
from mneme.model.finding import Caution, Check, Finding, Note, Severity, of_severity
from mneme.model.messages import Trial, TrialReport
from mneme.model.result import FailedOutputs, ReplayResult, Status
from mneme.model.schedule import Code
from mneme.model.timing import speedup_of
from mneme.planning.plan import Plan
from mneme.records.launch import RecordedLaunch
from mneme.report.domains import describe_domain
from mneme.report.sentences import describe_outcome
from mneme.snapshots.reports import BufferReport

#: The time in the program and that in a replay "differ much" beyond this ratio.
_MOST_TIME_RATIO = 1.5


def _outcomes(
    report: TrialReport, findings: Sequence[Finding], checks: Checks, absent: Finding
) -> dict[Check, Outcome]:
    """`absent` says why a check did not run that was wanted, if the report does not."""
    errors = [each for each in of_severity(findings, Severity.ERROR) if not each.of_baseline]
    failed = {Check.POISON if each.data.get("is_poisoned") else each.check for each in errors}
    return {
        check: Outcome(State.FAILED)
        if check in failed
        else checks.why_not(check) or report.checks.get(check) or not_run(absent)
        for check in Check
    }


def _time_warnings(launch: RecordedLaunch, times: Sequence[int]) -> Iterator[Finding]:
    """`times` are those of the recorded kernel in a replay."""
    if times and launch.program_time:
        replayed = statistics.median(times)
        shorter, longer = sorted([replayed, launch.program_time])
        if longer > _MOST_TIME_RATIO * shorter + VENDORS[launch.details.vendor].cold_start:
            yield Caution.OTHER_TIME(in_program=launch.program_time, here=replayed)


def _plans_findings(plan: Plan, report: TrialReport, *, is_verified: bool) -> Iterator[Finding]:
    yield from of_severity(plan.remarks, Severity.NOTE)
    if is_verified:
        yield from of_severity(plan.remarks, Severity.WARNING)
    if report.failure and report.failure.is_plainly_wrong:
        yield from plan.likely_causes()
        if not (report.mismatch and report.mismatch.is_rounding):
            yield from of_severity(plan.remarks, Severity.HINT)


def _costs(plan: Plan) -> dict[str, Any]:
    """The result's fields for code that Mneme has assembled."""
    times, code = plan.times, plan.schedule.step.code
    if times.ptxas is None or not isinstance(code, Code):
        return {}
    return {
        "opt_time": times.opt,
        "codegen_time": round((times.llc or 0) + times.ptxas, 6),
        "llc_time": times.llc,
        "ptxas_time": times.ptxas,
        "obj_size": code.path.stat().st_size,
    }


def result_of(
    report: TrialReport,
    trial: Trial,
    launch: RecordedLaunch,
    plan: Plan | None,
    findings: Sequence[Finding],
    absent: Finding,
    buffers: list[BufferReport],
    outputs: FailedOutputs | None,
) -> ReplayResult:
    """`findings` are all that is not in the plan or among the report's remarks.

    Without a `plan`, the trial's times are the recorded kernel's. `absent` is as for `_outcomes`.
    """
    is_verified = decide(findings) is Status.VERIFIED
    baseline, timed = report.baseline_times if is_verified else (), slice(report.warm_ups, None)
    recorded_times = report.times if is_verified and not plan else baseline
    unreached = report.unreached if is_verified else None
    findings = [
        *findings,
        *([Note.UNREACHED(lines=unreached)] if unreached else ()),
        *(e for e in report.remarks if e.severity is Severity.NOTE or not report.failure),
        *(_plans_findings(plan, report, is_verified=is_verified) if plan else ()),
        *_time_warnings(launch, recorded_times[timed]),
    ]
    outcomes, step = _outcomes(report, findings, trial.checks, absent), trial.schedule.step
    domain = report.domain if is_verified else None
    was_poisoned = outcomes[Check.POISON].state in (State.PASSED, State.FAILED)
    result = ReplayResult(
        executed=report.executed,
        noop_verifies=report.noop_verifies,
        exec_time=list(report.times),
        buffers=buffers,
        nondeterminism=report.nondeterminism,
        warm_ups=report.warm_ups,
        l2=report.l2,
        baseline_time=list(baseline),
        speedup=speedup_of(baseline[timed], report.times[timed]) if baseline else None,
        poisoned_bytes=report.poisoned_bytes if was_poisoned else 0,
        spill_bytes=plan.spills if plan else None,
        compile_log=(plan.log if plan else "") + report.log,
        mismatch=report.mismatch,
        checks={str(check): describe_outcome(each) for check, each in outcomes.items()},
        program_time=launch.program_time,
        shape=None if step.chooses_launches else step.shape,
        host_time=report.host_time,
        step_times=list(report.step_times),
        outputs=outputs,
        domain=domain and replace(domain, text=describe_domain(domain)),
        unreached=unreached,
        **(_costs(plan) if plan else {}),
        **vars(report.resources),
    )
    return concluded(result, *findings)
