"""The checks, the traced footprint and fair timing, on a GPU."""

import json
import sys

import pytest

import mneme
from check_suite import CheckSuite
from mneme.records.model import footprint_of, launch_of
from mutation import GPU, survey
from rule_suite import PROGRAMS
from support import (
    GPU_PROGRAMS,
    ROOT,
    instances,
    needs,
    record,
    replay,
    replay_each,
    run_mneme,
    sees_tensor_maps,
    tool,
)
from variant_suite import OnGpu


@pytest.fixture(scope="session")
def check_program(nvcc, architecture):
    return nvcc(f"-arch=sm_{architecture}", "-lineinfo", PROGRAMS / "checks.cu")


class TestOnGpu(OnGpu, CheckSuite):
    IS_TRACED = True
    MEMOS = ({"MEMO": "__memo"},)

    def test_shared_memory_is_poisoned(self, looped):
        wrong, right = self.judge(looped["lookUp"], self.edit(2), self.edit(0))
        assert (wrong.status, right.error) == ("failed_verification", "")

    # Another test's poison may be left in shared memory, and fail the edit before the check does.
    @pytest.mark.whole_gpu
    def test_an_unloaded_shared_word_holds_nan(self, looped):
        wrong, right = self.judge(looped["maskLast"], self.edit(2), self.edit(0))
        assert (wrong.checks["poison"], right.error) == ("failed", "")
        assert " is nan where 1 was expected" in wrong.error

    def test_sanitize_names_a_missing_barrier(self, looped):
        tool("compute-sanitizer")
        (result,) = self.judge(looped["lookUp"], self.edit(3), sanitize=True)
        assert (result.status, result.checks["sanitize"]) == ("failed_verification", "failed")
        assert "racecheck reports: Race reported between " in result.error

    @pytest.mark.parametrize(("size", "outcome"), [(1024, "passed"), (1000, "failed")])
    def test_sanitize_passes_tiling_unless_its_shared_memory_is_too_small(
        self, looped, size, outcome
    ):
        tool("compute-sanitizer")
        config = mneme.Config(shared_mem=size)
        (result,) = self.judge(looped["blur"], self.edit(1), config=config, sanitize=True)
        assert (result.checks["sanitize"], result.verified) == (outcome, outcome == "passed")
        assert result.verified or "memcheck reports: Invalid __shared__ " in result.error

    def test_threads_that_repeat_an_update_fail_and_the_search_keeps_to_y(self, looped, tmp_path):
        racy = mneme.Config(block=(4, 32))
        (result,) = self.judge(looped["alongY"], None, config=racy)
        assert (result.status, result.checks["overlap"]) == ("failed_verification", "failed")
        blocks = [(4, 32), (1, 256)]
        found = mneme.Search(
            looped["alongY"],
            vary=["block"],
            block_sizes=blocks,
            max_time=0.01,
            sanitize=True,
            results_dir=tmp_path,
        ).run()
        assert "4x32" not in [each.params["block"] for each in found.ranked()]
        assert found.advice[0] == "Launch it with <<<8192, dim3(1, 256)>>>."
        checks = found.winner.result["checks"]
        assert checks.pop("races") == "passed, but for what its sample leaves out"
        assert set(checks.values()) == {"passed"}

    def test_lanes_of_an_edit_may_all_store_one_result(self, looped):
        (result,) = self.judge(looped["square"], self.edit(1), config=mneme.Config(grid=1024))
        assert result.error == ""
        assert result.checks["overlap"] == "passed, but for repeated stores"

    def test_the_same_machine_code_is_said_to_be_the_same(self, looped):
        same, other = self.judge(looped["sumWindow"], self.edit(0), self.edit(1))
        assert "host code is not replayed" in " ".join(same.notes)
        assert "machine code" not in " ".join(other.notes)

    def test_the_cache_configuration_is_kept_and_the_streams_window_noted(self, looped):
        assert launch_of(looped["configured"]).details.cache_config == 1
        assert "the stream's L2 access policy window" in looped["configured"].replay().notes[0]

    def test_blocking_launches_do_not_reach_the_kernels_time(self, looped):
        environment = {"CUDA_LAUNCH_BLOCKING": "1"}
        (result,) = replay(looped["weigh"].kernel.path, "-it", "50", env=environment)
        (plain,) = replay(looped["weigh"].kernel.path, "-it", "50")
        assert min(result["exec_time"]) < 2 * min(plain["exec_time"])

    def test_a_changing_argument_is_not_specialised(self, looped):
        done = run_mneme("tune", "-rdb", looped["advance"].kernel.path, "--dry-run")
        assert json.loads(done.stdout)["specialized"] == ["n"]
        assert "are not specialised: dt" in done.stderr
        (result,) = self.judge(looped["advance"], None, config=mneme.Config(specialize=True))
        assert (result.error, result.checks["inputs"]) == ("", "passed")


