"""`mneme serve` on the host vendor, through the SDK's own client."""

import os
import re
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import mneme
from mneme.serving.answers import answer, compiler_errors
from rule_suite import PROGRAMS
from support import FIXTURES, MNEME, editing, instances, record, run, run_mneme
from variant_suite import OnHost

mcp = pytest.importorskip("mcp")
threads = pytest.importorskip("anyio.from_thread")

RIGHT = "out[i] = in[(i + 1) % n] + in[i];"
ONLY_FOR_POWERS_OF_TWO = "out[i] = in[(i + 1) & (n - 1)] + in[i];"
RECIPROCAL = f"""{OnHost.PRELUDE}KERNEL windowShare(INDEX float *y, float whole, int count) {{
  if (const int i = THREAD; i < count) y[i] *= 1 / whole; }}"""


def window(body, name="window", before=""):
    return f"""{OnHost.PRELUDE}{before}
KERNEL {name}(INDEX const int *in, int *out, int n) {{
  if (const int i = THREAD; i < n) {{ {body} }} }}"""


@contextmanager
def serving(records, *options):
    """Yields a function that calls a tool, and returns its answer."""
    words = [*map(str, [*MNEME, "serve", "-rdb", records, *options])]
    server = mcp.StdioServerParameters(command=words[0], args=words[1:], env=dict(os.environ))
    with (
        threads.start_blocking_portal() as portal,
        portal.wrap_async_context_manager(
            mcp.Client(mcp.stdio_client(server, sys.__stderr__))
        ) as client,
    ):

        def call(tool, *, is_error=False, **arguments):
            result = portal.call(client.call_tool, tool, arguments)
            (text,) = (each.text for each in result.content)
            assert result.is_error == is_error, text
            assert len(text.encode()) < 2000
            return text

        yield call


@pytest.fixture(scope="module")
def program(build):
    return build("served.cu")


@pytest.fixture(scope="module")
def records(program, once):
    """With two instances of `window`."""
    return once("served", lambda to: record(to, [program], "--copy-source", "-mr", "2"))


@pytest.fixture(scope="module")
def call(records):
    with serving(records, "--timeout", "1", "--compiler-flag", "-DPROJECT=1") as call:
        yield call


def test_it_lists_and_describes_kernels(call):
    first, second = call("kernels").splitlines()
    assert re.match(r"\d+ window\(.*int\): 2 instances of 9 launches", first)
    assert call("kernels", pattern="Share") == second
    described = call("describe", kernel="window")
    for part in ("grid 16, block 256", "n (int): 4096", "n (int): 2048", "round < 200"):
        assert part in described
    assert call("describe", kernel=first.split()[0]) == described
    assert "2 kernels match" in call("describe", kernel="wind", is_error=True)
    assert "no kernel matches" in call("describe", kernel="other", is_error=True)


def test_it_explains_the_recorded_kernel_and_a_candidate(call):
    assert re.search(r"times its floor of .*, and write 16.0 KiB", call("explain", kernel="window"))
    judged = call("judge", kernel="window", source=window(RIGHT))
    assert "times its floor of " in judged
    number = int(re.search(r"it is candidate (\d+)", judged)[1])
    assert "\nit is faster, " in call("explain", kernel="window", candidate=number)
    assert "no candidate 999" in call("explain", kernel="window", candidate=999, is_error=True)


def test_the_pages_of_a_long_source_add_up_and_no_other_file_is_shown(records, tmp_path):
    copy = shutil.copytree(records, tmp_path / "records", ignore=shutil.ignore_patterns("*.lock"))
    first, second = mneme.open_records(copy)
    lines = [f"// größer {number}" for number in range(400)]
    first.source.copy.write_bytes("\ufeff".encode() + "\r\n".join(lines).encode())
    (tmp_path / "secret").write_text("the password\n" * 50)
    with editing(second.path) as (kernel, _):
        kernel["SourceCopy"] = str(tmp_path / "secret")
    with serving(copy) as call:
        shown, more = [], ["1"]
        while more:
            page = call("describe", kernel="window", line=int(more[0]))
            more = re.findall(r"give line=(\d+)", page)
            shown += page.splitlines()[1 : -1 if more else None]
        assert shown == lines
        assert "1 to 400" in call("describe", kernel="window", line=401, is_error=True)
        assert "password" not in call("describe", kernel="windowShare")


