"""Other signatures, the program's own build, and searches of a launch, on a GPU."""

import json

import pytest

import lambda_project
import mneme
from edit_suite import QUICK, EditSuite
from support import instances, needs, record, run, run_mneme, tool
from variant_suite import RIGHT, OnGpu, relax, trials_in

#: Each kernel leaves twice its input.
SHAPES = """
__global__ void alongZ(const float *x, float *y, int n) {
  if (int i = blockIdx.x * blockDim.z + threadIdx.z; i < n) y[i] += 2 * x[i];
}
__global__ void __launch_bounds__(256) byRows(const float *x, float *y, int rows, int width) {
  for (int i = threadIdx.x; blockIdx.x < rows && i < width; i += blockDim.x)
    y[blockIdx.x * width + i] += 2 * x[blockIdx.x * width + i];
}
__global__ void strided(const float *x, float *y, int rows, int width) {
  for (int row = blockIdx.x; row < rows; row += gridDim.x)
    for (int i = threadIdx.x; i < width; i += blockDim.x)
      y[row * width + i] += 2 * x[row * width + i];
}
__global__ void divide(const float *x, float *y) { y[threadIdx.x] = sinf(1000 / x[threadIdx.x]); }
__global__ void fill(float *x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 1 + threadIdx.x; }
int main() {
  float *x, *y;
  cudaMalloc(&x, 4 << 20), cudaMalloc(&y, 4 << 20), cudaMemset(y, 0, 4 << 20);
  fill<<<4096, 256>>>(x);
  alongZ<<<1 << 17, dim3(1, 1, 8)>>>(x, y, 1 << 20);
  byRows<<<1024, 64>>>(x, y, 1024, 1024);
  strided<<<4, 256>>>(x, y, 1024, 1024);
  divide<<<1, 256>>>(x, y);
  return cudaDeviceSynchronize();
}
"""


@pytest.fixture(scope="module")
def variant_program(nvcc, architecture):
    return nvcc(f"-arch=sm_{architecture}", "-lineinfo", "variants.cu")


@needs("cupy")
class TestOnGpu(OnGpu, EditSuite):
    def test_a_kernel_gets_the_block_that_it_requires(self, replayer, saved, architecture):
        source = saved(relax(RIGHT))
        ptx = source.with_suffix(".ptx")
        run(tool("nvcc"), "-ptx", f"-arch=sm_{architecture}", source, "-o", ptx)
        ptx.write_text(ptx.read_text().replace(")\n{", ")\n.reqntid 512, 1, 1\n{", 1))
        result = replayer.run(ptx, mneme.Config(grid="cdiv(n, blockDim.x)"), **QUICK)
        assert (result.error, result.shape[:2]) == ("", ((79, 1, 1), (512, 1, 1)))
        refused = replayer.run(ptx, mneme.Config(block=256))
        assert "requires the block 512, and not 256" in refused.error

    def test_a_fault_in_a_function_is_one(self, replayer):
        body = "cupy.RawKernel(CODE, 'k')((1,), (1,), ())"
        code = 'extern "C" __global__ void k() { *(volatile int *)8 = 1; }'
        variant = self.function(f"import cupy; {body.replace('CODE', repr(code))}")
        assert "faulted: CUDA_ERROR_ILLEGAL_ADDRESS" in replayer.run(variant).error
        assert replayer.run(self.function("y[:n] = 2 * x[:n] + 1"), **QUICK).verified

    @pytest.mark.parametrize("driver", ["stopwatch.driver_version()", 12040])
    def test_a_functions_work_on_another_stream_is_awaited_and_timed(self, replayer, driver):
        code = """extern "C" __global__ void k(const float *x, float *y) {
          unsigned long long start, now;
          asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
          do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now)); while (now - start < 3000000);
          int i = blockIdx.x * blockDim.x + threadIdx.x; y[i] = 2 * x[i] + 1; }"""
        body = f"""import cupy
    from mneme.devices.cuda import stopwatch
    stopwatch.driver_version = lambda version={driver}: version
    with cupy.cuda.Stream(non_blocking=True):
        cupy.RawKernel({code!r}, "k")((40,), (1000,), (x, y))"""
        result = replayer.run(self.function(body), iterations=3, skip_checks="races")
        assert result.verified
        assert min(result.exec_time) >= 3_000_000


