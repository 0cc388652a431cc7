"""A sequence's steps as one program, for any vendor."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from mneme.binary.elf import Variable
from mneme.devices.interface import AddressSpace, HostCode, Launch, Program
from mneme.errors import RecordError
from mneme.model.messages import Resources
from mneme.records.sequence import RecordedStep, Steps
from mneme.records.shape import Shape
from mneme.snapshots.pieces import Bytes


class SequenceProgram(HostCode):
    """A Program. Its arguments are those of all steps, and its shape is the last launch's."""

    what = "the sequence"

    def __init__(
        self,
        space: AddressSpace,
        sequence: Steps,
        programs: Sequence[Program | None],
        recorded: "SequenceProgram | None" = None,
    ) -> None:
        """`programs` has one for each launch, and None for each other step.

        If it edits a `recorded` one, only the variables of the edited kernels are its own.
        """
        self._space, self.sequence, self.programs = space, sequence, programs
        shared = recorded.programs if recorded else ()
        self._own = [
            (step, each)
            for step, each in zip(sequence.all, programs, strict=True)
            if each and not any(each is other for other in shared)
        ]
        by_symbol = {v.symbol: v for _, each in reversed(self._own) for v in each.variables}
        self.variables: list[Variable] = list(by_symbol.values())
        self._length = len(programs)
        self._times: list[list[int]] | None = None

    @property
    def narrow_members(self) -> list[tuple[int, int]]:
        return [
            (step.arguments[at], offset)
            for step, each in self._own
            for at, offset in each.narrow_members
        ]

    def find_global(self, name: str, size: int) -> int:
        """A namesake of an earlier module's global has `#` and its own module's hash after it."""
        symbol, _, module = name.partition("#")
        for step, each in self._own:
            if step.code and module in ("", step.code.stem):
                with suppress(RecordError):
                    return each.find_global(symbol, size)
        return super().find_global(name, size)

    def shape_of(self, step: RecordedStep, last: Shape) -> Shape:
        """For a launch."""
        assert step.shape
        return last if self.sequence.follows_last(step) else step.shape

    def _bind(
        self, step: RecordedStep, program: Program | None, arguments: Sequence[Bytes], last: Shape
    ) -> Launch:
        own = [arguments[self.sequence.leaders.get(at, at)] for at in step.arguments]
        if program:
            return program.bind(own, self.shape_of(step, last))
        target, source, size = (int.from_bytes(each, "little") for each in own)
        return partial(self._space.transfer, step.kind, target, source, size)

    def _run(self, launches: Sequence[Launch]) -> int:
        if self._times is None:
            return self._space.time_together(kernels_of(self), launches[: self._length])
        self._times.append([each() for each in launches])
        return sum(self._times[-1])

    def bind(self, arguments: Sequence[Bytes], shape: Shape) -> Launch:
        pairs = zip(self.sequence.all, self.programs, strict=True)
        return partial(self._run, [self._bind(*each, arguments, shape) for each in pairs])

    @contextmanager
    def ending_before(self, step: int) -> Iterator[None]:
        self._length = step
        try:
            yield
        finally:
            self._length = len(self.programs)

    @contextmanager
    def timing_each(self) -> Iterator[list[list[int]]]:
        """Yields a list that gets the steps' nanoseconds in each run."""
        self._times = []
        try:
            yield self._times
        finally:
            self._times = None

    def resources(self, shape: Shape) -> Resources:
        return Resources(device=kernels_of(self)[-1].resources(shape).device)


def kernels_of(program: Program) -> list[Program]:
    """Each kernel of a sequence once, or else the program itself."""
    if isinstance(program, SequenceProgram):
        return list({id(each): each for each in program.programs if each}.values())
    return [program]
