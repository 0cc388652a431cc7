"""Validates what a caller gives, before any worker starts. All of it raises InputError."""

import math
import os
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from mneme._support.defaults import DEFAULT_MAX_TIME, DEFAULT_TIMEOUT, L2, WARM_UPS
from mneme.errors import InputError
from mneme.model.checks import Checks, checks_of
from mneme.model.config import Config, whole_number
from mneme.model.kinds import KINDS
from mneme.model.messages import Open
from mneme.model.pipeline import DEFAULT_PIPELINE, standard_level
from mneme.model.request import Options, Request, Rules, Sampling
from mneme.model.timing import LEAST_PAIRS, Timing, check_seconds
from mneme.model.variant import AnyVariant, Variant
from mneme.planning.candidacy import is_of_ir
from mneme.records.launch import RecordedLaunch, load_memory
from mneme.records.model import Instance, launch_of
from mneme.replacement.store import check_destination
from mneme.rules.fit import check_fit
from mneme.rules.policy import ComparePolicy, policy_of
from mneme.snapshots.snapshot import StrPath


def checked_record(instance: Instance, policy: ComparePolicy) -> Open:
    """Raises InputError if the record is damaged, or the policy does not fit it."""
    launch = launch_of(instance)
    memory = load_memory(launch)
    check_fit(policy, [] if memory.after is None else [memory])
    return Open(launch, policy)


def _checked_output_ll(given: StrPath | None, variant: Variant | None) -> Path | None:
    """Raises InputError."""
    if given is None:
        return None
    path = Path(given)
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--output-ll {path}: must be a file in a directory that exists")
    if variant and path.exists() and Path(variant.name).exists() and path.samefile(variant.name):
        raise InputError(f"--output-ll {path}: is the variant, which it would overwrite")
    return path


def _checked_llvm(given: StrPath | None) -> str | None:
    if given is None:
        return None
    from mneme.building.llvm.choice import named_programs

    named_programs(os.fspath(given))
    return os.fspath(given)


def _checked_passes(passes: str | None) -> str | None:
    """PASSES is the command's only argument without an option, so a variant often lands there."""
    name = (passes or "").partition(".py:")[0]
    if passes and (name != passes or Path(name).suffix.lower() in KINDS or os.path.isfile(name)):  # noqa: PTH113
        raise InputError(
            f"{passes}: is a file, and no LLVM pipeline; give it as --variant {shlex.quote(passes)}"
        )
    return passes


def _checked_percentage(given: float | None, timing: Timing) -> float | None:
    if given is not None and not 0 <= given < math.inf:
        raise InputError(f"--fail-slower must be a percentage that is at least 0 (got {given})")
    if given is not None and timing.least_samples < LEAST_PAIRS:
        raise InputError(f"--fail-slower needs at least {LEAST_PAIRS} iterations to judge a time")
    return given


def _timing_of(options: Sampling) -> Timing:
    if (l2 := options.get("l2", L2.WARM)) not in list(L2):
        raise InputError(f"l2 must be warm or cold (got {l2!r})")
    seconds = options.get("max_time")
    return Timing(
        options.get("iterations"),
        DEFAULT_MAX_TIME if seconds is None else seconds,
        options.get("warm_ups", WARM_UPS),
        L2(l2),
    )


def _checks_of(options: Options) -> Checks:
    given = options.get("assume", ())
    assumptions = (given,) if isinstance(given, str) else tuple(map(str, given))
    if assumptions:
        from mneme.planning.assumptions import clauses_of

        for each in assumptions:
            clauses_of(each)
    checks = checks_of(options.get("skip_checks", ()), options.get("sanitize", False))
    return replace(checks, assumptions=assumptions, is_for_saving=options.get("save") is not None)


def policy_in(rules: Rules) -> ComparePolicy:
    return policy_of(
        rules.get("compare_policy"),
        rules.get("rtol"),
        rules.get("atol"),
        rules.get("dtype"),
        rules.get("ignore", ()),
        rules.get("unordered", ()),
    )


def check_keywords(given: Iterable[str], known: Iterable[str]) -> None:
    """Raises TypeError, as a call with an unknown keyword argument does."""
    for name in sorted({*given} - {*known}):
        raise TypeError(f"got an unexpected keyword argument {name!r}")


def request_of(
    variant: AnyVariant = None, config: Config | None = None, **options: Unpack[Options]
) -> Request:
    check_keywords(options, Options.__annotations__)
    variant = variant if isinstance(variant, Variant | None) else Variant(variant)
    timing, workers, save = _timing_of(options), options.get("workers"), options.get("save")
    check_seconds("the timeout", timeout := options.get("timeout", DEFAULT_TIMEOUT))
    if save is not None:
        check_destination(Path(save))
    policy = policy_in(options)
    return Request(
        variant=variant,
        config=config or Config(),
        policy=replace(policy, rounding=True) if options.get("rounding") else policy,
        timing=timing,
        checks=_checks_of(options),
        timeout=timeout,
        workers=None if workers is None else whole_number("workers", workers, 1),
        llvm=_checked_llvm(options.get("llvm")),
        passes=_checked_passes(options.get("passes")),
        output_ll=_checked_output_ll(options.get("output_ll"), variant),
        bisect=options.get("bisect", False),
        save=None if save is None else Path(save),
        saves_slower=options.get("save_slower", False),
        fail_slower=_checked_percentage(options.get("fail_slower"), timing),
    )


def with_passes(request: Request, launch: RecordedLaunch) -> Request:
    """Settles what PASSES means for a record: a pipeline if there is IR, and else a level."""
    config, needs_ir = request.config, bool(request.output_ll or request.bisect)
    if request.passes is not None:
        named = replace(config, passes=request.passes)
        level = standard_level(str(named.passes))
        if level is None or needs_ir or config.names_pipeline or is_of_ir(launch, request.variant):
            return replace(request, config=named)
        return replace(request, level=level)
    if needs_ir and not config.passes:
        return replace(request, config=replace(config, passes=DEFAULT_PIPELINE))
    return request


def check_is_candidate(request: Request) -> None:
    """For the options that mean nothing for the recorded launch as it was."""
    for option, value in (("--save", request.save), ("--fail-slower", request.fail_slower)):
        if value is not None and not request.is_candidate:
            raise InputError(f"{option} needs a --variant, or an option that changes the launch")
