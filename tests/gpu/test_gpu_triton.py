"""Triton kernels and PyTorch functions as variants."""

import json
import re
import shutil
import sys

import pytest

import mneme
from edit_suite import QUICK
from support import GPU_PROGRAMS, by_name, instances, needs, record, run_mneme

pytestmark = [needs("torch"), needs("triton")]

SCRIPT = GPU_PROGRAMS / "triton_kernels.py"
LAYER_NORM_MODEL = GPU_PROGRAMS / "layer_norm"
LAYER_NORM = """#include <cuda_bf16.h>
using Half = __nv_bfloat16;
__device__ float sum(float value) {
  for (int lanes = 16; lanes; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  return value;
}
__global__ void normalise(Half *y, const Half *x, const Half *weight, const Half *bias,
                          long n, float eps) {
  const long row = (blockIdx.x * (long)blockDim.y + threadIdx.y) * n;
  float mean = 0, variance = 0;
  for (int i = threadIdx.x; i < n; i += 32) mean += float(x[row + i]);
  mean = sum(mean) / n;
  for (int i = threadIdx.x; i < n; i += 32)
    variance += (float(x[row + i]) - mean) * (float(x[row + i]) - mean);
  const float scale = rsqrtf(sum(variance) / n + eps);
  for (int i = threadIdx.x; i < n; i += 32)
    y[row + i] = (float(x[row + i]) - mean) * scale * float(weight[i]) + float(bias[i]);
}"""


def edited(path, name, old="", new="", **options):
    text = path.read_text()
    assert old in text
    return mneme.Variant(f"{path}:{name}", source=text.replace(old, new), **options)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    root = tmp_path_factory.mktemp("triton")
    environment = {"MNEME_RR_KERNELS": "^(scale|product)$", "TRITON_CACHE_DIR": str(root / "cache")}
    record(root / "records", [sys.executable, SCRIPT], env=environment)
    shutil.rmtree(root / "cache")
    return by_name(root / "records")


def test_the_ptx_in_tritons_cubin_takes_limits_and_constants(recorded):
    with mneme.Replayer(recorded["product"]) as replayer:
        plain = replayer.run(**QUICK)
        limit = plain.reg_usage - 4
        limited = replayer.run(None, mneme.Config(max_registers=limit, specialize=True), **QUICK)
    assert limited.verified, limited.error
    assert limited.reg_usage <= limit


def test_an_edit_keeps_the_recorded_constants_and_gets_its_launch_from_triton(recorded):
    with mneme.Replayer(recorded["scale"]) as replayer:
        same, wider, wrong, unmasked, typo = (
            replayer.run(variant, **QUICK)
            for variant in (
                f"{SCRIPT}:scale",
                edited(SCRIPT, "scale", defines={"block": 2048, "num_warps": 8}),
                edited(SCRIPT, "scale", "values + shift", "values - shift"),
                edited(SCRIPT, "scale", "1), at < n)", "1))"),
                edited(SCRIPT, "scale", "* factor", "* factr"),
            )
        )
    assert (same.error, wider.error) == ("", "")
    assert same.shape[:2] == (recorded["scale"].grid, recorded["scale"].block)
    assert wider.shape[:2] == ((512, 1, 1), (256, 1, 1))
    assert (wrong.status, unmasked.status) == ("failed_verification",) * 2
    assert (typo.status, "factr" in typo.compile_log) == ("compile_error", True)


