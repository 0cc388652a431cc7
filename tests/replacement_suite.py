"""What must hold of `mneme run` and of the gate over many kernels, on every vendor.

A test class combines a suite with OnHost or OnGpu. It needs the fixture `build`, which builds a
file of programs/ with some options, once.
"""

import json
import re
import shlex
import shutil
from xml.etree import ElementTree

import pytest

import mneme
from rule_suite import PROGRAMS
from support import instances, record, run, run_mneme
from variant_suite import Vendor

KERNELS = '#include "replaced_kernels.cuh"\n'


def printed(done):
    """What the program says, by the first word of each line."""
    return {name: float(value) for name, value in map(str.split, done.stdout.splitlines())}


def run_with(replacement, *command, check=None, **options):
    flags = ["--check", check] if check else []
    return run_mneme("run", "--use", replacement, *flags, "--", *command, **options)


class Replacing(Vendor):
    @pytest.fixture(autouse=True)
    def _in_own_directory(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)

    @pytest.fixture
    def program(self, build):
        return build("replaced.cu")

    @pytest.fixture
    def recorded(self, program, once):
        """Gives the second launch of one of the program's cases."""

        def instance_of(case):
            flags = "-sr", "1", "-mr", "1"
            return instances(once((program, case), lambda to: record(to, [program, case], *flags)))[
                0
            ]

        return instance_of

    def edit(self, number=1, source=KERNELS, **options):
        path = f"edited{self.SUFFIX}"
        return mneme.Variant(
            path, source=source, defines={"EDIT": number}, include_dirs=[PROGRAMS], **options
        )

    def rewritten(self, parameters, body, **options):
        source = f"""{KERNELS}KERNEL other(INDEX {parameters}) {{
  const int i = THREAD; {body} testify(i, witness); }}"""
        return self.edit(source=source, kernel="other", **options)

    def save(self, instance, variant, config=None, directory="fast", assume=(), **rules):
        with mneme.Replayer(instance, ignore="witness", **rules) as replayer:
            result = replayer.run(variant, config, iterations=1, save=directory, assume=assume)
        assert result.verified, result.error
        return directory

    def expect(self, replacement, program, case, replaced, **options):
        """The program's result is its own, and that many of its launches ran an edit."""
        done = run_with(replacement, program, case, **options)
        assert printed(done) == printed(run(program, case)) | {"witnessed": replaced}, done.stderr
        return done.stderr


