"""What PASSES means for a record: an LLVM pipeline if there is IR, and else ptxas's level."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mneme.errors import MachineError
from mneme.judge.bisection import bisected
from mneme.judge.session import Session
from mneme.model.checks import Checks
from mneme.model.config import Config
from mneme.model.pipeline import DEFAULT_PIPELINE, standard_level
from mneme.model.result import ReplayResult, Status
from mneme.model.timing import Timing
from mneme.model.variant import Variant
from mneme.planning.candidacy import is_of_ir
from mneme.planning.plan import pipeline_of
from mneme.records.launch import RecordedLaunch


class Attempt(NamedTuple):
    #: The configuration that ran in the end.
    config: Config
    result: ReplayResult
    #: Why the level was not applied, if it was not.
    note: str = ""


def with_passes(
    config: Config,
    passes: str | None,
    launch: RecordedLaunch,
    variant: Variant | None,
    *,
    needs_ir: bool,
) -> tuple[Config, int | None]:
    """Returns the configuration, and the level for `run_at_level`. Raises InputError.

    `needs_ir` says that another option makes sense only for IR.
    """
    if passes is None:
        return replace(
            config, passes=config.passes or DEFAULT_PIPELINE
        ) if needs_ir else config, None
    named = replace(config, passes=passes)
    level = standard_level(str(named.passes))
    if level is None or needs_ir or config.names_pipeline or is_of_ir(launch, variant):
        return named, None
    return config, level


def run_with_options(
    session: Session,
    variant: Variant | None,
    config: Config,
    timing: Timing,
    checks: Checks,
    *,
    output_ll: Path | None,
    bisect: bool,
    spares_unchanged: bool = False,
) -> ReplayResult:
    """As `Session.run`. `output_ll` and `bisect` apply if the configuration names a pipeline."""
    pipeline = pipeline_of(config)
    writing = pipeline and replace(pipeline, output=output_ll)
    result = session.run(
        variant, config, timing, checks, spares_unchanged=spares_unchanged, pipeline=writing
    )
    if not bisect or not pipeline:
        return result
    last, once = session.last, Timing(1, warm_ups=0)
    result = bisected(
        result, pipeline, lambda tried: session.run(variant, config, once, checks, pipeline=tried)
    )
    session.last = last
    return result


def run_at_level(
    run: Callable[[Config], ReplayResult],
    config: Config,
    level: int | None,
    *,
    has_variant: bool,
    has_ptx: bool,
) -> Attempt:
    """Runs at ptxas's `level` if that can apply, and else runs the machine code with a note.

    Scripts for LLNL's Mneme always name a pipeline, so a level that cannot apply is no error.
    """
    if level is None or config.opt_level is not None:
        return Attempt(config, run(config))
    at_level = replace(config, opt_level=level)
    if not has_ptx:
        reason = f"the {'variant' if has_variant else 'record'} holds no PTX"
    elif has_variant or config != Config():
        return Attempt(at_level, run(at_level))
    else:
        try:
            result = run(at_level)
            unusable = Status.COMPILE_ERROR, Status.INVALID_CONFIG, Status.INCONCLUSIVE
            if result.status not in unusable:
                return Attempt(at_level, result)
            reason = result.error
        except MachineError as error:
            reason = str(error)
    note = f"its machine code runs and default<O{level}> is unused, since {reason}"
    return Attempt(config, run(config), note)
