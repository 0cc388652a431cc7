"""What Mneme cannot see directly on a GPU, and must not be wrong about."""

import sys

import pytest

import mneme
from support import GPU_PROGRAMS, by_name, instances, needs, record, run_mneme
from variant_suite import RIGHT, OnGpu, relax

SCRIPT = GPU_PROGRAMS / "tensor_types.py"


def arrays_of(instance):
    found = (field for each in instance.arguments for field in (each, *each.fields))
    return [each.array for each in found if each.array]


def test_overlap_does_not_pass_stores_that_it_cannot_see(nvcc, architecture, records):
    if architecture < 90:
        pytest.skip("it needs tensor maps")
    record(records, [nvcc(f"-arch=sm_{architecture}", "tensor_maps.cu", "-lcuda")])

    def overlap(kernel, grid):
        with mneme.Replayer(by_name(records)[kernel]) as replayer:
            return replayer.run(None, mneme.Config(grid=grid), iterations=1).checks["overlap"]

    assert overlap("mapped", 32).startswith("not run: the trace shows no store to ")
    assert overlap("plain", 32) == "failed"


def test_one_worker_traces_one_kernel_after_another(build, records):
    """Under newer Sanitizer APIs, unloading a traced module made the next one fault."""
    record(records, [build("advised.cu")])
    found = mneme.replay_records(instances(records), config=mneme.Config(max_registers=64))
    assert [each.result.error for each in found] == [""] * 5


def test_a_failed_assertion_is_in_the_error_once_and_floods_nothing(settled, tmp_path):
    body = f"assert(in[0] < -1); {RIGHT}"
    (source := tmp_path / "k.cu").write_text(f"#include <cassert>\n{OnGpu.PRELUDE}{relax(body)}")
    flags = "--variant", source, "--format", "table"
    done = run_mneme("replay", "-rdb", settled["relax"].kernel.path, *flags, status=1)
    assert (done.stdout.count("in[0] < -1"), done.stderr.count("Assertion")) == (1, 0)


@needs("torch")
@needs("triton")
class TestInPyTorch:
    @pytest.mark.parametrize("dtype", ["uint8", "uint32"])
    def test_a_triton_kernel_gets_unsigned_tensors_as_such(self, records, dtype):
        record(records, [sys.executable, SCRIPT, dtype], "-k", "high_half")
        with mneme.Replayer(instances(records)[0]) as replayer:
            assert replayer.run(f"{SCRIPT}:high_half", iterations=1).error == ""

    def test_frozen_tensors_are_found(self, records):
        record(records, [sys.executable, SCRIPT, "frozen"], "-k", "sin_kernel")
        assert (32, 48) in [each.shape for each in arrays_of(instances(records)[0])]

    @pytest.mark.parametrize("history", ["on", "ended"])
    def test_the_allocators_history_harms_nothing(self, records, history):
        done = record(records, [sys.executable, SCRIPT, "history", history], "-k", "sin_kernel")
        assert done.stdout == "done\n"
        assert history == "ended" or "warning" not in done.stderr
        assert instances(records)[0].replay().verified

    def test_the_output_of_cudnns_attention_has_the_operators_type(self, records, architecture):
        if architecture < 90:
            pytest.skip("PyTorch may not use cuDNN for it")
        record(records, [sys.executable, SCRIPT, "attention"], "-k", "cudnn.*sdpa")
        written = [each for each in arrays_of(instances(records)[0]) if each.written]
        assert max(written, key=lambda each: len(each.written_elements)).dtype == "bf16"
