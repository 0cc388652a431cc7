"""Sets of a record's bytes and the alterations of them, against plain arrays."""

import numpy as np
import pytest

import mneme
from mneme import _core
from mneme._support.dtypes import numpy_type
from mneme.devices.interface import TASK, Action
from mneme.snapshots.byte_set import PAGE_SIZE, ByteSet
from mneme.snapshots.metadata import native_dtype

PAGES = 5
SIZE = PAGES * PAGE_SIZE


def flags_of(found):
    return np.concatenate([found.flags(page) for page in range(PAGES)])


def some_extents(random, count):
    edges = np.append(random.integers(0, SIZE + 1, 2 * count), [PAGE_SIZE, 3 * PAGE_SIZE, SIZE, 0])
    return np.sort(random.permutation(edges)[: 2 * count]).reshape(-1, 2)


def some_set(random):
    extents, flags = some_extents(random, int(random.choice([0, 1, 3, 500]))), np.zeros(SIZE, bool)
    for start, stop in extents:
        flags[start:stop] = True
    return ByteSet.of_extents(PAGES, extents), flags


@pytest.mark.parametrize("seed", range(20))
def test_a_set_agrees_with_an_array_of_flags(seed):
    random = np.random.default_rng(seed)
    (one, first), (other, second) = some_set(random), some_set(random)
    cut = int(random.integers(SIZE))
    for found, expected in [
        (one | other, first | second),
        (one & other, first & second),
        (one - other, first & ~second),
        (one.widened(4), np.repeat(first.reshape(-1, 4).any(axis=1), 4)),
        (ByteSet.of_flags(PAGES, [(0, first[:cut]), (cut, first[cut:])]), first),
    ]:
        assert np.array_equal(flags_of(found), expected)
        assert (found.size, bool(found)) == (expected.sum(), expected.any())
    extents = some_extents(random, 20)
    members = [start + np.flatnonzero(first[start:stop]) for start, stop in extents]
    assert one.counts(extents).tolist() == list(map(len, members))
    for (start, stop), own in zip(one.spans(extents), members, strict=True):
        assert (start, stop) == ((own[0], own[-1] + 1) if own.size else (start, start))


def altered(data, action, position=0, **fields):
    data, task = data.copy(), np.zeros(1, TASK)
    given = {
        "target": data.ctypes.data,
        "size": data.nbytes,
        "position": position,
        "action": action,
    }
    for name, value in (given | fields).items():
        task[name] = value
    _core.host_alter(task.view(np.uint8))
    return data


@pytest.mark.parametrize("position", [0, 3, 8])
def test_a_flip_changes_just_the_chosen_bytes_and_undoes_itself(position):
    random = np.random.default_rng(position)
    data, chosen = random.integers(0, 256, 1001, np.uint8), random.random(PAGE_SIZE) < 0.9
    mask = np.packbits(chosen, bitorder="little")
    fields = {"mask": mask.ctypes.data, "pattern": 1, "is_random": 1}
    flipped = altered(data, Action.FLIP, position, **fields)
    assert np.array_equal(flipped != data, chosen[position:][: data.size])
    assert np.array_equal(altered(flipped, Action.FLIP, position, **fields), data)


@pytest.mark.parametrize("dtype", [each for each in mneme.DType if each.is_float])
@pytest.mark.parametrize("factor", [0.5, 0.8, 0.94])
def test_scaling_keeps_signs_order_and_ties(dtype, factor):
    values = np.array([-np.inf, -96, -3, -3, -0.5, 0, 0.5, 1, 1.5, 96, np.nan], numpy_type(dtype))
    scaled = altered(values, Action.SCALE, type=native_dtype(dtype), factor=factor).astype(float)
    values = values.astype(float)
    assert np.array_equal(np.sign(np.diff(scaled)), np.sign(np.diff(values)), equal_nan=True)
    ordinary = np.isfinite(values) & (values != 0)
    assert np.array_equal(scaled[~ordinary], values[~ordinary], equal_nan=True)
    ratios = scaled[ordinary] / values[ordinary]
    assert (ratios < 1).all() or dtype.size == 1
    assert (ratios == 0.5).all() if factor == 0.5 else ((ratios > 0.6) & (ratios <= 1)).all()
