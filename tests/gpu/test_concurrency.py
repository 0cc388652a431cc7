"""Streams, threads, contexts, processes, profilers and the survey."""

import csv
import shlex
import sys

import numpy as np
import pytest

from mneme._support.installation import cupti_libraries
from support import by_name, errors_of, instances, needs, record

PROFILED = """
import torch
x = torch.ones(8, device="cuda")
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
    x += 1
print(x.neg().tolist()[0])
"""
SUBSCRIBED = """
import ctypes
from mneme._support.installation import cupti_libraries
cupti = ctypes.CDLL(cupti_libraries()[0])
callback = ctypes.CFUNCTYPE(None)(lambda: None)
subscribed = cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), callback, None)
print(subscribed, ctypes.CDLL("libcuda.so.1").cuInit(0))
"""


@pytest.mark.parametrize("case", ["producer", "contexts"])
def test_a_capture_waits_for_a_200_ms_producer(concurrency, records, case):
    done = record(records, [concurrency, case], env={"MNEME_RR_KERNELS": "consume|increment"})
    assert done.stdout == f"{case} ok\n"
    consume = by_name(records)["consume"].prologue
    assert consume.buffer(int.from_bytes(consume.args[0], "little")).array(np.int32)[0] == 41
    assert errors_of(instances(records)) == [""] * (2 if case == "contexts" else 1)


def test_eight_threads_allocate_copy_and_free_beside_the_captures(concurrency, records):
    done = record(records, [concurrency, "crowd"], "--keep-repeats", "-mr", "10")
    assert done.stdout == "crowd ok\n"
    assert max(len(each.prologue.buffers) for each in instances(records)) > 2
    assert errors_of(instances(records)) == [""] * 10


def test_forked_and_spawned_children_started_through_a_shell(concurrency, records):
    done = record(records, ["sh", "-c", f"cd / && {shlex.quote(str(concurrency))} children | cat"])
    assert done.stdout == "once ok\nchildren ok\n"
    assert "1 process ended by _exit or a signal" in done.stderr
    assert errors_of(instances(records)) == [""] * 3


@needs("torch")
def test_a_profiler_that_comes_second_disturbs_neither_program_nor_recording(records):
    done = record(records, [sys.executable, "-c", PROFILED])
    assert done.stdout == "-2.0\n"
    assert any("neg_kernel" in each.kernel.demangled_name for each in instances(records))


def test_a_profiler_that_has_cupti_first_is_named_in_the_summary(records):
    done = record(records, [sys.executable, "-c", SUBSCRIBED])
    assert done.stdout == "0 0\n"
    assert "cannot be recorded: another tool already uses CUPTI" in done.stderr


def surveyed(records):
    with (records / "mneme-survey.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.whole_gpu
def test_the_survey_lists_kernels_by_gpu_time_and_stores_no_memory(concurrency, records):
    done = record(records, [concurrency, "timed"], "--survey")
    assert done.stdout == "timed ok\n"
    assert "surveyed 1,001 launches of 2 kernels" in done.stderr
    assert f"next: mneme record -rdb {records} -k produce -mr 1 -- " in done.stderr
    longest, *others = surveyed(records)
    assert (longest["name"], longest["grid"], longest["launches"]) == ("produce", "3", "1")
    assert int(longest["nanoseconds"]) > 99_000_000
    assert {(row["block"], row["launches"]) for row in others} == {("32", "500"), ("64", "500")}
    assert [path.name for path in records.iterdir()] == ["mneme-survey.csv"]


def test_the_survey_counts_the_nodes_of_graphs(features, records):
    assert record(records, [features, "graph"], "--survey").stdout == "graph ok\n"
    assert [row["launches"] for row in surveyed(records)] == ["3", "3"]


def test_the_survey_follows_children(concurrency, records):
    assert record(records, [concurrency, "children"], "--survey").stdout.endswith("children ok\n")
    (row,) = surveyed(records)
    assert int(row["launches"]) in (3, 4)  # The child that calls _exit may not get to report.


def test_the_programs_own_cupti_records_and_is_named_if_it_is_too_old(features, records):
    if not (found := [each for each in cupti_libraries() if each.endswith("/libcupti.so.12")]):
        pytest.skip("no CUPTI of CUDA 12 is installed")
    done = record(records, ["env", f"LD_PRELOAD={found[0]}", features, "plain"])
    assert "which the program has loaded, is too old to show" in done.stderr
    assert errors_of(instances(records)) == [""] * 3
