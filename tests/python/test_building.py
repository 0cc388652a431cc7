"""Building against the installed package, and the source lines that this gives to records."""

import json
import shutil

import pytest

import mneme
from mneme._support.installation import PREFIX
from mneme.binary.line_tables import LineRange, LineTable
from support import (
    HOST_PROGRAMS,
    ROOT,
    build_cmake_project,
    build_flags,
    line_of,
    only_kernel,
    record,
    run,
    run_mneme,
    tool,
)

PUBLIC_HEADERS = sorted(path.name for path in (PREFIX / "include" / "mneme").iterdir())
USES = """
void kernel(mneme::host::Index, float *) {}
int main() {
  float *x = mneme::host::allocate<float>(4);
  mneme::Metadata rule;
  mneme::annotate(x);
  mneme::annotate(static_cast<void *>(x), rule);
  mneme::annotate(x, 8, rule);
  mneme::record_scope all(true), one(kernel), none(kernel, false);
  mneme::host::launch(kernel, {1}, {4}, x);
  using Registry = mneme::SnapshotFormatRegistry<mneme::DeviceVendors::CUDA>;
  auto empty = mneme::SnapshotInput::fromBytes("empty", std::string(24, '\\0'));
  return static_cast<int>(Registry::read(empty).blobs.size());
}
"""
DEVICE_CODE = """\
__attribute__((device, noinline)) int outlined(int x) { return x * x; }
__attribute__((device, always_inline)) inline int inlined(int x) { return x / 7 + 1; }
extern "C" __attribute__((global)) void other(int *x) { x[0] = 1; }
extern "C" __attribute__((global)) void kernel(int *x) {
  x[0] = outlined(x[1]);
  x[2] = inlined(x[3]);
}
"""


def assert_has_the_lines_of_scale(app, records):
    record(records, [app, "scale"])
    source = only_kernel(records).source
    file = HOST_PROGRAMS / "memory_cases.cpp"
    lines = (line_of(file, "scale: first line"), line_of(file, "scale: last line"))
    assert (source.file, source.line, source.end_line, source.copy) == (str(file), *lines, None)


def test_spec_add_mneme_links_the_runtime_and_adds_line_tables(app, records):
    assert_has_the_lines_of_scale(app, records)


def test_spec_add_mneme_gives_clang_gline_tables_only(tmp_path, records):
    options = (f"-DCMAKE_CXX_COMPILER={tool('clang++')}", "-DCMAKE_BUILD_TYPE=Release")
    build_cmake_project(HOST_PROGRAMS, tmp_path, *options)
    commands = json.loads((tmp_path / "compile_commands.json").read_text())
    with_lines = {entry["file"] for entry in commands if "-gline-tables-only" in entry["command"]}
    assert with_lines == set(map(str, HOST_PROGRAMS.glob("*_cases.cpp")))
    assert_has_the_lines_of_scale(tmp_path / "app", records)


@pytest.mark.parametrize("flags", [["-lineinfo"], ["-G"], ["-lineinfo", "-arch=sm_100"]], ids=str)
def test_lines_in_a_cubin_from_nvcc(tmp_path, flags):
    (tmp_path / "k.cu").write_text(DEVICE_CODE)
    run(tool("nvcc"), "-cubin", *flags, "k.cu", cwd=tmp_path)
    table = LineTable((tmp_path / "k.cubin").read_bytes())
    assert table.in_cubin("kernel") == LineRange(str(tmp_path / "k.cu"), 4, 7)
    assert table.in_cubin("other") == LineRange(str(tmp_path / "k.cu"), 3, 3)


def test_code_that_nvcc_inlines_from_further_down_does_not_widen_the_range(tmp_path):
    (tmp_path / "k.cu").write_text(
        "__device__ int below(int x);\n"
        "__global__ void kernel(int *x) {\n *x = below(*x);\n}\n"
        "__device__ int below(int x) { return x / 7; }\n"
    )
    run(tool("nvcc"), "-cubin", "-lineinfo", "k.cu", cwd=tmp_path)
    lines = LineTable((tmp_path / "k.cubin").read_bytes()).in_cubin("_Z6kernelPi")
    assert (lines.first, lines.last) == (2, 4)


