"""After a mismatch, runs the kernel again to see whether it agrees with itself."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mneme._support.dtypes import values_of
from mneme.arguments.arrays import Array
from mneme.model.finding import Failure, Finding
from mneme.model.result import NoisyRange, Nondeterminism
from mneme.rules.case import Case
from mneme.rules.deviation import Deviation
from mneme.rules.remedies import Remedy, as_policy
from mneme.snapshots.judge import failed
from mneme.snapshots.pieces import Bytes
from mneme.snapshots.tiles import TILE_SIZE
from mneme.worker.memory.verdict import Verdict

_MOST_LAUNCHES = 16
#: Seconds, after which no further launch is started.
_TIME_LIMIT = 3.0
#: An array's spread is measured in at most this many tiles.
_MOST_TILES = 32
#: If the recorded value is more than this many spreads away, the variation does not explain it.
_FURTHEST_RECORD = 16


class _Spread:
    """Follows one array from launch to launch."""

    def __init__(self, deviation: Deviation) -> None:
        #: From the record, over all launches.
        self.deviation = deviation
        self.varies = False
        self.widest = 0.0
        #: By the offset of each sampled tile in the array: the lowest and the highest values.
        self._bounds: dict[int, NDArray[np.float64]] = {}
        self._firsts: dict[int, Bytes] = {}

    def _add(self, offset: int, data: Bytes) -> None:
        dtype = self.deviation.dtype
        values = values_of(data, dtype)
        first = self._firsts.setdefault(offset, data)
        low, high = bounds = self._bounds.setdefault(offset, np.stack([values, values]))
        bounds[:] = np.minimum(low, values), np.maximum(high, values)
        differs = (first != data)[: values.size * dtype.size].reshape(-1, dtype.size).any(axis=1)
        if differs.any():
            with np.errstate(all="ignore"):
                widths = np.nan_to_num((high - low)[differs], nan=np.inf, posinf=np.inf)
            # As doubles, 64-bit integers lose their last digits.
            self.widest = max(self.widest, float(widths.max()), float(not dtype.is_float))
            self.varies = True

    def observe(self, case: Case, *, follows_others: bool) -> None:
        """Adds this launch's values in the sampled tiles.

        If it `follows_others`, they matched the record in each tile that differs only now, so the
        recorded values are added for them.
        """
        array, table = self.deviation.array, case.memory.table
        ends = np.subtract(case.actual.extents_in(array), [0, 1]).ravel()
        new = sorted(set((ends - ends % TILE_SIZE).tolist()) - set(self._firsts))
        room = _MOST_TILES - len(self._firsts)
        for offset in [*self._firsts, *(new[:: -(-len(new) // room) or 1] if room else ())]:
            size = min(TILE_SIZE, array.size - offset)
            expected = table.read(array.row, array.start + offset, size)
            if follows_others and offset not in self._firsts:
                self._add(offset, expected)
            self._add(offset, case.actual.apply(array.row, array.start + offset, expected))

    def include(self, other: Deviation) -> None:
        own = self.deviation
        self.varies |= (own.count, own.checksum) != (other.count, other.checksum)
        self.deviation = replace(
            own,
            first=min(own.first, other.first),
            last=max(own.last, other.last),
            errors=own.errors | other.errors,
            checksum=own.checksum or other.checksum,
        )


@dataclass(frozen=True)
class Study:
    launches: int
    #: Of each array that failed in any launch, with the largest errors of all launches.
    deviations: list[Deviation]
    #: For those that vary: the largest difference of one element between two launches.
    spreads: dict[Array, float]
    has_strays: bool

    @property
    def noisy(self) -> set[Array]:
        """The arrays whose variation accounts for their distance from the record."""
        return {
            each.array
            for each in self.deviations
            if each.errors.absolute <= _FURTHEST_RECORD * self.spreads.get(each.array, -1)
        }


def _outline(verdict: Verdict) -> bytes:
    """Launches that fail with the same outline are taken to have the same result."""
    is_wrong = ~verdict.within_rules()
    wrong = verdict.summaries[: is_wrong.size][is_wrong]
    return failed(verdict.differences).tobytes() + wrong.tobytes()


def study(
    mismatch: Verdict,
    first: tuple[Case, Sequence[Deviation]],
    relaunch: Callable[[], Verdict],
    examine: Callable[[Verdict], tuple[Case, Sequence[Deviation]]],
    *,
    passed_before: bool,
) -> Study:
    """`first` is what `examine` gave for the mismatch. Raises TrialError.

    `passed_before` says that an earlier launch from the same inputs matched the record.
    """
    spreads: dict[Array, _Spread] = {}

    def observe(case: Case, deviations: Sequence[Deviation], *, follows_others: bool) -> None:
        for each in deviations:
            spreads.setdefault(each.array, _Spread(each)).include(each)
        for spread in spreads.values():
            spread.observe(case, follows_others=follows_others)

    observe(*first, follows_others=passed_before)
    outline, has_strays = _outline(mismatch), bool(mismatch.strays.size)
    launches, deadline = 1 + passed_before, time.monotonic() + _TIME_LIMIT
    while spreads and launches < _MOST_LAUNCHES:
        verdict = relaunch()
        launches += 1
        has_strays |= bool(verdict.strays.size)
        if _outline(verdict) != outline:
            observe(*examine(verdict), follows_others=True)
        if time.monotonic() > deadline:
            break
    varying = {array: each.widest for array, each in spreads.items() if each.varies}
    return Study(launches, [each.deviation for each in spreads.values()], varying, has_strays)


def report_of(found: Study, case: Case, remedies: Sequence[Remedy]) -> Nondeterminism | None:
    """None if all launches agreed with each other."""
    by_array = {each.deviation.array: each for each in remedies}
    ranges = []
    for each in found.deviations:
        if (array := each.array) in found.spreads:
            span = case.memory.written(array, each.dtype.size) or range(array.size)
            threshold = by_array[array].threshold if array in by_array else None
            ranges.append(
                NoisyRange(
                    *(array.label, array.address + span.start, len(span), each.dtype),
                    *(found.spreads[array], each.largest, threshold, array.place),
                )
            )
    if not ranges:
        return None
    policy, passes = as_policy(case, remedies)
    is_explained = len(remedies) == len(found.deviations) and not found.has_strays
    if is_explained and not passes and all(each.is_within_noise for each in remedies):
        return Nondeterminism(found.launches, ranges, True, None)  # Only --rounding covers it.
    is_explained &= passes
    return Nondeterminism(found.launches, ranges, is_explained, policy)


def with_noise(failure: Finding, found: Nondeterminism) -> Finding:
    """No check is named, since waiving it would not make the launches agree."""
    noise = {
        "launches": found.launches,
        "arrays": len(found.ranges),
        "widest": max(found.ranges, key=lambda each: each.spread / (each.largest_value or 1)),
        "is_covered": found.explains_mismatch,
        "has_policy": found.policy is not None,
    }
    return replace(failure.with_data(noise=noise), code=Failure.NONDETERMINISTIC, check=None)
