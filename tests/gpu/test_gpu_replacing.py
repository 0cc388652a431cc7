"""`mneme run` and the gate over many kernels, on a GPU."""

import json
import re
import sys
from pathlib import Path

import pytest

import mneme
from condition_suite import ConditionSuite, SwitchSuite
from mneme.replacement.store import checksum_of
from replacement_suite import GateSuite, ReplacementSuite, Replacing, printed, run_with
from rule_suite import PROGRAMS
from support import GPU_PROGRAMS, ROOT, by_name, instances, needs, record, run, run_mneme, tool
from variant_suite import OnGpu

LAYER_NORM = ROOT / "tests" / "gpu" / "programs" / "layer_norm"


#: It has a managed variable, clusters, and more shared memory than a kernel gets unasked.
DEMANDING = """#include <cstdio>
__managed__ int bias;
__global__ void mirror(int *y, int *witness) {
  extern __shared__ int row[];
  row[threadIdx.x * 100] = y[blockIdx.x * blockDim.x + threadIdx.x] + bias;
  __syncthreads();
  y[blockIdx.x * blockDim.x + threadIdx.x] = row[(255 - threadIdx.x) * 100] + threadIdx.x;
  if (EDIT && blockIdx.x + threadIdx.x == 0) ++*witness;
}
int main() {
  int *y, *witness, result[2];
  cudaMalloc(&y, 4096), cudaMalloc(&witness, 4), cudaMemset(y, 1, 4096), cudaMemset(witness, 0, 4);
  cudaFuncSetAttribute(mirror, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10);
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  for (unsigned blocks : {2, 2, 4}) {
    cluster.val.clusterDim = {blocks, 1, 1};
    const cudaLaunchConfig_t config{4, 256, 100 << 10, nullptr, &cluster, 1};
    bias += 7;
    cudaLaunchKernelEx(&config, mirror, y, witness);
    cudaDeviceSynchronize();
  }
  cudaMemcpy(result, y, 4, cudaMemcpyDefault);
  cudaMemcpy(result + 1, witness, 4, cudaMemcpyDefault);
  std::printf("first %d\\nwitnessed %d\\n", result[0], result[1]);
  return cudaGetLastError();
}
"""


#: The program's kernel serves any address. Triton compiles the other for the recorded alignment.
SHIFT = """import torch, triton, triton.language as tl
@triton.jit(do_not_specialize=["x"])
def shift(x, y):
    tl.store(y + tl.arange(0, 1024), tl.load(x + tl.arange(0, 1024)) + 1)
@triton.jit
def aligned(x, y):
    tl.store(y + tl.arange(0, 1024), 1 + tl.load(x + tl.arange(0, 1024)))
if __name__ == "__main__":
    x, y = torch.arange(2048.0).cuda(), torch.empty(1024, device="cuda")
    for start in (0, 64, 1):
        shift[(1,)](x[start:], y)
        print(y.cpu().sum())
"""


class TestOnGpu(OnGpu, ReplacementSuite):
    def test_managed_globals_clusters_and_much_shared_memory(self, architecture, records, tmp_path):
        if architecture < 90:
            pytest.skip("it needs clusters")
        (source := tmp_path / "demanding.cu").write_text(DEMANDING)
        run(tool("nvcc"), f"-arch=sm_{architecture}", "-lineinfo", "-DEDIT=0", source, "-o", "app")
        record(records, ["./app"])
        fast = self.save(instances(records)[0], mneme.Variant(source, defines={"EDIT": 1}))
        assert "clusters of 2" in self.expect(fast, "./app", "", 2, check=2)
        alone = """__managed__ int bias;
        __global__ void alone(int *y, int *witness) {
          const int other = y[threadIdx.x ^ 255];
          __syncthreads();
          y[threadIdx.x] = other + bias + threadIdx.x % 256;
          if (threadIdx.x == 0) ++*witness;
        }"""
        variant, config = mneme.Variant("a.cu", source=alone), mneme.Config(grid=1, block=1024)
        self.expect(self.save(instances(records)[0], variant, config), "./app", "", 2)

    def test_a_specialised_kernel_steps_aside_when_its_argument_changes(
        self, program, recorded, tmp_path
    ):
        # The record is of a run in which `a` and `n` never change.
        fast = self.save(recorded("threads"), self.edit(), mneme.Config(specialize=True))
        said = self.expect(fast, program, "loop", 60)
        assert "left 20 launches alone: it was verified only where a is 2" in said

    def test_the_recorded_code_gets_another_launch(self, program, recorded):
        fast = self.save(recorded("loop"), None, mneme.Config(grid=16, block=64))
        said = self.expect(fast, program, "loop", 0, check=2)
        assert "replaced 100 of 100" in said
        assert "checked 2 launches: all match" in said

    @pytest.mark.parametrize("form", ["ptx", "cubin"])
    def test_compiled_code_is_a_replacement(self, program, recorded, architecture, tmp_path, form):
        options = f"-{form}", f"-arch=sm_{architecture}", "-DEDIT=1", "-x", "cu"
        run(tool("nvcc"), *options, PROGRAMS / "replaced_kernels.cuh", "-o", f"edit.{form}")
        self.expect(self.save(recorded("globals"), f"edit.{form}"), program, "globals", 100)

    @pytest.mark.parametrize("option", ["-rdc=true", "-G"])
    def test_addresses_in_instructions_lead_to_the_programs_globals(
        self, program, build, recorded, option
    ):
        fast = self.save(recorded("globals"), build("replaced.cu", "-DEDIT=1", option))
        self.expect(fast, program, "globals", 100)

    def test_a_fault_of_the_replacement_is_found_by_a_check(self, program, recorded):
        body = "if (i < n) y[step != 5 ? i : 1L << 40] += a * x[i];"
        variant = self.rewritten(
            "int n, float a, const float *x, float *y, int step, int *witness", body
        )
        said = run_with(
            self.save(recorded("loop"), variant), program, "loop", check=8, status=None
        ).stderr
        assert re.search(
            "launch 5: the kernel faulted .*, and the original kernel does not", said
        ), said


