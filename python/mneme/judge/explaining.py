"""`explain`: why a recorded launch takes its time, and why a candidate takes another."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from mneme._support.defaults import L2
from mneme.errors import InputError, MachineError
from mneme.judge.engine import Engine, Job
from mneme.judge.requests import check_keywords, checked_record, request_of
from mneme.judge.session import Session
from mneme.judge.sources import sources_of
from mneme.judge.trials import Judged, judge
from mneme.model.config import Config
from mneme.model.finding import TrialError
from mneme.model.profile import Profile
from mneme.model.request import ExplainOptions, Request
from mneme.model.schedule import Schedule
from mneme.model.variant import AnyVariant, Variant
from mneme.records.claims import reading
from mneme.records.directory import replacing
from mneme.records.model import Instance
from mneme.report.explanation_page import explanation_html
from mneme.report.explanations import Account, Explanation, account_of, changes_between
from mneme.report.sentences import describe
from mneme.snapshots.snapshot import StrPath


def longest_of(instances: Iterable[Instance]) -> Instance:
    """The one that took longest in the program."""
    return max(instances, key=lambda each: each.program_time or 0)


def _profile(session: Session, schedule: Schedule, l2: L2, time: float | None) -> Profile:
    """The footprint takes several launches, so it is sought only if the counts give no floor."""
    try:
        profile = session.profile(schedule, l2, time)
        if (profile.floor and profile.floor.is_exact) or not session.find_footprint():
            return profile
        return session.profile(schedule, l2, profile.time)
    except TrialError as error:
        cause = describe(error.failure)
        raise InputError(f"only a launch that ends well can be explained: {cause}") from None


def _candidates_profile(session: Session, judged: Judged) -> Profile | None:
    result = judged.result
    if judged.profile or not judged.plan or not result.executed or result.failed:
        return judged.profile
    time = result.median_time if result.verified else None
    return _profile(session, judged.plan.schedule, judged.request.timing.l2, time)


def explained(session: Session, instance: Instance, request: Request) -> Explanation:
    """A candidate is judged first, and is explained if it has run. Raises MnemeError."""

    def account(profile: Profile, variant: Variant | None = None) -> Account:
        launch = session.planner.launch
        return account_of(profile, sources_of(profile, instance.kernel, launch, variant))

    def recorded(time: float | None) -> Account:
        schedule = Schedule.recorded(session.launch)
        return account(_profile(session, schedule, request.timing.l2, time))

    named = partial(Explanation, instance.kernel.demangled_name, instance.id)
    if not request.is_candidate:
        session.settle()
        if not session.launch.code:
            raise MachineError(f"the record has no code that runs on {session.ready.architecture}")
        return named(recorded(None))
    judged = judge(session, replace(request, explains_in_full=True))
    result, profile = judged.result, _candidates_profile(session, judged)
    if not profile or not session.launch.code:
        return named(None, account(profile, request.variant) if profile else None, result)
    original = recorded(result.baseline_median)
    speed = result.speedup.verdict if result.speedup else None
    changes = changes_between(original.profile, profile, speed)
    return named(original, account(profile, request.variant), result, changes)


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
