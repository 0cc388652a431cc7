"""`replay_records`: checks what is asked of many records, and yields their results."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Unpack

from mneme._support import progress
from mneme._support.defaults import DEFAULT_ITERATIONS
from mneme._support.text import encode
from mneme.arguments.memory import LaunchMemory
from mneme.binary.elf import unqualified_name
from mneme.building.reading import read_variant
from mneme.errors import InputError, MnemeError, RecordError
from mneme.judge.engine import Engine, Job
from mneme.judge.requests import check_is_candidate, request_of, with_passes
from mneme.judge.session import Session
from mneme.judge.trials import Judged, judge
from mneme.judge.verdict import gated, result_of_error
from mneme.model.config import Config
from mneme.model.kinds import Language
from mneme.model.messages import Open
from mneme.model.replayed import Replayed
from mneme.model.request import Options, Request
from mneme.model.timing import Timing
from mneme.model.variant import AnyVariant, Variant, language_of, object_of
from mneme.planning.candidacy import why_no_pipeline
from mneme.planning.values import RecordedValues
from mneme.records.claims import reading
from mneme.records.launch import RecordedLaunch, load_memory
from mneme.records.model import Instance, launch_of
from mneme.records.selection import Selection, select_all
from mneme.replacement.model import Case
from mneme.replacement.rules import policy_for
from mneme.replacement.store import open_replacement
from mneme.report.sentences import describe
from mneme.rules.fit import check_fit
from mneme.rules.policy import ComparePolicy
from mneme.snapshots.snapshot import StrPath

if TYPE_CHECKING:
    from mneme.judge.saving.drafts import Drafts

Replays: TypeAlias = Generator[Replayed, None, None]


def memories_of(launches: Iterable[RecordedLaunch]) -> Iterator[LaunchMemory]:
    """Of those that can be verified."""
    for launch in launches:
        with suppress(InputError):  # The instance's own replay reports the damage.
            if launch.epilogue:
                yield load_memory(launch)


def _saving(replays: Replays, drafts: "Drafts", directory: Path) -> Replays:
    are_all_good = True
    with closing(replays):
        for replayed in replays:
            are_all_good &= not replayed.exit_status
            yield replayed
    if are_all_good and not drafts.all and not drafts.refusal:
        raise InputError(f"every kernel is unchanged, so there is nothing to save in {directory}")
    if are_all_good:
        drafts.write(directory)


def _goes_by_names(variant: Variant, kernels: set[str]) -> bool:
    """Whether each of several kernels needs a namesake in the variant.

    Otherwise they are instances of one template, and one kernel of the variant serves them all.
    """
    file, names = read_variant(variant), {*map(unqualified_name, kernels)}
    is_chosen = file.kernel or file.args is not None or object_of(variant)
    if len(names) > 1 and is_chosen:
        raise InputError("the records are of several kernels; choose the variant's with -k")
    if len(names) > 1 or not (is_chosen or variant.is_source):
        return True
    texts = file.contents, *(text for _, text in file.headers)
    is_edit = file.database or any(encode(*names) in each for each in texts)
    return bool(is_edit and not is_chosen)


def _saved_cases(variant: Variant | None, given: ComparePolicy) -> tuple[Case, ...]:
    """A saved replacement brings its rules, unless the user gives others."""
    if variant and given == ComparePolicy() and language_of(variant) is Language.SAVED:
        return open_replacement(Path(variant.name)).manifest.cases
    return ()


def _select(
    records: StrPath | Iterable[Instance],
    kernel: str | None,
    record_id: str | None,
    *,
    only_newest: bool,
) -> tuple[Selection, ExitStack]:
    """Returns the instances, and the claims that keep a recorder from replacing their files."""
    with ExitStack() as claims:
        if isinstance(records, str | os.PathLike):
            claims.enter_context(reading(Path(records)))
            chosen = select_all(Path(records), kernel, record_id, only_newest=only_newest)
            return chosen, claims.pop_all()
    if kernel is not None or record_id is not None:
        raise InputError("kernel and record_id choose from a path, and not from given instances")
    instances = list(records)
    return Selection(instances, {}), reading(*{each.kernel.path for each in instances})


def _check_pipelines(jobs: list[Job], request: Request) -> None:
    """Where only some records lack IR, each of those gets a result that says so."""
    reasons = [
        why_no_pipeline(job.record.launch, request.variant, job.request.config.passes)
        if job.request.config.names_pipeline
        else ""
        for job in jobs
    ]
    if reasons and all(reasons):
        raise InputError(reasons[0])
    if request.output_ll and len({job.record.launch.kernel_name for job in jobs}) > 1:
        raise InputError("--output-ll is for one kernel; choose it with -k")


def _failure(
    number: int, record: Path, instance: Instance | None, request: Request, error: MnemeError
) -> Replayed:
    replayed = Replayed(
        number=number,
        record=record,
        instance=instance,
        variant=request.variant,
        config=request.config,
        result=result_of_error(error),
        error=error,
    )
    return gated(replayed, request.fail_slower)


def _is_unchanged(session: Session, judged: Judged) -> bool:
    """Whether it is a variant with the recorded machine code and launch."""
    if not (judged.request.variant and judged.plan and judged.globals) or judged.result.failed:
        return False
    from mneme.planning.sameness import is_unchanged

    return not judged.globals.edited and is_unchanged(judged.plan.schedule.step, session.launch)


def _replay(drafts: "Drafts | None", session: Session, job: Job) -> Replayed:
    judged, request = judge(session, job.request), job.request
    is_same = _is_unchanged(session, judged)
    is_wanted = judged.result.verified and judged.plan and not (is_same and request.needs_namesake)
    if drafts and is_wanted:
        drafts.add(session, job.instance, judged)
    replayed = Replayed(
        number=job.number,
        record=job.record.launch.record,
        instance=job.instance,
        variant=request.variant,
        config=judged.request.config,
        result=judged.result,
        note=describe(judged.note) if judged.note else "",
    )
    return gated(replayed, request.fail_slower, is_unchanged=is_same)


def _replay_all(
    failures: list[Replayed],
    jobs: list[Job],
    request: Request,
    drafts: "Drafts | None",
    claims: ExitStack,
) -> Replays:
    with claims:
        yield from failures
        with (
            progress.task("replaying") as advance,
            Engine(request) as engine,
            closing(engine.map(partial(_replay, drafts), jobs)) as answers,
        ):
            for done, (job, answer) in enumerate(answers, 1):
                if isinstance(answer, MnemeError):
                    record = job.record.launch.record
                    yield _failure(job.number, record, job.instance, job.request, answer)
                else:
                    yield answer
                advance(done, len(jobs))


def _jobs_for(
    request: Request,
    chosen: Selection,
    config_of: Callable[[Instance], Config] | None,
    plain_timing: Timing | None,
    *,
    is_saving: bool,
) -> tuple[list[Job], list[Replayed]]:
    """The second list has the instances that cannot be read. Raises InputError."""
    variant = request.variant
    kernels = {each.kernel.name for each in chosen.instances}
    if variant and len(kernels) > 1 and _goes_by_names(variant, kernels):
        request = replace(request, needs_namesake=True, spares_unchanged=True)
    elif variant and variant.args is None and request.fail_slower is not None:
        request = replace(request, spares_unchanged=not is_saving)
    request = replace(request, checks=replace(request.checks, is_for_saving=is_saving))
    saved = _saved_cases(variant, request.policy)
    jobs, failures = list[Job](), []
    for number, instance in enumerate(chosen.instances):
        own = replace(request, config=config_of(instance)) if config_of else request
        try:
            launch = launch_of(instance)
        except RecordError as error:
            failures.append(_failure(number, instance.kernel.path, instance, own, error))
            continue
        own = with_passes(own, launch)
        check_is_candidate(own)
        own = replace(
            own,
            timing=own.timing if own.is_candidate else plain_timing or own.timing,
            output_ll=None if jobs else own.output_ll,
        )
        policy = policy_for(launch.name, saved) if saved else request.policy
        jobs.append(Job(instance, Open(launch, policy), own, number))
    for number, (path, unreadable) in enumerate(chosen.unreadable.items(), len(chosen.instances)):
        failures.append(_failure(number, path, None, request, unreadable))
    _check_pipelines(jobs, request)
    check_fit(request.policy, memories_of(job.record.launch for job in jobs))
    for text in request.checks.assumptions if request.needs_namesake else ():
        from mneme.planning.assumptions import check_named

        check_named(text, (RecordedValues(job.record.launch, request.policy) for job in jobs))
    return jobs, failures


def replay_request(
    request: Request,
    records: StrPath | Iterable[Instance],
    *,
    kernel: str | None = None,
    record_id: str | None = None,
    config_of: Callable[[Instance], Config] | None = None,
    plain_timing: Timing | None = None,
    drafts: "Drafts | None" = None,
) -> Replays:
    """As `replay_records`. `drafts` gets the candidates that are verified.

    `config_of` beats the request's configuration, and `plain_timing` its timing where nothing is
    changed.
    """
    variant = request.variant
    chosen, claims = _select(records, kernel, record_id, only_newest=bool(variant or request.save))
    with claims:
        is_saving = bool(drafts or request.save)
        jobs, failures = _jobs_for(request, chosen, config_of, plain_timing, is_saving=is_saving)
        claims = claims.pop_all()
    if not request.save:
        return _replay_all(failures, jobs, request, drafts, claims)
    from mneme.judge.saving.drafts import Drafts

    drafts = Drafts(takes_slower=request.saves_slower)
    return _saving(_replay_all(failures, jobs, request, drafts, claims), drafts, request.save)


def replay_records(
    records: StrPath | Iterable[Instance],
    variant: AnyVariant = None,
    config: Config | Callable[[Instance], Config] | None = None,
    *,
    kernel: str | None = None,
    record_id: str | None = None,
    **options: Unpack[Options],
) -> Generator[Replayed, None, None]:
    """Replays the instances of a directory or a JSON, or the given ones, as `mneme replay` does.

    Yields each as it finishes. Whatever goes wrong with one instance is in its `Replayed`, and the
    others still run. Raises InputError at once for a bad argument, or if no instance matches.

    If every instance is verified, the candidate is saved in the directory `save` after the last
    one. That raises InputError if it cannot replace its kernel.
    """
    request = request_of(variant, None if callable(config) else config, **options)
    is_timed_as_usual = options.get("iterations") is None and options.get("max_time") is None
    briefly = replace(request.timing, iterations=DEFAULT_ITERATIONS)
    return replay_request(
        request,
        records,
        kernel=kernel,
        record_id=record_id,
        config_of=config if callable(config) else None,
        plain_timing=briefly if is_timed_as_usual else None,
    )
