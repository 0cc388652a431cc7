"""What stands in for the recorded kernel where its machine code cannot run, or is missing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from mneme.building.builder import Target
from mneme.building.tools import CompileError
from mneme.errors import InputError, MachineError
from mneme.planning.planner import Planner
from mneme.records.launch import RecordedLaunch


def _cause(launch: RecordedLaunch, architecture: str) -> str:
    if not launch.code:
        return "it comes from LLNL's Mneme"
    return f"it was recorded on {launch.details.architecture}, and this GPU is {architecture}"


def _here(
    launch: RecordedLaunch, architecture: str, code: Path | None, text: str
) -> RecordedLaunch:
    """The other GPU's size and time say nothing of this one."""
    details = msgspec.structs.replace(
        launch.details, architecture=architecture, multiprocessors=None
    )
    rebuilt = f"{_cause(launch, architecture)}, {text}"
    return replace(launch, code=code, details=details, program_time=None, rebuilt=rebuilt)


def rebuilt_launches(
    candidates: Planner, architecture: str, failures: list[str]
) -> Iterator[RecordedLaunch]:
    """The launch with its kernel built from each form of code that the record has, the best first.

    `failures` gets a sentence for each form that cannot be built.
    """
    launch = candidates.launch
    target = Target(launch.kernel_name, architecture, recorded_code=launch.code)
    for form, build in candidates.recorded_code.sources.items():
        try:
            code = build(target).path
        except (CompileError, InputError, MachineError) as error:
            failures.append(error.message if isinstance(error, CompileError) else str(error))
        else:
            text = f"so the recorded kernel is rebuilt from its {form}"
            yield _here(launch, architecture, code, text)


def without_kernel(
    launch: RecordedLaunch, architecture: str, failures: list[str]
) -> RecordedLaunch:
    reason = failures[0] if failures else "the record has neither IR nor PTX"
    return _here(launch, architecture, None, f"and no rebuilt kernel is the baseline: {reason}")


def check_rebuildable(launch: RecordedLaunch, architecture: str) -> None:
    """For a candidate that is no variant. Raises MachineError."""
    if not launch.has_ir and not launch.has_ptx:
        raise MachineError(
            f"the kernel was recorded on {launch.details.architecture}, and this machine has "
            f"{architecture}; the record has neither IR nor PTX, so give the kernel as a "
            "--variant, or replay it on a GPU of the same architecture"
        )
