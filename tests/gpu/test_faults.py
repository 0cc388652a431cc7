"""Kernels that fault, hang, wait or vary, and the tools that look into them."""

import json
import signal

import pytest

from manual import skip_unless_tool_works
from support import (
    MNEME,
    by_name,
    errors_of,
    instances,
    lines_of,
    record,
    replay,
    run,
    run_mneme,
    tool,
)

IMPATIENT = ("--capture-timeout", "2")


def test_a_fault_reaches_the_program_and_is_reproduced(features, records):
    assert record(records, [features, "fault"]).stdout == "fault ok\n"
    (instance,) = instances(records)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in instance.incomplete
    (result,) = replay(records, status=1)
    what, cause, *_ = lines_of(result["error"])
    assert what == "the kernel faulted: CUDA_ERROR_ILLEGAL_ADDRESS"
    assert cause.startswith("this reproduces the recording")


def test_a_survey_says_that_a_fault_has_cost_it_times(features, records):
    assert (
        "the kernels' times are too low" in record(records, [features, "fault"], "--survey").stderr
    )


@pytest.mark.parametrize(
    ("case", "status", "why"),
    [
        ("hang", 0, "the kernel did not end within 2 s"),
        ("killed", 128 + signal.SIGKILL, "the program ended before the kernel did"),
    ],
)
def test_a_hang_leaves_a_record_whose_replay_times_out(concurrency, records, case, status, why):
    record(records, [concurrency, case], *IMPATIENT, status=status)
    (instance,) = instances(records)
    assert instance.epilogue is None
    (result,) = replay(records, "--timeout", "1", status=1)
    assert result["error"].startswith("the kernel did not end within 1 s")
    assert f"in the recording, {why}" in result["error"]


@pytest.mark.parametrize("kernels", ["release|increment", "."])
def test_a_kernel_that_waits_for_a_later_one_costs_only_records(concurrency, records, kernels):
    done = record(
        records, [concurrency, "collective"], *IMPATIENT, env={"MNEME_RR_KERNELS": kernels}
    )
    assert done.stdout == "collective ok\n"
    assert "release is not recorded: earlier work on the GPU did not end within 2 s" in done.stderr
    assert "release" not in by_name(records)
    assert errors_of([by_name(records)["increment"]]) == [""]


def test_a_nondeterministic_kernel_gets_a_policy_that_covers_it(concurrency, records, tmp_path):
    record(records, [concurrency, "atomics"])
    (instance,) = instances(records)
    (result,) = replay(records, status=1)
    assert result["error"].startswith("nondeterministic: ")
    (noisy,) = result["nondeterminism"]["ranges"]
    sums = int.from_bytes(instance.prologue.args[0], "little")
    assert (noisy["address"], noisy["size"], noisy["dtype"]) == (hex(sums), 128, "f32")
    assert 0 < noisy["spread"] < 1e-3 * noisy["largest_value"]
    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps(result["nondeterminism"]["policy"]))
    run_mneme("replay", "-rdb", records, "--compare-policy", policy)


def under(name, program, *flags):
    """The start of a command line. Skips the test if the tool does not work on this machine."""
    skip_unless_tool_works(name, program, "plain")
    return tool(name), "--target-processes", "all", *flags


def test_replay_under_compute_sanitizer(features, records):
    sanitizer = under("compute-sanitizer", features, "--error-exitcode", "9")
    record(records / "sound", [features, "hidden"])
    done = run(*sanitizer, *MNEME, "replay", "-rdb", records / "sound")
    assert '"verified": true' in done.stdout
    assert "ERROR SUMMARY: 0 errors" in done.stdout

    record(records / "faulty", [features, "fault"])
    done = run(*sanitizer, *MNEME, "replay", "-rdb", records / "faulty", status=None)
    assert done.returncode != 0
    assert "Invalid __global__ read of size 4 bytes" in done.stdout
    assert "axpy<float>" in done.stdout


@pytest.mark.whole_gpu
def test_replay_under_ncu(features, records):
    ncu = under("ncu", features, "--clock-control", "none", "-k", "regex:axpy", "-c", "1")
    record(records, [features, "plain"], env={"MNEME_RR_KERNELS": "axpy"})
    done = run(*ncu, *MNEME, "replay", "-rdb", records)
    assert '"verified": true' in done.stdout
    assert "axpy<float>" in done.stdout.partition("Section: GPU Speed Of Light")[0]
    assert "Duration" in done.stdout
