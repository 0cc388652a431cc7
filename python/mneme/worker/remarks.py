"""What a result says of a trial that no check decides."""

from collections.abc import Iterator

from mneme.binary.elf import source_name
from mneme.devices.interface import Program
from mneme.model.messages import Trial
from mneme.records.launch import RecordedLaunch
from mneme.worker.function import FunctionProgram
from mneme.worker.launcher import Launcher
from mneme.worker.memory.state import ReplayState


def notes_on(
    trial: Trial,
    subject: Launcher,
    launch: RecordedLaunch,
    recorded: Program | None,
    state: ReplayState,
) -> Iterator[str]:
    """It asks nothing of the device, which may have faulted."""
    variables = subject.variables
    if isinstance(subject.program, FunctionProgram) and subject.program.has_returned_a_value:
        yield "what the function returns is ignored; it must write its outputs in place"
    if state.streams:
        yield "copies of the record do not fit in memory, so it is read again for each launch"
    if trial.is_candidate and not recorded:
        yield (
            "the record's own kernel cannot run here, so no output is poisoned and there is no "
            "speed-up"
        )
    if launch.rebuilt:
        yield launch.rebuilt
    if variables and variables.has_remembered:
        yield "the variant's own globals are reset before each timed launch"
    if variables and trial.is_edit and recorded:
        if variables.overwritten:
            yield (
                f"the program had written {', '.join(variables.overwritten)} before this launch, "
                "so the variant's other initialiser is not tested"
            )
        if edited := ", ".join(map(source_name, variables.globals.edited)):
            yield f"the variant keeps its own initialiser of {edited}"
    if trial.is_candidate and launch.details.overlaps_producer:
        yield (
            "this is a programmatic dependent launch, and its producer is not replayed, so the "
            "order of its accesses against the producer is unchecked"
        )


def warnings_on(subject: Launcher, recorded: Program | None) -> Iterator[str]:
    if subject.variables and subject.variables.overwritten and not recorded:
        yield (
            f"the variant's initialiser of {', '.join(subject.variables.overwritten)} is not "
            "tested: the recorded values replace it, since this record does not show whether the "
            "program wrote them"
        )
