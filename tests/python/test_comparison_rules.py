"""The comparison, against a reference that is written from the documented rules with numpy."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mneme
from mneme.compare_policy import Region
from mneme.comparison import judge


def element_size(dtype):
    return 2 if dtype == "bf16" else int(dtype[1:]) // 8


def decode(data, dtype):
    whole = data[: len(data) - len(data) % element_size(dtype)]
    if dtype == "bf16":
        return (np.frombuffer(whole, "<u2").astype("<u4") * 65536).view("<f4")
    return np.frombuffer(whole, f"<{dtype[0]}{element_size(dtype)}")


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
    total = (
        sum(errors, np.longdouble(0)) if norm == "l1" else np.sqrt(np.longdouble(sum(errors**2)))
    )
    exact = dtype[0] in "ui" and (kind, norm) == ("absolute", "l1")
    return errors, total if exact or total > np.finfo(float).max else np.longdouble(float(total))


def compare(expected, actual, dtype, threshold=0.0, kind="absolute", norm="none"):
    rule = mneme.Metadata(dtype, threshold, kind, norm)
    as_arrays = (np.frombuffer(bytes(data), np.uint8) for data in (expected, actual))
    return judge(Region(0, len(bytes(expected)), rule), *as_arrays)


def elements(dtype):
    """Raw elements: any bits, and the type's edge cases often."""
    if dtype[0] in "ui":
        info = np.iinfo(f"{dtype[0]}{element_size(dtype)}")
        edges = np.array([info.min, info.min + 1, 0, 1, info.max - 1, info.max], info.dtype)
    else:
        info = np.finfo("f4" if dtype == "bf16" else f"f{element_size(dtype)}")
        values = [0, -0.0, 1, 1.5, np.nan, -np.nan, np.inf, -np.inf, info.max, info.min]
        edges = np.array([*values, info.smallest_subnormal], info.dtype)
    size = element_size(dtype)
    return st.sampled_from([edge.tobytes()[-size:] for edge in edges]) | st.binary(
        min_size=size, max_size=size
    )


@st.composite
def buffer_pairs(draw, dtype):
    element = elements(dtype)
    pairs = draw(st.lists(st.tuples(element, element) | element.map(lambda e: (e, e)), max_size=6))
    padding = bytes(draw(st.sampled_from([0, 0, 4088])))  # Up to the edge of a skipped block.
    tail = draw(st.binary(max_size=element_size(dtype) - 1))
    other_tail = draw(st.sampled_from([tail, tail, tail[::-1], bytes(len(tail))]))
    return (
        padding + b"".join(e for e, _ in pairs) + tail,
        padding + b"".join(r for _, r in pairs) + other_tail,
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

    passed = bool(np.isfinite(measured) and measured <= threshold)
    bad = errors > 0 if norm in ("l1", "l2") else (errors > threshold) | np.isinf(errors)
    assert (report.passed, report.error) == (passed, edge)
    assert report.bad_count == (0 if passed else bad.sum())

    count = len(expected) // element_size(dtype)
    offsets = [*range(0, count * element_size(dtype), element_size(dtype))]
    offsets += range(count * element_size(dtype), len(expected))
    assert report.first_bad_offset == (None if passed else offsets[bad.argmax()])
    assert (report.worst and report.worst.offset) == (
        offsets[errors.argmax()] if errors.any() else None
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
