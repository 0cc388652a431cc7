"""Takes one request from its variant to its result: plans it, and has a session run it."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from mneme.building.builder import Pipeline
from mneme.building.tools import CompileError
from mneme.errors import MachineError, MissingKernelError, MnemeError, UnfitError
from mneme.judge.bisection import bisected
from mneme.judge.causes import with_trimming_blamed
from mneme.judge.rebuilding import check_rebuildable
from mneme.judge.session import Session
from mneme.judge.verdict import concluded, failures_of, result_of_error, result_without_trial
from mneme.model.checks import not_run
from mneme.model.domain import Admission
from mneme.model.finding import (
    Check,
    Failure,
    Finding,
    Gap,
    Note,
    Severity,
    TrialError,
    of_severity,
)
from mneme.model.messages import Diagnose, Globals, StaleWorkerError, Trial, TrialReport
from mneme.model.profile import Profile
from mneme.model.request import Request
from mneme.model.result import ReplayResult, Status
from mneme.model.timing import Timing
from mneme.planning.candidacy import check_candidate, has_ptx
from mneme.planning.plan import Plan, pipeline_of
from mneme.report.explanations import in_one_line
from mneme.report.sentences import describe_outcome

_ONCE = Timing(1, warm_ups=0)
#: In nanoseconds. A verdict counts no accesses of a longer launch, since counting is far slower.
_MOST_COUNTED_TIME = 10_000_000
_LEVEL_UNUSABLE = (
    Status.COMPILE_ERROR,
    Status.INVALID_CONFIG,
    Status.INCONCLUSIVE,
    Status.MACHINE_ERROR,
)


@dataclass(frozen=True)
class Judged:
    #: With the configuration that ran in the end.
    request: Request
    result: ReplayResult
    #: These are None unless a candidate ran.
    plan: Plan | None = None
    trial: Trial | None = None
    globals: Globals | None = None
    #: Only for a verified candidate that is to be saved.
    admission: Admission | None = None
    #: Why the request's level was not applied, if it was not.
    note: Finding | None = None
    #: Only for a verified candidate that is no trial of a search.
    profile: Profile | None = None


def _compiled(session: Session, request: Request, pipeline: Pipeline | None) -> Plan | ReplayResult:
    architecture, has_kernel = session.launch.details.architecture, bool(session.launch.code)
    if not request.variant and not has_kernel:
        check_rebuildable(session.planner.launch, architecture)
    try:
        return session.planner.plan(
            request, architecture, pipeline=pipeline, must_build=not has_kernel
        )
    except MissingKernelError:
        raise
    except UnfitError as error:
        return result_of_error(error)
    except CompileError as error:
        return result_without_trial(Failure.COMPILE_ERROR(reason=error.message), error.log)


def plan_for(
    session: Session, request: Request, pipeline: Pipeline | None = None
) -> Plan | ReplayResult:
    """Compiles a candidate. Returns a result if there is nothing to run.

    `pipeline` stands in for the configuration's. Once a trial has run, any thread may call it.
    Raises MissingKernelError.
    """
    try:
        check_candidate(session.planner.launch, request.variant, request.config)
    except UnfitError as error:
        return result_of_error(error)
    if session.is_open_as_recorded and not session.is_settled:  # The worker is still starting.
        early = _compiled(session, request, pipeline)
        try:
            session.settle()
        except MachineError:
            if isinstance(early, Plan):  # A candidate's mistake is worth telling without a device.
                raise
        if not session.launch.is_rebuilt:
            return early
    session.settle()
    return _compiled(session, request, pipeline)


def _sameness(session: Session, plan: Plan, report: TrialReport, is_edit: bool) -> list[Finding]:
    """A user whose edit or pipeline has not changed the kernel would take its pass for theirs."""
    if report.failure or report.globals.edited or not (is_edit or plan.times.opt is not None):
        return []
    from mneme.planning.sameness import is_recorded_kernel

    if not is_recorded_kernel(plan.schedule.step, session.launch):
        return []
    return [Note.SAME_VARIANT_CODE() if is_edit else Note.SAME_CODE()]


def trial_of(request: Request, plan: Plan) -> Trial:
    return Trial(
        plan.schedule,
        request.timing,
        is_candidate=True,
        checks=request.checks,
        is_edit=request.variant is not None,
        is_shown=not request.checks.is_brief,
        premises=plan.premises,
    )


def _run(session: Session, request: Request, plan: Plan, next_trial: Trial | None = None) -> Judged:
    trial = trial_of(request, plan)
    if refusal := session.refusal(request.checks):
        trial, next_trial = replace(trial, is_candidate=False), None
    diagnose = partial(session.supervisor.ask, Diagnose(trial), session.timeout)
    report = with_trimming_blamed(session.attempt(trial, next_trial), session.launch, diagnose)
    sameness = _sameness(session, plan, report, trial.is_edit)
    result = session.result(report, trial, plan, refusal, sameness)
    return Judged(request, result, plan, trial, report.globals, report.admission)


def _explained(session: Session, judged: Judged) -> Judged:
    """Whatever goes wrong here costs the verdict only its explanation."""
    request, result = judged.request, judged.result
    if not result.verified or request.checks.is_brief or not judged.plan:
        return judged
    most = math.inf if request.explains_in_full else _MOST_COUNTED_TIME
    with suppress(TrialError, StaleWorkerError, MnemeError):
        profile = session.profile(judged.plan.schedule, request.timing.l2, result.median_time, most)
        result = replace(result, explanation=in_one_line(profile))
        return replace(judged, result=result, profile=profile)
    return judged


def run_plan(
    session: Session, request: Request, plan: Plan, next_trial: Trial | None = None
) -> Judged:
    """A candidate that the record cannot judge still runs, to show whether it faults.

    `next_trial` is as for `Supervisor.ask`. Only a brief trial can have one.
    """
    judged = _run(session, request, plan, next_trial)
    if not judged.result.verified and plan.fallback:
        other = _run(session, request, plan.fallback)
        judged = other if other.result.verified else judged
    return _explained(session, judged)


def _confirm(session: Session, request: Request, plan: Plan) -> Judged | None:
    """Verifies a kernel with the recorded instructions. None if that needs a whole trial.

    If anything else in its module differs, it may read other data, and so gets the checks.
    """
    from mneme.planning.sameness import has_recorded_module, is_unchanged

    step, checks = plan.schedule.step, request.checks
    if not is_unchanged(step, session.launch):
        return None
    if has_recorded_module(step, session.launch):
        report = session.attempt(trial := Trial(plan.schedule, _ONCE, checks=checks))
        result = session.result(report, trial, remarks=of_severity(plan.remarks, Severity.NOTE))
        judged = Judged(request, result, plan, trial, report.globals)
    else:
        lenient = replace(checks, waived=checks.waived | {Check.VACUOUS})
        judged = _run(session, replace(request, timing=_ONCE, checks=lenient), plan)
    if not judged.result.verified or (judged.globals and judged.globals.edited):
        return None
    vacuous = {str(Check.VACUOUS): describe_outcome(not_run(Gap.KERNEL_UNCHANGED()))}
    untimed = replace(
        judged.result,
        exec_time=[],
        baseline_time=[],
        speedup=None,
        domain=None,
        noop_verifies=False,
        findings=of_severity(judged.result.findings, Severity.NOTE),
        checks=judged.result.checks | vacuous,
    )
    return replace(judged, request=request, result=concluded(untimed))


def _judge_once(session: Session, request: Request, pipeline: Pipeline | None) -> Judged:
    if isinstance(plan := plan_for(session, request, pipeline), ReplayResult):
        return Judged(request, plan)
    if not request.is_candidate and plan.schedule.step.code is None:
        return Judged(request, session.replay(request.timing, request.checks))
    confirmed = _confirm(session, request, plan) if request.spares_unchanged else None
    return confirmed or run_plan(session, request, plan)


def _judge_pipeline(session: Session, request: Request) -> Judged:
    """`output_ll` and `bisect` apply if the configuration names a pipeline."""
    pipeline = pipeline_of(request.config)
    judged = _judge_once(session, request, pipeline and replace(pipeline, output=request.output_ll))
    if not request.bisect or not pipeline:
        return judged
    brief = replace(request, timing=_ONCE, spares_unchanged=False)
    result = bisected(
        judged.result, pipeline, lambda each: _judge_once(session, brief, each).result
    )
    return replace(judged, result=result)


def judge(session: Session, request: Request) -> Judged:
    """Runs at the request's level of ptxas if that can apply, and else without it.

    Scripts for LLNL's Mneme always name a pipeline, so a level that cannot apply is no error.
    """
    if request.level is None or request.config.opt_level is not None:
        return _judge_pipeline(session, request)
    why: list[Finding] = []
    if has_ptx(session.planner.launch, request.variant):
        at_level = replace(request, config=replace(request.config, opt_level=request.level))
        if request.is_candidate:
            return _judge_pipeline(session, at_level)
        try:
            judged = _judge_pipeline(session, at_level)
        except MachineError as error:
            judged = Judged(at_level, result_of_error(error))
        if judged.result.status not in _LEVEL_UNUSABLE:
            return judged
        why = failures_of(judged.result)
    note = Note.LEVEL_UNUSED(level=request.level, has_variant=bool(request.variant), why=why)
    return replace(_judge_pipeline(session, request), note=note)
