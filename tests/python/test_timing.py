"""The stop rule and the speed-up, on made-up samples."""

import numpy as np
import pytest

from mneme.model.timing import Timing, speedup_of


def samples(seed, nanoseconds, noise, count=40):
    spread = np.random.default_rng(seed).lognormal(0, noise, count)
    return (nanoseconds * spread).astype(int).tolist()


@pytest.mark.parametrize(
    ("noise", "count", "seconds", "done"),
    [(0.001, 9, 99, False), (0.001, 10, 0, True), (0.02, 40, 0.5, False), (0.02, 40, 1, True)],
)
def test_sampling_stops_at_low_noise_or_when_time_is_up(noise, count, seconds, done):
    series = [samples(0, 1e6, 0.001, count), samples(1, 1e6, noise, count)]
    assert (Timing(max_time=1).progress(series, seconds) >= 1) == done


@pytest.mark.parametrize(("precision", "is_done"), [(0.0025, False), (0.02, True)])
def test_sampling_stops_once_the_speed_up_is_known_closely_enough(precision, is_done):
    series = [samples(0, 1e6, 0.02, 40), samples(1, 2e6, 0.02, 40)]
    assert (Timing(precision=precision).progress(series, 0) >= 1) == is_done


def test_a_number_of_iterations_ignores_both():
    assert Timing(20).progress([[5] * 19], 99) < 1 <= Timing(20).progress([[5] * 20], 0)


@pytest.mark.parametrize("count", [6, 10, 40, 400])
def test_the_interval_holds_the_true_ratio_95_times_in_100(count):
    found = [
        speedup_of(samples(seed, 3e6, 0.1, count), samples(seed + 1000, 2e6, 0.1, count))
        for seed in range(1000)
    ]
    assert 930 <= sum(each.low <= 1.5 <= each.high for each in found) <= 995


@pytest.mark.parametrize(
    ("recorded", "trial", "verdict"),
    [(1e6, 0.97e6, "faster"), (1e6, 1.03e6, "slower"), (1e6, 0.995e6, "tie"), (3000, 2968, "tie")],
)
def test_only_a_clear_difference_counts(recorded, trial, verdict):
    assert speedup_of(samples(0, recorded, 0.001), samples(1, trial, 0.001)).verdict == verdict


def test_drift_and_outliers_do_not_move_it():
    drift = np.linspace(1, 3, 40)
    baseline, trial = (2e6 * drift).astype(int), (1e6 * drift).astype(int)
    trial[::10] *= 50
    assert speedup_of(baseline.tolist(), trial.tolist()).ratio == pytest.approx(2, rel=1e-4)


def test_few_samples_give_no_verdict():
    assert speedup_of([200] * 4, [100] * 4).verdict is None


@pytest.mark.parametrize(("rival", "is_done"), [(0, False), (2.1, False), (3, True)])
def test_a_trial_that_is_clearly_behind_another_is_not_sampled_further(rival, is_done):
    series = [[950, 1050] * 5, [2000] * 10]
    assert (Timing(rival=rival).progress(series, 0) >= 1) == is_done
    assert (Timing(rival=rival).progress([each[:5] for each in series], 0) >= 1) == is_done
