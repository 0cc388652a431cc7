"""Variants of a CUDA record as far as their code, arguments and launch, which needs no GPU.

The record is that of cuda_record.py.
"""

import ast
import runpy
from contextlib import closing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import lambda_project
import mneme
from cuda_record import FACTOR, IN, LAUNCH, OUT
from mneme.binary.elf import MachineCode
from mneme.binary.signature.discovery import Module
from mneme.binary.signature.model import Signature
from mneme.binary.signature.triton import triton_constants
from mneme.building.builder import Builder, Target
from mneme.building.compile_database import parse_database
from mneme.building.compilers import build_kind
from mneme.building.own_command import bare_words
from mneme.building.programs import units_in
from mneme.building.reading import read_variant
from mneme.building.tools import CompileError
from mneme.errors import UnfitError
from mneme.model.kinds import kind_for
from mneme.model.operands import Constant, Supplies
from mneme.model.request import Request
from mneme.model.variant import language_of
from mneme.planning.captures import match_captures
from mneme.planning.planner import Planner
from mneme.planning.triton_grid import triton_grid
from mneme.report.sentences import describe
from mneme.rules.policy import ComparePolicy
from support import FIXTURES, GPU_PROGRAMS, needs, notes_of, run, tool

NULL = Constant(bytes(8))
SCALE = """%s
__global__ void scale(const int *in, float *out, float factor) { out[threadIdx.x] = %s; }
"""
TRITON = """import torch_is_not_needed, triton, triton.language as tl
factor = torch_is_not_needed.randn()
ONE = tl.constexpr(1)

@triton.autotune(torch_is_not_needed.configs, key=[])
@triton.jit
def kernel(x, y, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at) * factor * ONE)

raise SystemExit("the script's own work")
"""
INDUCTORS = """triton_poi_0 = async_compile.triton('triton_poi_0', \'\'\'
import triton
import triton.language as tl
from torch._inductor.runtime import triton_helpers, triton_heuristics
triton_helpers.set_driver_to_gpu()

@triton_heuristics.pointwise(
    triton_meta={'signature': {'in_ptr0': '*i32', 'out_ptr0': '*fp32', 'ks0': 'fp32',
        'XBLOCK': 'constexpr'}, 'device': DeviceProperties(type='cuda'), 'constants': {}})
@triton.jit
def triton_poi_0(in_ptr0, out_ptr0, ks0, XBLOCK : tl.constexpr):
    xindex = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:]
    tl.store(out_ptr0 + xindex, tl.load(in_ptr0 + xindex) * ks0)
\'\'\', device_str='cuda')
"""


def instructions(plan):
    return MachineCode(plan.schedule.step.code.path.read_bytes()).instructions(
        plan.schedule.step.code.symbol
    )


def test_what_nvcc_builds_is_built(plan, tmp_path):
    (tmp_path / "one.h").write_text("constexpr int One = 1;", "utf-8-sig")
    body = "(cudaGridDependencySynchronize(), std::sqrt(M_PI) * int64_t(One) * uint(*in))"
    source = SCALE % ('#include "one.h"', body)
    assert (
        plan(tmp_path / "edited.cu", source=source).schedule.step.code.symbol == LAUNCH.kernel_name
    )


def test_ptx_of_a_later_toolkit_is_assembled(plan):
    ptx = ".version 9.9\n.target sm_90\n.address_size 64\n.entry k() .reqntid 64 { ret; }"
    found = plan("edited.ptx", source=ptx)
    assert (found.schedule.step.shape.block, found.schedule.step.operands) == ((64, 1, 1), ())


def test_flags_for_ptxas_reach_it(plan):
    source = SCALE % ("", "in[threadIdx.x] / in[1] * factor")
    plain, unoptimised, reporting = (
        plan("edited.cu", source=source, flags=flags)
        for flags in ([], ["-Xptxas", "-O0"], ["-Xptxas=-v", "-maxrregcount", "31"])
    )
    assert instructions(plain) != instructions(unoptimised)
    assert (plain.log, "registers" in reporting.log) == ("", True)
    with pytest.raises(CompileError, match="ptxas"):
        plan("edited.cu", source=source, flags=["-Xptxas", "--no-such-option"])


