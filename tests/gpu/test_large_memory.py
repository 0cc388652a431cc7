"""The GPU's pass over memory, and replay of records that are large for the GPU."""

import pytest

from chunk_files import assert_digests_agree_with_xxhash, flip_stored_byte, read_manifest
from mneme.devices.cuda.driver import cu
from mneme.snapshots.snapshot import table_of
from support import costs, instances, record, replay, run_mneme

MIB = 1 << 20


@pytest.fixture(scope="session")
def capture(nvcc, architecture):
    program = nvcc(f"-arch=sm_{architecture}", "large_memory.cu", "-lcuda")

    def record_case(records, case, *flags):
        command = ("-v", "debug", "record", "-rdb", records, *flags, "--", program, case)
        done = run_mneme(*command, env={"MNEME_RR_KERNELS": "poke"})
        assert done.stdout == f"{case} ok\n"
        return costs(done.stderr)

    return record_case


def verdicts(records, **options):
    return [result["verified"] for result in replay(records, **options)]


@pytest.mark.parametrize("kind", ["device", "pool", "vmm", "managed", "pinned"])
def test_only_new_chunks_leave_the_gpu(capture, records, kind):
    found = capture(records, kind)
    assert [cost.copied for cost in found] == [5 * MIB, 65536, 0, 65536]
    assert {cost.on_gpu for cost in found} == {0 if kind in ("managed", "pinned") else 6 * MIB}
    assert instances(records)[1].prologue.buffers[0].memory_kind == kind
    assert verdicts(records) == [True, True]


def test_the_gpu_finds_pointers_and_its_digests_agree_with_xxhash(capture, records):
    further = capture(records, "lengths")[2]
    instance = instances(records)[1]
    # Nothing was copied, so every digest of this snapshot is the GPU's own.
    assert (further.copied, further.on_gpu) == (0, further.captured)
    assert len(instance.prologue.buffers) >= 53
    assert instance.left_out_bytes >= 62 * MIB
    assert_digests_agree_with_xxhash(instance.prologue)
    assert verdicts(records) == [True, True]


def test_inline_records_hold_the_same_memory_in_the_original_layouts(capture, records, tmp_path):
    def contents(directory):
        return sorted(each.array().tobytes() for each in instances(directory)[1].epilogue.buffers)

    capture(records, "device", "--snapshot-store", "inline")
    capture(tmp_path / "shared", "device")
    assert instances(records)[1].epilogue.layout == ("Diff", 1)
    assert contents(records) == contents(tmp_path / "shared")
    assert verdicts(records) == [True, True]


def test_a_flipped_byte_in_a_pack_is_damage(capture, records):
    capture(records, "device")
    first = instances(records)[0]
    pack = flip_stored_byte(records, read_manifest(first.prologue_path)[0].digests[70])
    for result in replay(records, status=2):
        assert (result["verified"], result["executed"]) == (False, False)
        assert result["error"].startswith(f"{pack}: is damaged")


def test_streaming_gives_the_same_verdicts(capture, records):
    capture(records, "lengths")
    streamed = replay(records, env={"MNEME_REPLAY_SPARE_MIB": "1"})
    assert [(r["verified"], r["noop_verifies"]) for r in streamed] == [(True, False)] * 2
    assert "read again for each launch" in streamed[0]["notes"][0]
    assert [r["buffers"] for r in streamed] == [r["buffers"] for r in replay(records)]


@pytest.mark.whole_gpu
def test_a_kernel_that_reaches_95_percent_of_the_gpu_is_recorded(capture, records):
    found = capture(records, "nearly_full")
    assert all(cost.copied <= 65536 and cost.on_gpu == cost.captured for cost in found)
    epilogue = instances(records)[1].epilogue
    (buffer,) = epilogue.buffers
    assert table_of(epilogue).read(0, buffer.size - 2, 2).tolist() == [0, 7]


@pytest.mark.whole_gpu
def test_a_program_that_has_taken_all_memory_is_recorded(capture, records):
    assert len(capture(records, "full")) == 4
    assert verdicts(records) == [True, True]


@pytest.mark.whole_gpu
def test_replay_streams_where_copies_do_not_fit(features, gpu_memory, records):
    from mneme.devices.cuda.driver import call

    record(records, [features, "dense"], env={"MNEME_RR_KERNELS": "axpy"})
    gpu_memory(call(cu.cuMemGetInfo)[0] - 4096 * MIB)
    (result,) = replay(records, "--iterations", "1")
    assert (result["verified"], result["noop_verifies"]) == (True, False)
    assert "read again for each launch" in result["notes"][0]