@pytest.fixture(scope="module")
def project(tmp_path_factory, architecture):
    root = tmp_path_factory.mktemp("lambdas")
    lambda_project.write_project(root)
    record(root / "records", [lambda_project.build_project(root, architecture)])
    return root


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_an_edited_lambda_is_matched_by_the_names_of_its_captures(
    project, architecture, is_rebuilt
):
    def judge(body):
        path = lambda_project.edit_lambda(project, body)
        path = lambda_project.build_project(project, architecture) if is_rebuilt else path
        return replayer.run(path, **QUICK)

    with mneme.Replayer(instances(project / "records")[0]) as replayer:
        right, wrong = judge(lambda_project.RIGHT), judge(lambda_project.WRONG)
        other = judge(lambda_project.BODY.replace("b[i]", "d[i]"))
    assert right.error == ""
    assert "captures are matched by name; their order is now times, b, c, a" in right.notes[-1]
    assert (wrong.status, other.status) == ("failed_verification", "invalid_config")
    assert "the record has no value for d" in other.error


def test_an_edit_of_a_called_function_is_not_said_to_be_the_recorded_code(project):
    lambda_project.edit_lambda(project, lambda_project.BODY)
    path, original = project / "src/twice.cu", lambda_project.FILES["src/twice.cu"]
    found = []
    with mneme.Replayer(instances(project / "records")[0]) as replayer:
        for body in ("3 * x", "4 * x / 2", "2 * x"):
            path.write_text(original.replace("2 * x", body))
            result = replayer.run(path, **QUICK)
            found.append((result.verified, "machine code is the same" in " ".join(result.notes)))
    assert found == [(False, False), (True, False), (True, True)]


@pytest.fixture(scope="module")
def shapes(tmp_path_factory, architecture):
    root = tmp_path_factory.mktemp("shapes")
    (root / "shapes.cu").write_text(SHAPES)
    flags = f"-arch=sm_{architecture}", "-lineinfo", "--use_fast_math"
    run(tool("nvcc"), *flags, "shapes.cu", "-o", "shapes", cwd=root)
    record(root / "records", [root / "shapes"])
    return root


def tune(shapes, kernel, results, *flags):
    flags = "-k", kernel, "--max-time", "0.01", "--skip-check", "sanitize", *flags
    done = run_mneme("tune", "-rdb", shapes / "records", "--results-dir", results, *flags)
    return json.loads(done.stdout)


def test_an_unedited_source_needs_the_programs_options(shapes):
    command = "replay", "-rdb", shapes / "records", "-k", "divide", "--variant"
    done = run_mneme(*command, shapes / "shapes.cu", status=1)
    assert "the source is as it was recorded, so the compiler's options" in done.stdout
    run_mneme(*command, shapes / "shapes.cu", "--compiler-flag=--use_fast_math")
    run_mneme(*command, shapes / "shapes", "--max-registers", "24", "--specialize")


def test_a_search_learns_that_z_continues_x(shapes, tmp_path):
    summary = tune(shapes, "alongZ", tmp_path, "--vary", "block", "--block-sizes", "1x1x4,1x1x64")
    assert summary["statuses"] == {"verified": 3}
    grids = {each["params"]["block"]: each["config"]["grid"] for each in trials_in(tmp_path)}
    assert grids["1x1x64"] == {"x": 1 << 14, "y": 1, "z": 1}


def test_a_block_for_each_row_keeps_its_grid_and_refused_launches_are_no_trials(shapes, tmp_path):
    summary = tune(
        shapes, "byRows", tmp_path, "--vary", "block", "--trials", "6", "--sampler", "grid"
    )
    assert summary["statuses"] == {"verified": 6}
    assert {each["config"]["grid"]["x"] for each in trials_in(tmp_path)} == {1024}


def test_the_grid_is_searched_in_the_kernels_own_terms(shapes, tmp_path):
    tune(shapes, "strided", tmp_path, "--vary", "grid")
    trials = {each["params"]["grid"]: each for each in trials_in(tmp_path)}
    assert [trials[label]["config"]["grid"]["x"] for label in ("*1", "rows", "/2")] == [4, 1024, 2]
    assert {each["status"] for each in trials.values()} == {"verified"}
