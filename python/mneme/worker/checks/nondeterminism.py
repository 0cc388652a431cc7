"""After a mismatch, runs the kernel again to see whether it agrees with itself."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from mneme._support.text import counted
from mneme.snapshots.judge import failed
from mneme.snapshots.pieces import WORD
from mneme.snapshots.tiles import TILE_SIZE, Summaries
from mneme.trial.result import Nondeterminism
from mneme.worker.checks.spread import MOST_RANGES, Samples, noisy_ranges
from mneme.worker.memory.state import Read, RegionBytes, ReplayState
from mneme.worker.memory.verdict import Verdict

_MOST_LAUNCHES = 16
#: Seconds, after which no further launch is started.
_TIME_LIMIT = 3.0
#: If more tiles of a region differ, this many are picked evenly. The tiles beside the widest gaps
#: are picked too, since one array probably ends there and another starts.
_MOST_TILES = 32
#: If more regions are wrong, this many are tried first. Only if those vary are all studied.
_MOST_REGIONS = 64
#: The widest spread that rounding explains, as a share of a range's largest value.
_WIDEST_ROUNDING = 0.05

_Words = NDArray[np.uint64]


class _Sampler:
    """Gathers the words of one region that differ from the record, launch by launch."""

    def __init__(self, contents: RegionBytes) -> None:
        self.contents = contents
        self._picked: NDArray[np.intp] | None = None
        self._unread = np.empty(0, np.intp)
        self._expected: dict[int, _Words] = {}
        #: By launch and tile. A tile that is absent was as expected.
        self._actual: dict[int, dict[int, _Words]] = {}

    def _tile(self, read: Read, tile: int) -> _Words:
        size = min(TILE_SIZE, self.contents.region.size - tile * TILE_SIZE)
        data = np.zeros(size + -size % WORD, np.uint8)
        data[:size] = read(tile * TILE_SIZE, size)
        return data.view(np.uint64)

    def observe(self, launch: int, summaries: Summaries) -> None:
        tiles = np.flatnonzero(summaries.any(axis=1))
        if self._picked is None and tiles.size > _MOST_TILES:
            even = np.linspace(0, tiles.size - 1, _MOST_TILES).astype(np.intp)
            gaps = np.diff(tiles)
            widest = np.argsort(-gaps)[: min(MOST_RANGES - 1, np.count_nonzero(gaps > 1))]
            self._picked = tiles[np.unique(np.concatenate([even, widest, widest + 1]))]
            self._unread = np.setdiff1d(tiles, self._picked) * TILE_SIZE
        chosen = (tiles if self._picked is None else self._picked).tolist()
        self._actual[launch] = {tile: self._tile(self.contents.actual, tile) for tile in chosen}
        for tile in set(chosen) - set(self._expected):
            self._expected[tile] = self._tile(self.contents.expected, tile)

    def samples(self, launches: int) -> Samples:
        offsets, columns = [], []
        for tile in sorted(self._expected) if self._picked is None else self._picked.tolist():
            expected = self._expected[tile]
            rows = [self._actual.get(launch, {}).get(tile, expected) for launch in range(launches)]
            words = np.stack([expected, *rows])
            differing = np.flatnonzero((words != expected).any(axis=0))
            offsets.append(tile * TILE_SIZE + differing * WORD)
            columns.append(words[:, differing])
        words = np.ascontiguousarray(np.concatenate(columns, axis=1))
        return Samples(np.concatenate(offsets), words[0], words[1:], self._unread)


def _study(
    state: ReplayState,
    relaunch: Callable[[], Verdict],
    mismatch: Verdict,
    *,
    passed_before: bool,
    only: NDArray[np.int64] | None = None,
) -> Nondeterminism | None:
    samplers: dict[int, _Sampler] = {}
    launches = int(passed_before)
    deadline = time.monotonic() + _TIME_LIMIT
    verdict = mismatch
    strays = False
    while True:
        for region in (failed(verdict.differences)["region"] if only is None else only).tolist():
            if region not in samplers:
                samplers[region] = _Sampler(state.bytes_of(region))
        for region, sampler in samplers.items():
            sampler.observe(launches, verdict.summaries_of(region))
        strays |= bool(verdict.strays.size)
        launches += 1
        out_of_time = verdict is not mismatch and time.monotonic() > deadline
        if not samplers or launches == _MOST_LAUNCHES or out_of_time:
            break
        verdict = relaunch()

    found = [noisy_ranges(each.contents, each.samples(launches)) for each in samplers.values()]
    ranges = [each for own, _ in found for each in own]
    explained = not strays and all(covered for _, covered in found)
    return Nondeterminism(launches, ranges, explained) if ranges else None


def study(
    state: ReplayState, relaunch: Callable[[], Verdict], mismatch: Verdict, *, passed_before: bool
) -> Nondeterminism | None:
    """The device must still hold the mismatch. None if all launches agree. Raises TrialError.

    `passed_before` says that an earlier launch from the same inputs matched the record.
    """
    wrong = failed(mismatch.differences)["region"]
    if wrong.size > _MOST_REGIONS:
        sample = wrong[np.linspace(0, wrong.size - 1, _MOST_REGIONS).astype(np.intp)]
        if not _study(state, relaunch, mismatch, passed_before=passed_before, only=sample):
            return None
        mismatch = relaunch()
    return _study(state, relaunch, mismatch, passed_before=passed_before)


def describe(found: Nondeterminism) -> str:
    widest = max(found.ranges, key=lambda each: each.spread / (each.largest_value or 1))
    text = (
        f"nondeterministic: {found.launches} launches from the same inputs differ in "
        f"{counted(len(found.ranges), 'range')}, with a spread of {widest.spread:.3g} among "
        f"{widest.dtype} values of up to {widest.largest_value:.3g} in {widest.label}"
    )
    if not widest.dtype.is_float or not widest.spread <= _WIDEST_ROUNDING * widest.largest_value:
        text += ", which is not rounding, so look for a race or a varying order"
    if found.explains_mismatch:
        return f"{text}; the result's compare policy would cover that"
    if any(each.threshold is None for each in found.ranges):
        return (
            f"{text}; no compare policy can cover a global, or a value that is only sometimes NaN"
        )
    return f"{text}; but the record differs by more than that explains"
