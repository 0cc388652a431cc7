"""Launchers, templates, expressions and Triton's ways for a CUDA record, where no GPU is needed.

The record is that of cuda_record.py.
"""

import struct
from dataclasses import replace

import numpy as np
import pytest

import mneme
from cuda_record import FACTOR, IN, INSTANCE, LAUNCH, OUT
from mneme.arguments.gemm import Matrix, find_gemm
from mneme.arguments.tensor_maps import decode_map
from mneme.binary.elf import function_name
from mneme.building.tools import CompileError
from mneme.errors import UnfitError
from mneme.tune.code_keys import code_key
from support import needs, run, tool

#: The recorded launch, as if it were `scale<float>`.
OF_TEMPLATE = replace(LAUNCH, kernel_name="_Z5scaleIfEvPKiPT_f")
KERNEL = "__global__ void %s(const int *in, %s *out, float factor) { *out = *in * factor * %s; }\n"
LAUNCHER = (
    (KERNEL % ("k", "float", "GAIN"))
    + """
void call(cudaStream_t stream, const int *in, float *out, float factor) {
  k<<<1, 1, 0, stream>>>(in, out, factor);
}"""
)


def chosen(plan):
    return function_name(plan.schedule.step.code.symbol)


def test_a_launcher_is_built_and_known_by_its_code_alone(plan, tmp_path, monkeypatch):
    first = plan("a.cu:call", source=LAUNCHER, defines={"GAIN": 2})
    step = first.schedule.step
    assert (step.is_launcher, step.operands) == (True, (IN, OUT, FACTOR))
    monkeypatch.setenv("MNEME_CACHE_DIR", str(tmp_path))
    again, other = (plan("a.cu:call", source=LAUNCHER, defines={"GAIN": each}) for each in (2, 3))
    assert code_key(first) == code_key(again) != code_key(other)
    assert chosen(plan("a.cu:k", source=LAUNCHER, defines={"GAIN": 2})) == "k"


def test_a_launchers_constants_count_as_its_code(plan, tmp_path, monkeypatch):
    source = """namespace { __constant__ float table[] = {1, ON_DEVICE};
    __global__ void k(const int *in, float *out, float factor) { *out = table[*in] * factor; } }
    void call(const int *in, float *out, float factor) { k<<<1, 1>>>(in, out, factor * ON_HOST); }
    """

    def key(on_host, on_device):
        defines = {"ON_HOST": on_host, "ON_DEVICE": on_device}
        return code_key(plan("a.cu:call", source=source, defines=defines))

    first = key("2.5f", 1)
    monkeypatch.setenv("MNEME_CACHE_DIR", str(tmp_path))
    assert first == key("2.5f", 1)
    assert first != key("3.5f", 1)
    assert first != key("2.5f", 2)


def test_a_compiled_launcher_takes_no_structure(plan, tmp_path):
    (source := tmp_path / "a.cu").write_text("struct Pair { int a, b; }; void call(Pair) {}")
    run("c++", "-xc++", "-shared", "-fPIC", source, "-o", tmp_path / "liba.so")
    with pytest.raises(UnfitError, match=r"takes Pair, and a launcher .*; give its source"):
        plan(f"{tmp_path}/liba.so:call")


@pytest.mark.parametrize(
    ("template", "name", "options", "instance"),
    [
        ("unsigned N", "k<32>", {}, "k<32u>"),
        ("int N", "k<XM>", {"defines": {"XM": 64}}, "k<64>"),
        ("int N", "k<2 * XM>", {"defines": {"XM": 64}}, "k<128>"),
        ("int N = 8", None, {}, "k<8>"),
        ("bool N", "k<true>", {}, "k<true>"),
    ],
)
def test_a_template_is_named_as_in_cpp(plan, template, name, options, instance):
    source = f"template <{template}> " + KERNEL % ("k", "float", "N")
    assert chosen(plan("a.cuh", source=source, kernel=name, **options)) == instance