def test_a_function_of_another_file_is_linked_and_programs_give_their_kernel(plan, tmp_path):
    (tmp_path / "a.cu").write_text(
        SCALE % ("__device__ float twice(float); int main() {}", "twice(factor)")
    )
    (tmp_path / "other.cu").write_text(
        "__device__ float twice(float x) { return x; } int main() {}"
    )
    with pytest.raises(CompileError, match=r"needs twice\(float\) from another file"):
        plan(tmp_path / "a.cu")
    (tmp_path / "b.cu").write_text("__device__ float twice(float x) { return 2 * x; }")
    assert notes_of(plan(tmp_path / "a.cu")) == [f"it is linked with {tmp_path / 'b.cu'}"]

    run(tool("nvcc"), "-arch=sm_90", "-rdc=true", "-lib", "a.cu", "b.cu", "-o", "own", cwd=tmp_path)
    found = plan(tmp_path / "own")
    assert found.schedule.step.code.symbol == LAUNCH.kernel_name
    assert instructions(found) != instructions(plan(tmp_path / "own", mneme.Config(opt_level=0)))
    run(tool("nvcc"), "-arch=sm_100", "-fatbin", "b.cu", cwd=tmp_path)
    with pytest.raises(UnfitError, match="was built for sm_100, and it is to run on sm_90"):
        plan(tmp_path / "b.fatbin")
    with pytest.raises(UnfitError, match="holds no CUDA code"):
        plan(tool("true"))


def test_code_for_sm_90a_is_linked_with_code_for_sm_90(plan, tmp_path):
    (tmp_path / "a.cu").write_text(SCALE % ("__device__ float twice(float);", "twice(factor)"))
    (tmp_path / "b.cu").write_text("__device__ float twice(float x) { return 2 * x; }")
    for name, architecture in (("a", "90a"), ("b", "90")):
        target = f"-gencode=arch=compute_{architecture},code=sm_{architecture}"
        run(tool("nvcc"), target, "-dc", f"{name}.cu", cwd=tmp_path)
    run(tool("ar"), "rc", "both.a", "a.o", "b.o", cwd=tmp_path)
    assert plan(tmp_path / "both.a").schedule.step.code.symbol == LAUNCH.kernel_name


def test_a_triton_that_is_too_old_is_named(tmp_path, monkeypatch):
    (tmp_path / "triton.py").write_text('__version__ = "3.2.0+git1"')
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    variant = mneme.Variant("script.py:kernel", source=TRITON, args="arg0,arg1,1,8")
    with (
        closing(Builder()) as builder,
        pytest.raises(mneme.MachineError, match=r"needs Triton 3\.3 or later, and this is 3\.2"),
    ):
        Planner(LAUNCH, ComparePolicy(), builder).plan(Request(variant=variant), "sm_90")


class TestRelocatableObjectsOfClang:
    SCALE, TWICE, LTO = (FIXTURES / "clang" / f"{name}.o" for name in ("scale", "twice", "lto"))

    def test_an_archive_is_linked_and_an_object_names_what_it_lacks(self, plan, tmp_path):
        run(tool("ar"), "rc", tmp_path / "both.a", self.SCALE, self.TWICE)
        code = MachineCode(plan(tmp_path / "both.a").schedule.step.code.path.read_bytes())
        assert (code.kernels, code.is_relocatable) == ([LAUNCH.kernel_name], False)
        with pytest.raises(CompileError, match=r"needs twice\(float\) from another file"):
            plan(self.SCALE)

    def test_each_file_gives_the_code_that_the_driver_would_choose(self, tmp_path):
        run(tool("ld"), "-r", self.SCALE, self.TWICE, "-o", tmp_path / "both.o")
        found = {each: units_in(tmp_path / "both.o", f"sm_{each}") for each in (80, 86, 89, 90)}
        assert [unit.kernels for unit in found[86]] == [[LAUNCH.kernel_name], []]
        assert found[80] != found[86] == found[89] != found[90]
        with pytest.raises(UnfitError, match="built for sm_80, sm_86, sm_90, and it is to run on"):
            units_in(tmp_path / "both.o", "sm_100")

    def test_link_time_optimisation_is_named_and_left_out_of_a_command(self, plan, tmp_path):
        with pytest.raises(UnfitError, match="is built with -foffload-lto; give the linked"):
            plan(self.LTO)
        entry = b'[{"directory": ".", "file": "a.cu", "command": "clang++ -foffload-lto=thin -O2"}]'
        (command,) = parse_database(entry, tmp_path / "compile_commands.json")
        assert bare_words(command) == ["clang++", "-O2"]


