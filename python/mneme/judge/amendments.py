"""What the caller adds to a worker's report on a candidate."""

from collections.abc import Callable
from dataclasses import replace

from mneme.judge.likely_causes import name_of_address
from mneme.model.failure import Failure, FailureKind, TrialError
from mneme.model.messages import TrialReport
from mneme.planning.plan import Plan
from mneme.records.launch import RecordedLaunch


def with_trimming_blamed(
    report: TrialReport, launch: RecordedLaunch, diagnose: Callable[[], int]
) -> TrialReport:
    """A right edit may read more than the recorded kernel does, and fail for want of that.

    `diagnose` asks the worker for such an address.
    """
    failure, trimmed = report.failure, launch.context.trimmed
    if not trimmed.size or not failure or failure.check or failure.of_baseline:
        return report
    if failure.kind not in (FailureKind.MISMATCH, FailureKind.FAULT):
        return report
    try:
        address = diagnose()
    except TrialError:
        address = 0
    if not address:
        note = "the record is trimmed, so it lacks most of what the recorded kernel does not use"
        return replace(report, notes=(*report.notes, note))
    message = (
        f"it reads memory that `mneme trim` has dropped, at {name_of_address(launch, address)}; if "
        "it is meant to, record the program again and do not trim the record"
    )
    blamed = Failure(FailureKind.UNPROVEN, message)
    return replace(report, failure=blamed, mismatch=None, nondeterminism=None, differences=None)


def with_sameness_noted(
    report: TrialReport, launch: RecordedLaunch, plan: Plan, *, is_edit: bool
) -> TrialReport:
    """A user whose edit or pipeline has not changed the kernel would take its pass for theirs."""
    if report.failure or report.globals.edited or not (is_edit or plan.times.opt is not None):
        return report
    from mneme.planning.sameness import is_recorded_kernel

    if not is_recorded_kernel(plan, launch):
        return report
    note = "its machine code is the same as the recorded kernel's"
    if is_edit:
        note = (
            "the variant's machine code is the same as the recorded kernel's; host code is not "
            "replayed, so an edit there has no effect on this result"
        )
    return replace(report, notes=(*report.notes, note))
