"""Loads the variants of one record, makes their arguments, and notes how they were run."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from mneme._support.extents import Ints
from mneme.binary.elf import source_name
from mneme.devices.interface import AddressSpace, Device, Program
from mneme.model.finding import Caution, Failure, Finding, Note, TrialError
from mneme.model.heartbeat import Heartbeat, Running
from mneme.model.messages import Trial
from mneme.model.operands import Operand, Supplies, size_misfit
from mneme.model.schedule import Code, Function
from mneme.snapshots.pieces import Bytes
from mneme.worker.function import FunctionProgram
from mneme.worker.launcher import Arrangement, Launcher
from mneme.worker.memory.state import ReplayState
from mneme.worker.memory.variables import Variables


def misfit(program: Program, arguments: Sequence[Bytes]) -> str:
    """How the kernel's parameters differ from the arguments, if they do."""
    sizes = program.parameter_sizes
    return "" if sizes is None else size_misfit(sizes, [each.size for each in arguments])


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
        self._scratch = range(0)

    def load(self, code: Code | Function) -> tuple[Program, Variables]:
        if isinstance(code, Function):
            self._space.expect_function()
            with self._heartbeat.running(Running.SUBJECT):
                function = FunctionProgram(code, self._space, self._device.name)
            return function, self._variables_of(function)
        if code not in self._loaded:
            with self._heartbeat.running(Running.SUBJECT):  # A library has constructors.
                program = self._space.load_variant(code)
            variables = self._variables_of(program)
            if variables.to_borrow:
                program = self._space.lend(program, variables.to_borrow)
                variables = self._variables_of(program) if program.borrowed else variables
            self._loaded[code] = program, variables
        return self._loaded[code]

    def _allocate(self, size: int) -> int:
        """Launches never overlap, so they all share the largest block."""
        if size > len(self._scratch):
            self._scratch = range(start := self._space.allocate(size), start + size)
        return self._scratch.start

    def arrangement(self, program: Program, operands: Sequence[Operand] | None) -> Arrangement:
        def arrange(recorded: Sequence[Bytes], homes: Ints) -> Sequence[Bytes]:
            supplies = Supplies(recorded, homes, self._allocate)
            arguments = recorded if operands is None else [o.value(supplies) for o in operands]
            if problem := misfit(program, arguments):
                raise TrialError(Failure.UNFIT(reason=f"the variant's kernel {problem}"))
            return arguments

        return arrange


def remarks_on(
    trial: Trial,
    subject: Launcher,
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
