"""Finds the first pass of an LLVM pipeline after which the kernel is wrong."""

import bisect
import copy
import re
from collections.abc import Callable
from dataclasses import replace

from mneme._support.text import shorten
from mneme.binary.elf import source_name
from mneme.building.builder import Pipeline
from mneme.model.pipeline import prefixes
from mneme.model.result import ReplayResult, Status, is_wrong

#: What `opt -opt-bisect-limit` prints: each pass that it may skip, and what that runs on.
_LISTED = re.compile(r"^BISECT: running pass \((\d+)\) (.*?) on (.*)$", re.M)
_NO_PASS = "verify"


def _is_rounding(result: ReplayResult) -> bool:
    arrays = result.mismatch.arrays if result.mismatch else []
    return bool(arrays) and all(each.is_rounding for each in arrays)


def _is_broken(result: ReplayResult) -> bool:
    return is_wrong(result) or result.status is Status.COMPILE_ERROR


def _first_bad(
    pipeline: Pipeline, attempt: Callable[[Pipeline], ReplayResult], ignores_rounding: bool
) -> tuple[str | None, str]:
    """The pass's name, and a sentence."""

    def breaks(tried: Pipeline) -> bool:
        result = attempt(tried)
        return _is_broken(result) and not (ignores_rounding and _is_rounding(result))

    if breaks(replace(pipeline, passes=_NO_PASS)):
        return None, "no pass is to blame, since it also fails with none"
    if breaks(replace(pipeline, limit=0)):  # opt neither counts nor skips a required pass.
        steps = list(prefixes(pipeline.passes))
        at = bisect.bisect_left(
            steps[:-1], True, key=lambda s: breaks(replace(pipeline, passes=s[1]))
        )
        name = steps[at][0]
        return name, f"the first pass that breaks it is {name}, number {at + 1} in the pipeline"
    whole = attempt(replace(pipeline, limit=-1))
    if not _is_broken(whole) or not (listed := _LISTED.findall(whole.compile_log)):
        return None, "no pass was found to blame, since it does not fail every time"
    at = bisect.bisect_left(
        listed[:-1], True, key=lambda each: breaks(replace(pipeline, limit=int(each[0])))
    )
    number, name, unit = listed[at]
    unit = re.sub(r"\b_Z\w+", lambda symbol: source_name(symbol[0]), unit)
    return name, (
        f"the first pass that breaks it is {name}, on {shorten(unit, 200)}; that is number "
        f"{number} of {len(listed)}, as -opt-bisect-limit counts"
    )


def bisected(
    result: ReplayResult, pipeline: Pipeline, attempt: Callable[[Pipeline], ReplayResult]
) -> ReplayResult:
    """`result` is that of the whole pipeline. `attempt` builds and judges another one.

    Half-optimised code often rounds differently, which counts only if that is the failure itself.
    """
    if not _is_broken(result):
        return result
    name, text = _first_bad(pipeline, attempt, not _is_rounding(result))
    found = copy.copy(result)  # Unlike `replace`, this keeps the failed outputs.
    found.first_bad_pass, found.notes = name, [*result.notes, text]
    return found
