"""The comparison, against a reference that is written from the documented rules with numpy."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import mneme
from comparison_cases import (
    SMALL_FLOATS,
    compare_region,
    edge_elements,
    element_size,
    encode,
    large_pairs,
    reader,
    stored_type,
)
from mneme.snapshots.regions import Region
from mneme.snapshots.rule import Rule


def decode(data, dtype):
    whole = data[: len(data) - len(data) % element_size(dtype)]
    values = np.frombuffer(whole, stored_type(dtype))
    with np.errstate(invalid="ignore"):
        return values.astype("f4") if dtype in SMALL_FLOATS else values


def reference_errors(expected, actual, kind):
    """As long doubles, with infinity for a pair that never matches."""
    with np.errstate(all="ignore"):
        e, r = expected.astype(np.float64), actual.astype(np.float64)
        divisor = np.maximum(np.abs(e), 1e-12) if kind == "relative" else 1.0
        wide = np.abs(actual.astype(np.longdouble) - expected.astype(np.longdouble))
        if expected.dtype.kind != "f":
            errors = wide.astype(np.float64) / divisor if kind == "relative" else wide
            return errors.astype(np.longdouble)
        errors = np.abs(r - e) / divisor
        errors = np.where(np.isfinite(errors), errors, wide / divisor)
        errors[~(np.isfinite(e) & np.isfinite(r))] = np.inf
        errors[(e == r) | (np.isnan(e) & np.isnan(r))] = 0
        return errors


def reference_measure(expected, actual, dtype, kind, norm):
    errors = reference_errors(decode(expected, dtype), decode(actual, dtype), kind)
    whole = errors.size * element_size(dtype)
    tail = [0 if e == r else np.inf for e, r in zip(expected[whole:], actual[whole:], strict=True)]
    errors = np.concatenate([errors, np.array(tail, np.longdouble)])
    if norm in ("none", "linf"):
        return errors, errors.max(initial=0)
    terms = np.concatenate([[0], errors if norm == "l1" else errors**2])
    total = np.cumsum(terms)[-1] if norm == "l1" else np.sqrt(np.cumsum(terms)[-1])
    exact = dtype[0] in "ui" and (kind, norm) == ("absolute", "l1")
    return errors, total if exact or total > np.finfo(float).max else np.longdouble(float(total))


def compare(expected, actual, dtype, threshold=0.0, kind="absolute", norm="none"):
    rule = mneme.Metadata(dtype, threshold, kind, norm)
    return compare_region(Region(0, len(expected), rule), reader(expected), reader(actual))


def elements(dtype):
    """Raw elements: any bits, and the type's edge cases often."""
    size = element_size(dtype)
    return st.sampled_from(edge_elements(dtype)) | st.binary(min_size=size, max_size=size)


@st.composite
def buffer_pairs(draw, dtype):
    element = elements(dtype)
    pairs = draw(st.lists(st.tuples(element, element) | element.map(lambda e: (e, e)), max_size=6))
    padding = bytes(draw(st.sampled_from([0, 0, 4088])))
    tail = draw(st.binary(max_size=element_size(dtype) - 1))
    other_tail = draw(st.sampled_from([tail, tail, tail[::-1], bytes(len(tail))]))
    return (
        padding + b"".join(e for e, _ in pairs) + tail,
        padding + b"".join(r for _, r in pairs) + other_tail,
    )


def assert_matches_reference(report, errors, measured):
    threshold, size = report.rule.threshold, element_size(report.rule.builtin)
    passed = bool(np.isfinite(measured) and measured <= threshold)
    summed = report.rule.norm in ("l1", "l2")
    bad = errors > 0 if summed else (errors > threshold) | np.isinf(errors)
    assert (report.passed, report.bad_count) == (passed, 0 if passed else bad.sum())

    whole = report.size - report.size % size
    offsets = np.concatenate([np.arange(0, whole, size), np.arange(whole, report.size)])
    assert report.first_bad_offset == (None if passed else offsets[bad.argmax()])
    assert (report.worst and report.worst.offset) == (
        offsets[errors.argmax()] if errors.any() else None
    )