class ReplacementSuite(Replacing):
    def test_every_launch_in_the_domain_is_replaced(self, program, recorded, tmp_path):
        records = shutil.copytree(recorded("loop").kernel.path.parent, tmp_path / "records")
        (source := tmp_path / f"it's edited{self.SUFFIX}").write_text(KERNELS)
        options = "--variant", source, "-DEDIT", "-I", PROGRAMS, "--ignore", "witness", "-it", 1
        said = run_mneme("replay", "-rdb", records, *options, "--save", "my fast one").stderr
        assert said.endswith("next: mneme run --use 'my fast one' -- CMD...\n")
        shutil.rmtree(records)
        source.unlink()
        bare = {"PATH": "", "XDG_CACHE_HOME": "/nowhere"}
        said = self.expect("my fast one", program, "loop", 100, env=bare)
        assert "replaced 100 of 100 launches of " in said
        assert [each.name for each in tmp_path.iterdir()] == ["my fast one"]
        run_with("my fast one", program, "loop", 7, status=7)

    def compared(self, recorded, *command, **options):
        replacement = self.save(recorded("loop"), self.edit())
        return run_mneme("run", "--use", replacement, "--compare", "--", *command, **options)

    def test_a_comparison_has_both_times_and_shows_where_the_output_differs(
        self, program, recorded
    ):
        done = self.compared(recorded, program, "loop")
        assert printed(done)["witnessed"] == 100
        for what in "wall time", "the replaced kernels", "all kernels":
            assert re.search(rf"{what}: [\d.]+ \w+ alone, [\d.]+ \w+ replaced \(", done.stderr)
        assert "exit status: 0 alone, 0 replaced\n" in done.stderr
        assert "warning" not in done.stderr
        assert re.search(r"DIFFERS in 1 line.*\n.*witnessed 0\n.*witnessed 100\n", done.stderr)

    def test_a_comparison_shows_another_exit_status(self, program, recorded):
        script = f"{shlex.quote(str(program))} loop | grep -q 'witnessed 0'"
        said = self.compared(recorded, "sh", "-c", script, status=1).stderr
        assert "exit status: 0 alone, 1 replaced, which DIFFERS" in said
        assert "standard output: the same" in said

    def test_every_thread_gets_it(self, program, recorded):
        said = self.expect(self.save(recorded("loop"), self.edit()), program, "threads", 400)
        assert "replaced 400 of 400" in said

    def test_every_rank_gets_it_and_is_checked(self, program, recorded):
        ranks = f"for n in 0 1 2; do RANK=$n {shlex.quote(str(program))} loop; done"
        done = run_with(self.save(recorded("loop"), self.edit()), "sh", "-c", ranks, check=3)
        assert done.stdout.count("witnessed 100") == 3
        assert "replaced 300 of 300" in done.stderr
        assert "checked 3 launches: all match" in done.stderr

    def test_it_sees_the_programs_globals_as_they_change(self, program, recorded):
        said = self.expect(
            self.save(recorded("globals"), self.edit()), program, "globals", 100, check=2
        )
        assert "checked 2 launches: all match" in said

    def test_a_globals_address_can_be_an_argument(self, program, recorded):
        variant = self.rewritten(
            "const float *x, float *y, int *witness, const float *added",
            "if (i < Count) y[i] += gain * x[i] + *added; if (i == 0) ++calls;",
            args="x,y,witness,offset",
        )
        self.expect(self.save(recorded("globals"), variant), program, "globals", 100)

    def test_an_array_that_only_memory_points_to_is_refused(self, recorded):
        variant = self.rewritten(
            "const float *x, float *y, int *witness",
            "if (i < Count) y[i] += x[i];",
            args="arrays.x,arrays.y,witness",
        )
        with pytest.raises(mneme.InputError, match="neither an argument nor a global"):
            self.save(recorded("indirect"), variant)

    def test_a_number_in_place_of_an_argument_holds_it_to_its_value(self, program, recorded):
        variant = self.rewritten(
            "int *witness, float *y, const float *x, double a, long n, short step",
            "if (i < n && step >= 0) y[i] += (float)a * x[i];",
            args="witness,y,x,a,1000,step",
        )
        said = self.expect(self.save(recorded("loop"), variant), program, "loop", 80)
        assert "left 10 launches alone: it was verified only where n is 1000" in said
        assert "left 10 launches alone: it was verified only for grid 4, block 256\n" in said

    def test_numbers_are_converted_as_the_program_runs(self, program, recorded):
        body = "if (i < n) y[i] += (float)a * x[i];"
        variant = self.rewritten(
            "double a, long n, signed char step, const float *x, float *y, int *witness", body
        )
        self.expect(self.save(recorded("loop"), variant), program, "loop", 100)

    def test_an_integer_that_outgrows_a_narrower_type_gets_the_original(self, program, recorded):
        variant = self.rewritten(
            "int n, float a, const float *x, float *y, signed char step, int *witness",
            "if (i < n) y[i] += a * x[i];",
        )
        said = self.expect(self.save(recorded("long"), variant), program, "long", 128)
        assert "left 72 launches alone: it was verified only where step fits i8" in said

    @pytest.mark.parametrize(
        ("case", "added", "condition"),
        [
            ("null", 1, "is null"),
            ("aliased", 2, "is x"),
            # Only a trace shows that the array is not read, and so that no alignment was tried.
            ("present", 3, "is not null and is aligned to (4|256) bytes"),
        ],
    )
    def test_a_dropped_pointer_must_stay_what_it_was(
        self, program, recorded, case, added, condition
    ):
        variant = self.rewritten(
            "const float *x, float *y, int *witness",
            f"if (i < Count) y[i] += x[i] + {added};",
            args="x,y,witness",
        )
        said = self.expect(self.save(recorded(case), variant), program, case, 70)
        assert re.search(
            f"left 30 launches alone: it was verified only where other {condition}\n", said
        )

    def test_an_empty_functor_does_not_count_and_a_dropped_field_does(self, program, recorded):
        variant = self.rewritten(
            "const float *x, float *y, int *witness",
            "if (i < Count) y[i] += 2 * x[i];",
            args="arrays.x,arrays.y,witness",
        )
        said = self.expect(self.save(recorded("structure"), variant), program, "structure", 70)
        assert "left 30 launches alone: it was verified only where arrays.n is 1000" in said

    @pytest.mark.parametrize(
        "config",
        [
            mneme.Config(grid=8, block=128),
            mneme.Config(grid="cdiv(n, 100)", block=100),
            mneme.Config(grid="2 * gridDim.x", block=128),
        ],
    )
    def test_another_shape_serves_the_smaller_sizes_too(self, program, recorded, config):
        self.expect(self.save(recorded("loop"), self.edit(), config), program, "loop", 100)

    def test_a_check_catches_what_goes_wrong_late_and_leaves_a_record(self, program, recorded):
        fast = self.save(recorded("loop"), self.edit(2))
        said = run_with(fast, program, "loop", check=8, status=1).stderr
        assert re.search(r"CHECK FAILED: [3-6] of 8 checked launches", said), said
        assert min(map(int, re.findall(r"launch (\d+): y differs in 1 of ", said))) >= 50
        command = shlex.split(re.search("to reproduce it: mneme (.*)", said)[1])
        again = json.loads(run_mneme(*command, status=1).stdout)
        assert (again["Change"], again["Result"]["status"]) == ("wrong", "failed_verification")
        assert "y[7] is " in again["Result"]["error"]
        kept = command[2].partition("/")[0]
        run_mneme("replay", "-rdb", kept)
        assert len(instances(kept)) == said.count("y differs")

    def test_a_check_passes_a_right_one_and_leaves_nothing(self, program, recorded, tmp_path):
        said = self.expect(self.save(recorded("loop"), self.edit()), program, "loop", 100, check=8)
        assert "checked 8 launches: all match the original kernel" in said
        assert [each.name for each in tmp_path.iterdir()] == ["fast"]

    def test_a_rebuilt_program_with_other_code_is_left_alone(self, build, recorded):
        fast, rebuilt = self.save(recorded("loop"), self.edit()), build("replaced.cu", "-DEDIT=2")
        done = run_with(fast, rebuilt, "loop")
        assert done.stdout == run(rebuilt, "loop").stdout
        assert "left 100 launches alone: the program has other code for it" in done.stderr

    def test_a_rebuilt_program_can_be_the_replacement(self, program, build, recorded):
        fast = self.save(recorded("globals"), build("replaced.cu", "-DEDIT=1"))
        self.expect(fast, program, "globals", 100)

    def test_another_initialiser_is_refused_by_name(self, recorded, tmp_path):
        header = (PROGRAMS / "replaced_kernels.cuh").read_text()
        variant = self.edit(source=header.replace("float offset;", "float offset = 5;"))
        with pytest.raises(mneme.InputError, match="another initialiser of the global offset"):
            self.save(recorded("loop"), variant)
        assert not (tmp_path / "fast").exists()

    def test_a_search_ends_with_the_command_that_uses_its_winner(self, program, recorded, tmp_path):
        (source := tmp_path / f"edited{self.SUFFIX}").write_text(KERNELS)
        options = "--variant", source, "-DEDIT", "-I", PROGRAMS, "--ignore", "witness", "-it", 5
        search = "--vary", "block", "--block-sizes", "128", "--save-slower"
        records, table = recorded("loop").kernel.path, ("--format", "table")
        done = run_mneme("tune", "-rdb", records, *options, *search, "--results-dir", "r", *table)
        *_, conditions, command = done.stdout.splitlines()
        assert (command, "1 <= n <= 1000" in conditions) == ("mneme run --use r -- CMD...", True)
        self.expect("r", program, "loop", 100)


