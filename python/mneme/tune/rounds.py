"""The first round of a search: its trials, which compile and run side by side."""

import math
import os
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from mneme._support import progress
from mneme.trial.timing import Timing
from mneme.tune.results import Outcome, Results
from mneme.tune.samplers import Sampler
from mneme.tune.space import Space
from mneme.tune.trials import Stage, Trials

#: A sampler that learns cannot use trials that have not ended, so only this many compile ahead.
_LEARNING_LEAD = 3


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
    """Until `results` holds `count` trials, the space is exhausted or the time is up."""
    for outcome in results.outcomes:
        sampler.tell(space.index(outcome.params), outcome.speedup)
    deadline = time.monotonic() + (seconds or math.inf)
    cpus = len(os.sched_getaffinity(0))
    width = len(trials.sessions) + min(max(cpus - 2, 1), _LEARNING_LEAD if learns else cpus)
    number = max((each.trial or 0 for each in results.outcomes), default=-1) + 1
    running: dict[Future[Outcome], int] = {}
    with ThreadPoolExecutor(width) as pool, progress.task("tuning") as advance:
        try:
            while True:
                while (
                    len(running) < min(width, count - len(results.outcomes))
                    and time.monotonic() < deadline
                    and (index := sampler.ask()) is not None
                ):
                    running[pool.submit(trials.run, number, index, timing, Stage.TRIAL)] = index
                    number += 1
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    results.add(future.result())
                    sampler.tell(running.pop(future), future.result().speedup)
                advance(len(results.outcomes), count)
        except BaseException:
            trials.interrupt()
            raise