class TestSwitchesOnGpu(OnGpu, SwitchSuite):
    pass


class TestConditionsOnGpu(OnGpu, ConditionSuite):
    def test_the_padding_after_a_narrow_member_is_free(self, program, recorded):
        source = """#include "assuming_kernels.cuh"
KERNEL other(const float *x, float *y, int *witness) {
  y[THREAD] += x[THREAD]; testify(THREAD, witness); }"""
        variant = Replacing.edit(self, source=source, kernel="other")
        said = self.expect(self.save(recorded("narrow"), variant), program, "narrow", 6)
        assert "left 4 launches alone: it was verified only where weight" in said

    def test_a_graphs_node_with_sizes_in_a_global_runs_the_original(self, program, recorded):
        fast = self.save(recorded("global data"), self.edit())
        assert "while its CUDA graph runs" in self.expect(fast, program, "global graph", 0)


class TestGateOnGpu(OnGpu, GateSuite):
    pass


class TestEveryKindOfLaunch(OnGpu, Replacing):
    @pytest.fixture
    def program(self, nvcc, architecture):
        return nvcc(f"-arch=sm_{architecture}", "-lineinfo", "replaced_launches.cu", "-lcuda")

    @pytest.fixture
    def both(self, program, once):
        """That of `axpy` has other parameters and another shape, and is only for n = 1000."""

        def make(directory):
            record(directory / "records", [program, "plain"])
            found = by_name(directory / "records")
            variant = self.rewritten(
                "int *witness, float *y, const float *x, double a, long n, int step",
                "if (i < n && step >= 0) y[i] += (float)a * x[i];",
                args="witness,y,x,a,1000,step",
            )
            self.save(found["axpy"], variant, mneme.Config(grid=8, block=128), directory / "axpy")
            self.save(found["weigh"], self.edit(), directory=directory / "weigh")

        directory = once((program, "both"), make)
        return "--use", directory / "axpy", "--use", directory / "weigh"

    @pytest.mark.parametrize(
        ("case", "witnessed", "said"),
        [
            ("capture", 10, "replaced 10 of 15"),
            ("nodes", 4, "replaced 4 of 6"),
            ("child", 3, "replaced 3 of 4"),
            ("update", 3, "replaced 3 of 4"),
            ("pool", 2, "replaced 2 of 2"),
            ("constants", 3, "replaced 3 of 3"),
            ("copying", 0, "left 2 launches alone: the replacement has __constant__ variables"),
            ("calling", 3, "replaced 3 of 4"),
            ("reset", 2, "replaced 2 of 2"),
        ],
    )
    def test_it_is_replaced_and_checked(self, program, both, case, witnessed, said):
        expected = printed(run(program, case)) | {"witnessed": witnessed}
        for flags in ((), ("--check", 2)):
            done = run_mneme("run", *both, *flags, "--", program, case)
            assert (printed(done), said in done.stderr) == (expected, True), done.stderr
        is_checked = case not in ("pool", "copying")
        assert ("checked 2 launches: all match" in done.stderr) == is_checked, done.stderr

    @pytest.mark.parametrize(
        ("case", "witnessed", "reason"),
        [
            ("overlapping", 2, "it is a graph's node that may overlap its producer"),
            ("device", 0, "the device can launch or change its CUDA graph"),
            ("conditional", 0, "it is in the body of a CUDA graph's conditional node"),
            ("context", 0, "it is a graph's node in another context"),
        ],
    )
    def test_some_nodes_keep_the_original(self, program, both, case, witnessed, reason):
        said = self.expect(both[1], program, case, witnessed)
        assert f"left 2 launches alone: {reason}" in said

    def test_a_cooperative_grid_must_fit(self, program, records, tmp_path):
        record(records, [program, "cooperative"])
        fast = self.save(instances(records)[0], self.edit())
        self.expect(fast, program, "cooperative", 1)
        # This is how one that was verified on a much larger GPU would look.
        content = json.loads((path := tmp_path / fast / "replacement.json").read_text())
        content["Cases"][0]["Launch"]["Grid"] = [100_000, 1, 1]
        path.write_text(json.dumps(content | {"Checksum": checksum_of(content)}))
        assert "grid may not fit on this GPU" in self.expect(fast, program, "cooperative", 0)

    def test_one_with_a_counter_of_its_own_stays_in_one_stream(self, program, both):
        source = """#include "replaced_kernels.cuh"
__device__ unsigned ticket;
KERNEL other(int n, float a, const float *x, float *y, int, int *witness) {
  if (THREAD < n) y[THREAD] += a * x[THREAD];
  if (threadIdx.x == 0 && atomicInc(&ticket, gridDim.x - 1) == 0) ++*witness;
}"""
        instance = by_name(both[1].with_name("records"))["axpy"]
        fast = self.save(instance, self.edit(source=source, kernel="other"))
        assert "so it runs in only one stream" in self.expect(fast, program, "calling", 1)
        assert "so it does not run in a CUDA graph" in self.expect(fast, program, "pool", 0)


