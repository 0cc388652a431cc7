"""The first round of a search: its trials, which compile and run side by side."""

import itertools
import math
import os
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace

from mneme._support import progress
from mneme.model.result import Status
from mneme.model.timing import Timing
from mneme.tune.results import Outcome, Results
from mneme.tune.samplers import Sampler
from mneme.tune.space import Space
from mneme.tune.trials import Stage, Trials

#: A sampler that learns cannot use trials that have not ended, so only this many compile ahead.
_LEARNING_LEAD = 3
#: A search gives up after this many points that cannot be launched, for each trial that it wants.
_MOST_SKIPPED = 50


def compilers() -> int:
    """How many trials may compile at once."""
    return max(len(os.sched_getaffinity(0)) - 2, 1)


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
    running: dict[Future[Outcome], int] = {}
    with ThreadPoolExecutor(width) as pool, progress.task("tuning") as advance:
        try:
            while True:
                while (
                    len(running) < min(width, count - len(results.outcomes))
                    and time.monotonic() < deadline
                    and len(results.skipped) < _MOST_SKIPPED * count
                    and (index := sampler.ask()) is not None
                ):
                    if trials.leaves_out(index):
                        sampler.tell(index, None)
                        continue
                    future = pool.submit(trials.run, next(numbers), index, timing, Stage.TRIAL)
                    running[future] = index
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    if (outcome := future.result()).status is Status.INVALID_LAUNCH:
                        results.skipped.append(replace(outcome, trial=None))
                    else:
                        results.add(outcome)
                    sampler.tell(running.pop(future), outcome.speedup, outcome.code)
                advance(len(results.outcomes), count)
        except BaseException:
            trials.interrupt()
            sampler.release()
            raise
