"""Launches a kernel on harder problems, which may make it fault.

A fault costs a new worker, and so about a second. A device may be able to stop the kernel just
before it. On a GPU that takes the tracer, which is worth it only for a brief kernel.
"""

import time
from contextlib import suppress
from functools import cached_property

import numpy as np

from mneme._support.extents import Extents, Ints, extents_of, from_pairs, sizes_of
from mneme.devices.interface import AddressSpace, TraceError
from mneme.model.finding import Failure, Finding, StoppedError
from mneme.model.problem import Problem
from mneme.model.schedule import Function
from mneme.worker.launcher import Launcher

#: In nanoseconds: the longest kernel that is tried under the tracer, and the longest that it may
#: then take.
_LONGEST_PLAIN, _LONGEST_GUARDED = 1_000_000, 30_000_000


class Guard:
    """For one launcher. Its methods raise TrialError, after which the worker is unusable."""

    def __init__(self, space: AddressSpace, kernel: Launcher, sizes: Ints) -> None:
        """`sizes` are those of the record's rows."""
        self._space, self.kernel, self._sizes = space, kernel, sizes
        #: The steps that it has left out, since they ended earlier workers.
        self.lost: set[str] = set()
        #: The offsets of the instructions that were seen to access memory.
        self.reached: set[int] = set()
        #: The problems on which that was seen.
        self.watched: set[str] = set()
        #: The nanoseconds of the last launch, and whether that was guarded.
        self.time, self.was_guarded = 0, False
        #: What a Python function has raised.
        self.log = ""
        #: Taking the guard off and putting it back would take longer than a guarded launch.
        self._stays_on = space.guards_freely

    @cached_property
    def _own_memory(self) -> Extents:
        kernel = self.kernel
        rows = extents_of(kernel.homes, self._sizes)
        own = np.concatenate([rows, kernel.variables.extents] if kernel.variables else [rows])
        return own[sizes_of(own) > 0]

    def watch(self, turn: int, problem: Problem, *, is_traced: bool = False) -> None:
        """Launches it under guard. Raises StoppedError and TraceError too."""

        def launch() -> None:
            self.time = self.kernel.launch(turn, problem, is_traced=is_traced)

        others = self._own_memory
        if problem.room:
            others = np.concatenate([others, from_pairs([(problem.room.start, problem.room.stop)])])
        self.reached.update(self._space.guarded(self.kernel.program, others, launch).tolist())
        self.watched.add(problem.name)

    @cached_property
    def is_usable(self) -> bool:
        """A kernel may rightly use memory that Mneme does not know, and then gets no guard."""
        if isinstance(self.kernel.step.code, Function):
            return False
        if self._space.guards_freely:
            return True
        if (self.kernel.usual_time or self.kernel.launch(0)) > _LONGEST_PLAIN:
            return False
        with suppress(TraceError, StoppedError):
            started = time.perf_counter_ns()
            self.watch(0, Problem(name="guarded"), is_traced=True)
            self._stays_on = time.perf_counter_ns() - started > 2 * self.time
            return self.time < _LONGEST_GUARDED
        return False

    def launch(self, turn: int, problem: Problem, *, is_doubtful: bool) -> Finding | None:
        """Returns how it has failed, if it has not ended well.

        Unless it `is_doubtful`, it is guarded only where that costs nothing.
        """
        try:
            self.was_guarded = (is_doubtful or self._stays_on) and self.is_usable
            if self.was_guarded:
                self.watch(turn, problem)
            else:
                self.time = self.kernel.launch(turn, problem)
        except StoppedError as error:
            self.lost |= {error.step} - {""}
            self.log = error.log
            return error.failure
        except TraceError as error:
            return Failure.FAULT(cause=str(error))
        return None
