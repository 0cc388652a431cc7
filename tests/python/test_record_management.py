"""list, inspect, clean, copy and move."""

import json
import os
import subprocess
import time

import pytest

import mneme
from mneme.recording import finishing
from mneme.recording.options import RecordOptions
from mneme.recording.settings import settle
from mneme.recording.sources import find_sources
from mneme.recording.superseding import Run
from mneme.records.journal import read_record
from snapshot_files import write_llnl_record
from support import (
    MNEME,
    editing,
    file_contents,
    files_beside_store,
    instances,
    marks,
    only_kernel,
    record,
    replay,
    run_mneme,
)


@pytest.fixture
def pair(app, records):
    """The kernels bar and foo, which share their code and source."""
    record(records, [app, "loop", "2", "growing"], "--copy-source")
    return mneme.open_records(records)


def test_list(pair, records):
    listed = json.loads(run_mneme("list", records).stdout)
    assert [kernel["demangled_name"][:3] for kernel in listed] == ["bar", "foo"]
    assert [(i["grid"]["x"], i["state"]) for i in listed[0]["instances"]] == [
        (1, "complete"),
        (2, "complete"),
    ]
    pair[0].instances[1].epilogue_path.unlink()
    table = run_mneme("list", records, "--format", "table").stdout
    assert pair[0].instances[1].id in table
    assert (table.count("complete"), table.count("files missing")) == (3, 1)


def test_inspect_a_kernel_and_its_snapshots(pair):
    kernel = pair[0]
    described = json.loads(run_mneme("inspect", kernel.path).stdout)
    assert described["source"]["file"].endswith("selection_cases.cpp")
    assert described["instances"][1]["contents"]["args"][1] == "65000000"
    table = run_mneme("inspect", kernel.path, "--format", "table").stdout
    assert f"{kernel.source.file}:{kernel.source.line}-" in table
    assert "mark" in table
    diff = json.loads(run_mneme("inspect", kernel.instances[0].epilogue_path).stdout)
    assert (diff["kind"], diff["buffers"][0]["tag"]) == ("Diff", "mark")


def test_names_print_as_text(pair, records):
    with editing(pair[0].path) as (kernel, _):
        kernel["DemangledName"] = "\x1b[2J[red]\udcff"
    for command in ("list", "inspect"):
        assert r"\x1b[2J[red]\udcff" in run_mneme(command, records, "--format", "table").stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "is damaged"),
        ("[]", "no `instances`"),
        ('{"instances": {}, "SchemaVersion": 3}', "upgrade"),
    ],
)
def test_an_unreadable_json_is_named(tmp_path, content, message):
    (tmp_path / "1.json").write_text(content)
    stderr = run_mneme("list", tmp_path, status=2).stderr
    assert f"{tmp_path / '1.json'}: " in stderr
    assert message in stderr


def test_clean_keeps_what_others_need(pair, records):
    (records / "notes.txt").write_text("mine")
    run_mneme("clean", pair[0].path)
    assert marks(records) == [0, 1]
    assert all(file.exists() for file in pair[1].files)
    assert len(files_beside_store(records)) == len(pair[1].files) + 2
    run_mneme("clean", records)
    assert [path.name for path in records.iterdir() if path.suffix != ".lock"] == ["notes.txt"]


def test_clean_stops_at_a_record_that_it_cannot_read(pair, records):
    pair[1].path.write_text("{")
    before = file_contents(records)
    run_mneme("clean", pair[0].path, status=2)
    assert file_contents(records) == before


def test_clean_beside_a_capture_leaves_no_broken_record(app, records):
    command = [*MNEME, "record", "-rdb", records, "--", app, "moody"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | {"KERNEL_DOES": "wait"}, **pipes) as recorder:
        while recorder.poll() is None and not list(records.glob("*.journal/*")):
            time.sleep(0.01)
        run_mneme("clean", records)
        stdout, _ = recorder.communicate(b"go on")
    assert stdout == b"moody ok\n"
    assert [result["verified"] for result in replay(records)] == [True]
    run_mneme("clean", records)
    assert file_contents(records) == {}


