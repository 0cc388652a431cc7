"""The directory of a replacement: what is refused, and what damage does."""

import hashlib
import json
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace as with_fields

import mneme
from mneme._support.installation import LIBRARY_DIRECTORY
from mneme.binary.elf import MachineCode
from mneme.judge.engine import Engine, Job
from mneme.judge.requests import checked_record, request_of
from mneme.judge.saving.drafts import Drafts
from mneme.judge.trials import judge
from mneme.replacement.model import SharedVariable
from mneme.replacement.store import checksum_of, open_replacement, write_replacement
from mneme.replacement.variables import link
from replacement_suite import Replacing, run_with
from support import FIXTURES, copy_fixture, file_contents, instances, record, run, run_mneme, tool
from variant_suite import RIGHT, OnHost, relax

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the fixture is x86-64 code")

RUNTIME = {"LD_LIBRARY_PATH": str(LIBRARY_DIRECTORY)}
OWN_RESULT = "sum 6, first difference at 2\n"


@pytest.fixture
def stored(tmp_path):
    return copy_fixture("replacement_2", tmp_path / "stored")


@pytest.fixture
def released_program(once):
    """The program that the stored replacements are for."""

    def build(path):
        main, library = (
            'extern "C" void run(); int main() { run(); }',
            FIXTURES / "linked/libprogram.so",
        )
        run(tool("c++"), "-xc++", "-", "-xnone", library, "-o", path, input=main, env=RUNTIME)

    return once("the released program", build)


@pytest.fixture
def run_released(released_program, tmp_path):
    return lambda replacement, **options: run_with(
        replacement, released_program, env=RUNTIME, cwd=tmp_path, **options
    )


def rewrite(directory, change, *, seals=True):
    content = json.loads((path := directory / "replacement.json").read_text())
    change(content, content["Cases"][0])
    path.write_text(json.dumps(content | ({"Checksum": checksum_of(content)} if seals else {})))


def test_one_of_version_1_whose_record_is_gone_opens_and_says_how_to_save_it_again(run_released):
    (case,) = open_replacement(FIXTURES / "replacement").manifest.cases
    assert (case.rules.tolerance.rtol, case.evidence[0].variant) == (1e-6, "add.so")
    done = run_released(FIXTURES / "replacement")
    assert done.stdout == OWN_RESULT
    assert "replaced 0 of 3 launches of add" in done.stderr
    assert "save it again with `mneme replay -rdb RECORDS --variant " in done.stderr


def test_one_of_version_1_can_be_saved_again(run_released, tmp_path, released_program):
    old = copy_fixture("replacement", tmp_path / "old")
    (first_run := tmp_path / "first run").mkdir()  # The program leaves files, and wants none.
    record(tmp_path / "records", [released_program], env=RUNTIME, cwd=first_run)
    options = "--variant", old, "--save", old, "-it", 1
    run_mneme("replay", "-rdb", tmp_path / "records", *options, env=RUNTIME)
    assert "replaced 3 of 3 launches of add" in run_released(old).stderr


