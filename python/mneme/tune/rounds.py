"""The first round of a search: its trials, which compile and run side by side."""

import itertools
import math
import os
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from queue import SimpleQueue

from mneme._support import progress
from mneme.errors import MnemeError
from mneme.model.result import Status
from mneme.model.timing import Timing
from mneme.tune.results import Outcome, Results
from mneme.tune.samplers import Sampler
from mneme.tune.space import Space
from mneme.tune.trials import Entry, Stage, Trials

#: A sampler that learns cannot use trials that have not ended, so only this many compile ahead.
_LEARNING_LEAD = 3
#: A search gives up after this many points that cannot be launched, for each trial that it wants.
_MOST_SKIPPED = 50


def compilers() -> int:
    """How many trials may compile at once."""
    return max(len(os.sched_getaffinity(0)) - 2, 1)


class _Line:
    """Trials compile on `width` threads, and then run in the order in which they became ready."""

    def __init__(self, trials: Trials, width: int) -> None:
        self._trials = trials
        self._compiling = ThreadPoolExecutor(width)
        self._running = ThreadPoolExecutor(trials.devices)
        self._ready: deque[Future[Entry]] = deque()
        self._ended: SimpleQueue[Future[Outcome]] = SimpleQueue()

    def _run_first(self) -> Outcome:
        entry, following = self._ready.popleft().result(), None
        with suppress(IndexError, MnemeError):  # Such an error is raised in that entry's own turn.
            following = self._ready[0].result()
        return self._trials.run(entry, following=following)

    def _line_up(self, compiled: Future[Entry]) -> None:
        self._ready.append(compiled)
        self._running.submit(self._run_first).add_done_callback(self._ended.put)

    def add(self, number: int, index: int, timing: Timing) -> None:
        compiling = self._compiling.submit(self._trials.entry, number, index, timing, Stage.TRIAL)
        compiling.add_done_callback(self._line_up)

    def take(self) -> Outcome:
        """Waits until a trial ends. Raises InputError and MachineError."""
        return self._ended.get().result()

    def close(self) -> None:
        self._compiling.shutdown()
        self._running.shutdown(cancel_futures=True)


def run_trials(
    trials: Trials,
    space: Space,
    sampler: Sampler,
    results: Results,
    timing: Timing,
    count: int,
    seconds: float | None,
    *,
    learns: bool,
) -> None:
    """Until `results` holds `count` trials, the space is exhausted or the time is up.

    A point that the driver refuses to launch is no trial.
    """
    for outcome in results.outcomes:
        sampler.tell(space.index(outcome.params), outcome.speedup, outcome.code)
    deadline = time.monotonic() + (seconds or math.inf)
    width = trials.devices + min(compilers(), _LEARNING_LEAD if learns else compilers())
    first = max((each.trial or 0 for each in results.outcomes), default=-1) + 1
    numbers = itertools.count(first)
    line, under_way = _Line(trials, width), 0
    with closing(line), progress.task("tuning") as advance:
        try:
            while True:
                while (
                    under_way < min(width, count - len(results.outcomes))
                    and time.monotonic() < deadline
                    and len(results.skipped) < _MOST_SKIPPED * count
                    and (index := sampler.ask()) is not None
                ):
                    if trials.leaves_out(index):
                        sampler.tell(index, None)
                    else:
                        line.add(next(numbers), index, timing)
                        under_way += 1
                if not under_way:
                    return
                outcome = line.take()
                under_way -= 1
                if outcome.status is Status.INVALID_LAUNCH:
                    results.skipped.append(replace(outcome, trial=None))
                else:
                    results.add(outcome)
                sampler.tell(space.index(outcome.params), outcome.speedup, outcome.code)
                advance(len(results.outcomes), count)
        except BaseException:
            trials.interrupt()
            sampler.release()
            raise
