"""Harder problems and domains, on a GPU."""

import sys
from pathlib import Path

import mneme
from domain_suite import DomainSuite, judge
from replacement_suite import run_with
from support import instances, needs, record, run
from variant_suite import OnGpu

VECTORS = """__global__ void scale(const float *x, float *y, int n, float factor) {
  const int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
  if (i + 3 < n) {
    const float4 v = *(const float4 *)(x + i);
    *(float4 *)(y + i) = {factor * v.x, factor * v.y, factor * v.z, factor * v.w};
  } else {
    for (int at = i; at < n; ++at) y[at] = factor * x[at];
  }
}"""
TRITON = """import triton, triton.language as tl
@triton.jit
def scale(x, y, n, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, factor * tl.load(x + at, at < n), at < n)
"""
#: As torch.compile does for a dynamic size, the program compiles one kernel for every n.
DYNAMIC = (
    TRITON.replace("@triton.jit", '@triton.jit(do_not_specialize=["n"])')
    + """import torch
x, y = torch.rand(4096).cuda(), torch.zeros(4096).cuda()
for n in 4096, 1001:
    scale[(triton.cdiv(n, 256),)](x, y, n, 3.0, BLOCK=256)
    assert (y.cpu()[:n] == 3 * x.cpu()[:n]).all() and not y.cpu()[n:].any()
    y.copy_(torch.zeros(4096))
"""
)


class TestOnGpu(OnGpu, DomainSuite):
    CASES = ("sizes", "graph")

    def test_a_plain_update_in_place_of_an_atomic_fails(self, bland):
        result = judge(bland["scatterAdd"], self.edit(2))
        assert "differs when indices has repeated values" in result.error
        assert result.findings[0].remedy == ("--assume", "unique(indices)")

    def test_a_fault_on_a_less_aligned_pointer_narrows_the_domain(self, program, bland):
        variant = mneme.Variant("vectors.cu", source=VECTORS)
        result = judge(bland["scale"], variant, mneme.Config(grid="cdiv(n, 1024)"), save="fast")
        assert (result.error, result.domain.alignments) == ("", {"x": 16, "y": 16})
        done = run_with("fast", program, "sizes")
        assert done.stdout == run(program, "sizes").stdout
        assert "replaced 8 of 23 launches" in done.stderr

    @needs("triton")
    def test_a_triton_kernel_also_gets_a_build_for_other_sizes(self, program, bland):
        Path("edit.py").write_text(TRITON)
        variant = mneme.Variant("edit.py:scale", defines={"BLOCK": 1024})
        assert judge(bland["scale"], variant, save="fast").error == ""
        done = run_with("fast", program, "sizes", check=4)
        assert done.stdout == run(program, "sizes").stdout
        assert "replaced 21 of 23 launches" in done.stderr

    @needs("torch")
    @needs("triton")
    def test_that_build_serves_a_triton_kernel_that_is_not_specialised(self, records):
        Path("edit.py").write_text(TRITON)
        Path("dynamic.py").write_text(DYNAMIC)
        record(records, [sys.executable, "dynamic.py"], "-k", "^scale$", "-mr", "1")
        variant = mneme.Variant("edit.py:scale", defines={"BLOCK": 1024})
        assert judge(*instances(records), variant, save="fast").error == ""
        assert "replaced 2 of 2 launches" in run_with("fast", sys.executable, "dynamic.py").stderr
