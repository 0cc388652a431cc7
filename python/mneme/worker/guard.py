"""Launches a kernel on harder problems, which may make it fault.

A fault costs a new worker, and so about a second. A device may be able to stop the kernel just
before it. On a GPU that takes the tracer, which is worth it only for a brief kernel.
"""

import time
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from mneme._support.extents import Extents, Ints, extents_of, from_pairs, round_out, sizes_of
from mneme.devices.interface import AddressSpace, TraceError
from mneme.model.finding import Failure, Finding, StoppedError
from mneme.model.heartbeat import Running
from mneme.model.problem import Problem
from mneme.model.schedule import Function
from mneme.worker.runnable import Runnable

#: In nanoseconds: the longest kernel that is tried under the tracer, and the longest that it may
#: then take.
_LONGEST_PLAIN, _LONGEST_GUARDED = 1_000_000, 30_000_000
#: The recorded inputs. They have names, so that a fault under the tracer is no verdict.
PROBE, _STRICT_PROBE = Problem(name="guarded"), Problem(name="strictly guarded")


class Guard:
    """For one runnable. Its methods raise TrialError, after which the worker is unusable."""

    def __init__(self, space: AddressSpace, kernel: Runnable, sizes: Ints) -> None:
        """`sizes` are those of the record's rows."""
        self._space, self.kernel, self._sizes = space, kernel, sizes
        #: The steps that it has left out, since they ended earlier workers.
        self.lost: set[str] = set()
        #: The program's probes that it looks out for, and has not seen run yet.
        self.unreached: set[int] = set()
        #: The problems on which it has looked.
        self.watched: set[str] = set()
        #: The nanoseconds of the last launch, and whether that was guarded.
        self.time, self.was_guarded = 0, False
        #: What a Python function has raised.
        self.log = ""
        #: Taking the guard off and putting it back would take longer than a guarded launch.
        self._stays_on = space.guards_freely
        #: The recorded kernel must stay inside its buffers, if it does so on the recorded inputs.
        self._is_strict = False
        self._extents: dict[tuple[range, bool, int], Extents] = {}

    def _allowed(self, room: range) -> Extents:
        if self._space.guards_freely:  # It is stopped only where it would fault.
            return self._space.mapped
        if (key := (room, self._is_strict, len(self.kernel.scratch))) not in self._extents:
            kernel = self.kernel
            others = from_pairs((each.start, each.stop) for each in (room, *kernel.scratch))
            parts = [extents_of(kernel.homes, self._sizes), others]
            parts += [kernel.variables.extents] if kernel.variables else []
            found = np.concatenate(parts if self._is_strict else [*parts, self._space.mapped])
            self._extents[key] = round_out(found[sizes_of(found) > 0])
        return self._extents[key]

    def watch(self, turn: int, problem: Problem, *, is_traced: bool = False) -> None:
        """Launches it under guard. Raises StoppedError and TraceError too."""

        def launch() -> None:
            self.time = self.kernel.launch(turn, problem, is_traced=is_traced)

        self.kernel.prepare(problem)
        program, allowed = self.kernel.program, self._allowed(problem.room)
        self.unreached -= self._space.guarded(program, allowed, self.unreached, launch)
        self.watched.add(problem.name)

    @cached_property
    def is_usable(self) -> bool:
        """A kernel may rightly use memory that Mneme does not know, and then gets no guard."""
        if isinstance(self.kernel.step.code, Function):
            return False
        if self._space.guards_freely:
            return True
        if self.kernel.step.is_launcher:
            return False
        if (self.kernel.usual_time or self.kernel.launch(0)) > _LONGEST_PLAIN:
            return False
        for is_strict in (True, False) if self.kernel.role is Running.BASELINE else (False,):
            self._is_strict = is_strict
            with suppress(TraceError, StoppedError):
                started = time.perf_counter_ns()
                self.watch(0, _STRICT_PROBE if is_strict else PROBE, is_traced=True)
                self._stays_on = time.perf_counter_ns() - started > 2 * self.time
                return self.time < _LONGEST_GUARDED
        return False

    def launch(self, turn: int, problem: Problem, *, is_doubtful: bool) -> Finding | None:
        """Returns how it has failed, if it has not ended well.

        Unless it `is_doubtful`, it is guarded only where that costs nothing.
        """
        try:
            self.was_guarded = (
                (is_doubtful or self._stays_on) and not problem.order and self.is_usable
            )
            if problem.order:
                launch = partial(self.kernel.launch, turn, problem)
                self._space.races.in_order(self.kernel.program, problem.order, launch)
            elif self.was_guarded:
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
