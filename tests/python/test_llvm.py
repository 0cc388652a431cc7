"""LLVM IR from the program's build down to the cubin, which needs no GPU.

The records are the fixture of `scale`, with the code of tests/llvm/app.cu in place of its own.
"""

import json
import os
import re
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import llvm_project
import mneme
from llvm_project import SOURCES, SYMBOL, WEAK, as_llnls, clang
from mneme.binary.bitcode import origin_of
from mneme.binary.elf import MachineCode
from mneme.building.builder import Builder, Pipeline
from mneme.building.programs import units_in
from mneme.building.tools import CompileError
from mneme.errors import UnfitError
from mneme.judge.bisection import bisected
from mneme.judge.verdict import concluded, result_without_trial
from mneme.model.finding import Failure
from mneme.model.request import Request
from mneme.planning.candidacy import check_candidate
from mneme.planning.planner import Planner
from mneme.records.model import launch_of
from mneme.rules.policy import ComparePolicy
from support import (
    FIXTURES,
    build_cmake_project,
    copy_fixture,
    editing,
    needs,
    notes_of,
    only_kernel,
    run,
    run_mneme,
    tool,
)

O3 = mneme.Config(passes="default<O3>")
WAVE = "_Z4wavePf"


@pytest.fixture(scope="module", autouse=True)
def llvm_22():
    return tool("opt-22")


@pytest.fixture
def built(once):
    return lambda name: llvm_project.built(once, name)


def cubin_of(program):
    (unit,) = units_in(program, "sm_90")
    return unit.cubin


def record_with(cubin, directory):
    copy_fixture("cuda", directory)
    kernel = only_kernel(directory)
    kernel.modules[0].write_bytes(cubin)
    with editing(kernel.path) as (fields, _):
        del fields["PTX"]
    return directory


@pytest.fixture
def with_ir(built, records):
    return record_with(cubin_of(built("app")), records)


def plan(records, config=O3, variant=None, *, llvm=None, architecture="sm_90", **launch_fields):
    launch = replace(launch_of(only_kernel(records).instances[0]), **launch_fields)
    variant = mneme.Variant(variant) if isinstance(variant, Path) else variant
    check_candidate(launch, variant, config)
    with closing(Builder(llvm)) as builder:
        candidates = Planner(launch, ComparePolicy(), builder)
        return candidates.plan(
            Request(variant=variant, config=config), architecture, must_build=not launch.code
        )


def code_of(plan):
    return MachineCode(plan.schedule.step.code.path.read_bytes())


def instructions(plan):
    return code_of(plan).instructions(plan.schedule.step.code.symbol)


def recorded(records, symbol=SYMBOL):
    return MachineCode(only_kernel(records).modules[0].read_bytes()).instructions(symbol)


def output_ll(records, *flags):
    """It is written before the GPU is needed."""
    path = records / "out.ll"
    done = run_mneme("replay", "-rdb", records, "-ol", path, *flags, status=None)
    assert path.exists(), done.stderr
    return path.read_text()


