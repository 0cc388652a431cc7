"""When to stop sampling, and what the samples say. Nothing here touches a device."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mneme._support.defaults import DEFAULT_MAX_TIME, L2, WARM_UPS
from mneme.errors import InputError
from mneme.model.config import whole_number

_LEAST_SAMPLES = 10
_TARGET_NOISE = 0.005
_CLEARLY_BEHIND = 1.1
#: With fewer pairs of launches there is no confidence interval, since even their whole range would
#: miss the true median too often.
LEAST_PAIRS = 5
#: Two copies of one kernel, at different addresses, differ steadily by up to this share or these
#: nanoseconds. No number of samples would show that to be no gain.
_TIE_SHARE, _TIE_TIME = 0.01, 200


def check_seconds(name: str, seconds: float) -> None:
    if not seconds > 0:
        raise InputError(f"{name} must be above 0 (got {seconds})")


@dataclass(frozen=True)
class Timing:
    #: None: until the noise is low enough, or `max_time` seconds have passed.
    iterations: int | None = None
    max_time: float = DEFAULT_MAX_TIME
    warm_ups: int = WARM_UPS
    l2: L2 = L2.WARM
    #: A speed-up that another trial has reached. One that is clearly behind is not sampled further.
    rival: float = 0
    #: Sampling also ends once the speed-up is known to within this share, either way.
    precision: float = 0.0025

    def __post_init__(self) -> None:
        if self.iterations is not None:
            whole_number("iterations", self.iterations, 1)
        whole_number("the number of warm-ups", self.warm_ups, 0)
        check_seconds("the time for sampling", self.max_time)

    @property
    def least_samples(self) -> int:
        return self.iterations or _LEAST_SAMPLES

    def progress(self, series: Sequence[Sequence[int]], seconds: float) -> float:
        """1 or more once there are enough samples. The series are equally long, and any second
        one is the baseline's.
        """
        count = len(series[0])
        if self.rival and not self.iterations and LEAST_PAIRS <= count <= _LEAST_SAMPLES:
            high = speedup_of(series[1], series[0]).high if series[1:] else None
            if high and high * _CLEARLY_BEHIND < self.rival:
                return 1
        if self.iterations or count < _LEAST_SAMPLES:
            return count / self.least_samples
        # In a long series the noise is looked at less often, since that takes time too.
        due = count % (1 + count // 64) == 0
        if due and all(noise_of(each) < _TARGET_NOISE for each in series):
            return 1
        due = count > _LEAST_SAMPLES and count % (_LEAST_SAMPLES * (1 + count // 128)) == 0
        if due and len(series) == 2:
            found = speedup_of(series[1], series[0])
            if found.low and found.high and found.high / found.low < 1 + 2 * self.precision:
                return 1
        return seconds / self.max_time


def noise_of(samples: Sequence[int]) -> float:
    """The relative standard deviation of two or more."""
    # Sums of whole numbers are exact, and for a few samples far faster than numpy.
    count, total = len(samples), sum(samples)
    squares = count * sum(each * each for each in samples) - total * total
    return math.sqrt(max(squares, 0) / (count * (count - 1))) / max(total / count, 1)


@dataclass(frozen=True)
class Speedup:
    """The recorded kernel's time, divided by the trial's."""

    ratio: float
    #: A 95% confidence interval. The three are None with fewer than five samples.
    low: float | None
    high: float | None
    verdict: Literal["faster", "slower", "tie"] | None

    def describe(self) -> str:
        if self.verdict is None:
            return f"{self.ratio:.3f}x, from too few samples to judge"
        return f"{self.ratio:.3f}x ({self.low:.3f} to {self.high:.3f}), {self.verdict}"


def verdict_of(low: float, high: float, baseline: float) -> Literal["faster", "slower", "tie"]:
    """For an interval of speed-ups over a kernel that takes `baseline` nanoseconds."""
    margin = 1 + max(_TIE_SHARE, _TIE_TIME / max(baseline, 1))
    return "faster" if low > margin else "slower" if high < 1 / margin else "tie"


def speedup_of(baseline: Sequence[int], samples: Sequence[int]) -> Speedup:
    """The median ratio of neighbouring launches, which neither drift nor outliers move.

    The interval comes from the ratios' ranks, and so assumes no distribution.
    """
    ratios = sorted(max(old, 1) / max(new, 1) for old, new in zip(baseline, samples, strict=True))
    ratio, count = statistics.median(ratios), len(ratios)
    if count < LEAST_PAIRS:
        return Speedup(ratio, None, None, None)
    outside = max(math.floor((count - 1.96 * math.sqrt(count) - 1) / 2), 0)
    low, high = ratios[outside], ratios[-1 - outside]
    return Speedup(ratio, low, high, verdict_of(low, high, min(baseline)))
