"""Data for the comparison's tests, with and without a GPU."""

import ml_dtypes
import numpy as np

from mneme.snapshots.judge import Judge
from mneme.snapshots.pieces import Pieces
from mneme.snapshots.regions import Regions
from mneme.snapshots.reports import reports_on
from mneme.snapshots.tiles import TILE_SIZE


def reader(data):
    return lambda offset, size: np.frombuffer(data, np.uint8, size, offset)


#: The types that numpy lacks.
SMALL_FLOATS = {
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
}


def stored_type(dtype):
    return np.dtype(SMALL_FLOATS.get(dtype) or f"{dtype[0]}{int(dtype[1:]) // 8}")


def element_size(dtype):
    return stored_type(dtype).itemsize


def edge_elements(dtype):
    """The bytes of each of the type's edge cases."""
    if dtype[0] in "ui":
        info = np.iinfo(stored_type(dtype))
        values = [info.min, info.min + 1, 0, 1, info.max - 1, info.max]
    else:
        info = ml_dtypes.finfo(stored_type(dtype))
        values = [0, -0.0, 1, 1.5, np.nan, -np.nan, np.inf, -np.inf, info.max, info.min]
        values = list(map(float, [*values, info.smallest_subnormal]))
    return [edge.tobytes() for edge in np.array(values, stored_type(dtype))[:, None]]


def encode(values, dtype):
    return values.astype(stored_type(dtype)).view("u1")


def large_pairs(dtype):
    """Pairs of expected and actual bytes, each of several tiles and a part of one."""
    random = np.random.default_rng(element_size(dtype))
    size = element_size(dtype)
    count = 5 * TILE_SIZE // size + 37
    values = random.uniform(1, 100, count)
    ordinary = encode(values, dtype)
    yield ordinary, ordinary.copy()
    yield ordinary, encode(values * random.uniform(1, 1.02, count), dtype)
    yield tuple(random.integers(0, 256, (2, count * size + size - 1), np.uint8))
    if dtype == "f64":
        for scale in (1e-200, 1e200):
            yield encode(values * scale, dtype), encode(values[::-1] * scale, dtype)

    # Each pair of edge cases in three tiles, so that one of them is judged by its summary alone.
    edges = [np.frombuffer(edge, np.uint8) for edge in edge_elements(dtype)]
    for recorded in edges:
        expected, actual = ordinary.copy(), ordinary.copy()
        for tile in (1, 2, 4):
            places = random.choice(TILE_SIZE // size, len(edges), replace=False) * size
            for place, replayed in zip(places + tile * TILE_SIZE, edges, strict=True):
                expected[place:][:size], actual[place:][:size] = recorded, replayed
        yield expected, actual


def compare_region(region, expected, actual, summaries=None):
    """Its report. Without `summaries`, the CPU screens what the two readers give."""
    addresses, rule_numbers = np.array([region.address]), np.array([0])
    regions = Regions(Pieces.one(0, 0, region.size), addresses, rule_numbers, [region.rule], {})

    def read_both(tiles, packing):
        blocks = np.empty((2, packing.size), np.uint8)
        for block, read in zip(blocks, (expected, actual), strict=True):
            for offset, size, place in zip(tiles.offsets, tiles.sizes, packing.places, strict=True):
                block[place : place + size] = read(int(offset), int(size))
        return tuple(blocks)

    judge = Judge(addresses, regions.pieces.sizes, rule_numbers, regions.rules, read_both)
    differences = judge.differences(judge.screen_on_host() if summaries is None else summaries)
    return reports_on(regions, range(len(regions)), differences)[0]