@needs("torch")
@needs("triton")
class TestInPyTorch(OnGpu, Replacing):
    def test_triton_replaces_an_aten_kernel_eagerly_and_in_a_graph(self, records):
        record(
            records,
            [sys.executable, LAYER_NORM / "model.py"],
            env={"MNEME_RR_KERNELS": "layer_norm"},
        )
        variant = mneme.Variant(f"{LAYER_NORM}/layer_norm.py:with_triton", defines={"BLOCK": 4096})
        with mneme.Replayer(instances(records)[0], rtol=0.02, atol=1e-4) as replayer:
            assert replayer.run(variant, iterations=1, save="fast").error == ""
        done = run_with("fast", sys.executable, LAYER_NORM / "timed.py", check=4)
        assert re.search(r"replaced ([\d,]{5}) of \1 launches", done.stderr), done.stderr
        assert "checked 4 launches: all match" in done.stderr

    def test_a_triton_kernel_needs_its_alignment(self, records):
        Path("shift.py").write_text(SHIFT)
        record(records, [sys.executable, "shift.py"], "-k", "^shift$")
        with mneme.Replayer(instances(records)[0]) as replayer:
            assert replayer.run("shift.py:aligned", iterations=1, save="fast").error == ""
        done = run_with("fast", sys.executable, "shift.py")
        assert done.stdout == run(sys.executable, "shift.py").stdout
        assert "replaced 2 of 3 launches" in done.stderr
        condition = "x is not null and is aligned to 16 bytes"
        assert f"left 1 launch alone: it was verified only where {condition}" in done.stderr

    def test_a_triton_kernel_replaces_its_own(self, records, tmp_path):
        script = GPU_PROGRAMS / "triton_kernels.py"
        cache = {"MNEME_RR_KERNELS": "^(scale|product)$", "TRITON_CACHE_DIR": str(tmp_path / "one")}
        record(records, [sys.executable, script], env=cache)
        with mneme.Replayer(by_name(records)["scale"]) as replayer:
            variant = mneme.Variant(f"{script}:scale", defines={"block": 2048, "num_warps": 8})
            assert replayer.run(variant, iterations=1, save="scale").error == ""
        deeper = mneme.Variant(f"{script}:product", defines={"num_stages": 5})
        with mneme.Replayer(by_name(records)["product"], rtol=1e-3, atol=1e-2) as replayer:
            assert replayer.run(deeper, iterations=1, save="product").error == ""
        options = "--use", "scale", "--use", "product", "--check", 1
        other_cache = {"TRITON_CACHE_DIR": str(tmp_path / "two")}
        said = run_mneme("run", *options, "--", sys.executable, script, env=other_cache).stderr
        assert said.count("replaced 1 of 1 launch") == said.count("checked 1 launch: all") == 2, (
            said
        )