@pytest.mark.whole_gpu
def test_a_large_global_gives_a_kernel_no_lead_over_itself(nvcc, architecture, records):
    source = ROOT / "benchmarks" / "large.cu"
    record(records, [nvcc(f"-arch=sm_{architecture}", source)], env={"MNEME_RR_KERNELS": "Global"})
    (result,) = replay(records, "--variant", source)
    assert 0.95 < result["speedup"]["ratio"] < 1.05


@pytest.mark.parametrize("flags", [[], ["-G"], ["-DPOINTER"]])
def test_a_variant_with_large_globals_gets_the_true_verdicts(nvcc, architecture, records, flags):
    """Its globals are borrowed from the recorded module, unless the flags rule that out."""
    source = GPU_PROGRAMS / "large_globals.cu"
    record(records, [nvcc(f"-arch=sm_{architecture}", source)])
    with mneme.Replayer(*instances(records)) as replayer:
        results = [
            replayer.run(mneme.Variant(source, flags=[*flags, f"-DEDIT={edit}"]), iterations=1)
            for edit in range(6)
        ]
    assert results[0].error == ""
    # A write past the module's last variable faults.
    assert {each.status for each in results[1:]} <= {"failed_verification", "runtime_error"}
    assert "the variant keeps its own initialiser of offsets" in results[5].notes


@pytest.mark.parametrize("flags", [[], ["-G"]])
def test_a_read_past_a_constant_table_fails_unless_waived(nvcc, architecture, records, flags):
    source = GPU_PROGRAMS / "constant_table.cu"
    record(records, [nvcc(f"-arch=sm_{architecture}", source)])
    variant, overrun = (mneme.Variant(source, flags=[*flags, f"-DTAPS={n}"]) for n in (4, 5))
    with mneme.Replayer(*instances(records)) as replayer:
        recorded, right = replayer.run(iterations=1), replayer.run(variant, iterations=1)
        wrong = replayer.run(overrun, iterations=1)
        waived = replayer.run(overrun, iterations=1, skip_checks=["poison"])
    assert (right.error, wrong.checks["poison"], waived.error) == ("", "failed", "")
    assert "a stray read" in wrong.error
    assert flags or right.const_mem_usage == recorded.const_mem_usage


@pytest.mark.parametrize("macro", ["-DTAPS=5", "-DTABLE_SIZE=16300"])
def test_poison_says_when_it_cannot_look_past_the_constants(nvcc, architecture, records, macro):
    """The recorded kernel itself reads past them, or they leave no room for a margin."""
    source = GPU_PROGRAMS / "constant_table.cu"
    record(records, [nvcc(f"-arch=sm_{architecture}", macro, source)])
    (result,) = replay_each(records, variant=mneme.Variant(source, flags=[macro]), iterations=1)
    assert result.error == ""
    assert result.checks["poison"] == "passed, but for reads past its constants"


def test_a_seeded_part_of_the_mutants_gets_the_true_verdicts(tmp_path):
    found = survey(GPU, tmp_path, mutants_each=2, rewrites_each=1, seed=2, processes=4)
    assert (found.wrong >= 20, found.right >= 10) == (True, True)
    assert (found.false_passes, found.false_failures) == ([], [])


@needs("triton")
def test_a_kernel_that_stores_through_a_tensor_map_is_scrambled_and_still_judged(
    records, architecture
):
    if architecture < 90:
        pytest.skip("tensor maps need Hopper")
    record(records, [sys.executable, GPU_PROGRAMS / "frameworks.py", "triton_descriptors"])
    (shift,) = (each for each in instances(records) if each.kernel.name == "shift")
    with mneme.Replayer(shift) as replayer:
        result = replayer.run(None, mneme.Config(grid=shift.grid), iterations=1)
    assert (result.error, result.poisoned_bytes >= 256 * 64 * 4) == ("", True)
    assert not footprint_of(shift).is_traced


LOADS_BOXES = """import torch, triton, triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor
@triton.jit
def boxes(source, y):
    box = source.load([16 + tl.program_id(0) * 32, 48])
    at = tl.program_id(0) * 1024 + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(y + at, box + 1)
x, y = torch.rand(100, 64).half().cuda(), torch.zeros(3072).half().cuda()
boxes[(3,)](TensorDescriptor.from_tensor(x, [32, 32]), y)
"""


@needs("torch")
@needs("triton")
def test_loads_through_a_tensor_map_are_traced_up_to_its_edges(records, architecture, tmp_path):
    if architecture < 90 or not sees_tensor_maps():
        pytest.skip("it needs Hopper, and a Sanitizer API that reports such loads")
    (script := tmp_path / "boxes.py").write_text(LOADS_BOXES)
    record(records, [sys.executable, script], "-k", "^boxes$")
    (boxes,) = instances(records)
    with mneme.Replayer(boxes) as replayer:
        assert replayer.run(None, mneme.Config(grid=boxes.grid), iterations=1).error == ""
    footprint = footprint_of(boxes)
    assert (footprint.is_traced, footprint.read.size) == (True, (100 - 16) * (64 - 48) * 2)
