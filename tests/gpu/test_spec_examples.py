"""The documented examples, built by nvcc in CMake projects that use the installed package."""

import shutil
from pathlib import Path

import pytest

import mneme
from support import ROOT, build_cmake_project, instances, line_of, marks, record, replay, run, tool

PROJECT = Path(__file__).parent / "programs" / "spec_project"
SCOPED = ("--filter-mode", "scoped", "--keep-repeats")


def build(source, directory, architecture):
    compiler = f"-DCMAKE_CUDA_COMPILER={tool('nvcc')}"
    build_cmake_project(source, directory, compiler, f"-DCMAKE_CUDA_ARCHITECTURES={architecture}")
    return directory


@pytest.fixture(scope="session")
def examples(tmp_path_factory, architecture):
    return build(PROJECT, tmp_path_factory.mktemp("spec"), architecture) / "spec_examples"


@pytest.fixture(scope="session")
def reduction(tmp_path_factory, architecture):
    directory = tmp_path_factory.mktemp("reduction")
    return build(ROOT / "examples" / "cuda", directory, architecture) / "reduction"


@pytest.mark.parametrize(
    ("case", "recorded"),
    [
        pytest.param("iteration", [5, 105], id="a scope without a kernel matches every kernel"),
        pytest.param("one_kernel", [5], id="a kernel's scope matches only it, while it lives"),
        pytest.param("nested", [1], id="the innermost matching scope decides"),
        pytest.param("selectors", [2, 4, 7, 8], id="templates, overloads and static kernels"),
        pytest.param("launch_calls", [1, 2, 3], id="every launch call of the runtime"),
        pytest.param("plain_cxx", [101], id="a scope that g++ compiled"),
        pytest.param("threads", [2], id="worker threads need their own scopes"),
        pytest.param("no_sync", [], id="entry and exit do not synchronize the GPU"),
    ],
)
def test_spec_scopes(examples, records, case, recorded):
    assert record(records, [examples, case], *SCOPED).stdout == f"{case} ok\n"
    assert marks(records) == recorded
    assert not recorded or all(result["verified"] for result in replay(records))


def test_spec_kernel_selectors_use_addresses_not_names(examples, records, tmp_path):
    stripped = shutil.copy(examples, tmp_path)
    run(tool("strip"), stripped)
    record(records, [stripped, "selectors"], *SCOPED)
    assert marks(records) == [2, 4, 7, 8]


def test_spec_filter_file(examples, records):
    record(records, [examples, "many"], "--filter-config", ROOT / "examples" / "filter.yaml")
    assert marks(records) == [5, 101, 111, 121]


def test_spec_default_mode_controls(examples, records):
    record(records, [examples, "many"], "-sr", "5", "-mr", "2", env={"MNEME_RR_KERNELS": "foo"})
    assert marks(records) == [5, 6]


def test_spec_each_launch_keeps_the_annotations_that_it_saw(examples, records):
    record(records, [examples, "annotations"])
    first, second = (instance.epilogue for instance in instances(records))
    rule = mneme.Metadata("f64", 1e-6, "relative", "linf", "my_buffer")
    assert first.buffer("my_buffer").metadata == rule
    assert second.buffer("output_vector").metadata.threshold == 1e-3
    assert second.buffer("output_vector").array()[10] == 30
    assert [first.buffer(tag).metadata.builtin for tag in ("halves", "brains")] == ["f16", "bf16"]
    assert all(result["verified"] for result in replay(records))


def test_spec_add_mneme_gives_records_their_source_lines(examples, records):
    record(records, [examples, "annotations"], "--copy-source")
    (kernel,) = mneme.open_records(records)
    file = PROJECT / "spec_examples.cu"
    lines = (line_of(file, "scale: first line"), line_of(file, "scale: last line"))
    assert (kernel.source.file, kernel.source.line, kernel.source.end_line) == (str(file), *lines)
    assert kernel.source.copy.read_bytes() == file.read_bytes()


@pytest.mark.parametrize(
    ("tolerance", "status"),
    [
        pytest.param([], 1, id="fails exactly"),
        pytest.param(["1e-3"], 0, id="passes under its annotation"),
        pytest.param(["1e-9"], 1, id="fails under a tighter one"),
    ],
)
def test_atomic_reduction(reduction, records, tolerance, status):
    assert record(records, [reduction, *tolerance]).stdout == "reduction ok\n"
    (result,) = replay(records, status=status)
    assert result["executed"]
    assert not result["noop_verifies"]
    (differing,) = [buffer for buffer in result["buffers"] if buffer["error"] > 0]
    assert differing["size"] == 64 * 4
    assert differing["passed"] == (status == 0)
