import fcntl
from pathlib import Path

import pytest

from mneme.devices.cuda.driver import cu
from mneme.errors import MachineError
from rule_suite import PROGRAMS
from support import GPU_PROGRAMS, run, tool


def pytest_collection_modifyitems(items):
    """A test that runs alone makes all others wait until the GPU is idle, so those come last."""
    items.sort(key=lambda item: item.get_closest_marker("whole_gpu") is not None)


@pytest.fixture(scope="session", autouse=True)
def architecture():
    """The first GPU's, such as 90. Every test here skips without one."""
    try:
        from mneme.devices.cuda.driver import architecture_of, device_count

        device_count()
        return int(architecture_of(0).removeprefix("sm_"))
    except MachineError as error:
        pytest.skip(str(error))


@pytest.fixture(autouse=True)
def turn_on_the_gpu(request):
    """Tests share the GPU, except for those marked `whole_gpu`."""
    alone = request.node.get_closest_marker("whole_gpu")
    # Whoever waits holds the first lock, so that later tests cannot overtake for ever.
    with Path(__file__).open() as queue, Path(__file__).with_name("test_features.py").open() as gpu:
        fcntl.flock(queue, fcntl.LOCK_EX)
        fcntl.flock(gpu, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        yield


@pytest.fixture(scope="session")
def nvcc(once):
    """Builds a program from the files of programs/, once for all of pytest's workers."""

    def build(*arguments):
        return once(arguments, lambda to: run(tool("nvcc"), *arguments, "-o", to, cwd=GPU_PROGRAMS))

    return build


@pytest.fixture(scope="session")
def build(nvcc, architecture):
    """Builds a file of the programs that both vendors share."""
    usual = f"-arch=sm_{architecture}", "-std=c++20", "-lineinfo", f"-I{PROGRAMS}"
    return lambda name, *options: nvcc(*usual, *options, PROGRAMS / name)


@pytest.fixture(scope="session")
def features(nvcc, architecture):
    return nvcc(f"-arch=sm_{architecture}", "features.cu")


@pytest.fixture(scope="session")
def concurrency(nvcc, architecture):
    return nvcc(f"-arch=sm_{architecture}", "concurrency.cu", "-lcuda")


@pytest.fixture(scope="session")
def variant_program(nvcc, architecture):
    return nvcc(f"-arch=sm_{architecture}", "variants.cu")


@pytest.fixture
def gpu_memory():
    """Makes a context current, and allocates in it until the test ends."""
    from mneme.devices.cuda.driver import call

    call(cu.cuCtxSetCurrent, call(cu.cuDevicePrimaryCtxRetain, 0))
    yield lambda size: int(call(cu.cuMemAlloc, size))
    call(cu.cuDevicePrimaryCtxRelease, 0)
