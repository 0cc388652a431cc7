"""Each byte is stored once, is checked when it is read, and stays as long as a record needs it."""

import json
import os
import random
import signal
import subprocess
import sys

import pytest

import mneme
from chunk_files import (
    CHUNK,
    assert_digests_agree_with_xxhash,
    digest,
    flip_stored_byte,
    stored_chunks,
    write_diff_1000,
    write_pack,
)
from support import (
    MNEME,
    costs,
    file_contents,
    instances,
    only_kernel,
    replay,
    run,
    run_mneme,
)

A, B, C, D = (random.Random(seed).randbytes(CHUNK) for seed in range(4))
ZEROS = bytes(CHUNK)


def flipped(chunk):
    return bytes([chunk[0] ^ 0xFF]) + chunk[1:]


@pytest.fixture
def capture(app, records, tmp_path):
    """Records a kernel that flips the first byte of each buffer. Returns each snapshot's cost."""

    def record_buffers(*buffers, kernel="flip", flags=(), directory=records):
        paths = [tmp_path / f"buffer{index}" for index in range(len(buffers))]
        for path, data in zip(paths, buffers, strict=True):
            path.write_bytes(data)
        command = ("record", "-rdb", directory, *flags, "--", app, kernel, *paths)
        return costs(run_mneme("-v", "debug", *command).stderr)

    return record_buffers


@pytest.fixture
def pair(capture, records):
    """The JSON of two kernels that share the chunk B."""
    capture(A + B)
    capture(C + B, kernel="flip_too")
    return [kernel.path for kernel in mneme.open_records(records)]


def assert_stores(directory, *chunks):
    """Of whole chunks, that is. The packs hold nothing that the indexes do not list."""
    entries = stored_chunks(directory)
    assert sorted(key for key, size, *_ in entries if size == CHUNK) == sorted(map(digest, chunks))
    packs = directory.glob("mneme-chunks/*.pack")
    assert sum(pack.stat().st_size for pack in packs) == sum(size for _, size, *_ in entries)


def all_verify(directory):
    return {result["verified"] for result in replay(directory, "--iterations", "1")} == {True}


def test_digests_agree_with_xxhash(capture, records):
    sizes = (1, 240, 1023, 1024, 1025, 5000, CHUNK - 1, CHUNK, CHUNK + 1, 80 * CHUNK + 77)
    buffers = [random.Random(size).randbytes(size) for size in sizes]
    capture(*buffers)
    (instance,) = instances(records)
    assert_digests_agree_with_xxhash(instance.prologue)
    assert set(buffers) <= {each.array("u1").tobytes() for each in instance.prologue.buffers}
    assert (instance.prologue.layout, instance.epilogue.layout) == (("Bytes", 1000), ("Diff", 1000))
    assert all_verify(records)


