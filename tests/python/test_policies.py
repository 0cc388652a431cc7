"""Rules by place, from options and from files, on snapshots that are compared without a device."""

import json

import numpy as np
import pytest

import mneme
from comparison_cases import encode
from snapshot_files import meta, u64, write_bytes
from support import instances, record, run_mneme

POOL, TAGGED = 0x10000, 0x80000
VALUES = np.random.default_rng(0).standard_normal(1024)


@pytest.fixture
def compare(tmp_path):
    """One allocation holds the input `arg0` and the output `arg1`. `arg2` has the tag "sums"."""

    def snapshot(name, output, source=VALUES, sums=(1, 2), dtype="f32"):
        pool = encode(source, "f32").tobytes() + encode(np.asarray(output), dtype).tobytes()
        blobs = [
            (POOL, pool, meta()),
            (TAGGED, np.float32(sums).tobytes(), meta("f32", 0.5, tag=b"sums")),
        ]
        return write_bytes(tmp_path / name, blobs, args=[u64(POOL), u64(POOL + 4096), u64(TAGGED)])

    def compare(output=VALUES, *, policy=None, stored="f32", recorded=VALUES, **given):
        before = snapshot("before", 0 * recorded, sums=(0, 0), dtype=stored)
        expected = mneme.load_snapshot(snapshot("expected", recorded, dtype=stored), before)
        others = {name: given.pop(name) for name in ("source", "sums") if name in given}
        path = tmp_path / "policy.yaml" if policy else None
        if path:
            path.write_text(policy)
        actual = snapshot("actual", output, dtype=stored, **others)
        return mneme.compare(expected, actual, path, **given)

    return compare


def test_a_tolerance_is_for_written_floats_and_not_for_an_input_beside_them(compare):
    assert compare(VALUES * 1.0001, rtol=1e-3).passed
    assert not compare(VALUES * 1.01, rtol=1e-3).passed
    assert compare(source=VALUES * 1.0001, rtol=1e-3).error.startswith("arg0 differs")


def test_the_options_beat_an_annotation_and_a_place_beats_them(compare):
    assert compare(sums=(1.25, 2)).passed
    assert not compare(sums=(1.25, 2), rtol=0.01).passed
    assert compare(sums=(1.25, 2), rtol=0.01, policy="Arguments: {sums: {Rtol: 0.3}}").passed
    assert not compare(
        sums=(1.25, 2), rtol=0.3, policy="Arguments: {arg2: {Threshold: 0.1}}"
    ).passed
    assert compare(sums=(1.25, 2), rtol=0.3, policy="Default: {Rtol: 0.01}").passed


@pytest.mark.parametrize(
    "policy",
    [
        "Default: {Rtol: 1e-3}",
        "Arguments: {arg1: {Rtol: 1e-3}}",
        "Arguments:\r\n  ' arg1 ':\r\n    Threshold: 1e-3\r\n    ThresholdKind: relative\r\n",
        '\ufeff{"Arguments": {"arg1": {"DType": "F32", "Atol": 1e-3, "Ignore": false}}}',
        "Addresses: {0x11000+4096: {Rtol: 1e-3}}",
    ],
)
def test_each_section_of_a_file_takes_the_new_fields(compare, policy):
    assert compare(VALUES * 1.0001, policy=policy).passed
    assert not compare(VALUES * 1.01, policy=policy).passed


def test_a_type_that_cannot_be_guessed_gets_no_tolerance_until_it_is_given(compare):
    round_values = {"recorded": np.full(1024, 1.5), "rtol": 1e-3}
    result = compare(np.full(1024, 1.50001), **round_values)
    assert "its type is not certain; see --dtype" in result.error
    assert result.mismatch.options[-2:] == ["--dtype", "arg1=f32"]
    for dtype in ("f32", "arg1=f32", {"arg1": mneme.DType.F32}):
        assert compare(np.full(1024, 1.50001), dtype=dtype, **round_values).passed


def test_a_type_for_all_leaves_integers_exact(compare):
    counts = np.arange(1, 1025)
    assert not compare(counts + 1, recorded=counts, stored="i32", dtype="f32", atol=1e-3).passed


@pytest.mark.parametrize("dtype", ["f8e4m3", "f8e5m2"])
def test_fp8_is_judged_in_its_type(compare, dtype):
    rules = {"stored": dtype, "dtype": f"arg1={dtype}", "rtol": 0.25, "atol": 0.01}
    assert compare(VALUES * 1.03, **rules).passed
    assert f"{dtype} elements" in compare(VALUES * 2, **rules).error


def test_a_permutation_and_scratch(compare):
    assert compare(VALUES[::-1]).mismatch.options == ["--unordered", "arg1"]
    assert compare(VALUES[::-1], policy="Arguments: {arg1: {Unordered: yes}}").passed
    assert compare(-VALUES, ignore=["arg1"]).passed
    assert not compare(-VALUES, source=-VALUES, ignore="arg1").passed


