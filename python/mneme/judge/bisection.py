"""Finds the first pass of an LLVM pipeline after which the kernel is wrong."""

import bisect
import re
from collections.abc import Callable
from dataclasses import replace

from mneme.binary.elf import source_name
from mneme.building.builder import Pipeline
from mneme.judge.verdict import concluded
from mneme.model.finding import Finding, Note
from mneme.model.pipeline import prefixes
from mneme.model.result import ReplayResult, Status, changed, is_wrong

#: What `opt -opt-bisect-limit` prints: each pass that it may skip, and what that runs on.
_LISTED = re.compile(r"^BISECT: running pass \((\d+)\) (.*?) on (.*)$", re.M)
_NO_PASS = "verify"


def _is_rounding(result: ReplayResult) -> bool:
    return bool(result.mismatch and result.mismatch.is_rounding)


def _is_broken(result: ReplayResult) -> bool:
    return is_wrong(result) or result.status is Status.COMPILE_ERROR


def _first_bad(
    pipeline: Pipeline, attempt: Callable[[Pipeline], ReplayResult], ignores_rounding: bool
) -> Finding:
    def breaks(tried: Pipeline) -> bool:
        result = attempt(tried)
        return _is_broken(result) and not (ignores_rounding and _is_rounding(result))

    if breaks(replace(pipeline, passes=_NO_PASS)):
        return Note.FAILS_WITHOUT_PASSES()
    if breaks(replace(pipeline, limit=0)):  # opt neither counts nor skips a required pass.
        steps = list(prefixes(pipeline.passes))
        at = bisect.bisect_left(
            steps[:-1], True, key=lambda s: breaks(replace(pipeline, passes=s[1]))
        )
        return Note.FIRST_BAD_PASS(name=steps[at][0], number=at + 1)
    whole = attempt(replace(pipeline, limit=-1))
    if not _is_broken(whole) or not (listed := _LISTED.findall(whole.compile_log)):
        return Note.FAILS_SOMETIMES()
    at = bisect.bisect_left(
        listed[:-1], True, key=lambda each: breaks(replace(pipeline, limit=int(each[0])))
    )
    number, name, unit = listed[at]
    unit = re.sub(r"\b_Z\w+", lambda symbol: source_name(symbol[0]), unit)
    return Note.FIRST_BAD_PASS(name=name, unit=unit, number=int(number), total=len(listed))


def bisected(
    result: ReplayResult, pipeline: Pipeline, attempt: Callable[[Pipeline], ReplayResult]
) -> ReplayResult:
    """`result` is that of the whole pipeline. `attempt` builds and judges another one.

    Half-optimised code often rounds differently, which counts only if that is the failure itself.
    """
    if not _is_broken(result):
        return result
    found = _first_bad(pipeline, attempt, not _is_rounding(result))
    return concluded(changed(result, first_bad_pass=found.data.get("name")), found)
