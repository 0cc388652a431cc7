"""The LLVM pipelines that scripts for LLNL's Mneme name. Here they choose ptxas's level."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from mneme.errors import InputError, MachineError
from mneme.trial.config import Config
from mneme.trial.result import ReplayResult, Status


class Attempt(NamedTuple):
    #: The configuration that ran in the end.
    config: Config
    result: ReplayResult
    #: Why the level was not applied, if it was not.
    note: str = ""


def level_of(passes: str | None) -> int | None:
    """Raises InputError."""
    if passes is not None and not re.fullmatch(r"default<O[0-3]>", passes):
        raise InputError(
            f"the LLVM pipeline {passes!r} is not supported: records hold machine code, not "
            "LLVM IR; leave it out, or give one of default<O0> to default<O3>"
        )
    return int(passes[-2]) if passes else None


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