class GateSuite(Vendor):
    @pytest.fixture
    def corpus(self, build, once):
        program = build("corpus.cu")
        return once((program, "corpus"), lambda to: record(to, [program]))

    def test_one_wrong_one_slower_and_one_missing_kernel_are_found(self, corpus, build, tmp_path):
        edited = build("corpus.cu", "-DWRONG=3", "-DSLOW=11", "-DKERNELS=19")
        report = tmp_path / "reports" / "kernels.xml"
        options = "--fail-slower", "25%", "--junit", report, "--max-time", 0.05
        done = run_mneme("replay", "-rdb", corpus, "--variant", edited, *options, status=1)
        found = {re.search(r"<(\d+)>", each["Kernel"])[1]: each for each in json.loads(done.stdout)}
        changes = {k: each["Change"] for k, each in found.items() if each["Change"] != "unchanged"}
        assert (len(found), changes) == (20, {"3": "wrong", "11": "slower", "19": "missing"})
        assert (found["0"]["Result"]["verified"], found["0"]["Result"]["exec_time"]) == (True, [])
        suite = ElementTree.parse(report).find("testsuite")
        assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("20", "3", "0")
        failures = {each.get("type"): each.get("message") for each in suite.iter("failure")}
        assert "slower, and --fail-slower allows 25%" in failures["slower"]
        assert "out differs" in failures["wrong"]

    def test_an_unchanged_build_passes_whatever_the_limit(self, corpus, build):
        options = "--variant", build("corpus.cu"), "--fail-slower", 0, "--format", "table"
        lines = run_mneme("replay", "-rdb", corpus, *options).stdout.splitlines()
        assert (len(lines), lines[-1]) == (22, "20 instances: 20 unchanged")

    def test_a_slower_kernel_fails_only_beyond_the_limit(self, corpus, build):
        edited = build("corpus.cu", "-DWRONG=3", "-DSLOW=11", "-DKERNELS=19")
        for limit, status in ((None, 0), (1e6, 0), (25, 1)):
            (each,) = mneme.replay_records(
                corpus, edited, kernel="<11>", fail_slower=limit, iterations=9
            )
            assert (each.change, each.exit_status) == (mneme.Change.SLOWER, status)

    def test_the_same_instructions_with_another_table_are_wrong(self, build, once):
        program = build("replaced.cu")
        records = once((program, "table"), lambda to: record(to, [program, "table"]))
        for rebuilt, change in (("-DEDIT=1", "unchanged"), ("-DEDIT=3", "wrong")):
            (each,) = mneme.replay_records(records, build("replaced.cu", rebuilt), fail_slower=5)
            assert each.change == change, each.result.error

    def test_a_source_serves_several_kernels(self, build, tmp_path):
        record(
            tmp_path, ["sh", "-c", '"$0" structure; "$0" globals', build("replaced.cu")], "-mr", 1
        )
        source = (PROGRAMS / "replaced_kernels.cuh").read_text().replace("gain * x", "gain + x")
        variant = mneme.Variant(f"edited{self.SUFFIX}", source=source, include_dirs=[PROGRAMS])
        replays = mneme.replay_records(tmp_path, variant, iterations=1)
        changes = {each.instance.kernel.demangled_name[:5]: each.change for each in replays}
        assert changes["weigh"] == "wrong"
        assert changes["apply"] in ("unchanged", "tie")
