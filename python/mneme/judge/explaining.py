"""`explain`: why a recorded launch takes its time, and why a candidate takes another."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from mneme.errors import InputError
from mneme.judge.engine import Engine, Job
from mneme.judge.requests import check_keywords, checked_record, request_of
from mneme.judge.session import Session
from mneme.judge.sources import sources_of
from mneme.judge.trials import judge
from mneme.model.config import Config
from mneme.model.finding import TrialError
from mneme.model.profile import Profile
from mneme.model.request import ExplainOptions, Request
from mneme.model.schedule import Schedule
from mneme.model.variant import AnyVariant
from mneme.records.claims import reading
from mneme.records.directory import replacing
from mneme.records.model import Instance
from mneme.report.explanation_page import explanation_html
from mneme.report.explanations import Explanation, account_of, changes_between
from mneme.report.sentences import describe
from mneme.snapshots.snapshot import StrPath


def longest_of(instances: Iterable[Instance]) -> Instance:
    """The one that took longest in the program."""
    return max(instances, key=lambda each: each.program_time or 0)


def _profile(session: Session, request: Request, schedule: Schedule, time: float | None) -> Profile:
    try:
        return session.profile(schedule, request.timing.l2, time)
    except TrialError as error:
        raise InputError(
            f"only a launch that ends well can be explained: {describe(error.failure)}"
        ) from None


def explained(session: Session, instance: Instance, request: Request) -> Explanation:
    """A candidate is judged first, and is explained if it has run. Raises MnemeError."""
    result = candidate = recorded = None
    if request.is_candidate:
        judged = judge(session, replace(request, explains_in_full=True))
        result, profile = judged.result, judged.profile
        if not profile and judged.plan and result.executed and not result.failed:
            profile = _profile(
                session,
                request,
                judged.plan.schedule,
                result.median_time if result.verified else None,
            )
        if not profile:
            return Explanation(instance.kernel.demangled_name, instance.id, None, None, result)
        sources = sources_of(profile, instance.kernel, session.planner.launch, request.variant)
        candidate = account_of(profile, sources)
    session.settle()
    if session.launch.code:
        session.find_footprint()
        time = result.baseline_median if result else None
        profile = _profile(session, request, Schedule.recorded(session.launch), time)
        sources = sources_of(profile, instance.kernel, session.planner.launch, None)
        recorded = account_of(profile, sources)
    elif not candidate:
        raise InputError(f"the record has no code that runs on {session.ready.architecture}")
    changes = []
    if recorded and candidate and result:
        speed = result.speedup.verdict if result.speedup else None
        changes = changes_between(recorded.profile, candidate.profile, speed)
    name = instance.kernel.demangled_name
    return Explanation(name, instance.id, recorded, candidate, result, changes)


def explain(
    instance: Instance,
    variant: AnyVariant = None,
    config: Config | None = None,
    **options: Unpack[ExplainOptions],
) -> Explanation:
    """Says why an instance takes its time, as `mneme explain` does.

    With a `variant` or a `config`, it judges that candidate as `Replayer.run` does, and explains
    both. Raises InputError and MachineError.
    """
    check_keywords(options, ExplainOptions.__annotations__)
    request = request_of(variant, config, **options)
    job = Job(instance, checked_record(instance, request.policy), request)
    with reading(instance.kernel.path), Engine(request) as engine:
        engine.start([job])
        return engine.first.serve(job, lambda session: explained(session, instance, request))


def write_explanations(explanations: Iterable[Explanation], path: StrPath) -> None:
    """As one HTML page, which shows the kernels' source. Raises OSError."""
    with replacing(Path(path), is_private=False) as scratch:
        scratch.write_text(explanation_html(list(explanations)), encoding="utf-8")
