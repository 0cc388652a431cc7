"""The guess of an array's type, against arrays whose type is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from comparison_cases import compare_region, element_size, encode, reader
from mneme import DType
from mneme.arguments.guess import Hints, guess_type
from mneme.snapshots.regions import Region
from mneme.snapshots.rule import Rule

FLOATS = {
    "normal": lambda random, n: random.standard_normal(n),
    "uniform": lambda random, n: random.random(n),
    "near one": lambda random, n: 1 + random.random(n) / 10,
    "rectified": lambda random, n: np.maximum(random.standard_normal(n), 0),
    "lognormal": lambda random, n: random.lognormal(0, 1.5, n),
    "wave": lambda random, n: np.sin(np.arange(n) * random.random()),
    "sparse": lambda random, n: random.standard_normal(n) * (random.random(n) < 0.05),
    "whole": lambda random, n: random.integers(-100, 100, n).astype(float),
    "ramp": lambda random, n: np.arange(n) / 4,
    "constant": lambda random, n: np.full(n, random.random()),
}
INTEGERS = {
    "indices": lambda random, n, _: random.permutation(n),
    "counts": lambda random, n, _: random.poisson(5, n),
    "signed": lambda random, n, _: random.integers(-100, 100, n),
    "offsets": lambda random, n, _: np.cumsum(random.integers(0, 100, n)),
    "any bits": lambda random, n, size: random.integers(0, 256, n * size, np.uint8).view(
        f"i{size}"
    ),
}
examples = settings(max_examples=400, deadline=None, derandomize=True, database=None)
generators = st.integers(0, 2**32).map(np.random.default_rng)
counts = st.sampled_from([8, 16, 64, 256, 1024, 8192, 32768])
scales = st.sampled_from([1e-3, 0.02, 1, 7, 300])


def guess(data, mentions=(), operands=()):
    words = data.view(np.uint64)
    return guess_type(words[words != 0], hints=Hints(mentions, operands))


def passes_as_guessed(expected, actual, mentions=()):
    """Under the widest tolerance that is usual for the guessed type."""
    found = guess(expected, mentions)
    rule = Rule()
    if found and found.is_sure and found.dtype.is_float:
        rule = Rule(found.dtype, 1.0, rtol=1.6e-2, atol=1e-5, guessed=True)
    return compare_region(Region(0, expected.size, rule), reader(expected), reader(actual)).passed


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
@examples
@given(st.sampled_from(sorted(FLOATS)), generators, counts, scales)
def test_a_sure_guess_of_floats_is_their_type(dtype, shape, random, count, scale):
    with np.errstate(over="ignore"):
        found = guess(encode(FLOATS[shape](random, count) * scale, dtype))
    assert not (found and found.is_sure and found.dtype.is_float) or found.dtype == dtype


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
@examples
@given(st.sampled_from([("normal", 0.02), ("normal", 7), ("rectified", 1)]), generators)
def test_ordinary_results_are_guessed_surely(dtype, kind, random):
    shape, scale = kind
    assert guess(encode(FLOATS[shape](random, 8192) * scale, dtype))[:2] == (DType(dtype), True)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
@examples
@given(st.sampled_from(sorted(FLOATS)), generators, counts, st.sampled_from([0, 1]))
def test_floats_that_are_wrong_in_every_other_element_fail(dtype, shape, random, count, start):
    values = FLOATS[shape](random, count)
    wrong = values.copy()
    wrong[start::2] = 1.25 * wrong[start::2] + 1
    assert passes_as_guessed(encode(values, dtype), encode(values, dtype))
    # A kernel's name may mention a wider type, as that of a scalar parameter.
    for mentions in ((), [DType.F64 if dtype == "f32" else DType.F32]):
        assert not passes_as_guessed(encode(values, dtype), encode(wrong, dtype), mentions)


def test_a_single_sum_has_the_type_that_the_kernels_name_mentions():
    sums = encode(np.random.default_rng(0).uniform(1, 1e6, 100), "f64").reshape(100, 8)
    guesses = [guess(each, [DType.F64]) for each in sums]
    assert {each.dtype for each in guesses} == {"f64"}
    assert any(each.is_sure for each in guesses)
    assert not any(guess(each).is_sure for each in sums)


@pytest.mark.parametrize("dtype", ["i8", "i16", "i32", "i64"])
@examples
@given(st.sampled_from(sorted(INTEGERS)), generators, counts, st.data())
def test_integers_that_are_off_by_one_fail(dtype, shape, random, count, data):
    size = element_size(dtype)
    values = INTEGERS[shape](random, count, size).astype(f"i{size}")
    wrong = values.copy()
    wrong[data.draw(st.integers(0, count - 1))] ^= 1
    assert not passes_as_guessed(values.view(np.uint8), wrong.view(np.uint8))


def test_the_operator_settles_f16_or_bf16_and_a_name_does_not():
    data = np.frombuffer(
        encode(np.random.default_rng(0).standard_normal(4096), DType.BF16), np.uint8
    )
    assert guess(data, [DType.F16]) == (DType.BF16, True, True)
    assert guess(data, [DType.F16], [DType.BF16, DType.F32]) == (DType.BF16, True, False)
    assert guess(data, [], [DType.F16]).either_half
