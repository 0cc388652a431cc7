"""Other signatures, Python functions and the program's own build, on the host vendor."""

import json
import shlex
import shutil
import subprocess

import pytest

import mneme
from edit_suite import QUICK, EditSuite
from mneme._support.dtypes import DType
from mneme.building.compile_database import parse_database
from mneme.building.own_command import bare_words
from mneme.planning.expressions import constants_in, size_formulas, sizes_for
from mneme.records.shape import Shape
from mneme.replacement.formula import Launched, Read, Span
from support import build_flags, by_name, record, run, tool
from variant_suite import OnHost

KERNEL = """#include "mneme/MnemeHost.hpp"
#include "detail/step.hpp"
void count(mneme::host::Index index, const int *in, int *out) {
  out[index.global()] = step(in[index.global()]);
}
int main() {
  int *in = mneme::host::allocate<int>(8), *out = mneme::host::allocate<int>(8);
  for (int i = 0; i < 8; ++i) in[i] = i + 1;
  mneme::host::launch(count, {1}, {8}, in, out);
}
"""
STEP = "inline int step(int x) { return %s; }\n"


class TestOnHost(OnHost, EditSuite):
    pass


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A project whose header needs a macro from its build, and its record."""
    root = tmp_path_factory.mktemp("a project")
    (root / "include" / "detail").mkdir(parents=True)
    (root / "include" / "detail" / "step.hpp").write_text(STEP % "FACTOR * x")
    (root / "count.cpp").write_text(KERNEL)
    build(root)
    record(root / "records", [root / "build" / "app"])
    return root


def command_in(root):
    flags = "-std=c++20", "-g1", "-fPIC", *build_flags()[0], "-DFACTOR=3", f"-I{root}/include"
    return [tool("c++"), *flags, "-c", "../count.cpp", "-o", "count.o"]


def build(root):
    (directory := root / "build").mkdir(exist_ok=True)
    link = build_flags()[1]
    run(*command_in(root), cwd=directory)
    run(tool("c++"), "-shared", "count.o", "-o", "libcount.so", *link, cwd=directory)
    run(tool("c++"), "-L.", "-lcount", "-Wl,-rpath,$ORIGIN", "-o", "app", *link, cwd=directory)


@pytest.fixture
def project(original, tmp_path):
    root = shutil.copytree(original, tmp_path / "a project")
    entry = {"directory": str(root / "build"), "file": "../count.cpp"}
    entry["command"] = shlex.join(["sccache", *command_in(root)])
    (root / "build" / "compile_commands.json").write_text(json.dumps([entry]), "utf-8-sig")
    with mneme.Replayer(by_name(root / "records")["count"]) as replayer:
        yield root, replayer


def test_a_header_is_built_by_the_command_that_includes_it(project, monkeypatch):
    root, replayer = project
    header = root / "include" / "detail" / "step.hpp"
    header.write_text(STEP % "FACTOR + x")
    assert [
        each.code for each in replayer.run(header, **QUICK).findings if each.severity != "note"
    ] == ["mismatch"]
    header.write_text(STEP % "x * FACTOR")
    result = replayer.run(header, **QUICK)
    assert result.verified
    assert f"the command for count.cpp in {root}/build/compile_commands.json" in result.notes[-1]
    started, popen = [], subprocess.Popen
    with monkeypatch.context() as patched:
        patched.setattr("subprocess.Popen", lambda c, **o: started.append(c) or popen(c, **o))
        assert replayer.run(header, **QUICK).verified
    assert all({"-M", "--version"} & {*command} for command in started), "it was compiled again"

    (unused := header.with_name("copy.hpp")).write_text(STEP % "0")
    result = replayer.run(mneme.Variant(unused, compile_commands=root / "build"))
    assert "the recorded kernel is not built from this file" in result.error
    result = replayer.run(mneme.Variant(root / "count.cpp", compile_commands="none"))
    assert result.status == "compile_error"
    with pytest.raises(mneme.InputError, match="is not a compile database"):
        replayer.run(mneme.Variant(header, compile_commands=header))


def test_a_database_from_another_machine_is_passed_over_with_a_warning(project):
    root, replayer = project
    entry = {"directory": str(root), "file": "count.cpp", "command": "/absent/c++ -c count.cpp"}
    (root / "compile_commands.json").write_text(json.dumps([entry]))
    with pytest.warns(UserWarning, match=r"needs /absent/c\+\+, which is not here; it is not used"):
        assert replayer.run(root / "count.cpp").status == "compile_error"


def test_the_kernel_is_taken_out_of_what_was_rebuilt(project):
    root, replayer = project
    paths = [root / "build" / name for name in ("app", "libcount.so", "count.o")]
    assert [replayer.run(path, **QUICK).error for path in paths] == [""] * 3
    (root / "include" / "detail" / "step.hpp").write_text(STEP % "FACTOR + x")
    build(root)
    assert {replayer.run(path, **QUICK).status for path in paths} == {"failed_verification"}


def test_an_unedited_source_that_differs_blames_the_options(original):
    options = {"include_dirs": [original / "include"], "flags": ["-DFACTOR=4"]}
    with mneme.Replayer(by_name(original / "records")["count"]) as replayer:
        unedited = replayer.run(mneme.Variant(original / "count.cpp", **options))
        edited = replayer.run(mneme.Variant("count.cpp", source=KERNEL + "\n", **options))
    assert "the source is as it was recorded, so the compiler's options probably" in unedited.error
    assert (edited.status, "options" in edited.error) == ("failed_verification", False)


def test_a_function_that_remembers_is_unproven_where_no_input_can_change(project):
    _, replayer = project
    kept = []

    def computing(x, y):
        y[:] = 3 * x

    def remembering(x, y):
        kept.extend([3 * x] * (not kept))
        y[:] = kept[0]

    assert replayer.run(computing, **QUICK).verified
    result = replayer.run(remembering, assume="fixed(x)", **QUICK)
    assert result.status == "inconclusive"
    assert "may depend on what an earlier launch left in the function" in result.error


N = Read(Span(0, 0, 4), DType.I32)


def evaluate_sizes(text, names):
    recorded = Launched({0: (100).to_bytes(4, "little")}, Shape((1, 1, 1), (1, 1, 1), 0))
    return tuple(sizes_for(size_formulas("--grid", text, names, recorded), *recorded))


def test_an_expression_may_round_up_with_a_mask():
    assert evaluate_sizes("(n + 31) & ~31, n ^ 5", {"n": N}) == (128, 97, 1)


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("cdiv(n, TILE)", (4, 1, 1)),
        ("(n + TILE - 1) / TILE, grid.rows", (4, 7, 1)),
        ("dim3(min(n, 8), 1 << 2, next_power_of_2(n))", (8, 4, 128)),
        ("32x8", (32, 8, 1)),
    ],
)
def test_an_expression_is_worked_out_as_in_cpp(text, sizes):
    names = constants_in(b"#define HALF 16u // Not 8.\nconstexpr int TILE = 2 * HALF;")
    assert evaluate_sizes(text, names | {"n": N, "grid.rows": 7}) == sizes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cdiv(m, 2)", "no scalar argument or macro is named m; the names are n, LOOP"),
        ("n / 0", "by zero"),
        ("n - 100", "must be at least 1"),
        ("n * 0.123", "must be a whole number"),
        ("open('x')", "the functions are cdiv"),
        ("LOOP", "is defined by itself"),
        ("1, 2, 3, 4", "one to three dimensions"),
        ("n +", "must be expressions"),
    ],
)
def test_a_bad_expression_names_its_fault(text, message):
    with pytest.raises(mneme.InputError, match=message):
        evaluate_sizes(text, {"n": N, "LOOP": "LOOP + 1"})


@pytest.mark.parametrize(
    "command", [" ", "a.cu", "ccache -c", "nvcc 'a.cu", "nvcc \0", "nvcc @absent"]
)
def test_a_command_that_cannot_be_run_is_named(tmp_path, command):
    text = json.dumps([{"directory": ".", "file": "a.cu", "command": command}])
    (entry,) = parse_database(text.encode(), tmp_path / "compile_commands.json")
    with pytest.raises(mneme.InputError, match=r"the command for .*a\.cu|absent: cannot be read"):
        bare_words(entry)
