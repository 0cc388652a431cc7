"""Launchers, tensor maps and a library's GEMM, on a GPU."""

import ctypes
import json
import sys

import numpy as np
import pytest

import mneme
from launcher_suite import PASSES, RIGHT, GivingSuite, LauncherSuite
from mneme.arguments.tensor_maps import decode_map
from replacement_suite import printed, run_with
from support import ROOT, by_name, instances, needs, record, run, run_mneme, tool
from variant_suite import OnGpu

EXAMPLE = ROOT / "examples" / "launchers"
IN_DEFAULT_STREAM = f"""stream = nullptr; int *t = KEEP(n); cudaMemset(t, 0, 4 * n); {PASSES}
cudaDeviceSynchronize(); cudaFree(t);"""


@pytest.fixture
def hopper(architecture):
    if architecture < 90:
        pytest.skip("it needs tensor maps")


class TestOnGpu(OnGpu, LauncherSuite):
    @staticmethod
    def compiler():
        return tool("nvcc"), "-std=c++20", "-arch=native"

    def compile_library(self, source, *flags):
        run(*self.compiler(), "-Xcompiler=-fPIC", source, *flags)

    @pytest.mark.parametrize("body", [RIGHT, IN_DEFAULT_STREAM], ids=["own", "default"])
    def test_it_runs_in_the_launchs_stream_and_in_graphs(self, program, recorded, body):
        fast = self.save(recorded("loop"), self.launcher(body))
        self.expect(fast, program, "stream", 10, check=2)
        self.expect(fast, program, "graph", 10)
        assert "graph" in self.expect(fast, program, "branches", 0).partition("alone")[2]

    def test_a_kernel_with_scratch_runs_in_graphs(self, program, recorded):
        fast = self.save(recorded("loop"), GivingSuite.with_scratch(self, "+=", "zeros(4 * n)"))
        self.expect(fast, program, "graph", 10)

    def test_its_time_on_the_host_is_told_apart(self, recorded):
        result = self.judge(recorded("loop"), self.launcher(f"{RIGHT} usleep(300);"))
        assert result.host_time > 300_000

    def test_a_write_past_its_workspace_is_refused(self, recorded):
        for body in (
            RIGHT.replace("TAKE(n)", "TAKE(n - 1)"),
            f"static int *t = KEEP(n - 1); {PASSES}",
        ):
            result = self.judge(recorded("loop"), self.launcher(body))
            assert "past the end of its workspace of 16,380 bytes" in result.error

    def test_a_workspace_that_grows_is_fine(self, program, recorded):
        body = f"static int *t, most; if (n > most) cudaFree(t), t = KEEP(most = n); {PASSES}"
        self.expect(self.save(recorded("loop"), self.launcher(body)), program, "growing", 10)

    def test_a_race_in_its_second_kernel_is_refused(self, recorded):
        kernel = """KERNEL touch(int *y, int n) {
          __shared__ int row[128]; row[threadIdx.x] = 0;
          if (((volatile int *)row)[127 - threadIdx.x] == 12345) y[0] = 1; }"""
        result = self.judge(
            recorded("loop"), self.launcher(f"{RIGHT} LAUNCH(touch, n, y, n);", kernel)
        )
        assert "that is in the kernel touch" in result.error

    def test_work_in_a_stream_that_nothing_waits_for_is_refused(self, recorded):
        body = f"""static cudaStream_t own;
        if (!own) cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking);
        cudaStreamSynchronize(stream); stream = own; {RIGHT}"""
        assert self.judge(recorded("loop"), self.launcher(body)).checks["races"] == "failed"

    def test_a_launch_that_fails_is_named(self, recorded):
        body = "twice<<<1, 2048>>>(x, y, n);"
        assert (
            "the launcher got cudaError" in self.judge(recorded("loop"), self.launcher(body)).error
        )

    def test_its_own_copy_of_a_global_is_the_likely_cause(self, recorded):
        kernel = """DEVICE int gain = 2; KERNEL scale(const int *x, int *y, int n) {
          if (THREAD < n) y[THREAD] = gain * x[THREAD]; }"""
        variant = self.launcher("LAUNCH(scale, n, x, y, n);", kernel)
        assert "have their own gain" in self.judge(recorded("global"), variant).error


class TestGivingOnGpu(OnGpu, GivingSuite):
    pass


