"""What earlier releases stored still opens. See tests/fixtures/README.md."""

import platform

import numpy as np
import pytest

import mneme
from mneme.replacement.store import open_replacement
from support import FIXTURES, copy_fixture, needs, run_mneme
from variant_suite import trials_in

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="they hold x86-64 code")


@pytest.mark.parametrize(
    ("folder", "layouts"),
    [
        ("chunked", [("Bytes", 1000), ("Diff", 1000)]),
        ("inline", [("Bytes", 0), ("Diff", 1)]),
        ("cuda", [("Bytes", 1000), ("Diff", 1000)]),
    ],
)
def test_a_stored_record_opens_whole_and_can_be_copied(tmp_path, folder, layouts):
    run_mneme("move", copy_fixture(folder, tmp_path / "old"), tmp_path / "new")
    (kernel,) = mneme.open_records(tmp_path / "new")
    (instance,) = kernel.instances
    before, after = instance.prologue, instance.epilogue
    assert [before.layout, after.layout] == layouts
    assert (instance.grid, instance.block) == ((2, 1, 1), (4, 1, 1))
    source, target = (int.from_bytes(each, "little") for each in before.args[:2])
    assert before.buffer(source).array(np.int32).tolist() == list(range(8))
    assert after.buffer(target).array(np.float32).tolist() == [1.5 * n for n in range(8)]
    assert [each.globals["launches"].array(np.int32)[0] for each in (before, after)] == [3, 4]
    if folder == "cuda":
        assert kernel.ptx.is_file()
    else:
        assert after.buffer(target).metadata == mneme.Metadata("f32", 0.25, "absolute", "l2", "out")


def test_a_stored_record_keeps_its_origin_and_what_was_trimmed(tmp_path):
    run_mneme("move", copy_fixture("trimmed", tmp_path / "old"), tmp_path / "new")
    (instance,) = mneme.open_records(tmp_path / "new")[0].instances
    origin = instance.origin
    assert (origin.ranges, origin.label, origin.views) == (("solve",), "Root", ("heights",))
    assert (str(origin.line), instance.trimmed_bytes) == ("<string>:1", 15 << 16)
    assert instance.before("heights", "f32")[4:7].tolist() == [4, -1, 4]
    shown = run_mneme("inspect", tmp_path / "new", "--format", "table").stdout
    assert "a NaN that its inputs did not hold, first to heights[5] (f32)" in shown


def test_a_stored_sequence_keeps_its_steps(tmp_path):
    run_mneme("move", copy_fixture("sequence", tmp_path / "old"), tmp_path / "new")
    (instance,) = mneme.open_records(tmp_path / "new")[0].instances
    assert [each.label for each in instance.steps] == ["addOne[0]", "addOne[1]", "twice"]
    assert instance.after("result").tolist() == [2 * (n + 2) for n in range(8)]
    shown = run_mneme("inspect", tmp_path / "new", "--format", "table").stdout
    assert "1 array, not compared" in shown


def test_a_stored_chain_keeps_its_steps_and_what_it_drops():
    (case,) = open_replacement(FIXTURES / "replacement_3").manifest.cases
    assert [each.argument_count for each in case.original.steps] == [3, 3, 3]
    assert [each.last_step for each in case.original.dropped] == [1]


@on_x86
@pytest.mark.parametrize("folder", ["chunked", "inline", "trimmed", "sequence"])
def test_a_stored_host_record_replays(folder):
    assert mneme.open_records(FIXTURES / folder)[0].instances[0].replay().error == ""


@on_x86
def test_a_stored_search_resumes(tmp_path):
    results = copy_fixture("tuned", tmp_path / "tuned")
    flags = "--block-sizes", "1,2,8", "--results-dir", results, "--resume", "-it", "5"
    run_mneme("tune", "-rdb", FIXTURES / "chunked", *flags)
    assert trials_in(results)[:2] == trials_in(FIXTURES / "tuned")
    assert sorted(each["params"]["block"] for each in trials_in(results)) == ["1", "2", "4", "8"]


@on_x86
@needs("optuna")
@pytest.mark.parametrize(
    ("edited", "refusal"),
    [(None, ""), ("policy.yaml", "another compare policy"), ("factor.hpp", "another variant")],
)
def test_a_stored_search_with_a_policy_a_variant_and_a_study_resumes(tmp_path, edited, refusal):
    here = copy_fixture("tuned_with_policy", tmp_path / "search")
    command = [
        *("tune", "-rdb", FIXTURES / "chunked", "--block-sizes", "2", "--param", "SPARE=1,2"),
        *("--variant", "variant.cpp", "-DUNUSED=3", "--compare-policy", "policy.yaml"),
        *("--results-dir", "results", "--resume", "-it", "5"),
    ]
    if edited:
        (here / edited).write_text((here / edited).read_text().replace("1.0", "1.5"))
        assert refusal in run_mneme(*command, cwd=here, status=2).stderr
        return
    command += ["--optuna-storage", "study.log", "--study-name", "stored"]
    # The stored trials count as verified, but the variant's initialiser of `launches` is wrong.
    done = run_mneme(*command, cwd=here, status=1)
    assert "launches[0] is 1 where 4 was expected" in done.stderr
    assert "no trial was verified in the last round" in done.stderr
    trials = trials_in(here / "results")
    assert trials[:2] == trials_in(FIXTURES / "tuned_with_policy" / "results")
    assert len({tuple(each["params"].values()) for each in trials}) == len(trials) == 4
