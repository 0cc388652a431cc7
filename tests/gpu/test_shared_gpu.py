"""Green contexts, memory that is mapped twice, and what is said of launches that have no record.

Each program checks its own result.
"""

import json
import statistics

import pytest

import mneme
from support import (
    GPU_PROGRAMS,
    by_name,
    editing,
    errors_of,
    instances,
    record_case,
    replay,
    replay_each,
    run,
    run_mneme,
    tool,
)

SOURCE = GPU_PROGRAMS / "shared_gpu.cu"


@pytest.fixture(scope="session")
def program(nvcc, architecture):
    return nvcc(f"-arch=sm_{architecture}", SOURCE.name, "-lcuda")


def multiprocessors_of(instance):
    stored = json.loads(instance.kernel.path.read_text())["instances"][instance.id]
    return stored["Launch"]["Multiprocessors"]


@pytest.mark.parametrize("how", ["stream", "current", "remainder", "graph"])
def test_a_green_context_is_recorded_with_its_multiprocessors(program, records, how):
    done = record_case(records, program, f"green_{how}")
    assert done.stdout == run(program, f"green_{how}").stdout
    assert "warning" not in done.stderr
    found = by_name(records)
    assert multiprocessors_of(found["churn"]) == int(done.stdout.split()[0])
    assert multiprocessors_of(found["increment"]) > multiprocessors_of(found["churn"])
    results = replay_each(records)
    assert [(each.error, list(each.notes)) for each in results] == [("", [])] * 2


@pytest.mark.whole_gpu
def test_replay_uses_as_many_multiprocessors_or_notes_the_difference(program, records):
    record_case(records, program, "green_stream")
    instance = by_name(records)["churn"]
    (on_16,) = replay_each([instance], variant=SOURCE, iterations=3)
    assert (on_16.error, on_16.checks["poison"]) == ("", "passed")
    with editing(instance.kernel.path) as (_, fields):
        fields["Launch"]["Multiprocessors"] = 1000
    (on_all,) = replay(instance.kernel.path)
    assert any("it ran on 1000 multiprocessors" in note for note in on_all["notes"])
    assert statistics.median(on_16.exec_time) > 2 * statistics.median(on_all["exec_time"])


@pytest.mark.parametrize(
    ("case", "mib"), [("ring", 2), ("ring_apart", 2), ("ring_of_256_gib", 256)]
)
def test_memory_that_is_mapped_again_replays_at_its_real_size(program, records, case, mib):
    record_case(records, program, case)
    (instance,) = instances(records)
    assert sum(each.size for each in instance.prologue.buffers) >> 20 == mib
    assert (instance.left_out_bytes, instance.after("arg1")[0]) == (0, 135.5)
    with mneme.Replayer(instance) as replayer:
        recorded = replayer.run(iterations=1)
        right, wrong = (
            replayer.run(mneme.Variant(SOURCE, defines={"VERSION": n}), iterations=1)
            for n in (1, 2)
        )
    assert (recorded.error, right.error, wrong.status) == ("", "", "failed_verification")
    assert next(each.written for each in instance.footprint if each.name == "arg1") == 512


def test_aliases_end_with_their_record_and_are_exported(program, records, tmp_path):
    for case in ("ring", "ring_apart", "callback"):
        record_case(records / case, program, case, "--capture-timeout", "1")
    found = [instances(records / case)[0] for case in ("ring", "callback", "ring_apart", "ring")]
    assert errors_of(found) == [""] * 4
    run_mneme("export", "-rdb", records / "ring_apart", tmp_path / "folder")
    assert run(tool("make"), "-s", "-C", tmp_path / "folder", "check").stdout == "verified\n"


def test_the_launch_after_a_dropped_one_is_recorded(program, records):
    done = record_case(records, program, "callback", "--capture-timeout", "1", "-mr", "1")
    assert [each.launch_number for each in instances(records)] == [1]
    assert "dropped 1 launch: earlier work" in done.stderr
    assert "passed over" not in done.stderr


def test_no_stream_is_used_after_it_is_gone(program, records):
    record_case(records, program, "streams_that_are_gone", env={"MALLOC_PERTURB_": "165"})
    assert len(instances(records)) == 2


def test_a_fault_is_mentioned_unless_it_has_a_record(program, records):
    mention = "a launch that was not recorded faulted: CUDA_ERROR_ILLEGAL_ADDRESS"
    assert mention in record_case(records, program, "later_fault").stderr
    assert mention not in record_case(records, program, "later_fault", "--keep-repeats").stderr


def test_a_launch_that_only_its_attributes_make_legal_replays(program, records, architecture):
    """The record is edited into what a program for CUDA 13.2 gives."""
    if architecture != 90:
        pytest.skip("a cluster of 16 needs Hopper")
    record_case(records, program, "large_cluster")
    path = instances(records)[0].kernel.path
    with editing(path) as (_, fields):
        del fields["Launch"]["FunctionAttributes"]
    assert "the driver refused the launch" in replay(path, status=1)[0]["error"]
    with editing(path) as (_, fields):
        for name in ("PORTABLE_CLUSTER_SIZE_MODE", "SHARED_MEMORY_MODE"):
            fields["Launch"]["Attributes"][f"CU_LAUNCH_ATTRIBUTE_{name}"] = "02000000"
    assert replay(path)[0]["verified"]
