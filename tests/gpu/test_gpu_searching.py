"""Origins, `--on` and small records on a GPU."""

import re
import sys

import pytest

import mneme
from search_suite import HuntSuite, OriginSuite, TrimSuite
from support import GPU_PROGRAMS, instances, line_of, needs, record, replay, replay_each, run
from variant_suite import OnGpu

SCRIPT = GPU_PROGRAMS / "searching.py"
PYTHON = sys.executable, SCRIPT


class TestOriginsOnGpu(OnGpu, OriginSuite):
    pass


class TestHuntsOnGpu(OnGpu, HuntSuite):
    def test_an_unrecorded_fault_names_the_command_that_keeps_it(self, program, records):
        said = record(records, [program, "fault"], status=1).stderr
        command = f"mneme record -rdb {records} --on fault -- {program} fault"
        assert said.endswith(f"to record the launch that faults: {command}\n")


class TestTrimmingOnGpu(OnGpu, TrimSuite):
    MOST_HELD = 320 << 10


@needs("torch")
@needs("triton")
class TestInPyTorch:
    @pytest.mark.parametrize("allocator", ["expandable_segments:False", "expandable_segments:True"])
    def test_a_record_holds_the_tensors_and_not_the_segment(self, records, allocator):
        command, env = [*PYTHON, "cached_block", 256], {"PYTORCH_ALLOC_CONF": allocator}
        record(records, command, "--filter-mode", "scoped", env=env)
        (instance,) = instances(records)
        assert [each.size for each in instance.prologue.buffers] == [4 << 20] * 2
        arrays = [field.array for each in instance.arguments for field in each.fields]
        assert ((1024, 2048), "bf16", False) in [(e.shape, e.dtype, e.guessed) for e in arrays if e]
        assert instance.origin.line.line == line_of(SCRIPT, "silu(x)")
        assert instance.replay().verified

    def test_operators_and_ranges_cover_the_backward_pass_and_change_nothing(self, records):
        env = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        done = record(records, [*PYTHON, "training"], "--range", "^step 1$", "-mr", 1, env=env)
        assert done.stdout == run(*PYTHON, "training", env=env).stdout
        assert "RecordFunction" not in done.stderr
        origins = [each.origin for each in instances(records)]
        assert {each.ranges[0] for each in origins} == {"step 1"}
        operators = [str(operator) for each in origins for operator in each.operators]
        assert "aten::native_layer_norm [[9, 32, 64], [], [64], [64], []]" in operators
        backward = [e for e in origins if any("LayerNormBackward" in o.name for o in e.operators)]
        assert {each.line.line for each in backward} == {line_of(SCRIPT, "# The backward pass")}

    def test_sizes_that_share_a_shape_are_told_apart(self, records):
        record(
            records,
            [*PYTHON, "sizes"],
            "--distinct-args",
            "-mr",
            8,
            "--range",
            "aten::(mm|layer_norm)",
        )
        found = [(each.origin.operators[0].name, each.occurrences) for each in instances(records)]
        assert sorted(found) == [("aten::layer_norm", 2)] * 4 + [("aten::matmul", 2)] * 4

    @pytest.mark.parametrize(("case", "dtype"), [("nan", "f32"), ("nan_in_bf16", "bf16")])
    def test_the_first_nan_is_kept_with_its_line(self, records, case, dtype):
        said = record(records, [*PYTHON, case], "--on", "nan").stderr
        (kept,) = instances(records)
        assert ("log_kernel" in kept.kernel.name, kept.launch_number) == (True, 137), said
        assert kept.origin.line.line == line_of(SCRIPT, "# The first NaN")
        assert re.search(rf"a NaN that .*\[5\] \({dtype}\)", replay(records)[0]["notes"][-1])

    def test_the_launch_that_faults_is_kept(self, records):
        record(records, [*PYTHON, "oob"], "--on", "fault", status=1, traceback=True)
        (kept,) = instances(records)
        assert (kept.kernel.name, kept.launch_number) == ("gather", 137)
        error = replay(records, status=1)[0]["error"]
        assert ("this reproduces the recording" in error, "--capture-mode" in error) == (
            True,
            False,
        )


@needs("jax")
def test_the_records_of_a_jax_pool_are_trimmed_and_verify(records):
    command = [sys.executable, GPU_PROGRAMS / "frameworks.py", "jax_step"]
    record(records, command, "-mr", 1, env={"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.02"})
    done = mneme.trim_records(records)
    assert len(done.trimmed) >= 5 * len(done.left_alone), done.left_alone
    trimmed = [each for each in instances(records) if each.is_trimmed]
    assert 0 < max(sum(b.size for b in each.prologue.buffers) for each in trimmed) < 64 << 20
    assert all(result.verified for result in replay_each(trimmed, iterations=1))
