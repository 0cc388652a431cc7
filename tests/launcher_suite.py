"""What must hold of launchers, and of the other ways to give a variant, on every vendor.

A test class combines the suite with OnHost or OnGpu, and needs the fixture `build`.
"""

import json

import pytest

import mneme
from replacement_suite import Replacing, printed, run_with
from rule_suite import PROGRAMS
from support import instances, record, run, run_mneme

PRELUDE = """#include "vendor_macros.cuh"
#include <cassert>
#include <cstdlib>
#include <stdexcept>
#include <unistd.h>
#ifdef __CUDACC__
#define STREAM , cudaStream_t stream
#define LAUNCH(kernel, n, ...) kernel<<<((n) + 127) / 128, 128, 0, stream>>>(__VA_ARGS__)
#define TAKE(n) [&] { int *at; cudaMallocAsync(&at, 4 * (n), stream); return at; }()
#define KEEP(n) [&] { int *at; cudaMalloc(&at, 4 * (n)); return at; }()
#define GIVE(at) cudaFreeAsync(at, stream)
#else
#define STREAM
#define LAUNCH(kernel, n, ...) mneme::host::launch(kernel, {((n) + 127) / 128}, {128}, __VA_ARGS__)
#define TAKE(n) static_cast<int *>(std::malloc(4 * (n)))
#define KEEP TAKE
#define GIVE std::free
#endif
static KERNEL twice(INDEX const int *x, int *t, int n) {
  if (THREAD < n) t[THREAD] = 2 * x[THREAD];
}
static KERNEL join(INDEX const int *x, const int *t, int *y, int n, int *witness) {
  if (THREAD < n) y[THREAD] = (x[THREAD] + t[(THREAD + 1) % n]) % 1009;
  if (THREAD == 0) ++*witness;
}
"""
PASSES = "LAUNCH(twice, n, x, t, n); LAUNCH(join, n, x, t, y, n, witness);"
RIGHT = f"int *t = TAKE(n); {PASSES} GIVE(t);"
PARAMETERS = "const int *x, int *y, int n, int *witness"
#: Each thread leaves a value in scratch, and reads it back.
THROUGH_SCRATCH = """KERNEL other(INDEX const int *x, int *y, int last, int *t, int *witness) {
  if (THREAD <= last) {
    t[THREAD] %s 2 * x[THREAD < last ? THREAD + 1 : 0];
    y[THREAD] = (x[THREAD] + ((volatile int *)t)[THREAD]) %% 1009;
  }
  if (THREAD == 0) ++*witness;
}"""


class Launching(Replacing):
    @pytest.fixture
    def program(self, build):
        return build("launched.cu")

    def text(self, body=RIGHT, before="", parameters=PARAMETERS):
        return f"{PRELUDE}{before}\nvoid passes({parameters} STREAM) {{ {body} }}\n"

    def source(self, text, name="", **options):
        path = f"fast{self.SUFFIX}{name and ':'}{name}"
        return mneme.Variant(path, source=text, include_dirs=[PROGRAMS], **options)

    def launcher(self, *parts, **options):
        return self.source(self.text(*parts), "passes", **options)

    def words_for(self, instance, text, directory):
        """The options that give a command this launcher."""
        (source := directory / f"fast{self.SUFFIX}").write_text(text)
        return "-rdb", instance.kernel.path, "--variant", f"{source}:passes", "-I", PROGRAMS

    def judge(self, instance, variant, config=None, **options):
        with mneme.Replayer(instance, ignore="witness", **options) as replayer:
            return replayer.run(variant, config, iterations=1)


