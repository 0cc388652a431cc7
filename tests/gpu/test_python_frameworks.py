"""record_scope and annotate, from PyTorch and CuPy."""

import sys

import pytest

import mneme
from support import ROOT, instances, needs, record, replay, run

SCOPED = ("--filter-mode", "scoped", "--keep-repeats")


@needs("torch")
def test_records_only_step_5_with_its_backward_kernels(records):
    command = [sys.executable, ROOT / "examples" / "pytorch" / "train.py"]
    assert record(records, command, *SCOPED).stdout == run(*command).stdout

    recorded = instances(records)
    assert {int(each.prologue.buffer("step").array()[0]) for each in recorded} == {5}
    names = [kernel.demangled_name for kernel in mneme.open_records(records)]
    assert any("GeluCUDAKernel" in name for name in names)
    assert any("GeluBackwardCUDAKernel" in name for name in names)

    weights = [(i.prologue.buffer("weight"), i.epilogue.buffer("weight")) for i in recorded]
    assert weights[0][0].metadata == mneme.Metadata("bf16", 1e-2, "relative", "linf", "weight")
    assert weights[0][0].size == 256 * 256 * 2
    assert sum((before.array() != after.array()).any() for before, after in weights) == 1
    assert all(result["verified"] for result in replay(records))


GRAPH_SCRIPT = """
import mneme, torch
x = torch.zeros(8, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    x += 1
mneme.annotate(x, tag="x")
for step in range(4):
    with mneme.record_scope(step == 2):
        graph.replay()
print(x.tolist()[0])
"""


@needs("torch")
def test_a_scope_chooses_one_launch_of_a_graph(records):
    assert record(records, [sys.executable, "-c", GRAPH_SCRIPT], *SCOPED).stdout == "4.0\n"
    (instance,) = instances(records)
    assert instance.prologue.buffer("x").array().tolist() == [2] * 8
    assert instance.replay().verified


STORAGE_SCRIPT = """
import mneme, {library} as library
make = lambda: library.ones(1000{device})
first = make()
mneme.annotate(first[10:20], threshold=0.5, tag="part")
with mneme.record_scope():
    first += 1
del first
second = make()
with mneme.record_scope():
    second += 1
"""


@pytest.mark.parametrize(
    ("library", "device"),
    [
        pytest.param("torch", ", device='cuda'", marks=needs("torch"), id="torch"),
        pytest.param("cupy", "", marks=needs("cupy"), id="cupy"),
    ],
)
def test_an_annotation_outlives_a_view_and_ends_with_the_storage(records, library, device):
    script = STORAGE_SCRIPT.format(library=library, device=device)
    record(records, [sys.executable, "-c", script], *SCOPED)
    first, second = (instance.epilogue for instance in instances(records))
    part = first.buffer("part")
    assert part.array().tolist() == [2] * 10
    assert second.buffer(part.address).metadata == mneme.Metadata()