@pytest.mark.parametrize("dtype", list(mneme.DType))
@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(data=st.data(), kind=st.sampled_from(mneme.ThresholdKind), norm=st.sampled_from(mneme.Norm))
def test_agrees_with_the_reference(dtype, data, kind, norm):
    expected, actual = data.draw(buffer_pairs(dtype))
    errors, measured = reference_measure(expected, actual, dtype, kind, norm)
    with np.errstate(over="ignore"):
        edge = float(np.float64(measured))
    near_edge = [edge, math.nextafter(edge, 0), math.nextafter(edge, math.inf), 0.0, math.inf]
    threshold = data.draw(st.sampled_from(near_edge) | st.floats(min_value=0))

    report = compare(expected, actual, dtype, threshold, kind, norm)

    assert report.error == edge
    assert_matches_reference(report, errors, measured)


@pytest.mark.parametrize("dtype", list(mneme.DType))
def test_agrees_with_the_reference_over_many_tiles(dtype):
    for pair in large_pairs(dtype):
        expected, actual = (data.tobytes() for data in pair)
        for kind, norm in itertools.product(mneme.ThresholdKind, ("l1", "l2", "linf")):
            errors, measured = reference_measure(expected, actual, dtype, kind, norm)
            with np.errstate(over="ignore"):
                edge = float(np.float64(measured))
            slack = 0 if norm == "linf" else 1e-12  # The order of a sum changes its last digits.
            for threshold in (0.01, edge * (1 + slack), edge * 0.999):
                report = compare(expected, actual, dtype, threshold, kind, norm)
                assert report.error == pytest.approx(edge, rel=slack, abs=0)
                assert_matches_reference(report, errors, measured)


def test_a_sum_of_whole_numbers_is_exact_over_many_tiles():
    actual = np.ones(30000, np.uint64)
    actual[[5, 9000, 20000]] = [2**60, 2**53, 2**59]
    total = sum(map(int, actual))
    assert float(total) < total
    for threshold, passed in ((float(total), False), (math.nextafter(total, math.inf), True)):
        assert (
            compare(bytes(240000), actual.tobytes(), "u64", threshold, norm="l1").passed == passed
        )


@pytest.mark.parametrize(
    ("dtype", "expected", "actual", "rule", "passed"),
    [
        ("f32", [np.nan, np.inf, 0.0], [-np.nan, np.inf, -0.0], {}, True),
        ("f32", [1], [np.nan], {"threshold": math.inf, "norm": "l2"}, False),
        ("f64", [np.inf], [-np.inf], {"threshold": math.inf, "kind": "relative"}, False),
        ("f64", [0], [1e-200], {"norm": "l2"}, False),
        ("f64", [0], [1e-15], {"threshold": 1e-2, "kind": "relative"}, True),
        ("f64", [0], [1e-13], {"threshold": 1e-2, "kind": "relative"}, False),
        ("f64", [1.5e308], [-1.5e308], {"threshold": 2, "kind": "relative"}, True),
        ("f16", [0, 0], [3, 4], {"threshold": 5, "norm": "l2"}, True),
        ("f16", [0, 0], [3, 4], {"threshold": 6.9, "norm": "l1"}, False),
        ("u64", [2**64 - 1], [2**64 - 2], {"threshold": 0.5}, False),
        ("u64", [2**64 - 1], [2**64 - 2], {"kind": "relative"}, False),
        ("u64", [0], [2**53 + 1], {"threshold": 2**53, "norm": "l1"}, False),
        ("i64", [-(2**63)], [2**63 - 1], {"threshold": 1}, False),
        ("u8", [0], [255], {"threshold": 1}, False),
    ],
)
def test_known_answers(dtype, expected, actual, rule, passed):
    arrays = (np.array(v, f"{dtype[0]}{element_size(dtype)}").tobytes() for v in (expected, actual))
    assert compare(*arrays, dtype, **rule).passed == passed


