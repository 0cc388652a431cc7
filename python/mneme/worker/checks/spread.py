"""Works out the byte ranges, types and tolerances that cover a region's varying results."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mneme.snapshots.metadata import DType
from mneme.snapshots.pieces import WORD
from mneme.snapshots.snapshot import elements_of
from mneme.trial.result import NoisyRange
from mneme.worker.memory.state import RegionBytes

#: A few launches do not show the whole spread, so a threshold is this many times as wide.
_MARGIN = 4
#: If the recorded value is more than this many spreads away, the variation does not explain it.
_FURTHEST_RECORD = 16
#: Varying words that are fewer than this many bytes apart belong to one array.
_LEAST_GAP = 4096
MOST_RANGES = 16
#: Bytes by which a range may grow at each end, since elements there may vary only rarely.
_LEAST_REACH, _MOST_REACH = 256, 1 << 20


@dataclass(frozen=True)
class Samples:
    """The 8-byte words of a region in which some launch differs from the record."""

    offsets: NDArray[np.intp]
    expected: NDArray[np.uint64]
    #: A row for each launch.
    launches: NDArray[np.uint64]
    #: The ascending offsets of tiles that hold more such words, and were not read.
    unread: NDArray[np.intp]

    def select(self, which: NDArray[Any]) -> "Samples":
        launches = np.ascontiguousarray(self.launches[:, which])
        return Samples(self.offsets[which], self.expected[which], launches, self.unread)

    def varies(self, size: int) -> NDArray[np.bool_]:
        """For each element of that size, whether it differs between the launches."""
        elements = np.ascontiguousarray(self.launches).view(f"u{size}")
        return np.asarray((elements != elements[0]).any(axis=0))

    def element_offsets(self, size: int) -> NDArray[np.intp]:
        return (self.offsets[:, None] + np.arange(0, WORD, size)).ravel()


def values_of(raw: NDArray[Any], dtype: DType) -> NDArray[np.float64]:
    return elements_of(raw, dtype).astype(np.float64)


def _is_ordinary(values: NDArray[np.float64], dtype: DType) -> NDArray[np.bool_]:
    """Whether values have a plausible size for the type.

    Integers that are read as floats come out tiny, and halves of wider floats of any size.
    """
    limit = 1e100 if dtype is DType.F64 else 1e20
    return np.asarray((values == 0) | ((abs(values) > 1 / limit) & (abs(values) < limit)))


def _whole_elements(size: int, dtype: DType) -> int:
    """The bytes that whole elements take. Any bytes after them are always compared exactly."""
    return size - size % dtype.size


def _guess_type(noisy: Samples, contents: RegionBytes) -> DType:
    # Rounding changes a number's lowest bytes, so runs of varying bytes show where numbers start.
    varying = noisy.varies(1).reshape(-1, WORD)
    starts = (varying & ~np.pad(varying, ((0, 0), (1, 0)))[:, :-1]).sum(axis=0)
    size = next((n for n in (1, 2) if starts[n :: 2 * n].sum() > starts.sum() / 5), 4)
    candidates = [DType.F32, DType.F64]
    if size == 2:
        # If f16 values are read as bf16, their exponents lie eight times as far apart.
        exponents = noisy.expected.view(np.uint16)[noisy.varies(2)] >> 7 & 0xFF
        low, high = np.percentile(exponents, [25, 75])
        candidates = [DType.F16 if high - low > 6 else DType.BF16]
    elif not varying[:, 4:].any() and _writes_upper_half(contents, int(noisy.offsets[0])):
        candidates.reverse()
    last = int(noisy.element_offsets(1)[varying.ravel()][-1])

    def fits(dtype: DType) -> bool:
        return last < _whole_elements(contents.region.size, dtype)

    for dtype in filter(fits, candidates):
        values = values_of(noisy.launches, dtype)[:, noisy.varies(dtype.size)]
        if np.isfinite(values).all() and _is_ordinary(values, dtype).mean() > 0.9:
            return dtype
    return next(filter(fits, (DType(f"u{8 * size}"), DType.U8)))


def _writes_upper_half(contents: RegionBytes, offset: int) -> bool:
    if offset + WORD > contents.region.size:
        return False
    return bool((contents.before(offset + 4, 4) != contents.expected(offset + 4, 4)).any())


def _growth(contents: RegionBytes, beside: range, dtype: DType, *, downwards: bool) -> int:
    """How many of the bytes beside a range look like more of the same output."""
    size = _whole_elements(len(beside), dtype)
    if not size or not dtype.is_float:
        return 0
    before, after = (
        values_of(read(beside.start, size), dtype)[:: -1 if downwards else 1]
        for read in (contents.before, contents.expected)
    )
    written = np.flatnonzero(
        (before != after) & np.logical_and.accumulate(_is_ordinary(after, dtype))
    )
    return int(written[-1] + 1) * dtype.size if written.size else 0


def _extent(noisy: Samples, contents: RegionBytes, dtype: DType, room: range) -> range:
    offsets = noisy.element_offsets(dtype.size)[noisy.varies(dtype.size)]
    start, stop = int(offsets[0]), int(offsets[-1]) + dtype.size
    reach = min(max(8 * WORD * ((stop - start) // WORD // offsets.size), _LEAST_REACH), _MOST_REACH)
    below = range(max(start - reach, room.start), start)
    above = range(stop, min(stop + reach, room.stop))
    return range(
        start - _growth(contents, below, dtype, downwards=True),
        stop + _growth(contents, above, dtype, downwards=False),
    )


def _clusters(noisy: Samples) -> list[Samples]:
    gaps = np.diff(noisy.offsets)
    if not gaps.size:
        return [noisy]
    is_known = np.diff(np.searchsorted(noisy.unread, noisy.offsets)) == 0
    wide = np.flatnonzero(is_known & (gaps > max(_LEAST_GAP, 32 * np.median(gaps))))
    cuts = np.sort(wide[np.argsort(-gaps[wide])][: MOST_RANGES - 1]) + 1
    return [noisy.select(part) for part in np.split(np.arange(noisy.offsets.size), cuts)]


def _rounded_up(value: float) -> float:
    """Rounds up to one significant digit."""
    exponent = math.floor(math.log10(value))
    return float(f"{math.ceil(value / 10.0**exponent)}e{exponent}")


def _distance(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return float(
        np.where(same, 0, np.nan_to_num(abs(first - second), nan=np.inf, posinf=np.inf)).max(
            initial=0
        )
    )


def _measure(
    samples: Samples, contents: RegionBytes, dtype: DType, extent: range
) -> tuple[NoisyRange, bool]:
    """Also says whether the recorded values lie within the threshold."""
    offsets = samples.element_offsets(dtype.size)
    inside = (offsets >= extent.start) & (offsets < extent.stop)
    values = values_of(samples.launches, dtype)[:, inside]
    spread = max(_distance(values.max(axis=0), values.min(axis=0)), _distance(values, values[0]))
    largest = float(abs(values[np.isfinite(values)]).max(initial=0))
    if not dtype.is_float:  # As doubles, 64-bit integers lose their last digits.
        spread = max(spread, math.ulp(largest), 1)
    error = _distance(values, values_of(samples.expected, dtype)[inside])
    is_near = error <= _FURTHEST_RECORD * spread
    bound = _MARGIN * max(spread, error if is_near else 0)
    region = contents.region
    threshold = None
    if region.name is None and math.isfinite(bound):
        threshold = _rounded_up(bound) if bound > 1e-300 else 1e-300
    found = NoisyRange(
        region.label, region.address + extent.start, len(extent), dtype, spread, largest, threshold
    )
    return found, is_near and threshold is not None


@np.errstate(invalid="ignore", over="ignore")
def noisy_ranges(contents: RegionBytes, samples: Samples) -> tuple[list[NoisyRange], bool]:
    """Also says whether their thresholds cover every difference from the record."""
    noisy = samples.select(samples.varies(WORD))
    if not noisy.offsets.size:
        return [], False
    region = contents.region
    dtype = region.rule.builtin
    parts: list[tuple[DType, range]] = []
    if dtype is not DType.U8 and region.size >= dtype.size:
        parts.append((dtype, range(_whole_elements(region.size, dtype))))
    else:  # The region has no annotation, so its arrays and their types are guessed.
        clusters = _clusters(noisy)
        limits = [int(cluster.offsets[0]) for cluster in clusters[1:]] + [region.size]
        for cluster, limit in zip(clusters, limits, strict=True):
            taken = parts[-1][1].stop if parts else 0
            dtype = _guess_type(cluster, contents)
            parts.append(
                (dtype, _extent(cluster, contents, dtype, range(taken + -taken % WORD, limit)))
            )

    measured = [_measure(samples, contents, dtype, extent) for dtype, extent in parts]
    expected = np.ascontiguousarray(samples.expected).view(np.uint8)
    wrong = (np.ascontiguousarray(samples.launches).view(np.uint8) != expected).any(axis=0)
    outside = np.concatenate([samples.element_offsets(1)[wrong], samples.unread])
    for _, extent in parts:
        outside = outside[(outside < extent.start) | (outside >= extent.stop)]
    return [found for found, _ in measured], not outside.size and all(ok for _, ok in measured)
