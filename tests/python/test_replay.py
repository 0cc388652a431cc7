"""Record and replay on the host vendor."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import mneme
from mneme.report.sentences import describe
from mneme.snapshots.snapshot import table_of
from mneme.worker.checks.unrecorded_memory import why_unverifiable
from snapshot_files import meta, write_bytes, write_llnl_record
from support import (
    MNEME,
    editing,
    flip_expected_byte,
    instances,
    lines_of,
    only_kernel,
    record,
    replay,
    run,
    run_mneme,
    tool,
)


@pytest.fixture
def moody(app, records):
    """The JSON of a kernel that does what $KERNEL_DOES says."""
    record(records, [app, "moody"])
    return only_kernel(records).path


def test_spec_a_launch_is_captured_with_the_memory_before_and_after(app, records):
    record(records, [app, "scale"])
    (instance,) = instances(records)
    assert (instance.grid, instance.block) == ((2, 2, 1), (4, 2, 2))
    assert instance.prologue.buffers[0].array(np.float64).tolist() == [1.5] * 64
    assert instance.epilogue.buffers[0].array(np.float64).tolist() == [3.0] * 64
    assert instance.prologue.args[1] == np.float64(2).tobytes()


@pytest.mark.parametrize(
    ("case", "count"),
    [("chase", 1), ("globals", 1), ("threads", 4), ("fork", 3), ("one_based_global", 1)],
)
def test_round_trip_without_the_program(app, records, tmp_path, case, count):
    library = tmp_path / "libcases.so"
    shutil.copy(app.parent / library.name, library)
    assert (
        record(records, [app, case], env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout
        == f"{case} ok\n"
    )
    library.unlink()
    results = replay(records)
    assert [(r["verified"], r["noop_verifies"]) for r in results] == [(True, False)] * count


@pytest.mark.parametrize(
    ("mode", "buffers", "left_out"), [("reachable", 101, 100000), ("full", 102, 0)]
)
def test_capture_modes(app, records, mode, buffers, left_out):
    record(records, [app, "chase"], "--capture-mode", mode)
    (instance,) = instances(records)
    assert (instance.capture_mode, instance.left_out_bytes) == (mode, left_out)
    assert len(instance.prologue.buffers) == buffers


@pytest.mark.parametrize(
    ("store", "chosen", "layout"),
    [
        ("shared", "diff", ("Diff", 1000)),
        ("shared", "bytes", ("Bytes", 1000)),
        ("shared", "best", ("Diff", 1000)),
        ("inline", "diff", ("Diff", 1)),
        ("inline", "bytes", ("Bytes", 0)),
        ("inline", "best", ("Diff", 1)),
    ],
)
def test_epilogue_formats(app, records, store, chosen, layout):
    record(records, [app, "large"], "--epilogue-format", chosen, "--snapshot-store", store)
    (instance,) = instances(records)
    assert instance.epilogue.layout == layout
    assert (records / "mneme-chunks").exists() == (store == "shared")
    assert instance.replay().verified


@pytest.mark.parametrize("store", ["shared", "inline"])
def test_one_changed_byte_of_the_expected_output_fails(app, records, store):
    record(records, [app, "scale"], "--epilogue-format", "bytes", "--snapshot-store", store)
    (instance,) = instances(records)
    (buffer,) = instance.epilogue.buffers
    flip_expected_byte(instance, buffer, 77)
    (result,) = replay(records, status=1)
    assert (result["verified"], result["executed"], result["failed"]) == (False, True, False)
    assert lines_of(result["error"])[:2] == [
        "x differs in 1 of 64 f64 elements",
        "x[9] is 3 where 3.03125 was expected",
    ]
    table = run_mneme("replay", "-rdb", records, "--format", "table", status=1).stdout
    assert table.startswith("NOT VERIFIED: ")


@pytest.mark.parametrize(
    ("does", "failed", "error"),
    [
        ("nothing", False, "counts[0] is 0 where 1 was expected"),
        ("drift late", False, "x[3] is 2.001 where 2 was expected"),
        ("overrun", False, "the kernel wrote 4 bytes outside the recorded buffers"),
        ("crash", True, "the kernel faulted: SIGSEGV"),
        ("hang", True, "the kernel did not end within 1 s"),
    ],
)
def test_a_kernel_that_misbehaves_is_never_verified(moody, does, failed, error):
    timeout = ("--timeout", "1") if does == "hang" else ()
    (result,) = replay(moody, *timeout, env={"KERNEL_DOES": does}, status=1)
    assert (result["verified"], result["failed"]) == (False, failed)
    assert error in result["error"]


def test_the_report_of_one_kernel_is_an_object_that_the_kernel_cannot_print_into(moody):
    done = run_mneme("replay", "-rdb", moody, "-it", "20", env={"KERNEL_DOES": "print"})
    report = json.loads(done.stdout)
    assert done.stdout.startswith('{\n"Replay-config": {\n "grid"')
    assert report["Replay-config"]["grid"] == {"x": 1, "y": 1, "z": 1}
    assert "moody(" in report["Kernel"]
    assert len(report["Result"]["exec_time"]) == 22
    assert report["Result"]["median_time"] == np.median(report["Result"]["exec_time"][2:])
    assert done.stderr == "from the kernel\n" * 22


def test_noop_verifies_where_doing_nothing_would_pass(app, records):
    record(records, [app, "moody"], env={"KERNEL_DOES": "nothing"})
    done = run_mneme("replay", "-rdb", records, env={"KERNEL_DOES": "nothing"})
    assert json.loads(done.stdout)[0]["Result"]["noop_verifies"]
    assert "doing nothing would pass too" in done.stderr


def test_a_record_without_an_epilogue_is_not_verified(app, records):
    record(records, [app, "moody"], env={"KERNEL_DOES": "kill"}, status=128 + 9)
    (result,) = replay(records, status=1)
    assert result["executed"]
    assert "no epilogue to verify against: the program ended before" in result["error"]


@pytest.mark.parametrize("spare", ["", "0"])
def test_zeros_need_no_copy_and_are_checked_all_the_same(app, records, spare):
    record(records, [app, "mostly_zeros"])
    limit = {"MNEME_REPLAY_SPARE_MIB": spare or "2"}
    (result,) = replay(records, env=limit)
    assert bool(result["notes"]) == bool(spare)
    (result,) = replay(records, env=limit | {"KERNEL_DOES": "more"}, status=1)
    assert "[198998] is 1 where 0 was expected" in result["error"]


def test_a_failure_on_a_reachable_capture_suggests_a_full_one(app, records):
    record(records, [app, "offset"])
    (result,) = replay(records, status=1)
    assert "leaves out 4.0 MiB, which `mneme record --capture-mode full`" in result["error"]
    record(records, [app, "offset"], "--capture-mode", "full")
    assert replay(records)[0]["verified"]


@pytest.mark.parametrize("kind", ["texture", "heap", "untracked"])
def test_a_full_capture_is_not_advised_where_it_would_lack_as_much(app, records, kind):
    record(records, [app, "offset"])
    with editing(only_kernel(records).path) as (_, instance):
        instance["Hazards"] = {kind: "it lacks something"}
    (result,) = replay(records, status=1)
    assert "likely cause: it lacks something" in result["error"]
    assert "--capture-mode" not in result["error"]
    assert ("record the program again" in result["error"]) == (kind == "texture")


def test_hazards_are_listed_and_named_only_in_a_failure(moody):
    with editing(moody) as (_, instance):
        instance["Hazards"] = {"texture": "it reads a texture", "peer": "it reads peer memory"}
    assert "complete, texture, peer" in run_mneme("list", moody, "--format", "table").stdout
    (result,) = replay(moody)
    assert (result["error"], result["notes"]) == ("", ["it reads peer memory"])
    (result,) = replay(moody, env={"KERNEL_DOES": "crash"}, status=1)
    assert lines_of(result["error"])[:2] == [
        "the kernel faulted: SIGSEGV",
        "likely cause: it reads a texture",
    ]


@pytest.mark.parametrize("kind", ["surface-write", "foreign-texture"])
def test_a_kernel_whose_output_is_not_recorded_is_never_verified(moody, kind):
    with editing(moody) as (_, instance):
        instance["Hazards"] = {kind: "it writes a surface"}
    (result,) = replay(moody, status=1)
    assert lines_of(result["error"])[0] == "it cannot be verified: it writes a surface"


def test_a_hang_of_a_killed_program_times_out_and_says_so(app, records):
    record(records, [app, "moody"], env={"KERNEL_DOES": "kill"}, status=128 + 9)
    (result,) = replay(records, "--timeout", "0.5", env={"KERNEL_DOES": "hang"}, status=1)
    assert "in the recording, the program ended before the kernel did" in lines_of(result["error"])


def test_choosing_instances(app, records):
    record(records, [app, "loop", "2", "growing"])
    bar, _ = mneme.open_records(records)
    assert "choose one with -rid" in run_mneme("replay", "-rdb", bar.path, status=2).stderr
    chosen = run_mneme("replay", "-rdb", bar.path, "--record-id", bar.instances[1].id)
    assert json.loads(chosen.stdout)["Replay-config"]["grid"]["x"] == 2
    assert len(replay(records, "-k", "^foo")) == 2
    for flags, message in [
        (("-rid", "5"), "has no instance 5"),
        (("-k", "baz"), "no kernel matches"),
        (("-k", "("), "not an ECMAScript"),
        (("--timeout", "0"), "must be above 0"),
        (("function(sroa)",), "LLVM pipeline 'function(sroa)' is not supported"),
    ]:
        assert message in run_mneme("replay", "-rdb", records, *flags, status=2).stderr


def test_a_default_pipeline_runs_the_machine_code_with_a_note(moody):
    assert "its machine code runs" in run_mneme("replay", "-rdb", moody, "default<O3>").stderr


def test_finding_no_record_exits_2(tmp_path):
    (tmp_path / "package.json").write_text("{}")
    assert "holds no records" in run_mneme("replay", "-rdb", tmp_path, status=2).stderr
    assert "no such file" in run_mneme("replay", "-rdb", tmp_path / "absent", status=2).stderr


def test_a_damaged_record_exits_2_and_the_others_still_run(app, records):
    record(records, [app, "loop", "1", "same"])
    damaged = instances(records)[0].epilogue_path
    damaged.write_bytes(damaged.read_bytes()[:-4])
    results = replay(records, status=2)
    assert [result["verified"] for result in results] == [False, True]
    assert f"{damaged}: " in results[0]["error"]
    assert "truncated" in results[0]["error"]


def test_an_epilogue_that_lacks_a_buffer_is_refused(moody):
    write_bytes(only_kernel(moody).instances[0].epilogue_path)
    done = run_mneme("replay", "-rdb", moody, status=2)
    assert "does not belong to its prologue" in done.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"GridDims": {"x": -1}}, "Expected `int` >= 0 - at `$.GridDims.x`"),
        ({"Hazards": {"heap": 1}}, "Expected `str`, got `int` - at `$.Hazards"),
        ({"Args": []}, "its arguments do not fit"),
        ({"Prologue": 7}, "Expected `str`, got `int` - at `$.Prologue`"),
        ({"Launch": {}}, "its description of the launch is damaged"),
        ({"Allocations": [{"Address": "here"}]}, "at `$.Allocations[0].Address`"),
    ],
)
def test_damaged_fields_are_named(moody, change, message):
    with editing(moody) as (_, instance):
        instance.update(change)
    assert message in run_mneme("replay", "-rdb", moody, status=2).stderr


def test_a_cuda_record_without_a_gpu_exits_3_and_says_why(moody):
    with editing(moody) as (kernel, instance):
        kernel["Vendor"] = "cuda"
        instance["Launch"] = {"Architecture": "sm_90", "Device": 0}
    for path in (moody, moody.parent):
        done = run_mneme("replay", "-rdb", path, env={"CUDA_VISIBLE_DEVICES": ""}, status=3)
        assert "needs an NVIDIA GPU, and this machine has none to use" in done.stderr


@pytest.mark.parametrize(("recorded_on", "chosen"), [(2, 2), (0, 1), (7, 1)])
def test_replay_takes_the_recorded_gpu_or_another_of_its_architecture(
    monkeypatch, recorded_on, chosen
):
    from mneme.devices.cuda import device as cuda_device

    monkeypatch.setattr(cuda_device, "device_count", lambda: 3)
    monkeypatch.setattr(cuda_device, "architecture_of", ["sm_80", "sm_90", "sm_90"].__getitem__)
    assert cuda_device.suitable_devices("sm_90", recorded_on) == [chosen, 3 - chosen]


def test_a_record_that_points_into_the_replays_own_heap_cannot_be_verified(tmp_path):
    space = SimpleNamespace(heap=lambda: range(0x5000, 0x6000))

    def refusal(pointer):
        data = bytes(11) + pointer.to_bytes(8, "little")
        snapshot = mneme.load_snapshot(write_bytes(tmp_path / "s", [(0x1005, data, meta())]))
        return why_unverifiable({"heap": "it has a heap"}, space, [table_of(snapshot)])

    assert describe(refusal(0x5FF0)).endswith("it has a heap, and this record points into the heap")
    assert refusal(0x6000) is None


def test_a_record_of_llnls_mneme_needs_a_variant(records):
    assert "--variant" in run_mneme("replay", "-rdb", write_llnl_record(records), status=2).stderr


def test_a_taken_address_is_retried_in_a_worker_with_another_layout(moody):
    """Without randomisation, the first worker's libraries lie where the record needs memory."""
    fixed = [tool("setarch"), "--addr-no-randomize"]
    if run(*fixed, "true", status=None).returncode:
        pytest.skip("address randomisation cannot be turned off here")
    maps = run(*fixed, "cat", "/proc/self/maps").stdout.splitlines()
    loader = int(next(line for line in maps if "ld-linux" in line).split("-")[0], 16)

    (instance,) = only_kernel(moody).instances
    for snapshot in (instance.epilogue, instance.prologue):
        blobs = [(each.address, each.array().tobytes(), meta()) for each in snapshot.buffers]
        blobs.append((loader, b"taken", meta()))
        write_bytes(moody.with_name("new"), blobs, args=snapshot.args).replace(snapshot.path)
    assert json.loads(run(*fixed, *MNEME, "replay", "-rdb", moody).stdout)["Result"]["verified"]


def test_demo_says_that_it_uses_the_host_vendor_without_a_gpu():
    printed = run_mneme("demo", env={"CUDA_VISIBLE_DEVICES": ""}).stdout
    assert "on the host vendor" in printed
    assert "\nverified: smooth(" in printed
    assert "the median of 3 launches" in printed


def test_a_pointer_to_a_constant_of_the_library_is_named_as_the_cause(app, records):
    record(records, [app, "constant_table"])
    (result,) = replay(records, status=1)
    assert instances(records)[0].left_out_bytes
    assert (
        "chosenTable points to a constant or a function of the kernel's library" in result["error"]
    )
    assert "--capture-mode" not in result["error"]


def test_a_refused_command_leaves_no_claim_and_prints_only_its_error(moody):
    command = [*MNEME, "replay", "-rdb", moody.parent, "--ignore", "nothing"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "nanobind" in done.stderr) == (2, False)
    assert list(moody.parent.glob(".mneme-*.lock")) == []