@pytest.mark.parametrize(
    ("rules", "error"),
    [
        ({"ignore": "out"}, "--ignore out: no array has that place; the places are arg0, arg1, "),
        ({"policy": "Arguments: {arg7: {Rtol: 1}}"}, "Arguments.arg7: no array has that place"),
        ({"rtol": -1}, "--rtol must be a finite number that is at least 0"),
        ({"atol": float("nan")}, "--atol must be a finite number"),
        ({"dtype": "arg1=float"}, "--dtype must be one of u8, "),
        ({"policy": "Arguments: {arg1: {Rtol: 1, Norm: l2}}"}, "keep one kind"),
        ({"policy": "Arguments: {arg1: {Atol: .inf}}"}, "use Ignore"),
        ({"policy": "Arguments: {arg1: {Ignore: maybe}}"}, "must be true or false"),
        ({"policy": "Arguments: {arg1: {rtol: 1}}"}, "did you mean Rtol"),
        ({"policy": "Default: {Ignore: true}"}, "put them under Arguments"),
    ],
)
def test_a_bad_rule_names_its_cause(compare, rules, error):
    with pytest.raises(mneme.InputError, match=error):
        compare(**rules)


def test_a_tolerance_for_one_type_leaves_the_others_alone(compare):
    wrong = VALUES * 1.001
    assert compare(wrong, policy="Types: {f32: {Rtol: 0.01}}").passed
    assert not compare(wrong, policy="Types: {bf16: {Rtol: 0.01}}").passed
    assert not compare(wrong, policy="Default: {Rtol: 0.01}\nTypes: {f32: {Rtol: 1e-6}}").passed
    assert not compare(wrong, rtol=["0.01", "f32=1e-6"]).passed
    with pytest.raises(mneme.InputError, match="the type must be one of"):
        compare(rtol="i32=1")


def test_the_command_takes_the_options_that_it_prints(compare, tmp_path):
    compare(VALUES * 1.00001)
    command = "compare", tmp_path / "expected", tmp_path / "actual", "--base", tmp_path / "before"
    options = json.loads(run_mneme(*command, status=1).stdout)["mismatch"]["options"]
    assert options[0] == "--rtol"
    (_, output, _) = json.loads(run_mneme(*command, *options).stdout)["buffers"]
    assert (output["place"], output["rule"]["rtol"]) == ("arg1", float(options[1]))
    assert output["rule"].keys() & {"guessed", "ignored", "unordered", "either_half"} == {"guessed"}


@pytest.mark.parametrize("dtype", list(mneme.DType))
def test_a_buffer_is_read_by_mnemes_type_names(tmp_path, dtype):
    path = write_bytes(tmp_path / "s", [(POOL, encode(np.arange(8), dtype).tobytes(), meta())])
    (buffer,) = mneme.load_snapshot(path).buffers
    assert buffer.array(dtype).tolist() == list(range(8))
    assert buffer.array(str(dtype)).tolist() == list(range(8))


@pytest.mark.parametrize("dtype", list(mneme.DType))
def test_an_annotated_buffer_is_read_in_its_type(tmp_path, dtype):
    blob = POOL, encode(np.arange(8), dtype).tobytes(), meta(dtype, tag=b"x")
    (buffer,) = mneme.load_snapshot(write_bytes(tmp_path / "s", [blob])).buffers
    assert buffer.metadata.builtin == dtype
    assert buffer.array().tolist() == buffer.array(str(dtype)).tolist() == list(range(8))


def test_the_record_beside_a_snapshot_gives_its_places_and_its_prologue(app, tmp_path):
    record(tmp_path, [app, "moody"])
    (instance,) = instances(tmp_path)
    command = "compare", instance.epilogue_path, instance.prologue_path
    done = run_mneme(*command, "--ignore", "counts", "--rtol", "0.1", status=1)
    assert json.loads(done.stdout)["error"].startswith("x differs in 64 of 64 f32 elements")
    run_mneme(*command, "--ignore", "counts", "--rtol", "0.5")


def test_a_type_by_place_beats_one_by_tag(compare):
    result = compare(policy="Tags: {sums: {DType: i32}}", dtype="arg2=bf16")
    assert result.buffers[-1].rule.builtin == "bf16"


@pytest.mark.parametrize(("dtype", "rules"), [("f32", {"dtype": "f64"}), ("i32", {"rtol": 0.1})])
def test_a_summed_threshold_stays_whole_under_options_for_other_arrays(tmp_path, dtype, rules):
    def snapshot(name, *values):
        blob = POOL, encode(np.array(values), dtype).tobytes(), meta(dtype, 1.5, norm="l1")
        return write_bytes(tmp_path / name, [blob], args=[u64(POOL), u64(POOL + 4)])

    expected = snapshot("expected", 5, 5)
    assert mneme.compare(expected, snapshot("near", 5, 6), **rules).passed
    assert not mneme.compare(expected, snapshot("far", 6, 6), **rules).passed
