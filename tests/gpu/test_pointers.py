"""Pointers as real code keeps them, and those that mean nothing in another process."""

import pytest

from support import by_name, errors_of, instances, record_case, replay_each, run_mneme

POINTERS = {
    "packed": 1,
    "end": 1,
    "before": 1,
    "around_global": 2,
    "constant": 1,
    "namesakes": 2,
    "other_global": 1,
    "reused": 2,
}


@pytest.fixture(params=["whole", "rdc"])
def linking(request):
    return request.param


@pytest.fixture
def recorded(nvcc, architecture, records):
    def run_case(sources, case, linking="whole"):
        flags = (f"-arch=sm_{architecture}", f"-rdc={str(linking == 'rdc').lower()}")
        record_case(records, nvcc(*flags, *sources, "-lcuda"), case)
        return instances(records)

    return run_case


@pytest.mark.parametrize("case", POINTERS)
def test_a_pointer_is_followed(recorded, case, linking):
    found = recorded(["pointers.cu", "other_module.cu"], case, linking)
    outcomes = [(result.error, result.noop_verifies) for result in replay_each(found)]
    assert outcomes == [("", False)] * POINTERS[case]
    assert [each.hazards for each in found] == [{}] * POINTERS[case]


def test_static_kernels_keep_their_names(recorded, linking):
    found = recorded(["pointers.cu", "other_module.cu"], "namesakes", linking)
    assert [each.kernel.demangled_name.rpartition("::")[2] for each in found] == ["bump()"] * 2


def test_a_global_and_a_function_of_another_file_with_rdc(recorded):
    assert errors_of(recorded(["pointers.cu", "other_module.cu"], "linked", "rdc")) == [""]


@pytest.mark.parametrize(
    ("case", "kernel", "kind", "words"),
    [
        ("heap", "allocate", "heap", "memory from the device heap is not recorded"),
        ("heap", "changeBlock", "heap", "memory from the device heap is not recorded"),
        ("imported", "increment", "imported", "an imported (IPC) or multicast mapping"),
    ],
)
def test_what_cannot_be_replayed_is_named(recorded, records, case, kernel, kind, words):
    recorded(["hazards.cu"], case)
    instance = by_name(records)[kernel]
    assert list(instance.hazards) == [kind]
    result = instance.replay()
    assert not result.verified
    assert words in result.error
    described = run_mneme("inspect", instance.kernel.path, "--format", "table").stdout
    assert instance.hazards[kind] in described


def test_other_kernels_of_a_program_with_a_heap_verify(recorded, records):
    recorded(["hazards.cu"], "heap")
    assert errors_of([by_name(records)["useScratch"]]) == [""]


@pytest.mark.parametrize(
    ("case", "kernel"), [("vtable", "callVirtual"), ("function_pointer", "callPointer")]
)
def test_indirect_calls_work_or_are_named(recorded, records, case, kernel, linking):
    recorded(["hazards.cu"], case, linking)
    instance = by_name(records)[kernel]
    assert "function-pointer" in instance.hazards
    result = instance.replay()
    assert result.verified or linking == "rdc"  # Only with -rdc are they addresses of code.
    assert result.verified or "likely cause: the kernel uses vtable or function" in result.error


def test_a_launch_from_the_device_works_or_is_named(recorded):
    (instance,) = recorded(["hazards.cu"], "device_launch", "rdc")
    assert "device-launch" in instance.hazards
    result = instance.replay(timeout=5)
    assert result.verified or "likely cause: the kernel launches work" in result.error


def test_ipc_memory_replays_in_both_processes_and_is_marked(recorded):
    found = recorded(["hazards.cu"], "ipc")
    assert sorted(list(each.hazards) for each in found) == [[], ["ipc"], ["ipc"]]
    assert errors_of(found) == [""] * 3
