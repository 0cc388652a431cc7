"""Kernel nodes of CUDA graphs. Each program checks that its own result is unchanged."""

import numpy as np
import pytest

from support import by_name, errors_of, instances, record_case, replay

EVERY_LAUNCH = ("--keep-repeats", "-mr", "100")


@pytest.fixture(scope="session")
def build(nvcc, architecture):
    return lambda *flags: nvcc(f"-arch=sm_{architecture}", *flags, "graphs.cu", "namesake.cu")


@pytest.fixture
def recorded(build, records):
    def run_case(case, *flags, program=None, **options):
        return record_case(records, program or build(), case, *flags, **options)

    return run_case


def first_argument(snapshot):
    address = int.from_bytes(snapshot.args[0], "little")
    return int(snapshot.buffer(address).array(np.int32)[0])


@pytest.mark.parametrize("streams", [(), ("--default-stream", "per-thread")], ids=len)
def test_the_middle_node_of_the_third_launch(build, recorded, records, streams):
    recorded("chain", "-sr", "2", program=build(*streams), env={"MNEME_RR_KERNELS": "twice"})
    (instance,) = instances(records)
    assert (instance.launch_number, instance.kernel.total_launches) == (2, 4)
    assert (instance.in_graph, instance.device) == (True, 0)
    assert (first_argument(instance.prologue), first_argument(instance.epilogue)) == (16, 32)
    assert errors_of([instance]) == [""]


def test_a_node_that_writes_through_an_offset_needs_a_full_capture(recorded, records):
    recorded("offset")
    (result,) = replay(records, status=1)
    assert "--capture-mode full" in result["error"]
    recorded("offset", "--capture-mode", "full")
    assert errors_of(instances(records)) == [""]


def test_host_functions_copies_events_and_child_graphs_run_once(recorded, records):
    done = recorded("mixed", *EVERY_LAUNCH)
    assert done.stdout == "spoke 1\nspoke 2\nspoke 3\nspoke 4\nmixed ok\n"
    assert errors_of(instances(records)) == [""] * 20


def test_every_kind_of_update_is_followed(recorded, records):
    assert "dropped" not in recorded("updates", *EVERY_LAUNCH).stderr
    adds = [each for each in instances(records) if each.kernel.demangled_name.startswith("add(")]
    assert [each.prologue.args[1][0] for each in adds] == [1, 2, 2, 2, 4, 3, 5, 6]
    assert errors_of(instances(records)) == [""] * 14


@pytest.mark.parametrize(("case", "count"), [("attributes", 3), ("namesakes", 2), ("reset", 3)])
def test_nodes_replay(recorded, records, architecture, case, count):
    if case == "attributes" and architecture < 90:
        pytest.skip("clusters need sm_90")
    recorded(case)
    assert errors_of(instances(records)) == [""] * count


@pytest.mark.parametrize("kernels", ["waitFor", "add", "twice"])
def test_a_branch_that_waits_for_another_does_not_hang_the_program(recorded, kernels):
    flags = (*EVERY_LAUNCH, "--capture-timeout", "2")
    done = recorded("waiting", *flags, env={"MNEME_RR_KERNELS": kernels})
    # Only a cut between the two branches has to be given up.
    assert ("did not end within 2 s" in done.stderr) == (kernels != "twice")


def test_a_fault_in_a_node_reaches_the_program_and_is_replayed(recorded, records):
    recorded("fault")
    assert "this reproduces the recording" in by_name(records)["twice"].replay().error


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("allocates", "it has a memory allocation or free node"),
        ("conditional", "it has a conditional node"),
        ("for_device", "it was instantiated for launch from the device"),
    ],
)
def test_other_graphs_run_undisturbed_and_are_refused_by_name(recorded, records, case, reason):
    done = recorded(case)
    refusal = "add(int*, int) is not recorded: its CUDA graph cannot be run node by node"
    assert f"{refusal}: {reason}" in done.stderr
    assert "add" not in by_name(records)


def test_the_summary_names_every_kernel_of_a_refused_graph(recorded):
    summary = recorded("conditional").stderr
    assert "it has a conditional node\nmneme:   add(int*, int)\n" in summary
    assert "in the body of a CUDA graph's conditional node\nmneme:   twice(int*)\n" in summary
    assert "already recorded" not in summary


def test_the_survey_advises_no_kernel_that_would_be_dropped(recorded):
    said = recorded("conditional", "--survey").stderr
    assert "cannot be recorded: its CUDA graph cannot be run node by node: it has a cond" in said
    assert "cannot be recorded: it is in the body of a CUDA graph's conditional node" in said
    assert "-k add" not in said
    assert "-k twice" not in said


def test_a_graphs_allocation_is_named_when_a_later_kernel_uses_it(recorded, records):
    recorded("allocates")
    assert "likely cause: argument 1 points to" in by_name(records)["addTo"].replay().error


def test_no_stream_capture_on_another_thread_is_disturbed(recorded, records):
    assert "while a stream was being captured" in recorded("capturing", *EVERY_LAUNCH).stderr
    assert len(instances(records)) > 10
    assert errors_of(instances(records)[:6]) == [""] * 6