def test_constants_follow_the_parameters_that_they_go_to(plan):
    source = "__global__ void k(float a, float *y, float b) { *y = a + b; }"
    special, same, other = (
        plan("k.cu", mneme.Config(specialize=True), source=source, args=f"{first},arg1,2")
        for first in ("arg2", 1.5, 2.5)
    )
    assert special.schedule.step.operands[:2] == (FACTOR, OUT)
    assert instructions(special) == instructions(same) != instructions(other)


def test_captures_are_put_in_the_edits_order(builder, tmp_path):
    def build(body):
        variant = mneme.Variant(lambda_project.edit_lambda(tmp_path, body))
        compiler = partial(build_kind, kind_for("cuda", language_of(variant), ".cpp"))
        return compiler(builder, read_variant(variant), Target(symbol, "sm_90"))

    def bytes_for(built):
        sizes = [4, 40], MachineCode(built.path.read_bytes()).parameter_sizes(built.symbol)
        found = match_captures(launch, built, sizes, built.with_debug_info, is_fresh=True)
        return found.operands[1].value(Supplies([None, recorded], None, None, None)).tobytes()

    lambda_project.write_project(tmp_path)
    flags = "-arch=sm_90 -x cu -rdc=true --extended-lambda -lineinfo -Iinclude -DTHREADS=128"
    entries = [
        {"directory": ".", "file": name, "command": f"{tool('nvcc')} {flags} -c {name}"}
        for name in ("src/update.cpp", "src/twice.cu")
    ]
    (tmp_path / "compile_commands.json").write_text(str(entries).replace("'", '"'))
    symbol = "_Z6forallIZ6updatevEUliE_EviT_"
    lambdas = Module(build(lambda_project.BODY).path.read_bytes()).lambdas(symbol)
    assert lambdas == (("c", "a", "times", "b"),)
    launch = SimpleNamespace(signature=Signature(lambdas=lambdas))
    recorded = np.frombuffer(b"ccccccccaaaaaaaatttt....bbbbbbbb--------", np.uint8)
    built = build(lambda_project.RIGHT)
    assert bytes_for(built) == b"tttt\0\0\0\0bbbbbbbbccccccccaaaaaaaa--------"

    with pytest.raises(UnfitError, match=r"start the lambda with `\(void\)c; \(void\)a; "):
        match_captures(launch, built, ([4, 40], [4, 40]), lambda: None, is_fresh=True)
    nameless = SimpleNamespace(signature=Signature(), code=None, kernel_name=symbol)
    found = match_captures(nameless, built, ([4, 40], [4, 40]), lambda: None, is_fresh=True)
    assert "an edit that swaps two variables is not seen" in describe(*found.remarks)


