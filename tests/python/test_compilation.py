"""CUDA variants as far as their cubins, which needs the compilers and no GPU."""

import platform
import re
import struct
import sys

import pytest

from mneme import Variant
from mneme.binary.elf import MachineCode, source_name
from mneme.building import toolchain
from mneme.building.builder import Builder, Target
from mneme.building.compilers import build_kind
from mneme.building.ptx import Rewrite, rewritten, without_comments
from mneme.building.reading import read_variant
from mneme.building.recorded_code import recorded_ptx
from mneme.building.tools import CompileError
from mneme.errors import RecordError, UnfitError
from mneme.model.kinds import KINDS
from support import needs, run, tool

pytestmark = needs("cuda.bindings.nvrtc")

SOURCE = """
__constant__ float weights[3];
static __device__ int calls;
template <class T> __global__ void axpy(T *y, T a, int n, signed char bias) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
    y[i] = a * y[i] + weights[i % 3] + bias + calls++;
}
extern "C" __global__ void other() {}
"""
AXPY = "_Z4axpyIfEvPT_S0_ia"
HEAVY = """extern "C" __global__ void heavy(float *x) {
  float v[64];
  #pragma unroll
  for (int i = 0; i < 64; ++i) v[i] = x[i * 97 + threadIdx.x];
  for (int r = 0; r < x[0]; ++r)
    #pragma unroll
    for (int i = 0; i < 64; ++i) v[i] = v[i] * v[(i + 7) % 64] + r;
  #pragma unroll
  for (int i = 0; i < 64; ++i) x[i * 97 + threadIdx.x] = v[i];
}"""


@pytest.fixture
def build():
    builders = []

    def build(source, rewrite=None, *, name="edited.cu", kernel=AXPY, level=None, **options):
        builders.append(Builder())
        variant = Variant(name, source=source, **options)
        target = Target(kernel, "sm_90", rewrite or Rewrite(), level)
        return build_kind(KINDS[variant.suffix], builders[-1], read_variant(variant), target)

    yield build
    for builder in builders:
        builder.close()


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """What nvcc makes of SOURCE, by the kind of file."""
    source = tmp_path_factory.mktemp("nvcc") / "axpy.cu"
    source.write_text(SOURCE + "template __global__ void axpy(float *, float, int, signed char);")
    for kind in ("ptx", "cubin", "fatbin"):
        target = "-arch=compute_90" if kind == "fatbin" else "-arch=sm_90"
        run(tool("nvcc"), f"-{kind}", target, source, "-o", source.with_suffix(f".{kind}"))
    return lambda kind: source.with_suffix(f".{kind}")


@pytest.mark.parametrize("host_code", ["", "#include <vector>\nint main() { return 0; }"])
def test_the_recorded_instance_of_a_template_is_compiled(build, host_code):
    built = build(SOURCE + host_code)
    code = MachineCode(built.path.read_bytes())
    assert (built.symbol, code.kernels, code.count_parameters(AXPY)) == (AXPY, [AXPY], 4)
    found = {source_name(each.symbol): (each.size, each.is_constant) for each in code.variables}
    assert found == {"weights": (12, True), "calls": (4, False)}


@pytest.mark.parametrize("size", [0, 8, 5000, 30000])
def test_parameters_of_any_size_are_counted(build, size):
    parameters = f"Big<{size}> big, int n" if size else ""
    source = f"template <int N> struct Big {{ char c[N]; }}; __global__ void k({parameters}) {{}}"
    built = build(source, kernel="k")
    assert MachineCode(built.path.read_bytes()).count_parameters(built.symbol) == (2 if size else 0)


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_compiled_files_are_variants_too(build, compiled, kind):
    assert build(None, name=compiled(kind)).symbol == AXPY
    with pytest.raises(UnfitError, match=r"choose one with --variant-kernel: .*axpy<float>"):
        build(None, name=compiled(kind), kernel="unrelated")


@pytest.mark.parametrize(
    ("name", "source", "error", "message"),
    [
        ("a.cu", "__global__ void k() {\n  nonsense;\n}", CompileError, r"a\.cu\(2\): error"),
        ("a.cu", "", UnfitError, "defines no kernel"),
        ("a.ptx", "nonsense", CompileError, "ptxas"),
        ("a.cubin", b"\x7fELF cut short", UnfitError, "defines no kernel"),
    ],
)
def test_what_does_not_compile_says_why(build, name, source, error, message):
    with pytest.raises(error, match=message):
        build(source, name=name, kernel="k")


