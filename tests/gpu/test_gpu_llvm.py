"""LLVM pipelines on the program of tests/llvm, and records whose machine code cannot run here."""

import json
import shutil

import pytest

import llvm_project
import mneme
from edit_suite import QUICK
from llvm_project import WEAK, as_llnls
from mneme._support.installation import LIBRARY_DIRECTORY
from mneme.building.llvm import ir_text
from support import GPU_PROGRAMS, editing, needs, only_kernel, record, replay, run, run_mneme, tool
from variant_suite import trials_in

PLANTED = "default<O1>,function(planted-bug),default<O2>"
#: The program may have been built against another installation.
LINKED = {"LD_LIBRARY_PATH": str(LIBRARY_DIRECTORY)}


@pytest.fixture(scope="module")
def built(once, architecture):
    tool("opt-22")
    if architecture != 90:
        pytest.skip("the programs are built for sm_90")
    return lambda name: llvm_project.built(once, name)


@pytest.fixture(scope="module")
def with_ir(once, built):
    flags = "-k", "scale", "--snapshot-store", "inline"
    return once("with IR", lambda to: record(to, [built("app")], *flags, env=LINKED))


@pytest.fixture
def copied(with_ir, records):
    return shutil.copytree(with_ir, records, ignore=shutil.ignore_patterns("*.lock"))


def replayer_of(records, **options):
    return mneme.Replayer(only_kernel(records).instances[0], **options)


def from_another_architecture(records, name="sm_80"):
    with editing(only_kernel(records).path) as (_, instance):
        instance["Launch"]["Architecture"] = name
    return records


@pytest.mark.whole_gpu
def test_o3_ties_and_a_weak_pipeline_is_slower(with_ir):
    names = only_kernel(with_ir).instances[0].prologue.globals
    assert {each for each in names if not each.startswith("__")} == {"bias", "_ZL6rounds"}
    with replayer_of(with_ir) as replayer:
        o3, weak = (replayer.run(None, mneme.Config(passes=p)) for p in ("default<O3>", WEAK))
    assert "its machine code is the same as the recorded kernel's" in o3.notes
    assert (o3.verified, o3.checks["poison"][:6]) == (True, "passed")
    assert 0.9 < o3.speedup.ratio < 1.1
    assert (weak.verified, weak.speedup.verdict) == (True, "slower")


def test_the_command_reports_llnls_keys_and_saves_a_replacement(with_ir, built, tmp_path):
    flags = (
        "default<Os>",
        "--specialize",
        "-sdims",
        "-slb",
        "--save-slower",
        "--save",
        tmp_path / "saved",
    )
    (report,) = json.loads(run_mneme("replay", "-rdb", with_ir, *flags).stdout)
    assert report["Replay-config"]["passes"] == "default<Os>"
    assert all(report["Result"][key] > 0 for key in ("opt_time", "codegen_time", "obj_size"))
    done = run_mneme("run", "--use", tmp_path / "saved", "--", built("app"), env=LINKED)
    assert (done.stdout, "replaced 1 of 1" in done.stderr) == ("3\n", True)


def test_an_edited_dump_verifies_and_a_wrong_one_fails(with_ir):
    text = mneme.ir_text(only_kernel(with_ir))
    edits = text.replace("fmul contract", "fmul"), text.replace("fmul contract", "fadd")
    assert text not in edits
    with replayer_of(with_ir) as replayer:
        results = [replayer.run(mneme.Variant("k.ll", source=each), **QUICK) for each in edits]
    assert [each.status for each in results] == ["verified", "failed_verification"]


@needs("llvmlite")
def test_llvmlite_serves_the_standard_levels(with_ir):
    with replayer_of(with_ir, llvm="llvmlite") as replayer:
        for level in range(4):
            result = replayer.run(None, mneme.Config(passes=f"default<O{level}>"), **QUICK)
            assert result.verified, result.error


def test_clangs_ir_is_a_variant_for_a_program_of_nvcc(nvcc, built, records):
    record(records, [nvcc("-arch=sm_90", llvm_project.SOURCES / "app.cu")], "-k", "scale")
    text = built("app.ll").read_text()
    with replayer_of(records) as replayer:
        right, wrong = (
            replayer.run(mneme.Variant("k.ll", source=each), mneme.Config(passes="default<Os>"))
            for each in (text, text.replace("fmul", "fadd"))
        )
    assert (right.status, wrong.status) == ("verified", "failed_verification")


def test_the_ir_of_an_rdc_build_verifies(built, records):
    record(records, [built("rdc")], "-k", "scale")
    assert "built from IR" in replay(records, "default<O3>")[0]["notes"][-1]


def test_bisection_finds_the_planted_pass(with_ir, built):
    flags = PLANTED, "--pass-plugin", built("passes.so"), "--bisect"
    (result,) = replay(with_ir, *flags, status=1)
    assert result["status"] == "failed_verification"
    assert result["first_bad_pass"].endswith("PlantedBug")
    assert replay(with_ir, "default<O1>", "--bisect")[0]["first_bad_pass"] is None


def test_a_search_labels_a_crash_and_a_miscompilation_and_finishes(with_ir, built, tmp_path):
    flags = [word for each in ("sroa,crash", PLANTED, WEAK) for word in ("--passes", each)]
    flags += "--pass-plugin", built("passes.so"), "--vary", "none", "--skip-check", "sanitize"
    run_mneme("tune", "-rdb", with_ir, *flags, "--results-dir", tmp_path)
    assert {each["params"]["passes"]: each["status"] for each in trials_in(tmp_path)} == {
        "default<O3>": "verified",
        "sroa,crash": "compile_error",
        PLANTED: "failed_verification",
        WEAK: "verified",
    }


