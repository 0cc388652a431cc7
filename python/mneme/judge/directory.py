"""`replay_records`: checks what is asked of many records, and yields their results."""

import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mneme._support import progress
from mneme._support.defaults import DEFAULT_ITERATIONS, DEFAULT_MAX_TIME, DEFAULT_TIMEOUT, L2
from mneme.arguments.arrays import Bounds, DTypes, Places
from mneme.arguments.memory import LaunchMemory
from mneme.building.builder import Builder
from mneme.building.reading import read_variant
from mneme.errors import InputError, RecordError
from mneme.judge.jobs import Job, JobRunner, Replays
from mneme.judge.passes import with_passes
from mneme.judge.preparation import as_l2, as_variant, check_llvm, check_saving, checked_output_ll
from mneme.model.checks import checks_of
from mneme.model.config import Config, whole_number
from mneme.model.kinds import Language
from mneme.model.replayed import Replayed
from mneme.model.timing import LEAST_PAIRS, Timing, check_seconds
from mneme.model.variant import AnyVariant, Variant, language_of
from mneme.planning.candidacy import why_no_pipeline
from mneme.records.claims import reading
from mneme.records.launch import RecordedLaunch, load_memory
from mneme.records.model import Instance, launch_of
from mneme.records.selection import Selection, select_all
from mneme.replacement.model import Case
from mneme.replacement.rules import policy_for
from mneme.replacement.store import open_replacement
from mneme.rules.fit import check_fit
from mneme.rules.policy import ComparePolicy, policy_of
from mneme.snapshots.snapshot import StrPath

if TYPE_CHECKING:
    from mneme.judge.saving.drafts import Drafts


def _memories(launches: Iterable[RecordedLaunch]) -> Iterator[LaunchMemory]:
    """Of those that can be verified."""
    for launch in launches:
        with suppress(InputError):  # The instance's own replay reports the damage.
            if launch.epilogue:
                yield load_memory(launch)


def _with_progress(
    failures: list[Replayed], replays: Replays, total: int, claims: ExitStack
) -> Replays:
    with claims:
        yield from failures
        with progress.task("replaying") as advance, closing(replays):
            for done, replayed in enumerate(replays, 1):
                yield replayed
                advance(done, total)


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


def _check_several(variant: Variant) -> None:
    """For a variant that is given for several kernels."""
    file = read_variant(variant)
    if file.kernel or file.args is not None or not isinstance(variant.path, str | os.PathLike):
        raise InputError("the records are of several kernels; choose the variant's with -k")


def _check_pipelines(jobs: list[Job], variant: Variant | None, output: Path | None) -> None:
    """Where only some records lack IR, each of those gets a result that says so."""
    reasons = [
        job.config.names_pipeline and why_no_pipeline(job.launch, variant, job.config.passes)
        for job in jobs
    ]
    if reasons and all(reasons):
        raise InputError(reasons[0])
    if output and len({job.launch.kernel_name for job in jobs}) > 1:
        raise InputError("--output-ll is for one kernel; choose it with -k")


def _percentage(given: float | None, timing: Timing) -> float | None:
    if given is not None and not 0 <= given < math.inf:
        raise InputError(f"--fail-slower must be a percentage that is at least 0 (got {given})")
    if given is not None and timing.least_samples < LEAST_PAIRS:
        raise InputError(f"--fail-slower needs at least {LEAST_PAIRS} iterations to judge a time")
    return given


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


def replay_records(
    records: StrPath | Iterable[Instance],
    variant: AnyVariant = None,
    config: Config | Callable[[Instance], Config] | None = None,
    *,
    kernel: str | None = None,
    record_id: str | None = None,
    passes: str | None = None,
    iterations: int | None = None,
    max_time: float | None = None,
    l2: str = L2.WARM,
    compare_policy: StrPath | ComparePolicy | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    workers: int | None = None,
    rtol: Bounds = None,
    atol: Bounds = None,
    dtype: DTypes = None,
    ignore: Places = (),
    unordered: Places = (),
    skip_checks: str | Iterable[str] = (),
    sanitize: bool = False,
    save: "StrPath | Drafts | None" = None,
    fail_slower: float | None = None,
    llvm: StrPath | None = None,
    output_ll: StrPath | None = None,
    bisect: bool = False,
) -> Generator[Replayed, None, None]:
    """Replays the instances of a directory or a JSON, or the given ones, as `mneme replay` does.

    Yields each as it finishes. Whatever goes wrong with one instance is in its `Replayed`, and the
    others still run. Raises InputError at once for a bad argument, or if no instance matches.

    If every instance is verified, the candidate is saved in the directory `save` after the last
    one. That raises InputError if it cannot replace its kernel.
    """
    variant = as_variant(variant)
    output = checked_output_ll(output_ll, variant)
    check_llvm(llvm)
    check_seconds("the timeout", timeout)
    workers = None if workers is None else whole_number("workers", workers, 1)
    timing = Timing(iterations, DEFAULT_MAX_TIME if max_time is None else max_time, l2=as_l2(l2))
    is_unspecified = iterations is None and max_time is None
    chosen, claims = _select(records, kernel, record_id, only_newest=bool(variant or save))
    is_for_several = bool(variant) and len({each.kernel.name for each in chosen.instances}) > 1
    if variant and is_for_several:
        _check_several(variant)
    policy = policy_of(compare_policy, rtol, atol, dtype, ignore, unordered)
    saved = _saved_cases(variant, policy)
    jobs: list[Job] = []
    damaged = []
    for number, instance in enumerate(chosen.instances):
        own = config(instance) if callable(config) else config or Config()
        try:
            launch = launch_of(instance)
        except RecordError as error:
            damaged.append((number, instance.kernel.path, instance, own, error))
        else:
            own, level = with_passes(own, passes, launch, variant, needs_ir=bool(output or bisect))
            rules = policy_for(launch.kernel_name, saved) if saved else policy
            jobs.append(Job(number, instance, launch, own, rules, level, None if jobs else output))
    _check_pipelines(jobs, variant, output)
    configs = [job.config for job in jobs]
    if fail_slower is not None and not variant and Config() in configs:
        raise InputError("--fail-slower needs a --variant, or an option that changes the launch")
    directory, drafts = (Path(save), None) if isinstance(save, str | os.PathLike) else (None, save)
    if directory:
        from mneme.judge.saving.drafts import Drafts

        check_saving(directory, variant, configs)
        drafts = Drafts()
    is_gate = fail_slower is not None and variant is not None and variant.args is None
    run = JobRunner(
        variant=variant,
        bisect=bisect,
        plain_timing=replace(timing, iterations=DEFAULT_ITERATIONS) if is_unspecified else timing,
        timing=timing,
        checks=checks_of(skip_checks, sanitize),
        timeout=timeout,
        builder=Builder(llvm),
        is_for_several=is_for_several,
        spares_unchanged=is_for_several or (is_gate and not drafts),
        fail_slower=_percentage(fail_slower, timing),
        drafts=drafts,
    )

    failures = [run.failure(*each) for each in damaged]
    for number, (path, unreadable) in enumerate(chosen.unreadable.items(), len(chosen.instances)):
        failures.append(run.failure(number, path, None, Config(), unreadable))
    check_fit(policy, _memories(job.launch for job in jobs))
    replays = _with_progress(failures, run.replay_all(jobs, workers), len(jobs), claims)
    return _saving(replays, drafts, directory) if directory and drafts else replays
