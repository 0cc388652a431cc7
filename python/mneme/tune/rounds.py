"""The two rounds of a search: its trials, and the measurements that confirm a winner."""

import math
import os
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace

from mneme._support import progress
from mneme.trial.timing import Timing
from mneme.tune.results import Outcome, Results
from mneme.tune.samplers import Sampler
from mneme.tune.space import Space
from mneme.tune.trials import Trials

_FINALISTS = 5
#: How many times longer a finalist is sampled than a trial.
_FINAL_EFFORT = 3
#: A change to the source must gain more than this share to be advised.
_LEAST_GAIN = 0.01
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
                    running[pool.submit(trials.run, number, index, timing)] = index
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


def confirm_winner(
    trials: Trials, space: Space, found: Mapping[int, float], results: Results, timing: Timing
) -> list[Outcome]:
    """Measures the best points again, with nothing else running. The winner comes first.

    The best of many noisy trials was partly lucky, which is why several are measured again. A
    setting that gains nothing would clutter the source, so each setting of the best point is then
    taken back, unless that makes it slower.
    """
    longer = replace(
        timing,
        iterations=timing.iterations and max(timing.iterations * _FINAL_EFFORT, 10),
        max_time=timing.max_time * _FINAL_EFFORT,
    )
    numbers = {space.index(each.params): each.trial for each in results.outcomes}

    def measure(index: int) -> Outcome:
        return trials.run(numbers.get(index), index, longer)

    measured: list[Outcome] = []
    for index in progress.each("confirming", sorted(found, key=found.__getitem__, reverse=True)):
        measured.append(measure(index))
        if sum(bool(each.speedup) for each in measured) == _FINALISTS:
            break
    measured.sort(key=lambda each: -(each.speedup or 0))
    if not measured or not measured[0].speedup:
        return measured
    winner, enough = measured[0], measured[0].speedup * (1 - _LEAST_GAIN)
    for axis, values in reversed(space.axes.items()):
        if winner.params[axis] != values[0] and axis not in space.macros:
            simpler = measure(space.index(winner.params | {axis: values[0]}))
            winner = simpler if (simpler.speedup or 0) >= enough else winner
    # The measurement that chose the winner is biased in its favour, so a new one is reported.
    final = measure(space.index(winner.params))
    others = [each for each in measured if each.params != winner.params]
    if final.speedup:
        return [final, *others]
    dropped = {space.index(each.params) for each in (final, measured[0])}
    rest = {index: speedup for index, speedup in found.items() if index not in dropped}
    return [*confirm_winner(trials, space, rest, results, timing), final]
