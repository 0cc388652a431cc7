"""What a record knows about why its replay may have failed."""

from mneme._support.text import format_size
from mneme.model.failure import Failure, FailureKind
from mneme.model.messages import TrialReport
from mneme.records.launch import RecordedLaunch, load_memory

#: These hazards name a pointer to memory that a full capture would not take either.
_POINTERS_OUTSIDE = {"imported", "library", "pageable", "untracked"}


def name_of_address(launch: RecordedLaunch, address: int) -> str:
    """Such as "x + 4096 bytes", by the nearest pointer below it. Raises InputError."""
    arrays = load_memory(launch).arrays
    targets = (arrays.at(each.row, each.start) for each in arrays.pointers)
    below = [each for each in targets if each.address <= address and not each.symbol]
    nearest = max(below, key=lambda each: each.address, default=None)
    return f"{nearest.label} + {address - nearest.address:,} bytes" if nearest else hex(address)


def likely_causes(failure: Failure, report: TrialReport, launch: RecordedLaunch) -> list[str]:
    """Sentences to add to the failure's message."""
    if failure.kind is FailureKind.FAULT and failure.cause == launch.fault:
        return [f"this reproduces the recording, in which {launch.incomplete}"]
    causes = []
    if launch.incomplete and failure.kind is not FailureKind.NO_EPILOGUE:
        causes.append(f"in the recording, {launch.incomplete}")

    named = failure.cause if failure.kind is FailureKind.UNRECORDED_MEMORY else None
    causes += [f"likely cause: {text}" for kind, text in launch.hazards.items() if kind != named]

    noise, mismatch = report.nondeterminism, report.mismatch
    explained = (noise and noise.explains_mismatch) or (mismatch and mismatch.policy)
    is_open = not explained and _POINTERS_OUTSIDE.isdisjoint(launch.hazards)
    if launch.left_out_bytes and is_open and failure.kind is not FailureKind.NO_EPILOGUE:
        causes.append(
            f"the record leaves out {format_size(launch.left_out_bytes)}, which "
            "`mneme record --capture-mode full` would take"
        )
    return causes
