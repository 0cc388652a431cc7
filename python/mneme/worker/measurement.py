"""The timed launches of a trial, and what kernels print while they run."""

import ctypes
import os
import signal
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mneme._support import progress
from mneme.devices.sequence import SequenceProgram
from mneme.model.problem import TURNS
from mneme.model.timing import Timing
from mneme.worker.runnable import Runnable

_RUNS_OF_STEPS = 5


class _Resumptions:
    """Counts how often this process was continued after it had been suspended."""

    count = 0

    @classmethod
    def note(cls, *_: object) -> None:
        cls.count += 1


def watch_for_suspensions() -> None:
    """The main thread calls this once."""
    signal.signal(signal.SIGCONT, _Resumptions.note)
    signal.siginterrupt(signal.SIGCONT, False)


def _run_round(runnables: Sequence[Runnable], timing: Timing, trusted: Runnable | None) -> float:
    """Times each kernel once, and returns the seconds that this took.

    Two kernels alternate as ABBA, so that neither always follows the other. A round during which
    the process was suspended is run again.
    """
    rounds = len(runnables[0].times)
    turn = rounds % len(TURNS)
    while True:
        started, resumptions = time.monotonic(), _Resumptions.count
        for runnable in runnables[:: -1 if rounds % 2 else 1]:
            if runnable.variables:
                runnable.variables.reset_own()
            if runnable is trusted and rounds:
                runnable.times.append(runnable.launch(turn, l2=timing.l2))
            else:
                runnable.launch_and_verify(l2=timing.l2, timed=True, turn=turn)
        seconds = time.monotonic() - started
        if _Resumptions.count == resumptions:
            return seconds
        for runnable in runnables:
            del runnable.times[rounds:]


def measure(
    runnables: Sequence[Runnable],
    timing: Timing,
    check: Callable[[], None],
    trusted: Runnable | None,
) -> None:
    """Every launch starts from the prologue itself. Raises MismatchError and TrialError.

    `check` runs after the first round. A plain mistake is so reported on the recorded inputs, and
    a subtle one before time is spent on sampling. A `trusted` runnable is verified only in that
    round.
    """
    with progress.task("launching") as advance:
        seconds = done = 0.0
        while done < 1:
            taken, rounds = _run_round(runnables, timing, trusted), len(runnables[0].times)
            if rounds == 1:
                check()
            if rounds > timing.warm_ups:
                seconds += taken
                series = [runnable.times[timing.warm_ups :] for runnable in runnables]
                done = timing.progress(series, seconds)
            advance(min(done, 1), 1)


def step_times(runnable: Runnable, timing: Timing) -> tuple[int, ...]:
    """The median nanoseconds of each step of a sequence, when it runs alone. Raises TrialError."""
    if not isinstance(program := runnable.program, SequenceProgram):
        return ()
    with program.timing_each() as runs, silence():
        for _ in range(min(timing.least_samples, _RUNS_OF_STEPS)):
            runnable.launch(0, l2=timing.l2, is_traced=True)
    return tuple(map(statistics.median_low, zip(*runs, strict=True)))


_fflush = ctypes.CDLL(None).fflush


def flush_output() -> None:
    """Writes out what kernels have printed."""
    _fflush(None)


@contextmanager
def silence() -> Iterator[None]:
    """Hides what kernels print. On other inputs, their assertions may fail by the thousand."""
    flush_output()
    kept = {stream: os.dup(stream) for stream in (1, 2)}
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in kept:
        os.dup2(nowhere, stream)
    os.close(nowhere)
    try:
        yield
    finally:
        flush_output()
        for stream, copy in kept.items():
            os.dup2(copy, stream)
            os.close(copy)
