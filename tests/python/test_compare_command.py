"""`mneme compare`, `mneme.compare` and compare policies."""

import json

import numpy as np
import pytest

import mneme
from snapshot_files import meta, write_bytes, write_diff
from support import run_mneme

FLOATS, INTEGERS = 0x1000, 0x2000


def blobs(floats, integers=(1, 2, 3, 4)):
    return [
        (FLOATS, np.float32(floats).tobytes(), meta("f32", 0.1, "absolute", "linf", b"out")),
        (INTEGERS, np.int32(integers).tobytes(), meta()),
    ]


@pytest.fixture
def compare(tmp_path):
    """Compares with the floats 1, 2, 3, 4, under a policy file of the given text."""

    def compare(actual, policy=None):
        paths = (
            write_bytes(tmp_path / "expected", blobs([1, 2, 3, 4])),
            write_bytes(tmp_path / "actual", actual),
        )
        if policy is not None:
            (tmp_path / "policy").write_text(policy)
        return mneme.compare(*paths, None if policy is None else tmp_path / "policy")

    return compare


def test_the_report_gives_tag_rule_error_count_and_worst_element(tmp_path):
    base = write_bytes(tmp_path / "base", blobs([0, 0, 0, 0]))
    expected = write_diff(tmp_path / "expected", blobs([1, 2, 3, 4]))
    actual = write_diff(tmp_path / "actual", blobs([1.0625, 2.25, 3.5, 4]))
    command = ("compare", expected, actual, "--base", base)

    report = json.loads(run_mneme(*command, status=1).stdout)
    assert report["buffers"][0] == {
        "label": "buffer 'out' at 0x1000",
        "address": "0x1000",
        "size": 16,
        "tag": "out",
        "rule": {"dtype": "f32", "threshold": 0.1, "threshold_kind": "absolute", "norm": "linf"},
        "passed": False,
        "error": 0.5,
        "bad_count": 2,
        "first_bad_offset": 4,
        "worst": {"offset": 8, "expected": 3.0, "actual": 3.5},
        "place": None,
    }
    table = run_mneme(*command, "--format", "table", status=1).stdout
    assert "f32 absolute linf <= 0.1  0.5    2    offset 8: expected 3, got 3.5  FAIL" in table

    (tmp_path / "policy").write_text("Tags: {out: {Threshold: 0.5}}")
    assert json.loads(run_mneme(*command, "--compare-policy", tmp_path / "policy").stdout)["passed"]
    assert "needs its prologue" in run_mneme("compare", expected, actual, status=2).stderr


def test_json_stays_strict_with_non_finite_values(tmp_path):
    expected = write_bytes(tmp_path / "expected", blobs([1]))
    actual = write_bytes(tmp_path / "actual", blobs([np.nan]))
    printed = run_mneme("compare", expected, actual, status=1).stdout
    report = json.loads(printed, parse_constant=pytest.fail)["buffers"][0]
    assert (report["error"], report["worst"]["actual"]) == ("inf", "nan")


def test_missing_extra_and_resized_buffers_never_pass(compare):
    same = blobs([1, 2, 3, 4])
    assert compare(same).passed
    for actual, cause in [
        (same[:1], "buffer at 0x2000 is only in"),
        ([*same, (0x3000, b"x", meta())], "buffer at 0x3000 is only in"),
        (blobs([1, 2, 3]), "buffer at 0x1000 has 12 bytes where 16 were expected"),
    ]:
        assert not compare(actual).passed
        assert cause in compare(actual).error


def test_globals_are_matched_by_name_and_compared_exactly(tmp_path):
    def load(name, address, data):
        return mneme.load_snapshot(write_bytes(tmp_path / name, variables=[(b"g", address, data)]))

    assert mneme.compare(load("a", 0x10, b"12"), load("b", 0x20, b"12")).passed
    differing = mneme.compare(load("c", 0x10, b"12"), load("d", 0x10, b"13"))
    assert differing.error.startswith("g differs in 1 of 1 ")


def test_the_expected_snapshots_rule_applies(compare):
    lenient = [(FLOATS, np.float32([9, 2, 3, 4]).tobytes(), meta("f32", 100)), blobs([])[1]]
    assert not compare(lenient).passed


def test_per_field_an_address_beats_a_tag_then_the_default_then_the_record(compare):
    policy = """
    Default: {Threshold: 1, Norm: l2, ThresholdKind: relative}
    Tags:
      out: {Threshold: 2, Norm: l1}
    Addresses:
      0x1000: {Threshold: 3e0}
    """
    rule = compare(blobs([1, 2, 3, 4]), policy).buffers[0].rule
    assert rule == mneme.Metadata("f32", 3, "relative", "l1", "out")


def test_default_never_loosens_integers(compare):
    with pytest.warns(UserWarning, match="Default.DType is ignored"):
        result = compare(blobs([9, 2, 3, 4], [1, 2, 3, 5]), "Default: {DType: f32, Threshold: 10}")
    assert [report.passed for report in result.buffers] == [True, False]


def test_default_applies_once_an_entry_says_that_a_buffer_holds_floats(compare):
    policy = '{\n\t"Default": {"Threshold": 1e-6},\n\t"Addresses": {"0x2000": {"DType": "f32"}}\n}'
    assert compare(blobs([1, 2, 3, 4], [1, 2, 3, 5]), policy).passed


def test_an_address_with_a_length_covers_only_those_bytes(compare):
    policy = "Addresses: {0x2004+8: {DType: i32, Threshold: 1}}"
    assert compare(blobs([1, 2, 3, 4], [1, 3, 4, 4]), policy).passed
    assert not compare(blobs([1, 2, 3, 4], [2, 2, 3, 4]), policy).passed
    assert not compare(blobs([1, 2, 3, 4], [1, 2, 3, 5]), policy).passed


def test_a_range_that_cuts_an_element_leaves_the_rest_in_step(compare):
    result = compare(blobs([1, 2, 3.0625, 4]), "Addresses: {0x1000+0x5: {DType: u8}}")
    cuts = [(report.address, report.size, report.rule.builtin) for report in result.buffers[:3]]
    assert cuts == [(0x1000, 5, "u8"), (0x1005, 3, "u8"), (0x1008, 8, "f32")]
    assert result.passed


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("Tags: {absent: {Threshold: 1}}", "Tags.absent matches no buffer"),
        ("Addresses: {0x1004: {Threshold: 1}}", "Addresses.0x1004 matches no buffer"),
        ("Addresses: {0x1010+16: {Threshold: 1}}", r"Addresses.0x1010\+16 matches no buffer"),
        ("Addresses: {out: {}}", "not a hexadecimal address"),
        ("Addresses: {0x1000+0: {}}", "length of 0"),
        (
            "Default: {Threshold: -1}",
            "line 1: Default.Threshold must be a number that is at least 0",
        ),
        ("Default: {Threshold: .nan}", "must be a number"),
        ("Default: {Threshold: true}", "must be a number"),
        ("Default:\n  Threshold: 0,001", "must be a number"),
        ("Default: {Norm: l3}", "must be one of none, l1, l2, linf"),
        ("Default: {Treshold: 1}", "did you mean Threshold"),
        ("Tags: [out]", "must be a mapping"),
        ("", "is empty"),
    ],
)
def test_a_bad_policy_is_refused_with_its_cause(compare, policy, message):
    with pytest.raises(mneme.InputError, match=message):
        compare(blobs([1, 2, 3, 4]), policy)