def test_a_right_edit_gets_its_speedup_and_domain_whatever_it_prints(call):
    source = window(f'{RIGHT} if (i < PROJECT) puts("{{");', before="#include <cstdio>")
    said = call("judge", kernel="window", source=source)
    assert re.match(r"verified, speed-up [\d.]+x", said)
    assert {"4096", "2048"} == {*re.findall(r"^domain: 1 <= n <= (\d+)", said, re.M)}


def test_another_name_and_launch_and_macros_are_taken(call):
    options = {"variant_kernel": "other", "block": "64", "defines": {"NEXT": 1}}
    source = window(RIGHT.replace("1", "NEXT"), "other")
    said = call("judge", kernel="window", source=source, grid="cdiv(n, 64)", **options)
    assert said.startswith("verified")
    assert "differs" in call("judge", kernel="window", source=source, grid="1", **options)


def test_a_wrong_edit_gets_its_counterexample_and_no_waiver(call):
    said = call("judge", kernel="window", source=window(ONLY_FOR_POWERS_OF_TWO))
    assert said.startswith("failed_verification")
    assert "differs when n = 4095" in said
    assert "only the user can accept that, by starting the server with --assume" in said
    said = call("judge", kernel="window", source=window(f"if (in[i] >= 0) {RIGHT}"))
    assert said.startswith("failed_verification")
    assert "--skip-check" not in said


def test_it_goes_on_after_a_fault_a_hang_and_a_flood_of_errors(call):
    for body, start, part in (
        ("out[1L << 40] = 1;", "runtime_error", "faulted"),
        ("while (*(volatile const int *)in == 0) {}", "runtime_error", "did not end within 1 s"),
        ("".join(f"f{at}();\n" for at in range(300)), "compile_error", "\nsource.cpp:9:"),
        (RIGHT, "verified", "domain"),
    ):
        said = call("judge", kernel="window", source=window(body))
        assert said.startswith(start)
        assert part in said


def test_a_python_function_is_judged_and_is_no_candidate(call):
    source = """from numpy import from_dlpack as view, roll
def window(x, out, n):
    view(out)[:n] = view(x)[:n] + roll(view(x)[:n], %s)"""
    right, wrong = (
        call("judge", kernel="window", language="python", source=source % each)
        for each in ("-1", "1 // 0")
    )
    assert re.match("verified.*cannot be saved", right)
    assert re.search("ZeroDivisionError.*\nat line 3", wrong)


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("judge", {"skip_checks": ["sizes"]}, "no parameter 'skip_checks'"),
        ("tune", {"rtol": 1}, "no parameter 'rtol'"),
        ("judge", {"source": f'#include "{PROGRAMS}/served.cu"'}, "the source includes"),
        ("tune", {"source": "#include <../served.cu>"}, "the source includes"),
        ("judge", {"source": "#include NAME"}, "no macro"),
        ("judge", {"variant_kernel": "../other.cpp"}, "must be a name"),
        ("judge", {"defines": {"A": '1\n#include "/a"'}}, "must be a name"),
        ("tune", {"params": {"A": ['"/a"']}}, "must be a name"),
        ("tune", {"trials": 0}, "trials must be"),
    ],
)
def test_a_client_sets_no_rule_and_names_no_file(call, tool, arguments, cause):
    arguments = {"kernel": "window", "source": window(RIGHT)} | arguments
    assert cause in call(tool, is_error=True, **arguments)


def test_without_a_directory_nothing_is_saved(call):
    assert "without --save-dir" in call("save", kernel="window", is_error=True)


def test_the_users_rules_apply_to_the_kernels_that_have_their_names(call, records):
    assert "with --rounding" in call("judge", kernel="windowShare", source=RECIPROCAL)
    rules = "--rounding", "--assume", "n % 4 == 0 and count > 0", "--dtype", "y=f32"
    edits = {"window": window(f"if (i < n / 4 * 4) {RIGHT}"), "windowShare": RECIPROCAL}
    with serving(records, *rules) as lenient:
        for kernel, source in edits.items():
            assert lenient("judge", kernel=kernel, source=source).startswith("verified")
            assert "1 verified" in lenient("tune", kernel=kernel, source=source, trials=1)


