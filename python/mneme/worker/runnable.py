"""Launches one kernel again and again from the prologue, and verifies each launch."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from msgspec.structs import astuple

from mneme._support.defaults import L2
from mneme._support.extents import Ints
from mneme.devices.interface import Device, Launch, Program, Textures, read_from
from mneme.errors import InputError
from mneme.model.finding import Failure, Finding, StoppedError, TrialError
from mneme.model.heartbeat import Heartbeat, Running, step_of
from mneme.model.operands import Part, Supplies, formulas_in, parts_in, size_misfit
from mneme.model.problem import AS_RECORDED, TURNS, Problem
from mneme.model.schedule import Function, Step
from mneme.planning.expressions import shape_from
from mneme.records.knowledge import Knowledge
from mneme.records.shape import Shape
from mneme.replacement.formula import (
    AS_LAUNCHED,
    Launched,
    OfLaunch,
    is_constant,
    nodes_in,
    spans_in,
)
from mneme.snapshots.judge import NO_DIFFERENCES, worst_of
from mneme.snapshots.pieces import Bytes
from mneme.worker.memory.state import ReplayState
from mneme.worker.memory.variables import Variables
from mneme.worker.memory.verdict import Verdict
from mneme.worker.scratch import Block, Scratches

_T = TypeVar("_T")

#: For each turn: NaN in every float type, and a large finite number.
PRIVATE_POISONS = (2**64 - 1, 0x5A5B_5C5D_5E5F_5A59)
#: After a launch of fewer nanoseconds, one on a harder problem does not get the whole timeout.
_BRIEF = 10_000_000


class MismatchError(Exception):
    """A launch differs from the record. The device still holds its result."""

    def __init__(self, verdict: Verdict, role: Running) -> None:
        self.verdict, self.role = verdict, role


def misfit_of(program: Program, arguments: Sequence[Bytes]) -> str:
    """How the kernel's parameters differ from the arguments, if they do."""
    sizes = program.parameter_sizes
    return "" if sizes is None else size_misfit(sizes, [each.size for each in arguments])


class Losses:
    """The launches on harder problems that have ended earlier workers. None is made again."""

    def __init__(self) -> None:
        self.known = Knowledge()
        #: As in a Trial.
        self.faults: Mapping[str, Finding] = {}

    def refuse_if_known(self, step: str) -> None:
        """Raises StoppedError, which names the step."""
        if step in self.faults or step in self.known.failed_steps:
            failure = self.faults.get(step) or Failure.FAULT(cause="as in an earlier launch")
            raise StoppedError(failure, step=step)


@dataclass(frozen=True)
class Bench:
    """What all runnables of one record share."""

    device: Device
    state: ReplayState
    heartbeat: Heartbeat
    losses: Losses
    recorded: Launched
    scratches: Scratches
    textures: Textures | None