def test_a_stored_replacement_of_version_2_runs_also_as_an_editor_saves_it(stored, run_released):
    text = json.dumps(
        json.loads((stored / "replacement.json").read_text()), sort_keys=True, indent=8
    )
    (stored / "replacement.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    done = run_released(stored, check=3)
    assert done.stdout == OWN_RESULT
    assert "replaced 3 of 3 launches of add" in done.stderr
    assert "checked 3 launches: all match" in done.stderr


def test_the_digest_of_a_cubins_code_never_changes():
    (kernel,) = mneme.open_records(FIXTURES / "cuda")
    assert (
        MachineCode(kernel.modules[0].read_bytes()).digest_of_code(kernel.name)
        == "852bda084bfbe59f"
    )


@pytest.mark.parametrize(
    ("change", "seals", "said"),
    [
        (
            lambda _, case: case["Launch"].update(Grid=[1, 1, 1]),
            False,
            "was edited after it was verified",
        ),
        (
            lambda whole, _: whole.update(Version=5),
            True,
            "has version 5, and this Mneme reads up to 4",
        ),
        (lambda whole, _: whole.update(Cases=[]), True, r"is damaged: .*\$.Cases"),
        (lambda _, case: case["Code"].update(Sha256="../../x"), True, "is damaged: .*Sha256"),
        (lambda _, case: case["Launch"].update(Block=[0, 1, 1]), True, "is damaged: .*Block"),
        (lambda _, case: case["Arguments"][1][0].update(Span=[0, 4, 8]), True, "do not have"),
        (lambda _, case: case["Arguments"][1][0].update(Span=[2, 0, 1]), True, "do not have"),
        (lambda _, case: case["Arguments"][0][0].update(Wanted="i32"), True, "converts f32 to i32"),
        (lambda _, case: case["Original"].update(Vendor="hip"), True, "needs a newer Mneme"),
    ],
)
def test_a_damaged_or_hostile_manifest_is_refused(stored, change, seals, said):
    rewrite(stored, change, seals=seals)
    with pytest.raises(mneme.InputError, match=said):
        open_replacement(stored)


def test_the_program_does_not_start_without_a_replacement(tmp_path):
    for directory, said in (
        (tmp_path / "absent", "no such directory"),
        (FIXTURES / "chunked", "holds no replacement"),
        (FIXTURES / "tuned", "run the same `mneme tune` again with --resume"),
    ):
        done = run_with(directory, "echo", "started", status=2)
        assert (done.stdout, said in done.stderr) == ("", True)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda stored: shutil.rmtree(stored / "code"), "is missing"),
        (
            lambda stored: next(stored.glob("code/*")).write_bytes(b"x"),
            "not the code that was verified",
        ),
        (
            lambda stored: rewrite(stored, lambda _, case: case["Code"].update(Symbol="x")),
            "not define x",
        ),
    ],
)
def test_code_that_cannot_be_loaded_leaves_the_original_running(stored, run_released, damage, said):
    damage(stored)
    done = run_released(stored)
    assert done.stdout == OWN_RESULT
    (warning,) = [line for line in done.stderr.splitlines() if "warning" in line]
    assert "cannot be loaded, so the original runs" in warning
    assert said in warning
    assert "left 3 launches alone: the replacement cannot be loaded" in done.stderr