@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize(
    ("kernel", "launcher", "right", "wrong"),
    [
        ("total", "two_passes.cu:twoPasses", "out, BLOCKS)", "out, BLOCKS - 1)"),
        ("sgemm", "with_cublas.cu:withCublas", "n, m, k, &one", "n, m, k - 1, &one"),
        ("transpose", "with_maps.cu:withMaps", '"r"(row), "r"(column)', '"r"(column), "r"(row)'),
    ],
)
def test_each_example_replaces_its_kernel_and_a_wrong_edit_does_not(
    nvcc, records, tmp_path, kernel, launcher, right, wrong
):
    app = nvcc("-O3", "-arch=native", "-lineinfo", EXAMPLE / "app.cu")
    record(records, [app, kernel], "-mr", "1")
    text = (EXAMPLE / launcher.partition(":")[0]).read_text()
    assert right in text
    with mneme.Replayer(instances(records)[0], rounding=kernel == "sgemm") as replayer:
        edited = mneme.Variant(launcher, source=text.replace(right, wrong))
        assert replayer.run(edited, iterations=1).status == "failed_verification"
        assert replayer.run(EXAMPLE / launcher, iterations=1, save=tmp_path / "fast").error == ""
    done = run_with(tmp_path / "fast", app, kernel, check=1, cwd=tmp_path)
    assert "replaced 500 of 500" in done.stderr
    assert printed(done)["result"] == pytest.approx(printed(run(app, kernel))["result"], 1e-3)


@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize(
    ("name", "dtype", "dims", "strides", "box", "swizzle"),
    [
        ("FLOAT32", "f32", (1000,), (), (64,), 0),
        ("BFLOAT16", "bf16", (4096, 300), (8192,), (64, 128), 128),
        ("FLOAT16", "f16", (64, 30, 7), (128, 1 << 14), (32, 8, 2), 64),
        ("UINT8", "u8", (32, 3, 4, 5, 6), (32, 96, 1024, 8192), (32, 2, 3, 4, 5), 32),
        ("FLOAT64", "f64", (16, 2), (1 << 37,), (2, 2), 0),
        ("INT32", "i32", (16, 2), (64,), (4, 2), 0),
        ("INT64", "i64", (16, 2), (128,), (4, 2), 0),
        ("TFLOAT32", "f32", (16, 2), (64,), (4, 2), 0),
    ],
)
def test_a_map_is_decoded_as_the_driver_encodes_it(name, dtype, dims, strides, box, swizzle):
    from mneme.devices.cuda.driver import call, cu

    call(cu.cuCtxSetCurrent, call(cu.cuDevicePrimaryCtxRetain, 0))
    base = int(call(cu.cuMemAlloc, 1 << 20))
    made = call(
        cu.cuTensorMapEncodeTiled,
        getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{name}"),
        len(dims),
        base,
        *([cu.cuuint64_t(each) for each in own] for own in (dims, strides or (0,))),
        *([cu.cuuint32_t(each) for each in own] for own in (box, [1] * len(dims))),
        cu.CUtensorMapInterleave(0),
        cu.CUtensorMapSwizzle((0, 32, 64, 128).index(swizzle)),
        cu.CUtensorMapL2promotion(2),
        cu.CUtensorMapFloatOOBfill(0),
    )
    data = ctypes.string_at(made.getPtr(), 128)
    call(cu.cuMemFree, base)
    found = decode_map(data, 1 << 60, is_declared=False)
    assert found, data.hex(" ", 4)
    assert list(vars(found).values()) == [dtype, dims, strides, box, swizzle], data.hex(" ", 4)
    assert np.frombuffer(data, np.uint64)[0] == base


