"""Every kernel that a framework's program launches. `pytest -rP` shows each case's counts."""

import json
import sys

import pytest

from support import GPU_PROGRAMS, instances, needs, record, replay_each, run

PROGRAM = GPU_PROGRAMS / "frameworks.py"
# Tests share the GPU, of which JAX would take three quarters.
SMALL_ARENA = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.02"}


def case(name, package, label=None, **variables):
    return pytest.param(name, variables, marks=needs(package), id=label or name)


CASES = [
    case("torch_compile", "torch", TORCHINDUCTOR_COMPILE_THREADS="1"),
    case("jax_step", "jax", **SMALL_ARENA),
    case("torch_step", "torch"),
    case("torch_step", "torch", "expandable", PYTORCH_ALLOC_CONF="expandable_segments:True"),
    case("torch_step", "torch", "async", PYTORCH_ALLOC_CONF="backend:cudaMallocAsync"),
    case("torch_gemm", "torch"),
    case("torch_graph", "torch"),
    case("triton_add", "triton"),
    case("triton_descriptors", "triton"),
    case("cupy_sum", "cupy"),
]


@pytest.mark.parametrize(("name", "variables"), CASES)
def test_results_are_unchanged_and_the_kernels_verify(records, architecture, name, variables):
    if name == "triton_descriptors" and architecture < 90:
        pytest.skip("tensor maps need sm_90")
    command = [sys.executable, PROGRAM, name]
    alone = json.loads(run(*command, env=variables).stdout)
    done = record(records, command, env=variables)
    assert json.loads(done.stdout) == pytest.approx(alone, rel=1e-4)
    assert "dropped" not in done.stderr

    found = instances(records)
    results = replay_each(found, iterations=1)
    failures = [(i, r) for i, r in zip(found, results, strict=True) if not r.verified]
    kernels = len({each.kernel for each in found})
    exact = kernels - len({instance.kernel for instance, _ in failures})
    print(f"{exact} of {kernels} kernels and {len(found) - len(failures)} of {len(found)} records")
    for instance, result in failures:
        print(instance.kernel.demangled_name[:100], result.error)
    assert all(r.nondeterminism and r.nondeterminism.explains_mismatch for _, r in failures)
    assert {kind for each in found for kind in each.hazards} <= {"untracked"}  # In unused bytes.
    assert exact >= 0.95 * kernels > 0


@needs("jax")
@pytest.mark.whole_gpu
def test_jax_with_three_quarters_of_the_gpu_as_its_arena(records):
    script = "import jax, numpy; print(jax.numpy.sin(numpy.zeros(8) + 1).tolist()[0] > 0)"
    assert record(records, [sys.executable, "-c", script]).stdout == "True\n"
    instance = instances(records)[-1]
    assert max(buffer.size for buffer in instance.prologue.buffers) > 4 << 30
    result = instance.replay()
    assert (result.error, result.noop_verifies) == ("", False)
    assert not any("do not fit" in note for note in result.notes)