@pytest.mark.parametrize("launch", [LAUNCH, OF_TEMPLATE], ids=["deduced", "recorded"])
def test_a_template_gets_the_recorded_arguments(plan, launch):
    source = "".join("template <class T> " + KERNEL % (name, "T", 1) for name in ("k1", "k2"))
    assert chosen(plan("a.cu:k1", source=source, launch=launch)) == "k1<float>"


def test_a_template_whose_arguments_are_unknown_is_shown(plan):
    source = "template <int N> " + KERNEL % ("k", "float", "N")
    with pytest.raises(CompileError, match=r"k is a template <int N>, .* 'k<\.\.\.>'"):
        plan("a.cu", source=source)
    with pytest.raises(CompileError) as raised:
        plan("a.cu", source=source.replace("int N", "int N = 1").replace("*out =", "N.x = *out ="))
    assert "a.cu(1): error" in raised.value.log


def test_an_instance_is_found_in_built_code_and_the_nearest_names_come_first(plan, tmp_path):
    instances = "void *every[] = {(void *)k<16>, (void *)k<32>};"
    others = "".join(KERNEL % (name, "float", 1) for name in ("apply", "scaled"))
    source = tmp_path / "a.cu"
    source.write_text("template <unsigned N> " + KERNEL % ("k", "float", "N") + instances + others)
    run(tool("nvcc"), "-arch=sm_90", "-cubin", source, "-o", cubin := tmp_path / "a.cubin")
    assert chosen(plan(cubin, kernel="k<32>")) == "k<32u>"
    with pytest.raises(UnfitError, match="--variant-kernel: scaled, "):
        plan(cubin)


def test_a_hip_file_is_cuda(plan):
    source = "#ifdef __HIP_PLATFORM_NVIDIA__\n" + KERNEL % ("k", "float", 1) + "#endif"
    assert chosen(plan("a.hip", source=source)) == "k"


def test_shared_memory_may_be_an_expression(plan):
    source = "#define PAD 3\n" + KERNEL % ("k", "float", 1)
    config = mneme.Config(block=64, shared_mem="(blockDim.x + PAD) * sizeof(double)")
    assert plan("a.cu", source=source, config=config).schedule.step.shape.shared_mem == 67 * 8
    assert mneme.Config(shared_mem=" 12") == mneme.Config(shared_mem=12)
    with pytest.raises(UnfitError, match=r"--shared-mem '1 - blockDim\.x': its value must be at"):
        plan("a.cu", source=source, config=mneme.Config(shared_mem="1 - blockDim.x"))


def test_a_kernel_that_needs_a_tensor_map_is_sent_to_a_launcher(plan):
    source = "#include <cuda.h>\n__global__ void k(const __grid_constant__ CUtensorMap map) {}"
    with pytest.raises(UnfitError, match="it needs a tensor map, so give a launcher"):
        plan("a.cu", source=source)


