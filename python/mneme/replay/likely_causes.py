"""Adds to a replay's failure what the record knows of its likely cause."""

from dataclasses import replace

from mneme._support.text import format_size
from mneme.trial.messages import ReplayRequest
from mneme.trial.result import ReplayResult


def _of_incomplete_record(result: ReplayResult, incomplete: str) -> list[str]:
    if result.executed:  # Its error already says that there is no epilogue, and why.
        return []
    fault = result.error.removeprefix("the kernel faulted: ")
    if incomplete.startswith("the kernel faulted") and fault in incomplete:
        return [f"this reproduces the recording, in which {incomplete}"]
    return [f"in the recording, {incomplete}"]


def with_causes(result: ReplayResult, request: ReplayRequest) -> ReplayResult:
    if result.verified:
        peer = request.hazards.get("peer")
        return replace(result, notes=[*result.notes, peer]) if peer else result
    causes = _of_incomplete_record(result, request.incomplete) if request.incomplete else []
    causes += [f"likely cause: {t}" for t in request.hazards.values() if t not in result.error]
    explained = result.nondeterminism and result.nondeterminism.explains_mismatch
    if request.left_out_bytes and not explained and not (request.incomplete and result.executed):
        causes.append(
            f"the record leaves out {format_size(request.left_out_bytes)}, which "
            "`mneme record --capture-mode full` would take"
        )
    return replace(result, error="; ".join([result.error, *causes]))
