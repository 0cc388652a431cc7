"""Loads the variants of one record, and notes how they were run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from mneme.binary.elf import source_name
from mneme.devices.interface import AddressSpace, Device, Launcher, Program
from mneme.devices.sequence import SequenceProgram
from mneme.model.finding import Caution, Failure, Finding, Note, TrialError
from mneme.model.heartbeat import Heartbeat, Running
from mneme.model.messages import Globals, Trial
from mneme.model.operands import size_misfit
from mneme.model.schedule import Code, EditedSteps, Function
from mneme.records.launch import RecordedLaunch
from mneme.records.sequence import Steps
from mneme.worker.function import FunctionProgram
from mneme.worker.memory.state import ReplayState
from mneme.worker.memory.variables import Variables
from mneme.worker.runnable import Runnable


def _load_steps(
    space: AddressSpace, sequence: Steps, codes: Sequence[Code | None], *, are_variants: bool
) -> list[Program | None]:
    """Steps that launch the same code in the same way get the same program."""
    loaded: list[tuple[object, Program]] = []
    programs: list[Program | None] = []
    for step, code in zip(sequence.all, codes, strict=True):
        if not code or not step.details:
            programs.append(None)
            continue
        program = next((each for key, each in loaded if key == (code, step.details)), None)
        if not program:
            load = space.load_variant if are_variants else space.load_recorded
            loaded.append(((code, step.details), program := load(code, step.details)))
        recorded = [len(sequence.values[at]) for at in step.arguments]
        if (sizes := program.parameter_sizes) is not None and (
            misfit := size_misfit(sizes, recorded)
        ):
            raise TrialError(Failure.UNFIT(reason=f"the kernel {step.label} {misfit}"))
        programs.append(program)
    return programs


def load_recorded(space: AddressSpace, launch: RecordedLaunch) -> Program | None:
    """None if the record has no code that can run here. Raises as `space.load_recorded` does."""
    if not launch.code:
        return None
    if not (sequence := launch.sequence):
        return space.load_recorded(Code(launch.code, launch.kernel_name), launch.details)
    codes = [Code(each.code, each.symbol) if each.code else None for each in sequence.all]
    return SequenceProgram(space, sequence, _load_steps(space, sequence, codes, are_variants=False))


class Subjects:
    """Its methods raise TrialError."""

    def __init__(
        self,
        device: Device,
        space: AddressSpace,
        state: ReplayState,
        recorded: Program | None,
        heartbeat: Heartbeat,
        is_written: Callable[[int], bool],
    ) -> None:
        """`is_written` says whether the recorded launch writes a row."""
        self._device, self._space, self._heartbeat = device, space, heartbeat
        self._variables_of = partial(Variables, device, space, state, is_written=is_written)
        self._recorded = recorded
        self._loaded: dict[Code | EditedSteps, tuple[Program, Variables]] = {}

    def _edited(self, edit: EditedSteps) -> tuple[Program, Variables]:
        if not isinstance(recorded := self._recorded, SequenceProgram):
            raise TrialError(Failure.UNFIT(reason="the sequence's own kernels cannot run here"))
        with self._heartbeat.running(Running.SUBJECT):
            own = _load_steps(self._space, recorded.sequence, edit.codes, are_variants=True)
        programs = [new or old for new, old in zip(own, recorded.programs, strict=True)]
        program = SequenceProgram(self._space, recorded.sequence, programs, recorded)
        return program, self._variables_of(program)

    def load(self, code: Code | Function | EditedSteps) -> tuple[Program, Variables]:
        if isinstance(code, EditedSteps):
            if code not in self._loaded:
                self._loaded[code] = self._edited(code)
            return self._loaded[code]
        if isinstance(code, Function):
            self._space.expect_function()
            with self._heartbeat.running(Running.SUBJECT):
                function = FunctionProgram(code, self._space, self._device.name)
            return function, self._variables_of(function)
        if code.is_launcher:
            with self._heartbeat.running(Running.SUBJECT):
                launcher = self._space.load_launcher(code)
            return launcher, self._variables_of(launcher)
        if code not in self._loaded:
            with self._heartbeat.running(Running.SUBJECT):  # A library has constructors.
                program = self._space.load_variant(code)
            variables = self._variables_of(program)
            if variables.to_borrow:
                program = self._space.lend(program, variables.to_borrow)
                variables = self._variables_of(program) if program.borrowed else variables
            self._loaded[code] = program, variables
        return self._loaded[code]


def globals_of(subject: Runnable) -> Globals:
    found = subject.variables.globals if subject.variables else Globals()
    if isinstance(launcher := subject.program, Launcher):
        return replace(found, remembers=launcher.kept is None or bool(launcher.kept.size))
    return found


def remarks_on(
    trial: Trial,
    subject: Runnable,
    recorded: Program | None,
    state: ReplayState,
) -> Iterator[Finding]:
    """Findings that no check decides. It asks nothing of the device, which may have faulted."""
    if isinstance(subject.program, FunctionProgram) and subject.program.has_returned_a_value:
        yield Note.RETURN_IGNORED()
    if state.streams:
        yield Note.STREAMED()
    if trial.is_candidate and not recorded:
        yield Note.NO_BASELINE()
    if not (variables := subject.variables):
        return
    if variables.has_remembered:
        yield Note.OWN_GLOBALS_RESET()
    if variables.overwritten and not recorded:
        yield Caution.INITIALISER_UNTESTED(globals=variables.overwritten)
    elif variables.overwritten and trial.is_edit:
        yield Note.INITIALISER_REPLACED(globals=variables.overwritten)
    if variables.globals.edited and trial.is_edit and recorded:
        yield Note.OWN_INITIALISER(globals=list(map(source_name, variables.globals.edited)))