@needs("triton")
class TestTriton:
    RECORDED = replace(LAUNCH, signature=Signature(constants={"BLOCK": "4", "num_warps": "2"}))

    @pytest.fixture(autouse=True, scope="class")
    @staticmethod
    def own_cache_of_triton(shared):
        with pytest.MonkeyPatch.context() as patched:
            patched.setenv("TRITON_CACHE_DIR", str(shared / "triton"))
            yield

    def test_only_the_kernel_runs_with_the_records_constants(self, plan):
        found = plan("script.py:kernel", launch=self.RECORDED, source=TRITON)
        assert found.schedule.step.operands == (IN, OUT, FACTOR, NULL, NULL)
        assert found.schedule.step.shape == ((2, 1, 1), (64, 1, 1), 0)
        defines = {"BLOCK": "8", "num_warps": 1}
        found = plan("script.py", launch=self.RECORDED, source=TRITON, defines=defines)
        assert found.schedule.step.shape[:2] == ((1, 1, 1), (32, 1, 1))
        assert notes_of(found) == ["Triton compiles it with BLOCK=8, num_warps=1, num_stages=3"]

    def test_the_constants_that_a_record_keeps_are_read_from_tritons_cache(self, plan):
        script, name = GPU_PROGRAMS / "triton_kernels.py", "scale"
        found = plan(f"{script}:{name}", args="arg0,None,arg1,8,1,arg2", defines={"block": 128})
        constants = triton_constants(name, found.schedule.step.code.path.read_bytes(), script)
        wanted = {"block": "128", "has_bias": "False", "bias": "None", "stride": "1"}
        assert constants.items() >= (wanted | {"num_warps": "4"}).items()

    def test_a_kernel_is_given_as_the_object_that_its_decorators_made(self, plan, tmp_path):
        text = TRITON.replace("torch_is_not_needed, ", "").replace(
            "torch_is_not_needed.randn()", "1"
        )
        text = text.replace("torch_is_not_needed.configs", "[]").partition("raise")[0]
        (tmp_path / "script.py").write_text(text)
        kernel = runpy.run_path(str(tmp_path / "script.py"))["kernel"]
        assert plan(kernel, launch=self.RECORDED).schedule.step.code.symbol == "kernel"

    def test_an_edited_launch_beats_the_record(self, plan):
        source = TRITON + "kernel[(9,)](x, y, 1.5, BLOCK=2)"
        assert (
            plan("script.py:kernel", launch=self.RECORDED, source=source).schedule.step.shape.grid[
                0
            ]
            == 4
        )

    def test_an_argument_of_1_is_compiled_in(self, plan):
        found = plan("script.py:kernel", source=TRITON, args="arg0,arg1,1,8")
        assert found.schedule.step.operands == (IN, OUT, NULL, NULL)

    def test_a_kernel_in_a_string_of_torch_compiles_is_found(self, plan):
        config = mneme.Config(grid="8 / XBLOCK")
        found = plan("output_code.py:triton_poi_0", config, source=INDUCTORS, defines={"XBLOCK": 2})
        assert (found.schedule.step.code.symbol, found.schedule.step.shape.grid) == (
            "triton_poi_0",
            (4, 1, 1),
        )

    @pytest.mark.parametrize(
        ("name", "old", "new", "defines", "error", "message"),
        [
            ("kernel", "", "", {}, UnfitError, "does not give BLOCK; add -D BLOCK=VALUE"),
            ("kernel", "", "", {"BLOK": 4}, UnfitError, "has no constant BLOK; it has BLOCK, num_"),
            ("kernel", "", "", {"BLOCK": 3}, CompileError, "must be a power of 2"),
            ("kernel", "* ONE", "* TWO", {"BLOCK": 4}, CompileError, "TWO is not defined"),
            ("kernel", "* ONE", "*", {}, CompileError, r"script\.py:9: invalid syntax"),
            ("kernel", "y, factor", "y, n, factor", {}, UnfitError, "takes 4 parameters"),
            ("other", "", "", {}, UnfitError, "has no function named other; .*it defines kernel"),
        ],
    )
    def test_a_fault_is_named(self, plan, name, old, new, defines, error, message):
        with pytest.raises(error, match=message):
            plan(f"script.py:{name}", source=TRITON.replace(old, new), defines=defines)


@pytest.mark.parametrize(
    ("body", "recorded", "grid"),
    [
        ("row = tl.program_id(0); at = row * n + tl.arange(0, A)", (7, 1, 1), ["gridDim.x"]),
        (
            "p = tl.program_id(axis=0).to(tl.int64); m = A * p < n",
            (7, 1, 1),
            ["cdiv(max(n, 1), 4)"],
        ),
        (
            "p, q = tl.program_id(0), tl.program_id(1); p * B + q * A",
            (8, 3, 1),
            ["cdiv(gridDim.x * 8, 16)", "cdiv(gridDim.y * 16, 4)"],
        ),
        (
            "tl.program_id(0) % tl.cdiv(n, A) // tl.cdiv(k, B)",
            (7 * 8, 1, 1),
            ["cdiv(k, 16) * cdiv(n, 4)"],
        ),
    ],
)
def test_a_triton_kernel_shows_its_grid(body, recorded, grid):
    (kernel,) = ast.parse(f"def k(n, k, A: tl.constexpr, B: tl.constexpr): {body}").body
    constants = {"A": 16, "B": 8}, {"A": 4, "B": 16}
    assert triton_grid(kernel, recorded, {"n": 100, "k": 64}, *constants) == [
        *grid,
        *["gridDim.y", "gridDim.z"][len(grid) - 1 :],
    ]