class TestSaving(OnHost, Replacing):
    def test_only_a_verified_candidate_takes_the_place_of_an_earlier_one(self, replayer, stored):
        before = file_contents(stored)
        assert not replayer.run(self.variant(relax("")), iterations=1, save=stored).verified
        assert file_contents(stored) == before
        assert replayer.run(self.variant(relax(RIGHT)), iterations=1, save=stored).verified
        new, old = open_replacement(stored).manifest.cases
        assert {each.name for each in stored.glob("code/*")} == {new.code.sha256, old.code.sha256}
        assert new.evidence[0].checks["inputs"] == "passed"

    def test_saves_at_the_same_time_lose_no_code(self, stored, tmp_path):
        (case,) = open_replacement(stored).manifest.cases

        def save(number):
            digest = hashlib.sha256(image := bytes([number])).hexdigest()
            own = with_fields(
                case,
                original=with_fields(case.original, kernel=f"k{number % 4}"),
                code=with_fields(case.code, sha256=digest),
            )
            write_replacement(tmp_path / "shared", [own], {digest: image})

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(save, range(16)))
        saved = open_replacement(tmp_path / "shared")
        assert sorted(saved.code_of(each)[0] % 4 for each in saved.manifest.cases) == [0, 1, 2, 3]

    def test_what_cannot_be_saved_is_refused_by_name(self, replayer, tmp_path):
        source = f"{self.VIEW}\ndef edit(x, y, n): view(y)[:n] = 2 * view(x)[:n] + 1"
        (tmp_path / "taken").mkdir()
        (tmp_path / "taken" / "thesis.tex").touch()
        for variant, directory, said in (
            (mneme.Variant("a.py:edit", source=source), "fast", "it is a Python function"),
            (None, "fast", "--save needs a --variant"),
            (self.variant(relax(RIGHT)), "taken", "holds other files"),
            (self.variant(relax(RIGHT)), "taken/thesis.tex/fast", "cannot be created"),
        ):
            with pytest.raises(mneme.InputError, match=said):
                replayer.run(variant, iterations=1, save=directory)
        assert list(file_contents(tmp_path)) == ["taken/thesis.tex"]

    def test_a_rule_for_an_address_becomes_one_for_a_place(self, program, recorded, tmp_path):
        instance = recorded("loop")
        address = int.from_bytes(instance.prologue.args[5], "little")
        (tmp_path / "rules.json").write_text(
            json.dumps({"Addresses": {hex(address): {"Ignore": True}}})
        )
        with mneme.Replayer(instance, compare_policy="rules.json") as replayer:
            assert replayer.run(self.edit(), iterations=1, save="fast").verified
        assert "checked 1 launch: all match" in self.expect("fast", program, "loop", 100, check=1)

    def test_a_report_for_ci_keeps_text_as_text(self, settled, tmp_path):
        (path := tmp_path / "<a & \x1b b>.cpp").write_text('#error "]]> \x01 <oops>"')
        record = settled["relax"].kernel.path
        run_mneme("replay", "-rdb", record, "--variant", path, "--junit", "report.xml", status=2)
        (error,) = ElementTree.parse("report.xml").iter("error")
        assert (error.get("type"), "<oops>" in error.text) == ("compile_error", True)
        assert r"<a & \x1b b>.cpp" in error.get("message")

    @pytest.mark.parametrize(
        ("options", "said"),
        [
            ({"fail_slower": -1}, "at least 0"),
            ({"fail_slower": 5, "iterations": 3}, "needs at least 5 iterations"),
            ({"fail_slower": 5, "variant": None}, "needs a --variant"),
        ],
    )
    def test_a_limit_that_could_never_fail_is_refused(self, settled, options, said):
        with pytest.raises(mneme.InputError, match=said):
            mneme.replay_records(
                [settled["relax"]], **{"variant": self.variant(relax(RIGHT))} | options
            )

    @pytest.mark.parametrize("failing", ["keep_only", "write_flipped"])
    def test_a_full_disk_does_not_hide_a_failed_check(self, program, recorded, failing):
        script = f"""import errno, mneme.cli, mneme.running.checking as checking
def fail(*_): raise OSError(errno.ENOSPC, "No space left on device")
checking.{failing} = fail
mneme.cli.main()"""
        fast = self.save(recorded("loop"), self.edit(2))
        command = "run", "--use", fast, "--check", 2, "--", program, "loop"
        said = run(sys.executable, "-c", script, *command, status=1).stderr
        assert "CHECK FAILED" in said
        assert ("cannot be kept: [Errno 28]" in said) == (failing == "keep_only")
        assert ("to reproduce it" in said) == (failing != "keep_only")

    def test_a_written_global_that_a_pointer_reaches_is_refused(self, recorded):
        variant = self.rewritten(
            "const float *x, float *y, int *witness, int *count",
            "if (i < Count) y[i] += gain * x[i] + offset; if (i == 0) ++*count;",
            args="x,y,witness,calls",
        )
        with pytest.raises(mneme.InputError, match="writes the global calls, which it can also"):
            self.save(recorded("globals"), variant)

    def test_a_record_of_llnls_mneme_is_refused(self, recorded, tmp_path):
        shutil.copytree(recorded("loop").kernel.path.parent, tmp_path / "llnl")
        (instance,) = instances(tmp_path / "llnl")
        request, drafts = request_of(self.edit(), ignore="witness", iterations=1), Drafts()
        job = Job(instance, checked_record(instance, request.policy), request)
        with Engine(request) as engine:
            engine.start([job])
            judged = judge(session := engine.first.session(job), request)
            session.planner.launch = replace(session.launch, code=None)
            drafts.add(session, instance, judged)
        assert "a record of LLNL's Mneme has no machine code" in drafts.refusal


def test_code_for_blackwell_cannot_share_a_global_and_code_for_hopper_can(tmp_path):
    source = "__device__ int total; __global__ void add() { ++total; }"
    shared = [SharedVariable("total", 4, "total")]

    def built_for(architecture):
        path = tmp_path / f"{architecture}.cubin"
        (tmp_path / "add.cu").write_text(source)
        run(tool("nvcc"), "-cubin", f"-arch={architecture}", tmp_path / "add.cu", "-o", path)
        return path.read_bytes()

    assert list(link(built_for("sm_90"), shared, "cuda").patches) == ["total"]
    with pytest.raises(mneme.InputError, match="cannot be made to use the program's global total"):
        link(built_for("sm_100"), shared, "cuda")