def test_a_record_that_leaves_as_a_run_ends_does_not_hold_up_the_others(pair, records, monkeypatch):
    def find_while_one_leaves(found, **options):
        additions = find_sources(found, **options)
        run_mneme("clean", pair[0].path)
        return additions

    for kernel in pair:
        with editing(kernel.path) as (content, instance):
            del content["SourceFile"]
            instance["Replaces"] = "7"
    monkeypatch.setattr(finishing, "find_sources", find_while_one_leaves)
    parts = settle(RecordOptions(), {}), Run(instance["RunId"], 0, frozenset())
    finishing.finish_directory(records, *parts, finishing.Finished(), may_have_waste=False)
    assert {"7"} <= read_record(pair[1].path)["instances"].keys()
    assert only_kernel(pair[1].path).source
    with pytest.raises(mneme.RecordError, match="No such file"):
        read_record(pair[0].path)


def test_copy_takes_one_whole_record_and_can_be_repeated(pair, records, tmp_path):
    before = file_contents(records)
    for _ in range(2):
        run_mneme("copy", pair[0].path, tmp_path / "new" / "copy")
    assert file_contents(records) == before
    assert len(files_beside_store(tmp_path / "new" / "copy")) == len(pair[0].files) + 1
    run_mneme("clean", records)
    assert [result["verified"] for result in replay(tmp_path / "new" / "copy")] == [True, True]


def test_a_copy_adds_what_changed_between_launches_to_the_record_that_it_joins(pair, tmp_path):
    run_mneme("copy", pair[0].path, tmp_path / "copy")
    joined = tmp_path / "copy" / pair[0].path.name
    for path, arguments, shape in ((pair[0].path, [1], True), (joined, [0], False)):
        with editing(path) as (fields, _):
            fields |= {"ChangedArguments": arguments, "ChangedShape": shape}
    run_mneme("copy", pair[0].path, tmp_path / "copy")
    merged = read_record(joined)
    assert (merged["ChangedArguments"], merged["ChangedShape"]) == ([0, 1], True)


def test_move_leaves_what_others_need(pair, records, tmp_path):
    run_mneme("move", pair[0].path, tmp_path / "moved")
    assert (marks(records), marks(tmp_path / "moved")) == ([0, 1], [100, 101])
    assert all(file.exists() for file in only_kernel(records).files)
    run_mneme("move", records, tmp_path / "moved")
    assert (file_contents(records), marks(tmp_path / "moved")) == ({}, [0, 1, 100, 101])


def test_ranks_keep_their_directories(app, records, tmp_path):
    record(records, [app, "nested"], "-rr", "all", env={"RANK": "3"})
    run_mneme("move", records, tmp_path / "moved")
    assert marks(tmp_path / "moved" / "rank3") == [1]


def test_launches_join_but_never_replace_those_at_the_destination(app, records, tmp_path):
    destination = tmp_path / "destination"
    record(destination, [app, "loop", "2", "growing"], "-sr", "1")
    record(records, [app, "loop", "1", "same"])
    run_mneme("move", records, destination)
    assert marks(destination) == [0, 1, 100, 101]

    record(records, [app, "loop", "2", "same"], "-sr", "1")
    before = file_contents(tmp_path)
    assert "different recordings" in run_mneme("move", records, destination, status=2).stderr
    assert "is already in" in run_mneme("move", records, records, status=2).stderr
    assert file_contents(tmp_path) == before


@pytest.mark.parametrize("way", ["relative", "absolute", "link", "linked directory"])
def test_a_record_cannot_reach_outside_its_directory(pair, records, tmp_path, way):
    secret = tmp_path / "secret"
    secret.write_text("private")
    (records / "link").symlink_to(secret)
    (records / "up").symlink_to(tmp_path)
    names = {"relative": "../secret", "absolute": str(secret), "link": "link"}
    with editing(pair[0].path) as (_, instance):
        instance["Prologue"] = names.get(way, "up/secret")
    for command in ("copy", "move"):
        done = run_mneme(command, pair[0].path, tmp_path / "out", status=2)
        assert "outside its directory" in done.stderr
    run_mneme("clean", pair[0].path)
    assert (secret.read_text(), file_contents(tmp_path / "out")) == ("private", {})


def test_records_of_llnls_mneme_list_inspect_and_copy(records, tmp_path):
    path = write_llnl_record(records)
    assert "add(int*)" in run_mneme("list", records, "--format", "table").stdout
    assert "0x7000" in run_mneme("inspect", path, "--format", "table").stdout
    run_mneme("move", path, tmp_path / "moved")
    (instance,) = instances(tmp_path / "moved")
    assert instance.epilogue.buffers[0].array().tobytes() == b"ABCD"
    assert json.loads(instance.kernel.path.read_text())["VASize"] == 1024
    assert file_contents(records) == {}