def test_the_ptx_of_a_fatbin_is_extracted(compiled, tmp_path):
    tool("cuobjdump")
    assert f".entry {AXPY}".encode() in recorded_ptx(compiled("fatbin"))
    (tmp_path / "cut.fatbin").write_bytes(compiled("fatbin").read_bytes()[:40])
    with pytest.raises(RecordError, match="is damaged"):
        recorded_ptx(tmp_path / "cut.fatbin")


def test_constants_and_dimensions_replace_their_loads(build, compiled):
    rewrite = Rewrite(
        constants={1: struct.pack("<f", 2), 2: struct.pack("<i", 1000), 3: b"\xff"},
        dimensions=((77, 1, 1), (96, 1, 1)),
    )
    ptx = rewritten(without_comments(compiled("ptx").read_text()), AXPY, rewrite)
    assert set(re.findall(r"ld\.param.*_param_(\d)", ptx)) == {"0"}
    assert not re.search("%ntid|%nctaid", ptx)
    for value in ("0x40000000", "0x3e8", "0xffff", "77", "96"):
        assert re.search(rf"mov\.\w+\s+%\w+, {value};", ptx), value
    plain, special = (build(None, each, name=compiled("ptx")) for each in (None, rewrite))
    assert plain.path != special.path


@pytest.mark.parametrize(
    "limit", [Rewrite(max_registers=32), Rewrite(max_threads=1024, min_blocks=2)]
)
def test_limits_cause_spills_which_are_reported(build, limit):
    assert build(HEAVY, kernel="heavy").spills == 0
    assert build(HEAVY, limit, kernel="heavy").spills > 0


def test_a_level_reaches_ptxas(build):
    sizes = [build(HEAVY, kernel="heavy", level=level).path.stat().st_size for level in (0, 3)]
    assert sizes[0] > sizes[1]


def test_the_cache_spares_the_compiler_and_heals(build, monkeypatch, tmp_path):
    monkeypatch.setenv("MNEME_CACHE_DIR", str(tmp_path))
    first = build(SOURCE).path
    contents = first.read_bytes()
    with monkeypatch.context() as patched:
        patched.delattr("subprocess.Popen")
        assert build(SOURCE).path == first
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert build(SOURCE).path.read_bytes() == contents


def test_the_headers_of_a_conda_environment_serve_where_there_is_no_toolkit(tmp_path):
    include = tmp_path / "targets" / f"{platform.machine()}-linux" / "include"
    include.mkdir(parents=True)
    (include / "cuda_runtime.h").touch()
    (include / "cuda_runtime_api.h").write_text("#define CUDART_VERSION 13000")
    script = """import site
from mneme.building import toolchain
toolchain._roots = site.getsitepackages = list
print(*toolchain.choose_toolchain().include_dirs)"""
    done = run(sys.executable, "-c", script, env={"CONDA_PREFIX": str(tmp_path)})
    assert done.stdout.split()[0] == str(include)


def test_the_whole_headers_get_the_nvrtc_of_their_version(tmp_path, monkeypatch):
    def install(name, version, *folders):
        for folder in ("lib", "include", *(f"include/{each}" for each in folders)):
            (tmp_path / name / folder).mkdir(parents=True)
        major, minor = version
        header = f"#define CUDART_VERSION {1000 * major + 10 * minor}"
        (tmp_path / name / "include/cuda_runtime_api.h").write_text(header)
        for library in (f"libnvrtc.so.{major}", f"libnvrtc-builtins.so.{major}.{minor}"):
            (tmp_path / name / "lib" / library).touch()
        return tmp_path / name

    roots = [install("of torch", (13, 2)), install("toolkit", (12, 8), "crt", "cub")]
    monkeypatch.setattr(toolchain, "_roots", lambda: roots)
    chosen = toolchain.choose_toolchain()
    assert (chosen.nvrtc, chosen.include_dirs) == (
        str(roots[1] / "lib/libnvrtc.so.12"),
        [roots[1] / "include"],
    )