class Runnable:
    """One kernel's launches in one trial."""

    def __init__(
        self,
        bench: Bench,
        program: Program,
        step: Step,
        role: Running,
        variables: Variables | None = None,
        another: "Callable[[], Runnable] | None" = None,
    ) -> None:
        """Only a variant has `variables`. `another` loads it anew. Raises TrialError."""
        self._device, self._state, self._bench = bench.device, bench.state, bench
        self.program, self.shape, self.variables = program, step.shape, variables
        self.step, self.role, self.losses = step, role, bench.losses
        self.another = another
        #: The addresses of the scratch that its launches have had.
        self.scratch: set[range] = set()
        self._kernel = self._bind((variables or bench.state).arguments, AS_RECORDED)
        #: Its next launch runs inside this, and no later one does.
        self.showing: Callable[[], AbstractContextManager[None]] = nullcontext
        #: How many launches there were, timed or not.
        self.launches = 0
        self.times: list[int] = []
        #: The nanoseconds of its last plain launch on the recorded inputs.
        self.usual_time = 0
        #: Each region's largest difference in any launch that passed.
        self.worst = NO_DIFFERENCES
        #: The turn and the problem of the last launch.
        self.last = 0, AS_RECORDED
        self._passes: Counter[tuple[int, Problem]] = Counter()

    @property
    def homes(self) -> Ints:
        """Where this kernel has each row of the record."""
        return (self.variables or self._state).homes

    @property
    def has_passed_like_last(self) -> bool:
        """Whether an earlier launch with the inputs of the last one matched the record."""
        return bool(self._passes[self.last])

    @cached_property
    def follows_launch(self) -> bool:
        """Whether it depends on the shape that the program gives."""
        formulas = *self.step.formulas, *formulas_in(self.step.operands)
        nodes = (node for each in formulas for node in nodes_in(each))
        return any(isinstance(each, OfLaunch) for each in nodes)

    def sees(self, part: Part) -> bool:
        """Whether its arguments or its launch depend on those bytes of the program's arguments."""
        if (operands := self.step.operands) is None:
            return True
        formulas = *self.step.formulas, *formulas_in(operands)
        read = (Part(*astuple(span)) for each in formulas for span in spans_in(each))
        return any(
            map(part.overlaps, (*read, *(own for each in operands for own in parts_in(each))))
        )

    def _bind(self, arguments: Sequence[Bytes], problem: Problem) -> Launch:
        """`arguments` are the program's. Raises TrialError."""
        scratches, blocks = self._bench.scratches, list[Block]()

        def allocate(size: int, is_zeroed: bool) -> int:
            blocks.append(scratches.take(len(blocks), size, is_zeroed=is_zeroed))
            self.scratch.add(blocks[-1].addresses)
            return blocks[-1].addresses.start

        if self.step.operands is not None:
            shape = problem.shape or self._bench.recorded.shape
            supplies = Supplies(arguments, self.homes, shape, allocate)
            try:
                arguments = [each.value(supplies) for each in self.step.operands]
            except (ArithmeticError, ValueError) as error:
                raise StoppedError(Failure.NO_SHAPE(problem.check, reason=str(error))) from None
        if self.step.code and (misfit := misfit_of(self.program, arguments)):
            raise TrialError(Failure.UNFIT(reason=f"the variant's kernel {misfit}"))
        shape = self.shape if problem is AS_RECORDED else self.shape_on(problem)
        launch = self.program.bind(arguments, shape)
        return (lambda: scratches.run(launch, blocks, self.last[0])) if blocks else launch

    def shape_on(self, problem: Problem) -> Shape:
        """Raises TrialError."""
        if self.step.formulas == AS_LAUNCHED:
            return problem.shape or self.shape
        if all(map(is_constant, self.step.formulas)):
            return self.shape
        try:
            return shape_from(self.step.formulas, *problem.launched(self._bench.recorded))
        except (ArithmeticError, ValueError, InputError) as error:
            raise StoppedError(Failure.NO_SHAPE(problem.check, reason=str(error))) from None

    def _kernel_for(self, problem: Problem) -> Launch:
        if not problem.arguments and not problem.shape:
            return self._kernel
        arguments = [each.copy() for each in (self.variables or self._state).arguments]
        for part, value in problem.arguments.items():
            arguments[part.argument][part.offset :][: part.size] = list(value)
        return self._bind(arguments, problem)

    def prepare(self, problem: Problem) -> None:
        """Afterwards `scratch` has what a launch on the problem gets. Raises TrialError."""
        if self.scratch:
            self._kernel_for(problem)

    def _set_up(self, turn: int, problem: Problem) -> None:
        (self.variables or self._state).restore(turn)
        for alterations in (*problem.before[turn], *problem.moves):
            alterations.apply(self.homes)
        self._flip(problem, self.homes)
        if self._bench.textures:
            self._bench.textures.load(problem.displaced)

    def _flip(self, problem: Problem, homes: Ints) -> None:
        for row, bits in problem.flips.items():
            home = int(homes[row])
            self._device.write(home, read_from(self._device, home, bits.size) ^ bits)

    def _clean_up(self, turn: int, problem: Problem) -> None:
        if self._bench.textures:
            self._bench.textures.store()
        self._flip(problem, self._state.homes)
        for alterations in (*problem.moves_back, *problem.after[turn]):
            alterations.apply(self._state.homes)

    def do_nothing(self, turn: int, problem: Problem = AS_RECORDED) -> None:
        """Leaves the memory as an empty kernel would. It is for the recorded kernel's runnable."""
        self._set_up(turn, problem)
        self._clean_up(turn, problem)

    def launch(
        self,
        turn: int,
        problem: Problem = AS_RECORDED,
        l2: L2 = L2.WARM,
        *,
        is_traced: bool = False,
    ) -> int:
        """Returns the kernel's nanoseconds. One that `is_traced` may take far longer.

        Raises TrialError.
        """
        step = step_of(self.role, problem.number)
        self.losses.refuse_if_known(step)
        self.launches += 1
        self.last = turn, problem
        kernel = self._kernel_for(problem)
        self._set_up(turn, problem)
        if self.variables:
            self.variables.redirect_pointers()
        if l2 == L2.COLD:
            self._device.empty_cache()
        if problem.poisons_private_memory:
            self._device.poison_private_memory(self.program, PRIVATE_POISONS[turn])
        # A function may compile kernels for each new problem.
        is_brief = bool(step) and not isinstance(self.step.code, Function)
        is_brief &= self.role is Running.BASELINE or self.usual_time < _BRIEF
        showing, self.showing = self.showing, nullcontext
        try:
            with (
                showing(),
                self._bench.heartbeat.running(
                    self.role, problem.check, problem.number, is_traced=is_traced, is_brief=is_brief
                ),
            ):
                nanoseconds = kernel()
        except TrialError as error:
            is_baseline = self.role is Running.BASELINE
            failure = replace(error.failure, of_baseline=is_baseline, check=problem.check)
            if isinstance(error, StoppedError) or (step and not error.failure.ends_worker):
                raise StoppedError(failure, error.log) from None
            raise TrialError(failure, error.log, step) from None
        if not problem.name and not is_traced:
            self.usual_time = nanoseconds
        if self.variables:
            self.variables.copy_back()
        self._clean_up(turn, problem)
        return nanoseconds

    def launch_inside(self, watch: Callable[[Launch], _T], problem: Problem = AS_RECORDED) -> _T:
        """Restores the memory, and has `watch` run the kernel. Its result is not to be verified."""
        self._set_up(0, problem)
        if self.variables:
            self.variables.redirect_pointers()
        with self._bench.heartbeat.running(self.role, is_traced=True):
            return watch(self._kernel_for(problem))

    def launch_and_verify(
        self,
        problem: Problem = AS_RECORDED,
        l2: L2 = L2.WARM,
        *,
        timed: bool = False,
        turn: int | None = None,
    ) -> Verdict:
        """Without a `turn`, it takes the next. Raises MismatchError and TrialError."""
        nanoseconds = self.launch(self.launches % len(TURNS) if turn is None else turn, problem, l2)
        self.times += [nanoseconds] if timed else []
        verdict = self._state.verify()
        if not verdict.passed:
            raise MismatchError(verdict, self.role)
        self._passes[self.last] += 1
        self.worst = worst_of(self.worst, verdict.differences)
        return verdict

    def passes(self, problem: Problem) -> bool:
        """Whether it matches the record in both turns. Raises TrialError."""
        for turn in TURNS:
            self.launch(turn, problem)
            if not self._state.verify().passed:
                return False
        return True