FLOATS = [dtype for dtype in mneme.DType if dtype.is_float]


def judge(expected, actual, rule):
    return compare_region(Region(0, len(expected), rule), reader(expected), reader(actual))


@pytest.mark.parametrize("dtype", FLOATS)
@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(data=st.data(), rtol=st.sampled_from([0, 1e-12, 1e-3, 0.5]) | st.floats(0, 4))
def test_a_tolerance_agrees_with_isclose(dtype, data, rtol):
    pairs = data.draw(st.lists(st.tuples(elements(dtype), elements(dtype)), min_size=1, max_size=6))
    expected, actual = (b"".join(each) for each in zip(*pairs, strict=True))
    with np.errstate(all="ignore"):
        e, r = (decode(each, dtype).astype(np.float64) for each in (expected, actual))
        edge = float(np.nan_to_num(max(abs(r[0] - e[0]) - rtol * abs(e[0]), 0)))
        near_edge = [edge, math.nextafter(edge, 0), 0.0]
        atol = data.draw(st.sampled_from(near_edge) | st.floats(0, 1e300))
        close = np.isclose(r, e, rtol, atol, equal_nan=True)
        # numpy lets an overflowing tolerance admit an overflowing distance, or an infinity.
        assume(np.isfinite(atol + rtol * abs(np.nan_to_num(e))).all())
    report = judge(expected, actual, Rule(dtype, 1.0, rtol=rtol, atol=atol))
    assert (report.passed, report.bad_count) == (close.all(), (~close).sum())


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_tolerance_agrees_with_isclose_over_many_tiles(dtype):
    for pair in large_pairs(dtype):
        expected, actual = (each[: each.size - each.size % 8].tobytes() for each in pair)
        with np.errstate(all="ignore"):
            e, r = (decode(each, dtype).astype(np.float64) for each in (expected, actual))
            close = np.isclose(r, e, 0.01, 0.05, equal_nan=True)
        report = judge(expected, actual, Rule(dtype, 1.0, rtol=0.01, atol=0.05))
        assert (report.passed, report.bad_count) == (close.all(), (~close).sum())


@pytest.mark.parametrize(("expected", "actual"), [(7, 8), (-7, -8), (0, 1), (-1, -2)])
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_under_a_guess_subnormals_and_nans_match_exactly(dtype, expected, actual):
    pair = [np.array([each], f"i{element_size(dtype)}").tobytes() for each in (expected, actual)]
    known, guessed = (Rule(dtype, 1.0, rtol=0.1, atol=0.1, guessed=g) for g in (False, True))
    assert (judge(*pair, known).passed, judge(*pair, guessed).passed) == (True, False)
    assert judge(pair[0], pair[0], guessed).passed


@pytest.mark.parametrize("width", [1, 3])
def test_items_may_come_in_any_order_but_each_must_be_whole_and_there(width):
    random = np.random.default_rng(width)
    items = random.integers(0, 5000, (50000, width)).astype("i4")
    shuffled = random.permutation(items)
    rule = Rule("i32", unordered=4 * width)
    assert judge(items.tobytes(), shuffled.tobytes(), rule).passed
    torn = random.permutation(items.ravel())
    assert judge(items.tobytes(), torn.tobytes(), rule).passed == (width == 1)
    shuffled[40000] = shuffled[7]
    report = judge(items.tobytes(), shuffled.tobytes(), rule)
    assert (report.passed, report.bad_count) == (False, width)


def test_unordered_floats_take_a_tolerance():
    values = np.random.default_rng(0).standard_normal(50000)
    rule = Rule("f32", 1.0, rtol=1e-3, atol=0, unordered=4)
    for factor, passed in ((1.0001, True), (1.01, False)):
        pair = encode(values, "f32"), encode(factor * values[::-1], "f32")
        assert judge(*pair, rule).passed == passed
