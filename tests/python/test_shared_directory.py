"""Several jobs in one record directory: overlapping, suspended or killed, and without flock."""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest

import mneme
from chunk_files import CHUNK, write_pack
from mneme import _core
from mneme.records.chunks import collect
from mneme.records.claims import BusyError, Role, claiming, locked
from support import (
    MNEME,
    errors_of,
    file_contents,
    files_beside_store,
    instances,
    marks,
    only_kernel,
    record,
    run,
    run_mneme,
    tool,
)

EVERY_LAUNCH = ("--keep-repeats", "-mr", "100000")
ELSEWHERE = "1.another-node.node7"


@contextmanager
def paused_run(records, *command):
    """A run whose program has printed a line, and goes on when its stdin gets one."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = [*MNEME, "record", "-rdb", records, "--", *command]
    with subprocess.Popen(words, text=True, **pipes) as process:
        process.stdout.readline()
        yield process


def buffer_file(path, size=2 * CHUNK):
    path.write_bytes(os.urandom(size))
    return path


def data_of(instances):
    largest = (max(each.prologue.buffers, key=lambda one: one.size) for each in instances)
    return {each.array("u1").tobytes() for each in largest}


def test_runs_that_overlap_keep_their_records_and_a_later_run_replaces_both(app, records, tmp_path):
    old, first, second = (buffer_file(tmp_path / name) for name in ("old", "first", "second"))
    record(records, [app, "flip", old])
    with paused_run(records, "sh", "-c", '"$0" flip "$1"; read line', app, first) as earlier:
        summaries = [record(records, [app, "flip", second]).stderr, earlier.communicate("\n")[1]]
    for summary in summaries:
        assert "recorded 1 launch of 1 kernel" in summary
        assert "kept 1 record of the same launches" in summary
    assert ["replaced 1 record from earlier runs" in each for each in summaries] == [True, False]
    assert data_of(instances(records)) == {first.read_bytes(), second.read_bytes()}
    assert "replaced 2 records" in record(records, [app, "flip", old]).stderr
    assert data_of(instances(records)) == {old.read_bytes()}
    assert len(files_beside_store(records)) == 4


def test_a_replay_keeps_its_files_while_a_recorder_replaces_them(app, records, tmp_path):
    old, new = buffer_file(tmp_path / "old"), buffer_file(tmp_path / "new")
    record(records, [app, "flip", old])
    replays = mneme.replay_records(records, iterations=1)
    assert "their files stay for now" in record(records, [app, "flip", new]).stderr
    (replayed,) = replays
    assert (replayed.result.error, data_of([replayed.instance])) == ("", {old.read_bytes()})
    assert data_of(instances(records)) == {new.read_bytes()}
    collect(records)
    assert len(files_beside_store(records)) == 4


def test_a_suspended_recorder_costs_a_neighbour_nothing_and_a_kill_loses_nothing(app, records):
    command = [*MNEME, "record", "-rdb", records, *EVERY_LAUNCH, "--", app, "loop", "99999", "same"]
    with subprocess.Popen(command, start_new_session=True) as job:
        try:
            while len(list(records.glob("*.journal/*.ended"))) < 20:
                time.sleep(0.01)
            os.killpg(job.pid, signal.SIGSTOP)
            finished = len(list(records.glob("*.journal/*.ended")))
            # A launch that is under way is not listed, so a replay now would not fail on it.
            assert {each.incomplete for each in instances(records)} == {None}
            done = record(records, [app, "scale"], "--capture-timeout", "1")
            assert "recorded 1 launch" in done.stderr
        finally:
            os.killpg(job.pid, signal.SIGKILL)
    looped = [e for e in instances(records) if e.epilogue_path and "scale" not in e.kernel.name]
    assert len(looped) >= finished
    assert errors_of(looped[:2]) == ["", ""]


def test_a_suspended_command_costs_a_recorder_no_record(app, records, tmp_path):
    first, second = buffer_file(tmp_path / "first"), buffer_file(tmp_path / "second")
    record(records, [app, "flip", first])
    packs = list(records.glob("mneme-chunks/*"))
    with locked(records), claiming(records / "mneme-chunks", Role.COLLECTING):
        done = record(records, [app, "flip_too", first, second], "--capture-timeout", "0.1")
        for path in packs:  # As the collection may do when it goes on.
            path.unlink()
    assert (done.stdout, f"in use by process {os.getpid()}" in done.stderr) == (
        "flip_too ok\n",
        True,
    )
    (kernel,) = [each for each in mneme.open_records(records) if "flipToo" in each.name]
    assert (kernel.path.exists(), kernel.total_launches) == (False, 1)
    run_mneme("move", kernel.path, tmp_path / "moved")
    assert errors_of(tmp_path / "moved") == [""]
    assert list(records.glob("*.journal")) == []


def test_a_lock_is_broken_only_if_its_process_is_known_to_have_ended(tmp_path):
    with subprocess.Popen(["true"]) as ended:
        here = f"{ended.pid}.{_core.process_name().partition('.')[2]}"
    (tmp_path / f".mneme-changing.0.{here}.lock").touch()
    with locked(tmp_path, 0.05), pytest.raises(BusyError, match="running or suspended"):
        locked(tmp_path, 0.05).__enter__()
    assert list(tmp_path.iterdir()) == []
    (foreign := tmp_path / f".mneme-changing.0.{ELSEWHERE}.lock").touch()
    with pytest.raises(BusyError, match=f"on node7 .if that has ended, delete {foreign}"):
        locked(tmp_path, 0.05).__enter__()


def test_collection_frees_nothing_while_another_node_writes(records):
    records.mkdir()
    write_pack(records, "not yet named", [os.urandom(CHUNK)])
    (claim := records / "mneme-chunks" / f".mneme-writing.0.{ELSEWHERE}.lock").touch()
    before = file_contents(records)
    with pytest.warns(UserWarning, match="unused chunks stay.*process 1 on node7"):
        collect(records, patience=0.05)
    assert file_contents(records) == before != {}
    claim.unlink()
    collect(records)
    assert list(records.iterdir()) == []


def test_an_entry_counts_once_however_often_it_is_applied(app, records, tmp_path):
    with paused_run(records, "sh", "-c", '"$0" loop 3 same; read line', app) as paused:
        for journal in records.glob("*.journal"):
            shutil.copytree(journal, tmp_path / journal.name)
        assert marks(records) == [0, 100]
        paused.communicate("\n")
    stored = {path: json.loads(path.read_text()) for path in records.glob("*.json")}
    for journal in tmp_path.glob("*.journal"):  # As after a kill just before they are removed.
        shutil.copytree(journal, records / journal.name)
    kernels = mneme.open_records(records)
    assert [(each.total_launches, len(each.instances)) for each in kernels] == [(3, 1)] * 2
    assert [each.instances[0].id for each in kernels] == [
        next(iter(stored[each.path]["instances"])) for each in kernels
    ]
    next(records.glob("*.journal/*.ended")).write_text("")
    with pytest.warns(UserWarning, match="is damaged.*it is left out"):
        assert marks(records) == [0, 100]


@pytest.mark.parametrize("error", [38, 524])
def test_a_file_system_without_flock(app, records, tmp_path, error):
    source = f"#include <errno.h>\nint flock(int a, int b) {{ errno = {error}; return -1; }}"
    run(tool("cc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "no.so", input=source)
    env = {"LD_PRELOAD": str(tmp_path / "no.so")}
    done = record(records, [app, "scale"], env=env)
    assert (done.stdout, "warning" in done.stderr) == ("scale ok\n", False)
    run_mneme("copy", records, tmp_path / "copy", env=env)
    run_mneme("clean", records, env=env)
    assert (list(records.iterdir()), len(only_kernel(tmp_path / "copy").instances)) == ([], 1)
    search = ("--block-sizes", "64", "--iterations", "1", "--results-dir", tmp_path / "search")
    run_mneme("tune", "-rdb", tmp_path / "copy", *search, env=env)


def test_a_record_costs_the_same_writes_however_many_came_before(app, records):
    """The program's own count of the bytes that it has written stands in for its time."""

    def written(launches):
        script = f'"$0" loop {launches} same > /dev/null; grep wchar /proc/$$/io'
        done = record(records / str(launches), ["sh", "-c", script, app], *EVERY_LAUNCH)
        assert len(instances(records / str(launches))) == 2 * launches
        return int(done.stdout.split()[1])

    assert 2 * (few := written(20)) < written(200) < 11 * few
