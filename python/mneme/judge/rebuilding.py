"""What stands in for the recorded kernel where its machine code cannot run, or is missing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from mneme.building.builder import Target
from mneme.building.tools import CompileError
from mneme.errors import InputError, MachineError
from mneme.model.finding import Failure, Finding
from mneme.planning.planner import Planner
from mneme.records.launch import RecordedLaunch


def rebuilt(launch: RecordedLaunch, architecture: str, code: Path | None) -> RecordedLaunch:
    """With other code, or with none. The other GPU's size and time say nothing of this one."""
    details = msgspec.structs.replace(
        launch.details, architecture=architecture, multiprocessors=None
    )
    return replace(launch, code=code, details=details, program_time=None, is_rebuilt=True)


def rebuilds(planner: Planner, architecture: str) -> Iterator[tuple[str, Path | Finding]]:
    """For each form of code that the record has, the best first: its build, or why it has none."""
    launch = planner.launch
    target = Target(launch.kernel_name, architecture, recorded_code=launch.code)
    for form, build in planner.recorded_code.sources.items():
        try:
            yield form, build(target).path
        except (CompileError, InputError, MachineError) as error:
            reason = error.message if isinstance(error, CompileError) else str(error)
            yield form, Failure.COMPILE_ERROR(reason=reason)


def check_rebuildable(launch: RecordedLaunch, architecture: str) -> None:
    """For a candidate that is no variant. Raises MachineError."""
    if not launch.has_ir and not launch.has_ptx:
        raise MachineError(
            f"the kernel was recorded on {launch.details.architecture}, and this machine has "
            f"{architecture}; the record has neither IR nor PTX, so give the kernel as a "
            "--variant, or replay it on a GPU of the same architecture"
        )