def test_a_search_over_the_order_of_passes(with_ir, tmp_path):
    flags = "--vary", "order", "--trials", "6", "--max-time", "0.01", "--skip-check", "sanitize"
    run_mneme("tune", "-rdb", with_ir, *flags, "--results-dir", tmp_path)
    assert [each["status"] for each in trials_in(tmp_path)] == ["verified"] * 6


def test_ir_that_does_not_verify_unchanged_is_not_tuned(with_ir, tmp_path, monkeypatch):
    def search(name, **options):
        options |= {"skip_checks": "sanitize", "results_dir": tmp_path / name, "trials": 2}
        return mneme.Search(only_kernel(with_ir), **options).run()

    monkeypatch.setattr(ir_text, "rewritten", lambda text, *_: text.replace("fmul", "fadd"))
    with pytest.raises(mneme.MnemeError, match="the record's IR does not verify under default<O3>"):
        search("pipelines", passes=WEAK)
    with pytest.warns(UserWarning, match="the record's PTX is used, since its IR fails: out diff"):
        assert search("registers", vary="registers").statuses == {"verified": 2}


class TestRecordsOfLlnl:
    def test_its_bitcode_is_the_baseline_for_pipelines_and_variants(self, copied, built):
        as_llnls(copied, built("old.bc").read_bytes())
        wrong = mneme.ir_text(only_kernel(copied)).replace("fadd", "fsub")
        with replayer_of(copied) as replayer:
            plain, other, edited = (
                replayer.run(*each, **QUICK)
                for each in (
                    [],
                    [None, mneme.Config(passes="default<O1>")],
                    [mneme.Variant("k.ll", source=wrong)],
                )
            )
        assert (plain.verified, other.verified, edited.verified) == (True, True, False)
        assert plain.notes == [
            "it comes from LLNL's Mneme, so the recorded kernel is rebuilt from its IR"
        ]
        assert (other.checks["poison"][:6], other.speedup is not None) == ("passed", True)

    def test_bitcode_of_another_kernel_is_no_baseline(self, copied, built):
        wrong = mneme.ir_text(only_kernel(copied)).replace("fmul", "fadd")
        run(tool("opt-22"), "-o", copied / "wrong.bc", input=wrong)
        as_llnls(copied, (copied / "wrong.bc").read_bytes())
        with replayer_of(copied) as replayer:
            plain, variant = (replayer.run(each, **QUICK) for each in (None, built("app.ll")))
        assert (plain.status, variant.status) == ("failed_verification", "verified")
        assert "no rebuilt kernel is the baseline: when it is rebuilt" in " ".join(variant.notes)


class TestAnotherArchitecture:
    def test_it_replays_and_is_tuned_from_its_ir_but_is_not_saved(self, copied, tmp_path):
        from_another_architecture(copied)
        (plain,) = replay(copied)
        assert plain["notes"] == [
            "it was recorded on sm_80, and this GPU is sm_90, so the recorded kernel is rebuilt "
            "from its IR"
        ]
        flags = "--vary", "registers", "--trials", "2", "--skip-check", "sanitize"
        run_mneme("tune", "-rdb", copied, *flags, "--results-dir", tmp_path / "tuned")
        done = run_mneme("replay", "-rdb", copied, "sroa", "--save", tmp_path / "saved", status=2)
        assert "the record is from another architecture" in done.stderr
        assert "recorded on sm_80" in run_mneme("trim", copied, status=3).stderr

    def test_code_for_a_later_gpu_replays_from_its_ptx_or_a_variant(
        self, nvcc, variant_program, records
    ):
        record(records, [variant_program, "variants"], "-k", "relax|weigh", "-mr", "1")
        source = GPU_PROGRAMS / "variants.cu"

        def pretend(*flags):
            for kernel in mneme.open_records(records):
                shutil.copy(nvcc("-arch=sm_120", "-cubin", *flags, source), kernel.modules[0])
                with editing(kernel.path) as (fields, instance):
                    fields.pop("PTX", None)
                    instance["Launch"]["Architecture"] = "sm_120"

        pretend("-lineinfo")
        results = replay(records, "--max-registers", "32")
        assert len(results) == 2
        for result in results:
            assert "rebuilt from its PTX" in result["notes"][0]
            assert (result["checks"]["poison"][:6], bool(result["speedup"])) == ("passed", True)
        pretend()
        assert "give the kernel as a --variant" in replay(records, status=3)[0]["error"]
        (result,) = replay(records, "-k", "relax", "--variant", source)
        assert "the record has neither IR nor PTX" in " ".join(result["notes"])


class TestStubs:
    @pytest.fixture
    def recorded(self, nvcc, architecture, records):
        def recorded(*forms):
            if architecture < 90:
                pytest.skip("it has no features of its own")
            forms = f"sm_{architecture}a", *(f"compute_{architecture}{each}" for each in forms)
            flags = (f"-gencode=arch={each.replace('sm', 'compute')},code={each}" for each in forms)
            record(records, [nvcc(*flags, "stub.cu")])
            return records

        return recorded

    def test_the_ptx_of_the_code_that_ran_is_kept(self, recorded):
        assert replay(recorded("a", ""), "--max-registers", "32")[0]["verified"]

    def test_a_search_leaves_out_ptx_that_does_not_verify(self, recorded, tmp_path):
        flags = "--block-sizes", "64", "--skip-check", "sanitize", "--results-dir", tmp_path / "t"
        done = run_mneme("tune", "-rdb", recorded(""), *flags)
        assert "the record's PTX does not verify unchanged" in done.stderr
        assert [each["status"] for each in trials_in(tmp_path / "t")] == ["verified"] * 2