@pytest.mark.usefixtures("hopper")
def test_a_recorded_map_has_places_and_is_blamed_by_a_kernel_with_other_tiles(records, tmp_path):
    text = (EXAMPLE / "with_maps.cu").read_text()
    (source := tmp_path / "maps.cu").write_text(
        text
        + """int main() { float *in, *out; static float values[64 * 96];
        for (int i = 0; i < 64 * 96; ++i) values[i] = i;
        cudaMalloc(&in, sizeof values), cudaMalloc(&out, sizeof values);
        cudaMemcpy(in, values, sizeof values, cudaMemcpyDefault);
        return withMaps(in, out, 64, 96) + cudaDeviceSynchronize(); }"""
    )
    run(tool("nvcc"), "-arch=sm_90a", "-lineinfo", source, "-lcuda", "-o", tmp_path / "app")
    record(records, [tmp_path / "app"])
    shown = run_mneme("inspect", instances(records)[0].kernel.path, "--format", "table").stdout
    rows = [each.split() for each in shown.splitlines()]
    assert ["in.dims[0]", "long", "96"] in rows
    assert ["out.strides[0]", "long", "256"] in rows
    plain = """__global__ void plain(const float *a, float *b, int columns, int pitch) {
      for (int y = blockIdx.y * 32 + threadIdx.y; y < blockIdx.y * 32 + 32; y += 4) {
        const int x = blockIdx.x * 32 + threadIdx.x; b[x * pitch + y] = a[y * columns + x]; } }"""
    args = "in.base, out.base, in.dims[0], out.strides[0] / 4"
    with mneme.Replayer(instances(records)[0], timeout=3) as replayer:
        variant = mneme.Variant("plain.cu", source=plain, args=args)
        assert replayer.run(variant, iterations=1, save=tmp_path / "fast").error == ""
        wider = mneme.Variant("maps.cu", source=text.replace("Tile = 32", "Tile = 64"))
        error = replayer.run(wider).error
    assert "it gets the recorded tensor map in, which has a box of 32 x 32 f32" in error
    assert "replaced 1 of 1" in run_with(tmp_path / "fast", tmp_path / "app", cwd=tmp_path).stderr


@needs("torch")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_librarys_gemm_has_three_arrays_and_three_sizes(records, dtype):
    script = f"""import torch
x, w = (torch.randn(rows, 768).to(torch.{dtype}).cuda() for rows in (1024, 1536))
torch.nn.functional.linear(x, w).cpu()"""
    record(records, [sys.executable, "-c", script], "-k", "gemm|nvjet|cutlass")
    (instance,) = by_name(records).values()
    (shown,) = json.loads(run_mneme("inspect", instance.kernel.path, "--format", "json").stdout)[
        "instances"
    ]
    values = {each["name"]: each["value"] for each in shown["gemm"]}
    assert [values[each] for each in "MNK"] == [1024, 1536, 768]
    a, b, c = (instance.after(each).astype(np.float32) for each in "ABC")
    assert c[1] == pytest.approx(a[:768] @ b[768:1536], 0.02)


DOUBLING = """import sys, torch, triton, triton.language as tl
@triton.jit
def plain(x, y, witness, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))
@triton.jit
def counted(x, y, witness, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))
    tl.store(witness, 1, tl.program_id(0) == 0)
@triton.jit
def described(x, y, witness, BLOCK: tl.constexpr):
    tiles = tl.make_tensor_descriptor(x, [128, 32], [32, 1], [BLOCK // 32, 32])
    tile = tiles.load([tl.program_id(0) * (BLOCK // 32), 0]).reshape(BLOCK)
    tl.store(y + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 2 * tile)
    tl.store(witness, 1, tl.program_id(0) == 0)
if __name__ == "__main__":
    x, y = torch.arange(4096.0).cuda(), torch.zeros(4096).cuda()
    witness = torch.zeros(1, dtype=torch.int32).cuda()
    plain[(4,)](x, y, witness, BLOCK=1024, num_ctas=int(sys.argv[1]))
    print("sum", y.cpu().sum().item(), "\\nwitnessed", witness.item())
"""


@needs("torch")
@needs("triton")
@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize(
    ("old", "name", "new"), [(2, "counted", 1), (1, "counted", 2), (1, "described", 1)]
)
def test_a_triton_kernel_with_other_clusters_or_scratch_is_saved(records, tmp_path, old, name, new):
    (script := tmp_path / "doubling.py").write_text(DOUBLING)
    record(records, command := [sys.executable, script, old], "-k", "plain")
    variant = mneme.Variant(f"{script}:{name}", defines={"num_ctas": new, "BLOCK": 1024})
    with mneme.Replayer(instances(records)[0], ignore="witness") as replayer:
        assert replayer.run(variant, iterations=1, save=tmp_path / "fast").error == ""
    done = run_with(tmp_path / "fast", *command, cwd=tmp_path)
    assert printed(done) == {"sum": 4096 * 4095, "witnessed": 1}, done.stderr
