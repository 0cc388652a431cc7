"""The noise on the recorded inputs. It explains a mismatch, and gives `--rounding`."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from mneme._support.dtypes import DType
from mneme._support.extents import Ints
from mneme.arguments.arrays import Array
from mneme.arguments.memory import LaunchMemory
from mneme.errors import MachineError
from mneme.model.finding import Finding, Note
from mneme.model.problem import Problem
from mneme.rules.mismatch import WIDEST_NOISE
from mneme.rules.noise import Floats, noise_factor
from mneme.rules.remedies import written_floats
from mneme.worker.memory.other_result import NoRoomError, Room
from mneme.worker.noise import Noise, Nudge, Result
from mneme.worker.reference import Reference


class RecordedNoise:
    """Its methods may launch the recorded kernel, and raise TrialError."""

    def __init__(self, reference: Reference, nudges: Callable[[], Sequence[Nudge]]) -> None:
        self._reference, self._nudges = reference, nudges
        self._room = Room(reference.space)
        self._explaining: Noise | None = None
        self._accepting: Noise | None = None
        #: For each array that `--rounding` has excused, its largest error over the noise.
        self.ratios: dict[Result, float] = {}

    def _result(self, array: Array, dtype: DType, span: range, *, is_guessed: bool) -> Result:
        """A kernel with a race has any amount of noise, which is no rounding."""
        _, largest = self._reference.memory.magnitudes(array, dtype)
        return Result(array, dtype, span, is_guessed, most=WIDEST_NOISE * largest or math.inf)

    def _written(self, memory: LaunchMemory) -> list[Result]:
        return [
            self._result(
                array,
                typing.dtype,
                range(span.start, span.stop - len(span) % typing.dtype.size),
                is_guessed=typing.is_guessed,
            )
            for array, typing in written_floats(self._reference.policy, memory).items()
            if len(span := memory.written(array, typing.dtype.size)) >= typing.dtype.size
        ]

    def _measure(self, room: Room, results: Sequence[Result]) -> Noise:
        """Raises NoRoomError."""
        guard = self._reference.guard
        self._reference.kernel.launch(0)
        noise = Noise(self._reference, room, results)

        def launch(problem: Problem) -> bool:
            return not guard.launch(0, problem, is_doubtful=False)

        noise.measure(self._nudges(), launch, asks_finite=True)
        return noise

    def allowance(self, array: Array, dtype: DType, indices: Ints) -> Floats | None:
        if not dtype.is_float:
            return None
        if not self._explaining and (results := self._written(self._reference.memory)):
            with suppress(NoRoomError):
                self._explaining = self._measure(self._room, results)
        known = self._explaining
        if known and (allowed := known.allowed(array, dtype, indices)) is not None:
            return allowed
        # The record does not show a result that was in place before the launch.
        whole = range(array.size - array.size % dtype.size)
        results = [each for each in known.results if each.array != array] if known else []
        results.append(self._result(array, dtype, whole, is_guessed=False))
        self._explaining = None
        with suppress(NoRoomError):
            self._explaining = self._measure(self._room, results)
            return self._explaining.allowed(array, dtype, indices)
        return None

    def _excuse(self) -> None:
        assert self._accepting
        for each, excess in zip(self._accepting.results, self._accepting.excuse(), strict=True):
            if 0 < excess <= 1:
                ratio = float(excess) * noise_factor(each.dtype)
                self.ratios[each] = max(self.ratios.get(each, 0), ratio)

    def accept(self) -> None:
        """From now on, results within the noise match the record. Raises MachineError too."""
        if self._accepting or not (results := self._written(self._reference.memory)):
            return
        try:
            self._accepting = self._measure(Room(self._reference.space), results)
        except NoRoomError:
            raise MachineError("--rounding needs room for a second copy of the results") from None
        self._accepting.expect_epilogue()
        self._reference.state.excuse = self._excuse

    def notes(self) -> list[Finding]:
        """On the array that has needed `--rounding` most."""
        if not self.ratios:
            return []
        worst, ratio = max(self.ratios.items(), key=lambda e: e[1] / noise_factor(e[0].dtype))
        allowed = noise_factor(worst.dtype)
        return [Note.WITHIN_NOISE(array=worst.array.label, ratio=ratio, allowed=allowed)]