def test_lines_in_linked_device_code(tmp_path):
    (tmp_path / "a.cu").write_text("\n__global__ void first(int *x) { *x = 1; }")
    (tmp_path / "k.cu").write_text(DEVICE_CODE)
    nvcc = (tool("nvcc"), "-arch=sm_90", "-lineinfo")
    run(*nvcc, "-dc", "a.cu", "k.cu", cwd=tmp_path)
    run(*nvcc, "-dlink", "-cubin", "-cudadevrt=none", "a.o", "k.o", "-o", "k.cubin", cwd=tmp_path)
    table = LineTable((tmp_path / "k.cubin").read_bytes())
    assert table.in_cubin("kernel") == LineRange(str(tmp_path / "k.cu"), 4, 7)
    assert table.in_cubin("_Z5firstPi") == LineRange(str(tmp_path / "a.cu"), 2, 2)


def test_lines_in_a_cubin_from_clang(tmp_path):
    (tmp_path / "k.cu").write_text(DEVICE_CODE)
    device_only = ("--cuda-device-only", "-nocudainc", "-nocudalib", "--cuda-gpu-arch=sm_80")
    flags = ("-O2", "-gline-tables-only", "-Xclang", "-target-feature", "-Xclang", "+ptx70")
    run(tool("clang++"), *device_only, *flags, "-S", "k.cu", "-o", "k.ptx", cwd=tmp_path)
    run(tool("nvcc"), "-cubin", "-arch=sm_80", "-lineinfo", "k.ptx", cwd=tmp_path)
    table = LineTable((tmp_path / "k.cubin").read_bytes())
    assert table.in_cubin("kernel") == LineRange(str(tmp_path / "k.cu"), 4, 7)


@pytest.mark.parametrize("standard", ["c++17", "c++20"])
@pytest.mark.parametrize("compiler", ["g++", "clang++", "nvcc"])
def test_public_headers_build_with_the_flags_of_mneme_config(tmp_path, compiler, standard):
    source = tmp_path / ("uses.cu" if compiler == "nvcc" else "uses.cpp")
    source.write_text("".join(f'#include "mneme/{name}"\n' for name in PUBLIC_HEADERS) + USES)
    strict = ["-Werror=all-warnings"] if compiler == "nvcc" else ["-Wall", "-Wextra", "-Werror"]
    cflags, ldflags = build_flags()
    run(tool(compiler), f"-std={standard}", *strict, *cflags, "-c", source, cwd=tmp_path)
    if compiler != "nvcc":  # Its wheel cannot link.
        run(tool(compiler), "uses.o", *ldflags, "-o", "uses", cwd=tmp_path)
        run(tmp_path / "uses")
    assert (tmp_path / "uses.o").exists()


def test_copy_source_saves_the_file_or_says_why_not(tmp_path, records):
    example = shutil.copytree(ROOT / "examples" / "host", tmp_path / "example")
    cflags, ldflags = build_flags()

    def build_and_record(*flags):
        compiler = (tool("g++"), "-std=c++20", *cflags)
        run(
            *compiler, *flags, "-shared", "-fPIC", "smooth.cpp", *ldflags, "-o", "k.so", cwd=example
        )
        run(*compiler, "main.cpp", example / "k.so", "-o", "app", cwd=example)
        shutil.rmtree(records, ignore_errors=True)
        return record(records, [example / "app"], "--copy-source").stderr

    assert "--copy-source: no line table for 1 kernel" in build_and_record()
    assert only_kernel(records).source is None
    build_and_record("-g", "-O1")
    assert only_kernel(records).source.copy.read_bytes() == (example / "smooth.cpp").read_bytes()
    assert "cannot be read" in build_and_record("-g1", f"-fdebug-prefix-map={example}=/gone")
    assert only_kernel(records).source.file == "/gone/smooth.cpp"


def test_config_prints_one_line_for_each_key():
    keys = ["cc", "cxx", "prefix", "libdir", "includedir", "cmakedir", "cflags", "ldflags"]
    answers = {key: run_mneme("config", key).stdout for key in keys}
    assert all(answer.count("\n") == 1 for answer in answers.values())
    assert answers["includedir"] == f"{PREFIX / 'include'}\n"
    assert "use one of cc, cxx" in run_mneme("config", "colour", status=2).stderr
    assert run_mneme("--version").stdout == f"mneme {mneme.__version__}\n"
