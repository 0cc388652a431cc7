"""Builds what tests/llvm holds, with Debian's Clang 22.

A machine with a GPU and no Clang can use what another has built: run `python tests/llvm_project.py
DIR` there, and set MNEME_TEST_LLVM_BUILDS to a copy of DIR here. Both machines need the same
version of ptxas, since a test compares machine code. The GPU's machine needs opt-22 and llc-22.
"""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from mneme.building.llvm.clang_source import toolkit_for_clang
from support import ROOT, build_cmake_project, editing, only_kernel, run, run_mneme, tool

SOURCES = ROOT / "tests" / "llvm"
SYMBOL = "_Z5scalePKiPff"
#: It inlines nothing and unrolls no loop.
WEAK = "function(simplifycfg)"


def _toolkit():
    return toolkit_for_clang("the tests")


def _cuda_flags(directory):
    """Clang includes this header of cuRAND in every file, and not every toolkit has it."""
    (directory / "curand_mtgp32_kernel.h").touch()
    return [f"--cuda-path={_toolkit()}", f"-idirafter{directory}", "-Wno-unknown-cuda-version"]


def clang(directory, *flags):
    usual = *_cuda_flags(directory), "--offload-arch=sm_90", "-O3"
    return run(tool("clang++-22"), *usual, *flags, cwd=directory)


def embedding_flags():
    return shlex.split(run_mneme("config", "cflags", "--compiler", "clang++-22").stdout)


def _with_cmake(directory):
    options = {
        "BUILD_TYPE": "Release",
        "CUDA_COMPILER": tool("clang++-22"),
        "CUDA_FLAGS": shlex.join(_cuda_flags(directory)),
        "CUDA_ARCHITECTURES": "90-real",
        "EXPORT_COMPILE_COMMANDS": "ON",
    }
    words = (f"-DCMAKE_{name}={value}" for name, value in options.items())
    build_cmake_project(SOURCES, directory, f"-DCUDAToolkit_ROOT={_toolkit()}", *words)


def _with_rdc(directory):
    tool("clang-linker-wrapper-22")
    libraries = [f"-L{each}" for each in _toolkit().glob("lib*")] + ["-lcudart_static", "-ldl"]
    sources = SOURCES / "app.cu", SOURCES / "shaped.cu"
    clang(directory, "-fgpu-rdc", *embedding_flags(), *sources, *libraries, "-o", "rdc")


def _plugin(directory):
    headers = Path(run(tool("llvm-config-22"), "--includedir").stdout.strip())
    if not (headers / "llvm" / "Plugins").is_dir():
        pytest.skip("llvm-22-dev is not installed")
    flags = "-std=c++20", "-shared", "-fPIC", f"-I{headers}", "-s"
    run(tool("clang++-22"), *flags, SOURCES / "passes.cpp", "-o", directory / "passes.so")


def _old_bitcode(directory):
    flags = "--cuda-device-only", "-nocudainc", "-nocudalib", "--cuda-gpu-arch=sm_70", "-O2"
    flags += "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-c", SOURCES / "old.cu"
    run(tool("clang++-14"), *flags, "-o", directory / "old.bc")


def _text(directory):
    clang(directory, "--cuda-device-only", "-S", "-emit-llvm", SOURCES / "app.cu", "-o", "app.ll")


_BUILDERS = {
    "app": _with_cmake,
    "rdc": _with_rdc,
    "passes.so": _plugin,
    "old.bc": _old_bitcode,
    "app.ll": _text,
}


def built(once, name):
    """The path of one of those files. `once` is the fixture."""
    if given := os.environ.get("MNEME_TEST_LLVM_BUILDS"):
        return Path(given, name).absolute()

    def build(directory):
        scratch = directory.with_suffix(".build")
        scratch.mkdir(exist_ok=True)
        _BUILDERS[name](scratch)
        directory.symlink_to(scratch)

    return once(("llvm", name), build) / name


def as_llnls(directory, bitcode):
    """Gives the only record of a directory the form of LLNL's Mneme."""
    (directory / "RecordedIR_1.bc").write_bytes(bitcode)
    with editing(only_kernel(directory).path) as (kernel, fields):
        kernel["Modules"] = ["RecordedIR_1.bc"]
        for key in ("SchemaVersion", "Vendor", "PTX", "Signature"):
            kernel.pop(key, None)
        for key in ("Launch", "Allocations", "Args"):
            del fields[key]
    return directory


if __name__ == "__main__":
    destination = Path(sys.argv[1]).absolute()
    for name, builder in _BUILDERS.items():
        (scratch := destination / "scratch").mkdir(parents=True)
        builder(scratch)
        (scratch / name).rename(destination / name)
        shutil.rmtree(scratch)
