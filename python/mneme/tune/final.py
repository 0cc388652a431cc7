"""The last round of a search: the measurements and checks that confirm a winner."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from mneme._support import progress
from mneme.judge.saving.drafts import Drafts
from mneme.judge.verdict import concluded, result_without_trial
from mneme.model.finding import Failure, Hint
from mneme.model.result import ReplayResult, result_json
from mneme.model.timing import Timing
from mneme.tune.other_instances import Elsewhere
from mneme.tune.results import Outcome, Results
from mneme.tune.space import Point, Space
from mneme.tune.trials import Stage, Trials

_MOST_FINALISTS = 5
#: How many times longer a finalist is sampled than a trial.
_FINAL_EFFORT = 3
#: A change to the source must gain more than this share to be advised.
_LEAST_GAIN = 0.01
#: Once this many winners with the same macros have failed, no other point with those may win.
_MOST_REJECTIONS = 3
_VERDICT = "verified", "status", "error", "findings", "speedup"


class Final:
    """Measures the best points again, with nothing else running and with all checks.

    The best of many noisy trials was partly lucky, which is why several are measured again. A
    setting that gains nothing would clutter the source, so each setting of the best point is then
    taken back, unless that makes it slower.
    """

    def __init__(
        self,
        trials: Trials,
        space: Space,
        results: Results,
        timing: Timing,
        verify_elsewhere: Callable[[Point, Drafts], Elsewhere],
    ) -> None:
        self._trials, self._space, self._verify_elsewhere = trials, space, verify_elsewhere
        self._timing = replace(
            timing,
            iterations=timing.iterations and max(timing.iterations * _FINAL_EFFORT, 10),
            max_time=timing.max_time * _FINAL_EFFORT,
        )
        self._numbers = {space.index(each.params): each.trial for each in results.outcomes}
        self._hopes = {space.index(each.params): _hope_of(each) for each in results.outcomes}
        #: The last measurement of each point that has had one.
        self._measured: dict[int, Outcome] = {}
        #: How the winner did on the kernel's other instances.
        self.elsewhere = Elsewhere({})
        #: The winner as a replacement. It is empty if the winner is the recorded launch.
        self.drafts = Drafts()

    def _measure(self, index: int, stage: Stage = Stage.FINALIST) -> Outcome:
        entry = self._trials.entry(self._numbers.get(index), index, self._timing, stage)
        return self._trials.run(entry, self.drafts)

    def _finalists(self, found: Mapping[int, float]) -> list[Outcome]:
        """Those that are verified again, the fastest first. One that cannot win is passed over."""
        verified = list[Outcome]()
        for index in progress.each(
            "confirming", sorted(found, key=found.__getitem__, reverse=True)
        ):
            if index not in self._measured:
                best = max((each.speedup or 0 for each in verified), default=0)
                if self._hopes.get(index, math.inf) < best * (1 + _LEAST_GAIN):
                    continue
                self._measured[index] = self._measure(index)
            verified += [self._measured[index]] if self._measured[index].speedup else []
            if len(verified) == _MOST_FINALISTS:
                break
        return sorted(verified, key=lambda each: -(each.speedup or 0))

    def _simplest_like(self, best: Outcome) -> int:
        space, winner, enough = self._space, best, (best.speedup or 0) * (1 - _LEAST_GAIN)
        for axis, values in reversed(space.axes.items()):
            if winner.params[axis] != values[0] and axis not in space.macros:
                index = space.index(winner.params | {axis: values[0]})
                if index not in self._measured or self._measured[index].speedup:
                    simpler = self._measure(index)
                    winner = simpler if (simpler.speedup or 0) >= enough else winner
        return space.index(winner.params)

    def _crown(self, index: int) -> Outcome:
        """The measurement that chose the winner is biased in its favour, so this is a new one."""
        self.drafts = Drafts()
        outcome = self._measure(index, Stage.WINNER)
        if not outcome.speedup or not self._space.is_changed(index):
            return outcome
        self.elsewhere = self._verify_elsewhere(outcome.params, self.drafts)
        if not self.elsewhere.failure:
            return outcome
        instance, result = self.elsewhere.failure
        return _rejected(outcome, concluded(result, Hint.ON_INSTANCE(instance=instance.id)))

    def _source_of(self, index: int) -> tuple[str, ...]:
        point = self._space.point(index)
        return tuple(point[name] for name in self._space.macros)

    def run(self, found: Mapping[int, float]) -> list[Outcome]:
        """`found` has the speed-ups of the verified trials. If any wins, it comes first."""
        rejections: Counter[tuple[str, ...]] = Counter()
        while finalists := self._finalists(found):
            best = self._space.index(finalists[0].params)
            index = self._simplest_like(finalists[0])
            self._measured[index] = outcome = self._crown(index)
            if outcome.speedup:
                break
            # A fault of the source fails every point that has it, at seconds for each.
            rejections[source := self._source_of(index)] += 1
            is_hopeless = rejections[source] >= _MOST_REJECTIONS
            for other in found:
                is_alike = is_hopeless and self._source_of(other) == source
                if other != index and (
                    other == best or (is_alike and self._space.is_changed(other))
                ):
                    known = self._measured.get(other) or replace(
                        outcome, trial=self._numbers.get(other), params=self._space.point(other)
                    )
                    failure = Failure.LIKE_FAILED_TRIAL(error=outcome.result["error"])
                    self._measured[other] = _rejected(known, result_without_trial(failure))
        winner = [self._measured.pop(index)] if finalists else []
        return winner + sorted(self._measured.values(), key=lambda each: -(each.speedup or 0))


def _hope_of(trial: Outcome) -> float:
    """The highest speed-up that its samples leave likely."""
    interval = trial.result.get("speedup") or {}
    if not trial.speedup or not interval.get("high"):
        return math.inf
    return float(trial.speedup * interval["high"] / interval["ratio"])


def _rejected(outcome: Outcome, failed: ReplayResult) -> Outcome:
    """It keeps its measurements, and gets the verdict of the other result."""
    verdict = {key: value for key, value in result_json(failed).items() if key in _VERDICT}
    result = outcome.result | verdict
    return replace(outcome, status=failed.status, result=result, speedup=None, instances={})
