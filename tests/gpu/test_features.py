"""Programs that know nothing of Mneme, built by plain nvcc."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from snapshot_files import write_bytes
from support import (
    editing,
    errors_of,
    flip_expected_byte,
    instances,
    only_kernel,
    record,
    replay,
    run_mneme,
)

# Each case, and the number of records that the default policy makes of it.
FEATURES = {
    "plain": 3,
    "interior": 3,
    "hidden": 1,
    "chase": 1,
    "globals": 1,
    "alias": 1,
    "managed": 3,
    "pinned": 3,
    "pool": 3,
    "shared": 1,
    "cooperative": 1,
    "cluster": 1,
    "threads": 4,
    "graph": 2,
}
MORE_FEATURES = {
    "pitched": 1,
    "registered": 1,
    "vmm": 1,
    "driver": 1,
    "variables": 2,
    "namesakes": 2,
    "reset": 2,
    "refused": 1,
    "capturing": 1,
}


@pytest.fixture(scope="session")
def features_from_ptx(nvcc):
    return nvcc("features.cu")


@pytest.fixture(scope="session")
def more_features(nvcc, architecture):
    sources = ("more_features.cu", "namesake.cu")
    return nvcc(f"-arch=sm_{architecture}", *sources, "-lcuda")


def round_trip(program, case, count, records):
    copy = shutil.copy(program, records.parent)
    assert record(records, [copy, case]).stdout.endswith(f"{case} ok\n")
    Path(copy).unlink()
    results = replay(records)
    assert [result["verified"] for result in results] == [True] * count
    assert not any(result["noop_verifies"] for result in results)
    assert all(result["reg_usage"] > 0 and min(result["exec_time"]) > 0 for result in results)


@pytest.mark.parametrize("case", FEATURES)
def test_spec_an_unmodified_program_replays_after_it_is_deleted(
    features, case, records, architecture
):
    if case == "cluster" and architecture < 90:
        pytest.skip("clusters need sm_90")
    round_trip(features, case, FEATURES[case], records)


@pytest.mark.parametrize("case", [case for case in FEATURES if case != "cluster"])
def test_replays_a_build_that_runs_from_ptx(features_from_ptx, case, records):
    round_trip(features_from_ptx, case, FEATURES[case], records)


@pytest.mark.parametrize("case", MORE_FEATURES)
def test_replays_other_memory_and_launches(more_features, case, records):
    round_trip(more_features, case, MORE_FEATURES[case], records)


@pytest.mark.parametrize("store", ["shared", "inline"])
def test_one_changed_byte_of_the_expected_output_fails(features, records, store):
    record(records, [features, "hidden"], "--epilogue-format", "bytes", "--snapshot-store", store)
    (instance,) = instances(records)
    (buffer,) = instance.epilogue.buffers
    assert (buffer.array(np.float32) == 2).all()
    flip_expected_byte(instance, buffer, 1001)
    (result,) = replay(records, status=1)
    assert result["executed"]
    assert not result["verified"]
    (wrong,) = [each for each in result["buffers"] if not each["passed"]]
    assert (wrong["address"], wrong["first_bad_offset"]) == (hex(buffer.address), 1001)
    assert "differs in 1 " in result["error"]


def test_a_write_past_the_buffer_fails(more_features, records):
    record(records, [more_features, "stray"])
    (result,) = replay(records, status=1)
    assert "wrote 4 bytes outside the recorded buffers" in result["error"]


@pytest.mark.parametrize(("case", "substituted"), [("managed", True), ("pinned", False)])
def test_the_timing_says_which_memory_came_back_as_another_kind(
    features, records, case, substituted
):
    record(records, [features, case], env={"MNEME_RR_KERNELS": "axpy"})
    (result,) = replay(records)
    assert any(case in note for note in result["notes"]) == substituted


def test_full_capture_mode(features, records):
    record(records, [features, "pool"], "--capture-mode", "full")
    assert [each.left_out_bytes for each in instances(records)] == [0, 0, 0]
    assert all(result["verified"] for result in replay(records))


def test_every_kind_of_memory_is_restored_for_each_of_100_replays(more_features, records):
    assert record(records, [more_features, "kinds"]).stdout == "kinds ok\n"
    (instance,) = instances(records)
    kinds = {buffer.memory_kind for buffer in instance.prologue.buffers}
    assert kinds == {"device", "vmm", "registered", "pool", "managed", "pinned"}
    assert instance.epilogue.globals["global"].array(np.int32).tolist() == [1] * 100
    result = instance.replay(iterations=100)
    assert (result.error, result.noop_verifies, len(result.exec_time)) == ("", False, 102)


def test_200_replays_of_one_record_all_get_its_addresses(features, records):
    record(records, [features, "plain"], env={"MNEME_RR_KERNELS": "axpy"})
    (instance,) = instances(records)
    with ThreadPoolExecutor(6) as pool:  # Each replay starts a worker, with a new address space.
        errors = list(pool.map(lambda _: instance.replay().error, range(200)))
    assert errors == [""] * 200


@pytest.mark.parametrize("sizes", [(8, 8, 8, 8), (4, 8, 8, 8, 8)])
def test_arguments_that_do_not_fit_the_kernel_are_refused(features, records, sizes):
    record(records, [features, "plain"], env={"MNEME_RR_KERNELS": "axpy"})
    with editing(only_kernel(records).path) as (_, instance):
        instance["Args"] = ["00" * size for size in sizes]
        for role in ("Prologue", "Epilogue"):
            write_bytes(records / instance[role], args=[bytes(size) for size in sizes])
    assert "do not fit the kernel's parameters" in replay(records, status=2)[0]["error"]


def test_another_architecture_without_ptx_exits_3(features, records):
    record(records, [features, "hidden"])
    kernel = only_kernel(records)
    with editing(kernel.path) as (fields, instance):
        del fields["PTX"]
        instance["Launch"]["Architecture"] = "sm_35"
    assert "recorded on sm_35" in run_mneme("replay", "-rdb", kernel.path, status=3).stderr


def test_a_record_of_a_gpu_that_this_machine_lacks_replays_on_another(features, records):
    record(records, [features, "hidden"])
    with editing(only_kernel(records).path) as (_, instance):
        instance["Launch"]["Device"] = 63
    assert errors_of(instances(records)) == [""]


def test_demo_uses_the_gpu():
    printed = run_mneme("demo").stdout
    assert "on the GPU" in printed
    assert "\nverified: saxpy" in printed


def test_namesakes_that_eager_loading_hides_are_dropped_by_name(more_features, records):
    done = record(records, [more_features, "namesakes"], env={"CUDA_MODULE_LOADING": "EAGER"})
    assert done.stdout.endswith("namesakes ok\n")
    assert "CUDA_MODULE_LOADING=LAZY\nmneme:   " in done.stderr
    assert "a launch" not in done.stderr
