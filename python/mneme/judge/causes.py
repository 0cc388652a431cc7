"""What a record knows about why its replay may have failed."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from mneme.model.finding import Failure, Finding, Hint, Note, TrialError
from mneme.model.messages import TrialReport
from mneme.records.launch import RecordedLaunch, load_memory

#: A full capture is advised only beside these hazards. It would not mend any other.
_NO_BAR_TO_FULL_CAPTURE = {"freed", "ipc", "peer"}
#: Only the first releases wrote these. They stored no textures and no surfaces.
_OF_OLD_TEXTURES = {"texture", "surface-read", "surface-write"}


def _name_of_address(launch: RecordedLaunch, address: int) -> str:
    """Such as "x + 4096 bytes", by the nearest pointer below it. Raises InputError."""
    arrays = load_memory(launch).arrays
    targets = (arrays.at(each.row, each.start) for each in arrays.pointers)
    below = [each for each in targets if each.address <= address and not each.symbol]
    nearest = max(below, key=lambda each: each.address, default=None)
    return f"{nearest.label} + {address - nearest.address:,} bytes" if nearest else hex(address)


def likely_causes(
    failure: Finding, report: TrialReport, launch: RecordedLaunch
) -> Iterator[Finding]:
    """For a failure of the recorded launch as it was."""
    if failure.check:  # It has matched the record, so nothing is missing from that.
        return
    if failure.code is Failure.FAULT and failure.data["cause"] == launch.fault:
        yield Hint.AS_IN_RECORDING(reason=launch.incomplete)
        return
    has_result = failure.code is not Failure.NO_EPILOGUE
    if launch.incomplete and has_result:
        yield Hint.RECORDING_FAILED(reason=launch.incomplete)
    for kind, hazard in launch.hazards.items():
        if failure.data.get("hazard") != hazard:
            yield Hint.HAZARD(kind=kind, hazard=hazard)
    if launch.hazards.keys() & _OF_OLD_TEXTURES:
        yield Hint.OLD_TEXTURES()
    noise, mismatch = report.nondeterminism, report.mismatch
    explained = (noise and noise.explains_mismatch) or (
        mismatch and (mismatch.policy or mismatch.options)
    )
    is_open = not explained and launch.hazards.keys() <= _NO_BAR_TO_FULL_CAPTURE
    if launch.left_out_bytes and is_open and has_result:
        yield Hint.MEMORY_LEFT_OUT(size=launch.left_out_bytes)


def with_trimming_blamed(
    report: TrialReport, launch: RecordedLaunch, diagnose: Callable[[], int]
) -> TrialReport:
    """A right edit may read more than the recorded kernel does, and fail for want of that.

    `diagnose` asks the worker for such an address.
    """
    if not (launch.context.trimmed.size and report.failure and report.failure.is_plainly_wrong):
        return report
    if report.failure.code is Failure.HANG:
        return report
    try:
        address = diagnose()
    except TrialError:
        address = 0
    if not address:
        return replace(report, remarks=(*report.remarks, Note.TRIMMED()))
    blamed = Failure.READS_TRIMMED(place=_name_of_address(launch, address))
    return replace(report, failure=blamed, mismatch=None, nondeterminism=None, differences=None)