def test_the_best_is_saved_with_its_source_and_put_back(records, program, tmp_path):
    slower = window(f"for (volatile int k = 0; k < 5000; k = k + 1) {{}} {RIGHT}")
    searched, fast = window(RIGHT.replace("1", "NEXT")), tmp_path / "fast"

    def sources_after(call, **which):
        said = call("save", kernel="window", **which)
        done = run_mneme("run", "--use", fast, "--", program)
        assert done.stdout == run(program).stdout
        assert "replaced 9 of 9 launches of window," in done.stderr
        return Path(re.search("its source is (.*)", said)[1]).read_text()

    with serving(records, "--save-dir", fast) as call:
        assert "no candidate" in call("save", kernel="window", is_error=True)
        assert "the best so far" in call("judge", kernel="window", source=window(RIGHT))
        assert "the best is 1" in call("judge", kernel="window", source=slower)
        assert "times as long" in call("save", kernel="window", candidate=2, is_error=True)
        assert not fast.exists()
        assert sources_after(call) == window(RIGHT)
        found = call("tune", kernel="window", source=searched, params={"NEXT": [2, 1]})
        assert "candidate 3" in found
        assert "#define NEXT 1" in found
        assert "\nit is faster, " in call("explain", kernel="window", candidate=3)
        shutil.rmtree(fast)
        assert sources_after(call, candidate=3) == searched


def test_a_candidate_that_a_changed_header_breaks_is_not_saved(records, tmp_path):
    (header := tmp_path / "next.h").write_text("#define NEXT 1")
    source = window(RIGHT.replace("1", "NEXT"), before='#include "next.h"')
    with serving(records, "-I", tmp_path, "--save-dir", tmp_path / "fast") as call:
        assert call("judge", kernel="window", source=source).startswith("verified")
        header.write_text("#define NEXT 2")
        assert "is dropped" in call("save", kernel="window")
        assert "no candidate" in call("save", kernel="window", is_error=True)
    assert not (tmp_path / "fast").exists()


def test_an_edit_must_be_right_on_each_of_many_instances(program, tmp_path):
    record(tmp_path / "records", [program], "-mr", "9")
    (odd,) = (each for each in instances(tmp_path / "records") if each.grid[0] == 3)
    with serving(tmp_path / "records") as call:
        assert call("judge", kernel="window", source=window(RIGHT)).startswith("verified")
        said = call("judge", kernel="window", source=window(f"{RIGHT} out[i] += n == 768;"))
        assert said.startswith(f"failed_verification, on instance {odd.id}")


def test_a_cuda_source_gets_its_compilers_errors():
    with serving(FIXTURES / "cuda") as call:
        kernel = call("kernels").split()[0]
        said = call("judge", kernel=kernel, source="__global__ void k() { missing(); }")
    assert re.match(r'compile_error\n.*\nsource.cu\(1\): error: identifier "missing"', said)


def test_bad_terms_are_refused_before_it_serves(records, tmp_path):
    (tmp_path / "notes").touch()
    for options, cause in (
        (["-rdb", tmp_path], "holds no records"),
        (["-rdb", records, "--ignore", "nothing"], "nothing"),
        (["-rdb", records, "--assume", "n %"], "must be a condition"),
        (["-rdb", records, "--save-dir", tmp_path], "holds other files"),
    ):
        assert cause in run_mneme("serve", *options, status=2).stderr


def test_without_the_sdk_it_names_the_extra(records, tmp_path):
    (tmp_path / "mcp.py").write_text("raise ImportError")
    done = run_mneme("serve", "-rdb", records, env={"PYTHONPATH": str(tmp_path)}, status=3)
    assert "mneme-gpu[agent]" in done.stderr


def test_an_answer_is_bounded_in_bytes_and_says_what_it_leaves_out():
    text = answer(["first", *["\U0001f600" * 999] * 3, "\x1b\udc80"])
    assert len(text.encode()) < 2000
    assert re.fullmatch(r"first\n.*\.\.\.\n\(3 more lines\)", text)


def test_of_a_log_only_the_errors_are_kept():
    log = "a.cu:1:2: warning: unused\n  1 | int error;\na.cu:3:4: error: bad\n  3 | f();\n"
    assert compiler_errors(log) == ["a.cu:3:4: error: bad"]