def test_zeros_and_known_chunks_are_never_copied(capture, records):
    first = capture(A + ZEROS + B + A + B)
    assert [cost.copied // CHUNK for cost in first] == [2, 1]
    further = capture(A + B + C, kernel="flip_too")
    assert [cost.copied // CHUNK for cost in further] == [1, 0]
    assert_stores(records, A, B, C, flipped(A))
    assert len(list(records.glob("mneme-code/*"))) == 1
    assert all_verify(records)


def test_trailing_zeros_are_not_taken_for_padding(capture, records):
    capture(b"same", b"same\0\0")
    held = {each.array("u1").tobytes() for each in instances(records)[0].prologue.buffers}
    assert {b"same", b"same\0\0"} <= held


def test_a_later_run_frees_what_it_replaces(capture, records):
    capture(A + B)
    capture(C + B)
    assert_stores(records, B, C, flipped(C))
    assert all_verify(records)


@pytest.mark.parametrize(("chosen", "layout"), [("diff", ("Diff", 1)), ("bytes", ("Bytes", 0))])
def test_inline_writes_the_original_layouts(capture, records, chosen, layout):
    capture(A + ZEROS, flags=("--snapshot-store", "inline", "--epilogue-format", chosen))
    (instance,) = instances(records)
    assert (instance.prologue.layout, instance.epilogue.layout) == (("Bytes", 0), layout)
    assert A + ZEROS in instance.prologue_path.read_bytes()
    assert not (records / "mneme-chunks").exists()
    assert all_verify(records)


@pytest.mark.parametrize("spare_mib", ["", "0"], ids=["resident", "streamed"])
@pytest.mark.parametrize("chunk", [A, B, flipped(A)], ids=["before", "both", "after"])
def test_a_flipped_byte_in_a_pack_is_damage(capture, records, chunk, spare_mib):
    capture(A + B)
    pack = flip_stored_byte(records, digest(chunk))
    (result,) = replay(records, status=2, env={"MNEME_REPLAY_SPARE_MIB": spare_mib})
    assert (result["verified"], result["executed"]) == (False, False)
    assert result["error"].startswith(f"{pack}: is damaged")


def test_no_command_takes_damage_for_data(capture, records, tmp_path):
    capture(A + B)
    flip_stored_byte(records, digest(flipped(A)))
    (instance,) = instances(records)
    before = file_contents(records)
    for command in (
        (
            "compare",
            instance.prologue_path,
            instance.epilogue_path,
            "--base",
            instance.prologue_path,
        ),
        ("move", records, tmp_path / "moved"),
    ):
        assert "does not match its digest" in run_mneme(*command, status=2).stderr
    assert (file_contents(records), file_contents(tmp_path / "moved")) == (before, {})
    with pytest.raises(mneme.SnapshotError, match="is damaged"):
        [each.array() for each in instance.epilogue.buffers]


def test_recording_again_repairs_a_damaged_pack(capture, records):
    capture(A + B)
    flip_stored_byte(records, digest(B))
    capture(A + B)
    assert all_verify(records)


@pytest.mark.parametrize("lost", ["*.pack", "*.index", "the end of a pack"])
def test_a_missing_chunk_is_named(capture, records, lost):
    capture(A + B)
    for path in records.glob(f"mneme-chunks/{lost}"):
        path.unlink()
    for pack in records.glob("mneme-chunks/*.pack") if "end" in lost else []:
        os.truncate(pack, pack.stat().st_size - 1)
    assert "a chunk that the snapshot needs is missing" in replay(records, status=2)[0]["error"]


@pytest.mark.parametrize("spare_mib", ["", "0"], ids=["resident", "streamed"])
def test_a_wrong_result_fails_also_where_nothing_should_change(capture, records, spare_mib):
    capture(A + B + C)
    (instance,) = instances(records)
    environment = {"MNEME_REPLAY_SPARE_MIB": spare_mib}
    (result,) = replay(records, env=environment)
    assert (result["verified"], bool(result["notes"])) == (True, spare_mib == "0")

    write_diff_1000(instance.epilogue_path, instance.prologue_path, {})
    (result,) = replay(records, status=1, env=environment)
    assert [(b["bad_count"], b["first_bad_offset"]) for b in result["buffers"] if b["error"]] == [
        (1, 0)
    ]


def test_an_epilogue_of_another_recording_is_refused(capture, records, tmp_path):
    capture(A + B)
    capture(A + C, directory=tmp_path / "other")
    instances(tmp_path / "other")[0].epilogue_path.replace(instances(records)[0].epilogue_path)
    assert "wrong base" in replay(records, status=2)[0]["error"]


def test_copy_and_move_take_just_the_chunks_needed(pair, records, tmp_path):
    run_mneme("copy", pair[0], tmp_path / "out")
    assert_stores(tmp_path / "out", A, B, flipped(A))
    run_mneme("move", pair[1], tmp_path / "out")
    assert_stores(tmp_path / "out", A, B, C, flipped(A), flipped(C))
    assert_stores(records, A, B, flipped(A))
    assert all_verify(records)
    assert all_verify(tmp_path / "out")


def test_copying_again_repairs_the_destination(pair, tmp_path):
    run_mneme("copy", pair[0], tmp_path / "out")
    flip_stored_byte(tmp_path / "out", digest(B))
    run_mneme("copy", pair[0], tmp_path / "out")
    assert all_verify(tmp_path / "out")


def test_clean_frees_only_what_no_other_record_uses(pair, records):
    write_pack(records, "left by a crash", [D])
    run_mneme("clean", pair[0])
    assert_stores(records, B, C, flipped(C))
    assert all_verify(records)


def test_clean_spares_the_chunks_of_a_snapshot_that_the_user_kept(capture, records):
    capture(A + B)
    (records / "mine.mneme").write_bytes(instances(records)[0].prologue_path.read_bytes())
    run_mneme("clean", records)
    assert_stores(records, A, B)


def test_clean_frees_no_chunk_while_a_snapshot_is_unreadable(pair, records):
    mneme.open_records(pair[1])[0].instances[0].prologue_path.write_bytes(b"torn")
    assert "unused chunks stay" in run_mneme("clean", pair[0]).stderr
    assert_stores(records, A, B, C, flipped(A), flipped(C))


def test_list_counts_the_chunks_that_a_record_needs(capture, records):
    capture(A + ZEROS + A + B)
    (kernel,) = json.loads(run_mneme("list", records).stdout)
    assert kernel["instances"][0]["stored_bytes"] // CHUNK == 3


#: Runs a command, and kills it at its Nth change to a file or call of the store's.
DYING = """
import os, sys
from mneme import _core, cli
left = int(sys.argv.pop(1))
def count(*_):
    global left
    if (left := left - 1) < 0:
        os.kill(os.getpid(), 9)
sys.addaudithook(lambda event, _: event in ("os.rename", "os.remove") and count())
for name in ("copy_chunks", "collect_chunks"):
    setattr(_core, name, lambda *given, real=getattr(_core, name): real(*given[:-1], count))
cli.main()
"""


@pytest.mark.parametrize("command", ["move", "clean"])
def test_a_killed_command_loses_nothing_and_can_be_finished(pair, records, tmp_path, command):
    def contents(path):
        (instance,) = mneme.open_records(path)[0].instances
        return [each.array("u1").tobytes() for each in instance.epilogue.buffers]

    wanted = [contents(path) for path in pair]
    for step in range(100):
        source, target = tmp_path / f"from{step}", tmp_path / f"to{step}"
        run("cp", "-a", records, source)
        words = [command, source / pair[0].name, *([target] if command == "move" else [])]
        done = run(sys.executable, "-c", DYING, step, *words, status=None)
        if done.returncode == 0:
            break
        assert done.returncode == -signal.SIGKILL
        assert contents(source / pair[1].name) == wanted[1]
        homes = [each / pair[0].name for each in (source, target) if (each / pair[0].name).exists()]
        assert [contents(home) for home in homes] == [wanted[0]] * len(homes)
        assert homes or command == "clean"
        run_mneme("clean", source)
        assert file_contents(source) == {}
    assert 4 < step < 99


def test_a_recorder_notices_that_its_chunks_were_freed(app, records, tmp_path):
    (tmp_path / "buffer").write_bytes(A + B)
    command = [*MNEME, "record", "-rdb", records, "--", app, "flip_twice", tmp_path / "buffer"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
        assert recorder.stdout.readline() == b"waiting\n"
        run_mneme("move", only_kernel(records).path, tmp_path / "moved")
        assert_stores(records)
        assert recorder.communicate(b"go on")[0] == b"flip_twice ok\n"
    assert_stores(records, A, B, flipped(A))
    assert all_verify(records)
    assert all_verify(tmp_path / "moved")