class TestEmbedding:
    def test_add_mneme_embeds_the_ir_and_changes_no_instruction(self, built, tmp_path):
        flags = "-gline-tables-only", "--cuda-device-only", "-c", SOURCES / "app.cu"
        clang(tmp_path, *flags, "-o", "plain.cubin")
        plain = MachineCode((tmp_path / "plain.cubin").read_bytes())
        code = MachineCode(cubin_of(built("app")))
        assert (len(code.bitcode), plain.bitcode) == (1, ())
        assert origin_of(code.bitcode[0]) == (22, "nvptx64-nvidia-cuda")
        assert len(code.kernels) == 3
        for kernel in code.kernels:
            assert code.instructions(kernel) == plain.instructions(kernel)
        assert [v.symbol for v in code.all_variables] == [v.symbol for v in plain.all_variables]
        assert b".llvmbc" not in built("app").read_bytes()

    def test_no_ir_leaves_the_flags_out(self, tmp_path):
        lines = ["cmake_minimum_required(VERSION 3.26)", "project(p CXX)", "find_package(mneme)"]
        for name, option in (("with", ""), ("without", "NO_IR")):
            (tmp_path / f"{name}.cpp").touch()
            lines += [f"add_library({name} {name}.cpp)", f"add_mneme({name} {option})"]
        (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
        options = f"-DCMAKE_CXX_COMPILER={tool('clang++-22')}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"
        build_cmake_project(tmp_path, tmp_path / "build", *options)
        commands = json.loads((tmp_path / "build" / "compile_commands.json").read_text())
        embeds = {
            Path(each["file"]).stem: "-fembed-bitcode" in each["command"] for each in commands
        }
        assert embeds == {"with": True, "without": False}

    def test_cflags_has_clangs_flags_only_for_clang(self):
        def cflags(*words, **env):
            return run_mneme("config", "cflags", *words, env=env).stdout

        assert "embed" in cflags(CUDACXX="/opt/llvm/bin/clang++")
        assert "embed" not in cflags(CUDACXX="/opt/clang/nvcc", CXX="clang++")
        assert "embed" not in cflags("--compiler", "nvcc", CUDACXX="clang++")

    def test_the_files_of_an_rdc_build_are_linked(self, built, records):
        record_with(cubin := cubin_of(built("rdc")), records)
        assert len(MachineCode(cubin).bitcode) == 2
        assert re.search(r"^define .*shaped", mneme.ir_text(only_kernel(records)), re.M)
        assert not code_of(plan(records)).is_relocatable

    def test_list_and_inspect_name_the_forms_of_code(self, with_ir, built, tmp_path):
        bare = record_with(only_kernel(FIXTURES / "cuda").modules[0].read_bytes(), tmp_path / "a")
        forms = {with_ir: "LLVM IR and PTX", FIXTURES / "cuda": "PTX", bare: "machine code only"}
        for directory, text in forms.items():
            assert f".json ({text})\n" in run_mneme("list", directory, "--format", "table").stdout
        assert re.search(
            r"Code: +LLVM IR and", run_mneme("inspect", with_ir, "--format", "table").stdout
        )
        (listed,) = json.loads(run_mneme("list", with_ir).stdout)
        assert (listed["has_ir"], listed["has_ptx"]) == (True, True)

    def test_the_text_needs_no_snapshot(self, with_ir, tmp_path):
        copied = shutil.copytree(with_ir, tmp_path / "copied")
        for each in copied.glob("*.mneme"):
            each.write_bytes(b"damaged")
        run_mneme("export", "-rdb", copied, tmp_path / "scale.ll")
        assert "define " in (tmp_path / "scale.ll").read_text()

    def test_the_text_is_the_unoptimised_kernel_alone(self, with_ir, tmp_path):
        run_mneme("export", "-rdb", with_ir, tmp_path / "scale.ll")
        text = (tmp_path / "scale.ll").read_text()
        assert text == mneme.ir_text(only_kernel(with_ir))
        assert " alloca " in text
        assert re.findall(r"ptx_kernel void @(\w+)", text) == [SYMBOL]
        with pytest.raises(mneme.InputError, match="has no LLVM IR; build with Clang"):
            mneme.ir_text(only_kernel(FIXTURES / "cuda"))


class TestPipelines:
    @pytest.mark.parametrize("llvm", [None, pytest.param("llvmlite", marks=needs("llvmlite"))])
    @pytest.mark.parametrize("kernel", [SYMBOL, WAVE])
    def test_o3_gives_clangs_own_instructions(self, with_ir, llvm, kernel):
        variant = mneme.Variant(only_kernel(with_ir).modules[0], kernel=kernel)
        variant = replace(variant, args="arg1") if kernel == WAVE else None
        found = plan(with_ir, O3, variant, llvm=llvm)
        assert instructions(found) == recorded(with_ir, kernel)
        assert (llvm or "opt-22") in notes_of(found)[0]

    def test_each_pipeline_gives_its_own_code_and_its_times(self, with_ir):
        pipelines = "default<O3>", "default<Oz>", "sroa,\n  instcombine, gvn"
        plans = [plan(with_ir, mneme.Config(passes=each)) for each in pipelines]
        assert len(set(map(instructions, plans))) == len(pipelines)
        assert all(0 < seconds < 30 for seconds in vars(plans[0].times).values())
        assert plan(with_ir).times == plans[0].times

    def test_globals_that_other_code_sets_are_still_read(self, with_ir):
        text = output_ll(with_ir, "default<Os>")
        assert all(re.search(rf"load .*@{name}\b", text) for name in ("bias", "_ZL6rounds"))

    def test_settings_are_in_the_ir_before_the_passes_run(self, with_ir):
        plain = output_ll(with_ir)
        special = output_ll(with_ir, "--specialize", "-sdims", "--max-threads", "64")
        for gone in ("sreg.ntid.x", '"nvvm.maxntid"="512"'):
            assert (gone in plain, gone in special) == (True, False), gone
        assert re.search(r"fmul .*, 1.500000e\+00", special)
        assert '"nvvm.maxntid"="64"' in special
        assert "or disjoint i32" in special  # threadIdx.x is known to be less than the block.

    def test_a_build_at_o0_is_optimised_too(self, records, tmp_path):
        flags = "-O0", "-g", "--cuda-device-only", "-c", *llvm_project.embedding_flags()
        clang(tmp_path, *flags, SOURCES / "app.cu", "-o", "debug.cubin")
        record_with((tmp_path / "debug.cubin").read_bytes(), records)
        assert " alloca " not in output_ll(records)
        assert len(instructions(plan(records))) < len(recorded(records))

    def test_a_plugin_runs_and_its_crash_is_named(self, with_ir, built):
        def run_passes(passes):
            return plan(with_ir, mneme.Config(passes=passes, pass_plugins=[built("passes.so")]))

        assert instructions(run_passes("planted-bug,sroa")) != instructions(run_passes("sroa"))
        with pytest.raises(CompileError) as raised:
            run_passes("sroa,crash")
        assert re.fullmatch(
            r"opt-22 crashed on the record's IR through sroa,crash: Aborted, in the pass .*Crash",
            raised.value.message,
        )

    @pytest.mark.parametrize(
        ("passes", "culprit"),
        [
            ("default<O1>,function(planted-bug),default<O2>", "PlantedBug"),
            ("function(sroa,required-bug,gvn),globaldce", "required-bug"),
            ("sroa,crash,gvn", "Crash"),
            ("sroa,gvn", None),
        ],
    )
    def test_bisection_finds_the_planted_pass(self, with_ir, built, passes, culprit):
        """A kernel counts as wrong here if its IR has lost the multiplication."""
        launch, path = launch_of(only_kernel(with_ir).instances[0]), with_ir / "tried.ll"

        def attempt(pipeline):
            try:
                with closing(Builder()) as builder:
                    found = Planner(launch, ComparePolicy(), builder).plan(
                        Request(config=O3), "sm_90", pipeline=replace(pipeline, output=path)
                    )
            except CompileError as error:
                return result_without_trial(Failure.COMPILE_ERROR(reason=error.message), error.log)
            is_right = re.search(r"ptx_kernel(?:.*\n(?!\}))*.* fmul ", path.read_text())
            failures = [] if is_right else [Failure.STRAY_READ()]
            return concluded(mneme.ReplayResult(compile_log=found.log), *failures)

        pipeline = Pipeline(passes, (str(built("passes.so")),))
        found = bisected(attempt(pipeline), pipeline, attempt).first_bad_pass
        assert (found and found.rpartition("::")[2]) == culprit

    def test_a_search_has_an_axis_of_pipelines_and_of_their_orders(self, with_ir):
        def axis(**options):
            return mneme.Search(only_kernel(with_ir), **options).settings()["space"]["passes"]

        assert axis(passes=["default<Os>", WEAK], vary=[]) == ["as recorded", "default<Os>", WEAK]
        assert axis(passes="sroa,loop(indvars)", vary="order")[1:] == [
            "sroa,loop(indvars)",
            "module(function(loop(indvars)),sroa)",
        ]
        usual = axis(vary="order")
        assert (len(usual), usual) == (722, axis(vary="order"))
        for passes in usual[1:4]:
            assert instructions(plan(with_ir, mneme.Config(passes=passes)))
        with pytest.raises(mneme.InputError, match="needs a pipeline of several passes"):
            axis(passes="default<O3>", vary="order")


class TestVariants:
    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_a_dump_is_edited_and_given_back(self, with_ir, tmp_path, encoding):
        text, path = mneme.ir_text(only_kernel(with_ir)), tmp_path / "edited.ll"
        path.write_text(text, encoding, newline="\r\n")
        assert instructions(plan(with_ir, mneme.Config(), path)) == instructions(plan(with_ir))
        path.write_text(text.replace("fmul", "fdiv"), encoding)
        assert instructions(plan(with_ir, mneme.Config(), path)) != instructions(plan(with_ir))

    def test_text_bitcode_sources_and_programs_serve_a_record_of_nvcc(self, built, tmp_path):
        run(tool("opt-22"), built("app.ll"), "-o", tmp_path / "app.bc")
        for path in (built("app.ll"), tmp_path / "app.bc", SOURCES / "app.cu", built("app")):
            found = plan(FIXTURES / "cuda", mneme.Config(passes="default<Os>"), path)
            assert code_of(found).kernels == [SYMBOL]
            assert "built from IR by default<Os>" in notes_of(found)[0]

    def test_a_compile_database_of_clang_gives_ir_and_one_of_nvcc_is_refused(self, built, tmp_path):
        variant = mneme.Variant(SOURCES / "app.cu", compile_commands=built("app").parent)
        assert "built from IR" in notes_of(plan(FIXTURES / "cuda", O3, variant))[1]
        source = shutil.copy(FIXTURES / "program.cu", tmp_path)
        entry = {"directory": ".", "file": source, "command": f"nvcc -arch=sm_90 -c {source}"}
        (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
        with pytest.raises(UnfitError, match="with nvcc, which makes no LLVM IR"):
            plan(FIXTURES / "cuda", O3, Path(source))

    def test_an_error_in_the_text_names_the_users_file_and_line(self, with_ir, tmp_path):
        (path := tmp_path / "a b.ll").write_text('target triple = "nvptx64-nvidia-cuda"\nnonsense')
        with pytest.raises(CompileError) as raised:
            plan(with_ir, O3, path)
        assert f"{path}:2:1: error" in raised.value.log


class TestRecordsOfLlnl:
    def test_an_old_clangs_bitcode_is_built_by_an_llvm_that_knows_the_gpu(self, built, records):
        as_llnls(copy_fixture("cuda", records), built("old.bc").read_bytes())
        assert origin_of(built("old.bc").read_bytes()) == (14, "nvptx64-nvidia-cuda")
        assert only_kernel(records).has_ir
        for architecture, version in (("sm_80", 14), ("sm_90", 22)):
            found = plan(records, mneme.Config(specialize=True), architecture=architecture)
            assert f"with LLVM {version} of" in notes_of(found)[0]
            assert {"bias", "_ZL6rounds"} <= {each.symbol for each in code_of(found).variables}

    def test_one_for_amd_is_refused_by_name(self, records):
        copy_fixture("cuda", records)
        text = f'target triple = "amdgcn-amd-amdhsa"\ndefine amdgpu_kernel void @{SYMBOL}() {{\n'
        run(tool("opt-22"), "-o", records / "amd.bc", input=text + "ret void\n}")
        as_llnls(records, (records / "amd.bc").read_bytes())
        error = run_mneme("replay", "-rdb", records, "default<O3>", status=2).stderr
        assert "is for AMD GPUs (amdgcn-amd-amdhsa)" in error


class TestRefusals:
    @pytest.mark.parametrize(
        ("words", "message"),
        [
            (["no-such-pass"], "unknown pass name 'no-such-pass'"),
            ([" "], "passes must be a pipeline"),
            (["--pass-plugin", "absent.so"], "--pass-plugin absent.so: is not a file"),
            (["--pass-plugin", __file__], "cannot load a --pass-plugin"),
            (["sroa", "--llvm", "/absent"], "--llvm /absent: no working opt and llc are there"),
            (["-ol", "absent/out.ll"], "must be a file in a directory that exists"),
            (["sroa", "--variant", "a.ptx"], "is not supported for a.ptx; give a .cu, .ll"),
        ],
    )
    def test_bad_input_exits_2(self, with_ir, words, message):
        assert message in run_mneme("replay", "-rdb", with_ir, *words, status=2).stderr

    @pytest.mark.parametrize(
        ("contents", "message"),
        [
            (b'target triple = "x86_64-pc-linux-gnu"', "is for x86_64.*--cuda-device-only"),
            (b'target triple = "nvptx64-nvidia-cuda"', "defines no kernel"),
            (b"BC\xc0\xde\x35\x14", "is damaged"),
        ],
    )
    def test_a_file_that_is_no_kernels_ir_is_named(self, tmp_path, contents, message):
        (tmp_path / "k.bc").write_bytes(contents)
        with pytest.raises(UnfitError, match=message):
            plan(FIXTURES / "cuda", O3, tmp_path / "k.bc")

    def test_a_record_or_a_program_without_ir_gets_the_remedy(self, with_ir, tmp_path):
        copied = shutil.copytree(FIXTURES / "cuda", tmp_path / "copied")
        error = run_mneme("replay", "-rdb", copied, "default<Os>", status=2).stderr
        assert "the record has no LLVM IR; build with Clang and add_mneme()" in error
        with pytest.raises(UnfitError, match=r"\.cubin has no LLVM IR"):
            plan(with_ir, O3, only_kernel(FIXTURES / "cuda").modules[0])

    def test_the_output_never_overwrites_the_variant(self, with_ir, tmp_path):
        (path := tmp_path / "k.ll").write_text("mine")
        done = run_mneme("replay", "-rdb", with_ir, "--variant", path, "-ol", path, status=2)
        assert ("would overwrite" in done.stderr, path.read_text()) == (True, "mine")

    def test_an_llvm_that_is_missing_or_too_old_gets_the_remedy(self, with_ir, monkeypatch):
        done = run_mneme("replay", "-rdb", with_ir, "sroa", "--llvm", tool("opt-14"), status=3)
        assert re.search("needs LLVM 22 or later, but LLVM 14 of .* is too old; inst", done.stderr)
        ptxas = Path(tool("ptxas")).parent
        monkeypatch.setenv("PATH", os.devnull if list(ptxas.glob("opt*")) else str(ptxas))
        monkeypatch.setattr("mneme.building.llvm.choice.installed_lite", lambda _: None)
        with pytest.raises(mneme.MachineError, match=r"no opt and llc .*mneme-gpu\[llvm\]"):
            plan(with_ir)
        assert "built from PTX, since" in notes_of(plan(with_ir, mneme.Config(max_registers=32)))[0]
        with pytest.raises(mneme.MachineError, match="needs Clang to become LLVM IR"):
            plan(with_ir, O3, SOURCES / "app.cu")

    @needs("llvmlite")
    def test_llvmlite_refuses_other_pipelines(self, with_ir):
        with pytest.raises(mneme.MachineError, match="llvmlite runs only default<O0> to"):
            plan(with_ir, mneme.Config(passes="default<Os>"), llvm="llvmlite")

    def test_a_static_variable_that_the_compiler_has_split_is_refused(self, records, tmp_path):
        (tmp_path / "split.cu").write_text(
            "#define DEVICE __attribute__((device))\n#define GLOBAL __attribute__((global))\n"
            "static DEVICE struct { int a; float b; } pair;\n"
            "GLOBAL void set(int a, float b) { pair.a = a; pair.b = b; }\n"
            "GLOBAL void apart(float *out) { *out = 1; }\n"
            "GLOBAL void scale(const int *, float *out, float) { *out = pair.a + pair.b; }\n"
        )
        flags = "--cuda-device-only", "-nocudainc", "-c", *llvm_project.embedding_flags()
        clang(tmp_path, *flags, "split.cu", "-o", "split.cubin")
        record_with((tmp_path / "split.cubin").read_bytes(), records)
        with pytest.raises(UnfitError, match="variable pair, which the program's compiler has spl"):
            plan(records)
        assert plan(
            records, O3, mneme.Variant(tmp_path / "split.cubin", kernel="apart", args="arg1")
        )

    def test_a_static_variable_with_a_namesake_in_another_file_is_refused(self, with_ir):
        text = mneme.ir_text(only_kernel(with_ir))
        text = text.replace("@_ZL6rounds = ", "@_ZL6rounds = internal ")
        renamed = mneme.Variant("k.ll", source=text.replace("@_ZL6rounds", "@_ZL6rounds.1"))
        with pytest.raises(UnfitError, match="variable rounds, and several of the program's files"):
            plan(with_ir, O3, renamed)
