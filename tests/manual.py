"""Runs the code blocks of the README and the docs, in a directory that has what they mention.

The program there is that of variant_suite.py, so the kernels that the pages name become `relax`.
"""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from mneme.recording.filter_file import read_filter_file
from mneme.rules.policy import ComparePolicy
from support import ROOT, build_flags, by_name, editing, record, run, tool
from variant_suite import RIGHT, OnGpu, relax

ENVIRONMENT = {
    "KERNEL_DOES": "jitter",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}
_NEEDS_GPU = re.compile(r"\.cu\b|^ncu |^compute-sanitizer |--max-registers", re.M)
#: These build Mneme or run its checks, and so cannot run inside those. scripts/install-check
#: installs it.
_OUTSIDE = re.compile(
    r"^(?:\w+=\S+ )?(scripts/\S+|python (?:benchmarks|tests)/\S+|pip install|pre-commit)"
)
_IN_CHECKOUT = re.compile(r"build/venv/|ctest ")
_TOOLS = ("jq", "make", "mpirun", "cmake", "nvcc", "ncu", "compute-sanitizer")

_PYTHON_CONTEXT = """
import mneme, numpy, types
step, batch, tensor = 5, None, numpy.zeros(4, numpy.float32)
model = lambda _: types.SimpleNamespace(backward=lambda: None)
"""
_CPP_CONTEXT = """
#include "mneme/MnemeAnnotation.hpp"
#include "mneme/MnemeRecordScope.hpp"
template <class T> void solve(T *) {}
void overloaded(float *) {}
void overloaded(int *) {}
void advance() {}
float pool[8], *out = pool, *sums = pool;
int step = 5, steps = 9, blocks = 2, threads = 4, offset = 4, bytes = 8;
"""


def make_sandbox(directory, program):
    (directory / "app").write_text(f"#!/bin/sh\nexec {shlex.quote(str(program))} variants\n")
    (directory / "app").chmod(0o755)
    record(directory / "records", [directory / "app"], "-mr", "1")
    path = by_name(directory / "records")["relax"].kernel.path
    with editing(path) as (kernel, instance):
        kernel["instances"] = {"456": instance}
    path.rename(path.with_name("123.json"))
    for name, role in (("PROLOGUE", "Prologue"), ("EXPECTED", "Epilogue"), ("ACTUAL", "Epilogue")):
        (directory / name).symlink_to(Path("records", instance[role]))
    shutil.copy(ROOT / "examples" / "filter.yaml", directory)
    (directory / "relax.cu").write_text(OnGpu.PRELUDE + relax(RIGHT))
    (directory / "app.cu").write_text('#include "mneme/MnemeAnnotation.hpp"\nint main() {}')
    (directory / "main.cpp").write_text("int main() {}")
    project = (
        "cmake_minimum_required(VERSION 3.26)\nproject(app CXX)\nadd_executable(app main.cpp)\n"
    )
    (directory / "CMakeLists.txt").write_text(project)
    return directory


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def run(self, sandbox, tmp_path):
        here = shutil.copytree(sandbox, tmp_path / "sandbox", symlinks=True)
        text = re.sub(r"\b(axpy|flux|foo)\b", "relax", self.text)
        if "optuna" in text:
            pytest.importorskip("optuna")
        getattr(self, f"_run_{self.language}")(text, here)

    def _run_sh(self, text, here):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        for line in filter(None, text.splitlines()):
            if outside := _OUTSIDE.match(line):
                assert "/" not in outside[1] or (ROOT / outside[1].split()[-1]).is_file()
                continue
            for name in set(re.findall(r"[\w-]+", line)) & set(_TOOLS):
                tool(name)
            if line.startswith(("ncu", "compute-sanitizer")):
                skip_unless_tool_works(line.split()[0], here / "app")
            if _IN_CHECKOUT.match(line):
                if "mkdocs" not in line and (ROOT / "build" / "CTestTestfile.cmake").exists():
                    run("bash", "-c", line, cwd=ROOT, env={"PYTEST_ADDOPTS": ""})
                continue
            run("bash", "-c", line, cwd=here, env=ENVIRONMENT | {"PATH": path})

    def _run_python(self, text, here):
        done = run(sys.executable, "-c", _PYTHON_CONTEXT + text, cwd=here)
        assert "print" not in text or re.search(r"verified(: True| \d)", done.stdout), done.stdout

    def _run_yaml(self, text, here):
        (here / "block.yaml").write_text(text)
        (read_filter_file if "recording:" in text else ComparePolicy.load)(here / "block.yaml")

    def _run_cpp(self, text, here):
        lines = text.splitlines(keepends=True)
        outer = [line for line in lines if line.startswith(("#include", "void "))]
        body = "".join(line for line in lines if line not in outer)
        source = f"{_CPP_CONTEXT}{''.join(outer)}int main() {{\n{body}}}"
        cflags, ldflags = build_flags()
        run(tool("c++"), "-std=c++20", *cflags, "-xc++", "-", *ldflags, input=source, cwd=here)
        run(here / "a.out")

    def _run_cmake(self, text, here):
        with (here / "CMakeLists.txt").open("a") as project:
            project.write(text)
        self._run_sh('cmake -B b -Dmneme_DIR="$(mneme config cmakedir)"\ncmake --build b', here)


def skip_unless_tool_works(name, *program):
    flags = ("--clock-control", "none", "-c", "1") if name == "ncu" else ()
    if run(tool(name), "--target-processes", "all", *flags, *program, status=None).returncode:
        pytest.skip(f"{name} does not work here")


def blocks(*, on_gpu):
    """`text` is output or syntax. A tutorial's blocks build on each other, so they run apart."""
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("docs/dev/*.md")]
    found = []
    for page in sorted(set(pages) - set(ROOT.glob("docs/tutorial*.md"))):
        text = page.read_text()
        for block in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.M | re.S):
            if block[1] != "text" and bool(_NEEDS_GPU.search(block[2])) == on_gpu:
                line = text.count("\n", 0, block.start()) + 1
                found.append(Block(page.name, line, block[1], block[2]))
    return found