@needs("triton")
class TestTriton:
    TUNED = """import triton, triton.language as tl
def configs():
    return [triton.Config({"BLOCK": n}, num_warps=n // 2) for n in (2, 4, 8)]
@triton.autotune(configs=configs(), key=[])
@triton.jit
def kernel(x, y, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at) * factor)
"""

    def test_autotunes_list_is_a_searchs_space_and_its_first_is_the_default(self, plan):
        assert plan("a.py", source=self.TUNED).schedule.step.shape.block == (32, 1, 1)
        variant = mneme.Variant("a.py", source=self.TUNED, defines={"num_stages": 1})
        assert mneme.Search(INSTANCE, variant).settings()["space"] == {
            "triton_autotune": [f"BLOCK={n}, num_warps={n // 2}" for n in (2, 4, 8)]
        }
        assert mneme.Search(INSTANCE, variant, params={"BLOCK": [4]}).trials == 1

    def test_a_constant_may_be_an_expression(self, plan):
        found = plan("a.py", source=self.TUNED, defines={"BLOCK": "next_power_of_2(3 + 0 * arg2)"})
        assert found.names()["BLOCK"] == "4"

    def test_scratch_has_the_type_that_is_given(self, plan):
        source = self.TUNED.replace(
            "tl.store(y", "tl.static_assert(x.dtype.element_ty == tl.float16); tl.store(y"
        )
        assert (
            plan("a.py", source=source, args="zeros(16, f16), arg1, 2")
            .schedule.step.operands[0]
            .is_zeroed
        )
        with pytest.raises(CompileError):
            plan("a.py", source=source, args="zeros(16), arg1, 2")

    def test_a_stride_of_one_is_no_tile(self, plan):
        source = """import triton, triton.language as tl
@triton.jit
def kernel(x, y, stride, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + tl.program_id(0) * stride + at, tl.load(x + at, at < n), at < n)
"""
        found = plan("a.py", source=source, args="arg0,arg1,1,4", defines={"BLOCK": 4})
        assert found.schedule.step.shape.grid == LAUNCH.shape.grid

    def test_the_recorded_grid_is_tried_after_a_guess(self, plan):
        source = self.TUNED.replace("factor,", "n,").replace(") * factor", ", at < n)")
        found = plan("a.py", source=source, args="arg0,arg1,20", defines={"BLOCK": 4})
        assert [each.schedule.step.shape.grid[0] for each in (found, found.fallback)] == [5, 2]

    def test_gluon_builds(self, plan):
        source = """from triton.experimental import gluon
from triton.experimental.gluon import language as gl
@gluon.jit
def kernel(x, y, factor, layout: gl.constexpr):
    at = gl.arange(0, 8, layout=layout)
    gl.store(y + at, gl.load(x + at) * factor)
"""
        defines = {"layout": "gl.BlockedLayout([1], [32], [1], [0])", "num_warps": 1}
        step = plan("a.py", source=source, defines=defines).schedule.step
        assert (step.operands[:3], step.shape.block) == ((IN, OUT, FACTOR), (32, 1, 1))


def test_a_structure_that_starts_with_a_pointer_is_no_tensor_map():
    for rest in (b"", struct.pack("<2i", 1024, 768), struct.pack("<Q", 0x7F00_0000_1000)):
        data = (struct.pack("<Q", 0x7F00_0000_0000) + rest).ljust(128, b"\0")
        assert decode_map(data, 1 << 20, is_declared=False) is None


def test_a_map_as_cublas_packs_it_is_decoded():
    words = 0x46522, 0x20, 0, 0x1000_0000, 0, 0, 255, 639, 0, 0, 0, 0x3F00_0000, 19, 0
    data = struct.pack("<Q14I", 0x7F00_0000_0000, *words)
    found = decode_map(data, 640 * 512, is_declared=False)
    assert (found.dims, found.strides) == ((256, 640, 1), (512, 0))
    assert found.describe() == "a box of 64 x 20 x 1 bf16 and a swizzle of 128 bytes"
    assert decode_map(data, 640 * 512 - 1, is_declared=False) is None


@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False)])
@pytest.mark.parametrize("sizes", [(48, 80, 32), (64, 64, 64)])
def test_a_gemm_is_found_by_its_result(sizes, transposed):
    (m, n, k), random = sizes, np.random.default_rng(1)
    a, b, before, other = (
        random.standard_normal(each, np.float32) for each in ((m, k), (k, n), (m, n), (m, n))
    )
    stored = [
        (each.T if turns else each).ravel() for each, turns in zip((a, b), transposed, strict=True)
    ]
    inputs = [Matrix("other", other.ravel()), Matrix("b", stored[1]), Matrix("a", stored[0])]
    numbers = {m, n, k, 1, 2, 16, 128, m * n}

    def found_for(result):
        return find_gemm(Matrix("c", result.ravel()), before.ravel(), m * n, inputs, numbers)

    gemm = found_for(0.5 * a @ b + 20 * before + other[0])
    assert gemm.pointers == {"A": "a", "B": "b", "C": "c"}
    assert (tuple(gemm.sizes.values()), gemm.transposed) == (sizes, transposed)
    assert found_for(random.standard_normal((m, n), np.float32)) is None
