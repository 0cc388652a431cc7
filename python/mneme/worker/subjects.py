"""Loads the variants of one record, and notes how they were run."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from mneme.binary.elf import source_name
from mneme.devices.interface import AddressSpace, Device, Launcher, Program
from mneme.model.finding import Caution, Finding, Note
from mneme.model.heartbeat import Heartbeat, Running
from mneme.model.messages import Globals, Trial
from mneme.model.schedule import Code, Function
from mneme.worker.function import FunctionProgram
from mneme.worker.memory.state import ReplayState
from mneme.worker.memory.variables import Variables
from mneme.worker.runnable import Runnable


class Subjects:
    """Its methods raise TrialError."""

    def __init__(
        self,
        device: Device,
        space: AddressSpace,
        state: ReplayState,
        heartbeat: Heartbeat,
        is_written: Callable[[int], bool],
    ) -> None:
        """`is_written` says whether the recorded launch writes a row."""
        self._device, self._space, self._heartbeat = device, space, heartbeat
        self._variables_of = partial(Variables, device, space, state, is_written=is_written)
        self._loaded: dict[Code, tuple[Program, Variables]] = {}

    def load(self, code: Code | Function) -> tuple[Program, Variables]:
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