def test_clusters_scratch_memory_and_a_cubin_get_what_triton_asks_for(
    recorded, architecture, tmp_path, monkeypatch
):
    if architecture < 90:
        pytest.skip("it needs clusters and tensor descriptors")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    load = "tl.load(a + rows[:, None] * k + inner[None, :])"
    described = (
        "tl.make_tensor_descriptor(a, [m, k], [k, 1], [tile_m, tile_k])"
        ".load([tl.program_id(0) // across * tile_m, start])"
    )
    with mneme.Replayer(recorded["product"], rtol=1e-3, atol=1e-2) as replayer:
        deeper = replayer.run(edited(SCRIPT, "product", defines={"num_stages": 5}), **QUICK)
        cubin = replayer.run(next(tmp_path.glob("*/product.cubin")), **QUICK)
        defines = {"num_ctas": 2, "tile_m": 128, "tile_n": 128}
        clustered = replayer.run(edited(SCRIPT, "product", defines=defines), **QUICK)
        with_scratch = replayer.run(edited(SCRIPT, "product", load, described), **QUICK)
    assert [each.error for each in (deeper, cubin, clustered, with_scratch)] == [""] * 4
    assert cubin.shape.shared_mem == deeper.shape.shared_mem > recorded["product"].shared_mem
    assert clustered.shape.grid == (128, 1, 1)


def test_a_search_of_tiles_passes_over_those_that_do_not_fit(recorded, tmp_path):
    done = run_mneme(
        *("tune", "-rdb", recorded["product"].kernel.path, "--variant", f"{SCRIPT}:product"),
        *("--param", "tile_m=64,128", "--param", "num_stages=3,40", "-Dtile_n=128"),
        *("--rtol", "1e-3", "--atol", "1e-2", "--results-dir", tmp_path),
    )
    summary = json.loads(done.stdout)
    assert (summary["statuses"], summary["skipped"]) == ({"verified": 2}, 2)
    assert summary["best"]["result"]["checks"]["races"].startswith("passed")


def test_a_kernel_that_torch_compile_saved_is_edited(records, tmp_path):
    environment = {
        "MNEME_RR_KERNELS": "triton_poi",
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "saved"),
    }
    record(records, [sys.executable, SCRIPT, "compile"], env=environment)
    instance = instances(records)[0]
    name = instance.kernel.name
    files = [path for path in tmp_path.glob("saved/*/*.py") if f"def {name}(" in path.read_text()]
    assert len(files) == 2  # The kernel's own, and the one that has it in a string.
    with mneme.Replayer(instance) as replayer:
        for path in files:
            right = replayer.run(edited(path, name, defines={"XBLOCK": 2048}), **QUICK)
            assert (right.error, right.shape.grid) == ("", (512, 1, 1))
            wrong = replayer.run(edited(path, name, "3.0", "3.5"), **QUICK)
            assert wrong.status == "failed_verification"


def test_atens_layer_norm_is_replaced_by_cuda_by_triton_and_by_a_function(records):
    record(
        records,
        [sys.executable, LAYER_NORM_MODEL / "model.py"],
        env={"MNEME_RR_KERNELS": "layer_norm"},
    )
    (instance,), python = instances(records), LAYER_NORM_MODEL / "layer_norm.py"
    rules = {"rtol": 1.6e-2, "atol": 1e-4}
    with mneme.Replayer(instance, **rules) as replayer:
        for name, options in (("with_torch", {}), ("with_triton", {"defines": {"BLOCK": 4096}})):
            assert replayer.run(edited(python, name, **options), **QUICK).error == ""
            wrong = replayer.run(edited(python, name, "+ eps", "+ 0.02", **options), **QUICK)
            assert wrong.status == "failed_verification"
    flags = (
        "--variant",
        f"{python}:with_triton",
        "-DBLOCK=4096",
        "--rtol",
        "1.6e-2",
        "--atol",
        "1e-4",
    )
    verdict = run_mneme("replay", "-rdb", instance.kernel.path, "-it", "20", *flags).stdout
    assert len(verdict.replace(str(records.parent), "")) < 4096, verdict
    with mneme.Replayer(instance, ignore=["arg5", "arg6"], **rules) as replayer:
        statuses = [
            replayer.run(
                mneme.Variant("a.cu", source=source, args="arg7,arg2,arg3,arg4,arg0,arg1"),
                mneme.Config(grid="gridDim.x / 4", block=(32, 4)),
            ).status
            for source in (LAYER_NORM, re.sub(r"\+ eps", "+ 0.02f", LAYER_NORM))
        ]
    assert statuses == ["verified", "failed_verification"]