class LauncherSuite(Launching):
    def test_two_kernels_and_a_workspace_replace_one(self, program, recorded, tmp_path):
        (source := tmp_path / f"it's fast{self.SUFFIX}").write_text(self.text())
        options = "-I", PROGRAMS, "--ignore", "witness", "-it", 1, "--save", "fast"
        path = recorded("loop").kernel.path
        done = run_mneme("replay", "-rdb", path, "--variant", f"{source}:passes", *options)
        assert "1 <= n <= 4096" in done.stderr
        source.unlink()
        assert "all match" in self.expect("fast", program, "loop", 10, check=2)
        self.expect("fast", program, "growing", 10)
        self.expect("fast", program, "swapping", 10)
        again = self.judge(recorded("loop"), "fast")
        assert (again.error, again.shape) == ("", None)
        assert all(again.checks[e].startswith("passed") for e in ("poison", "sizes", "races"))

    @pytest.mark.parametrize(
        ("old", "new", "said"),
        [
            ("twice, n, x, t, n", "twice, n, x, t, n - 1", "y differs"),
            ("join, n, x, t, y, n,", "join, 128, x, t, y, n,", "y differs"),
            (
                "LAUNCH(twice, n, x, t, n);",
                "LAUNCH(twice, n, x, t, n); LAUNCH(twice, 1, x, y + n, 1);",
                "",
            ),
        ],
    )
    def test_a_wrong_launcher_is_refused(self, recorded, old, new, said):
        result = self.judge(recorded("loop"), self.launcher(RIGHT.replace(old, new)))
        assert result.status == "failed_verification"
        assert said in result.error

    def test_one_that_relies_on_what_new_memory_holds_is_refused(self, recorded):
        adding = """KERNEL add(INDEX const int *x, int *t, int n) {
          if (THREAD < n) t[THREAD] += 2 * x[THREAD]; }"""
        body = f"int *t = KEEP(n); {PASSES.replace('twice', 'add')}"
        assert (
            self.judge(recorded("loop"), self.launcher(body, adding)).status
            == "failed_verification"
        )

    def test_one_that_keeps_its_first_pass_is_refused(self, recorded):
        body = """static int *t = KEEP(n), calls = 0;
        if (calls++ == 0) LAUNCH(twice, n, x, t, n);
        LAUNCH(join, n, x, t, y, n, witness);"""
        assert not self.judge(recorded("loop"), self.launcher(body)).verified

    def test_its_domain_has_the_sizes_on_which_it_passes(self, program, recorded):
        fast = self.save(recorded("loop"), self.launcher(f"assert(n % 128 == 0); {RIGHT}"))
        assert "left 5 launches alone" in self.expect(fast, program, "growing", 5)

    def test_a_workspace_from_its_first_call_is_never_outgrown(self, program, recorded):
        fast = self.save(recorded("loop"), self.launcher(f"static int *t = KEEP(n); {PASSES}"))
        self.expect(fast, program, "growing", 5)
        body = f"static int *t = KEEP(4096); {PASSES}"
        self.expect(self.save(recorded("loop"), self.launcher(body)), program, "growing", 10)

    def test_a_pointer_from_its_first_call_is_never_stale(self, program, recorded):
        keeping = self.launcher(f"static int *first = y; y = first; {RIGHT}")
        said = self.expect(self.save(recorded("loop"), keeping), program, "swapping", 5)
        assert "left 5 launches alone: it is right only if y is the same in every launch" in said

    @pytest.mark.parametrize(
        ("deed", "said"),
        [
            ('throw std::runtime_error("no plan")', "the launcher threw an exception: no plan"),
            ("std::exit(3)", "the launcher called exit(3)"),
            ("assert(n < 0)", "the launcher failed the assertion `n < 0`"),
            ("for (;;) sleep(1)", "the launcher or its kernel did not end within 3 s"),
        ],
    )
    def test_one_that_fails_harms_neither_caller_nor_program(self, program, recorded, deed, said):
        variant = self.launcher(f'if (std::getenv("FAIL") || ALWAYS) {{ {deed}; }} {RIGHT}')
        failing, right = (
            self.source(variant.source, "passes", defines={"ALWAYS": each}) for each in (1, 0)
        )
        with mneme.Replayer(recorded("loop"), ignore="witness", timeout=3) as replayer:
            result = replayer.run(failing)
            assert (result.status, result.error.split("\n")[0][: len(said)]) == (
                "runtime_error",
                said,
            )
            assert replayer.run(right, iterations=1, save="fast").verified
        command = "run", "--use", "fast", "--launcher-timeout", 1, "--", program, "loop"
        done = run_mneme(*command, env={"FAIL": "1"})
        assert printed(done) == printed(run(program, "loop"))
        assert said.removeprefix("the launcher ").partition("or its")[0] in done.stderr
        assert "replaced 0 of 10" in done.stderr

    def test_a_failure_after_it_has_begun_fails_the_run(self, program, recorded):
        body = f'{RIGHT} if (std::getenv("FAIL")) std::exit(1);'
        fast = self.save(recorded("loop"), self.launcher(body))
        done = run_with(fast, program, "loop", env={"FAIL": "1"}, status=None)
        assert done.returncode != 0
        assert "after it had begun" in done.stderr

    @pytest.mark.parametrize("kind", ["c++", "c", "c with debug information", "object"])
    def test_it_may_come_from_a_built_library(self, program, recorded, tmp_path, kind):
        is_c, is_debugged = kind.startswith("c ") or kind == "c", "debug" in kind
        parameters = "int *witness, long n, int *y, const int *x" if is_debugged else PARAMETERS
        (source := tmp_path / f"fast{self.SUFFIX}").write_text(
            self.text(RIGHT, 'extern "C"' * is_c, parameters)
        )
        library = "fast.o" if kind == "object" else "libfast.so.1"
        flags = "-c" if kind == "object" else "-shared", *["-g"] * is_debugged
        self.compile_library(source, f"-I{PROGRAMS}", "-o", library, *flags)
        self.expect(self.save(recorded("loop"), f"{library}:passes"), program, "loop", 10)
        assert mneme.Search(recorded("loop"), f"{library}:passes").trials == 1

    def test_it_is_linked_with_the_users_flags(self, recorded, tmp_path):
        (tmp_path / "size.cpp").write_text("int sizeFor(int n) { return n; }")
        run("c++", "-shared", "-fPIC", "size.cpp", "-o", "libsize.so")
        parts = f"n = sizeFor(n); {RIGHT}", "int sizeFor(int);"
        assert "needs sizeFor(int)" in self.judge(recorded("loop"), self.launcher(*parts)).error
        assert self.judge(recorded("loop"), self.launcher(*parts, flags=["-L.", "-lsize"])).verified

    def test_the_programs_own_command_builds_it(self, recorded, tmp_path):
        (source := tmp_path / f"fast{self.SUFFIX}").write_text(
            self.text(f"n *= ONE; {RIGHT}") + "void elsewhere(); int main() { elsewhere(); }"
        )
        words = [*map(str, self.compiler()), "-DONE=1", f"-I{PROGRAMS}", "-c", source.name]
        entry = {"directory": str(tmp_path), "file": source.name, "arguments": words}
        (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
        result = self.judge(recorded("loop"), f"{source}:passes")
        assert result.error == ""
        assert any("built by the command" in each for each in result.notes)

    def test_it_takes_no_grid(self, recorded):
        result = self.judge(recorded("loop"), self.launcher(), mneme.Config(block=64))
        assert "launches its own kernels" in result.error

    def test_a_search_tries_its_macros_and_can_be_resumed(self, recorded, tmp_path):
        words = self.words_for(
            recorded("loop"), self.text(RIGHT.replace("t, n);", "t, n - SHORT);")), tmp_path
        )
        words += "--param", "SHORT=1,0", "--ignore", "witness", "-it", 1, "--results-dir", "found"
        run_mneme("tune", *words, "--trials", 1, "--sampler", "grid", status=None)
        run_mneme(
            "tune",
            *words,
            "--resume",
            "--save-slower",
            "--sampler",
            "grid",
            env={"MNEME_CACHE_DIR": str(tmp_path / "c")},
        )
        assert json.loads((tmp_path / "found/best.json").read_text())["params"] == {"SHORT": "0"}
        assert (tmp_path / "found/replacement/replacement.json").exists()

    def test_it_gets_expressions_and_scratch(self, program, recorded):
        parameters = "const int *x, int *y, long twiceN, int *t, int *witness"
        args = "x, y, 2 * max(n, 0), scratch(n * sizeof(int)), witness"
        variant = self.launcher(f"int n = twiceN / 2; {PASSES}", "", parameters, args=args)
        self.expect(self.save(recorded("loop"), variant), program, "growing", 10)


class GivingSuite(Launching):
    def with_scratch(self, operator, scratch):
        args = f"x, y, n - 1, {scratch}, witness"
        return self.source(PRELUDE + THROUGH_SCRATCH % operator, "other", args=args)

    @pytest.mark.parametrize(("operator", "scratch"), [("=", "scratch"), ("+=", "zeros")])
    def test_a_kernel_gets_scratch_in_the_program_too(self, program, recorded, operator, scratch):
        fast = self.save(recorded("loop"), self.with_scratch(operator, f"{scratch}(4 * n)"))
        self.expect(fast, program, "growing", 10, check=2)

    def test_scratch_is_poisoned_and_has_an_end(self, recorded):
        unset = self.judge(recorded("loop"), self.with_scratch("+=", "scratch(4 * n)"))
        assert unset.status == "failed_verification"
        short = self.judge(recorded("loop"), self.with_scratch("=", "scratch(4 * n - 4)"))
        assert "past the end of its workspace of 16,380 bytes" in short.error

    @pytest.mark.parametrize(
        ("scratch", "said"),
        [
            ("scratch(-n)", "is no number of bytes"),
            ("scratch()", "takes a number of bytes"),
            ("zeros(m)", "no scalar argument or macro is named m"),
            ("n / 2", "cannot take n / 2"),
        ],
    )
    def test_bad_scratch_is_named(self, recorded, scratch, said):
        assert said in self.judge(recorded("loop"), self.with_scratch("=", scratch)).error

    def test_other_parameters_get_a_proposal(self, recorded):
        parameters = "int *output, const int *input, int *workspace, int count"
        variant = self.source(
            f"{PRELUDE}KERNEL other(INDEX {parameters}, int *witness) {{}}", "other"
        )
        assert (
            "--args 'y,x,scratch(BYTES),n,witness'" in self.judge(recorded("loop"), variant).error
        )

    def test_one_variant_serves_all_instances_of_a_template(self, program, tmp_path):
        record("records", [program, "instances"])
        header = '#include "vendor_macros.cuh"\n'
        body = (
            "(INDEX T *y, int n, int factor) { if (THREAD < n) y[THREAD] *= factor == F ? F : 0; }"
        )
        (source := tmp_path / f"edit{self.SUFFIX}").write_text(
            f"{header}template <class T, int F> KERNEL renamed{body}"
        )
        for options in ({}, {"kernel": "renamed"}, {"args": "y,n,factor"}):
            variant = mneme.Variant(source, include_dirs=[PROGRAMS], **options)
            replays = mneme.replay_records("records", variant, iterations=1)
            assert [each.result.error for each in replays] == ["", ""]
        fixed = mneme.Variant(source, include_dirs=[PROGRAMS], kernel="renamed<int, 2>")
        replays = mneme.replay_records("records", fixed, iterations=1)
        assert sorted(each.result.verified for each in replays) == [False, True]
        assert len(instances("records")) == 2

    def test_what_is_surely_slower_is_saved_only_on_request(self, recorded, tmp_path):
        words = self.words_for(recorded("loop"), self.text(f"usleep(20000); {RIGHT}"), tmp_path)
        words += "--ignore", "witness", "-it", 5, "--skip-check", "sizes"
        refused = run_mneme("replay", *words, "--save", "slow", status=2)
        assert (
            "as long as the original; to save it all the same, add --save-slower" in refused.stderr
        )
        assert not (tmp_path / "slow").exists()
        run_mneme("replay", *words, "--save", "slow", "--save-slower")
        assert (tmp_path / "slow/replacement.json").exists()
        for name, flags in (("refused", ()), ("saved", ("--save-slower",))):
            run_mneme("tune", *words, "--results-dir", name, *flags)
            assert (tmp_path / name / "replacement/replacement.json").exists() == bool(flags)
