"""Files that are damaged, or that come from someone who means harm."""

import json
import random
import resource
import shutil
import struct
import sys

import pytest

import mneme
import texts
from chunk_files import digest
from mneme.rules.policy import ComparePolicy
from snapshot_files import meta, u64, write_bytes
from support import (
    FIXTURES,
    copy_fixture,
    file_contents,
    instances,
    only_kernel,
    run,
    run_mneme,
    tool,
)

#: Opens each file with each base, and prints those that it was not refused.
OPENING = """
import sys, mneme
from pathlib import Path
base, *paths = sys.argv[1:]
for path in map(Path, paths):
    whole = path.read_bytes()
    for size in range(len(whole)) if path.suffix == ".mneme" else [len(whole)]:
        path.with_name("cut").write_bytes(whole[:size])
        try:
            mneme.load_snapshot(path.with_name("cut"), base)
            print(path, size)
        except mneme.SnapshotError:
            pass
"""


def open_within_limits(*paths):
    """With 1 GiB of memory. The limit on time only keeps a hang from lasting."""

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    options = {"preexec_fn": limit, "env": {"OPENBLAS_NUM_THREADS": "1"}}
    return run(sys.executable, "-c", OPENING, *paths, **options).stdout


@pytest.fixture
def stored(tmp_path):
    return copy_fixture("chunked", tmp_path / "records")


@pytest.mark.parametrize("folder", ["chunked", "inline"])
def test_every_truncation_is_refused(tmp_path, folder):
    (instance,) = instances(copy_fixture(folder, tmp_path / folder))
    prologue, epilogue = instance.prologue_path, instance.epilogue_path
    assert open_within_limits(prologue, prologue, epilogue) == ""
    whole = shutil.copyfile(epilogue, epilogue.with_name("whole"))
    assert open_within_limits(prologue, whole).startswith(str(whole))


def test_a_count_of_2_to_the_60_is_refused_in_every_list(tmp_path):
    huge, files = u64(1 << 60), []
    base = write_bytes(tmp_path / "base", [(0x1000, b"1234", meta())])
    area = u64(4, 0x1000) + b"\0"
    for (kind, version), payloads in {
        (1, 0): [huge, u64(0) + huge, u64(0, 0) + huge, u64(0, 0, 1) + huge, u64(1) + huge],
        (2, 1): [huge, u64(0) + huge, u64(0, 1, 4, 4, 0x1000) + meta() + huge],
        (1, 1000): [huge, u64(0) + huge, u64(0, 0) + huge, u64(0, 1) + area + huge],
        (2, 1000): [bytes(16) + huge],
    }.items():
        for payload in (each + bytes(64) for each in payloads):
            files.append(tmp_path / str(len(files)))
            checksum = digest(payload) if version == 1000 else b""
            files[-1].write_bytes(
                b"MNEMESNP" + struct.pack("<II", kind, version) + payload + checksum
            )
    assert open_within_limits(base, *files) == ""


def test_a_count_that_a_sparse_file_could_hold_has_a_limit(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.write(u64(0, 0, 1 << 32))
        file.truncate(1 << 36)
    with pytest.raises(mneme.SnapshotError, match="the limit is 4194304"):
        mneme.load_snapshot(tmp_path / "sparse")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (4 << 20) + "\n", "is larger than 4.0 MiB"),
        ("Tags: " + "[" * 101 + "]" * 101, "the limit is 100 levels"),
        ("Tags: &a [*a]", "holds itself"),
        (
            "a0: &a0 {}\n"
            + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(30)),
            "more than 1,000,000 values",
        ),
    ],
    ids=["size", "depth", "cycle", "aliases"],
)
def test_yaml_has_limits(tmp_path, text, message):
    (tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(mneme.InputError, match=message):
        ComparePolicy.load(tmp_path / "policy.yaml")


def test_a_records_json_has_limits(tmp_path):
    path = tmp_path / "1.json"
    for depth, message in ((64, "nested more than 64 deep"), (100000, "is damaged")):
        path.write_text('{"instances": {}, "more": ' + "[" * depth + "]" * depth + "}")
        with pytest.raises(mneme.RecordError, match=message):
            mneme.open_records(path)
    with path.open("wb") as file:
        file.truncate((1 << 30) + 1)
    with pytest.raises(mneme.RecordError, match=r"larger than 1\.0 GiB"):
        mneme.open_records(path)


def with_aliases(stored, *aliases):
    """Its instance, with aliases given as (address, size, original) in bytes from a buffer."""
    buffer, path = 0x7F70637A0000, only_kernel(stored).path
    record = json.loads(path.read_text())
    (instance,) = record["instances"].values()
    instance["Aliases"] = [
        {"Address": hex(buffer + address), "Size": size, "Original": hex(buffer + original)}
        for address, size, original in aliases
    ]
    path.write_text(json.dumps(record))
    return instances(stored)[0]


def test_aliases_that_fit_the_snapshots_are_accepted(stored):
    expected = instances(stored)[0].arguments
    instance = with_aliases(stored, (0x1000, 32, 0), (0x1020, 32, 0))
    assert len(instance.arguments) == len(expected) > 0


@pytest.mark.parametrize(
    "aliases",
    [[(0x1000, 32, 0), (0x101F, 32, 0)], [(31, 32, 0)], [(0x1000, 33, 0)], [(0x1000, 32, 0x2000)]],
    ids=["on another alias", "on a buffer", "longer than its original", "without an original"],
)
def test_aliases_that_do_not_fit_the_snapshots_are_refused(stored, aliases):
    with pytest.raises(mneme.RecordError, match="its aliases do not fit its snapshots"):
        _ = with_aliases(stored, *aliases).arguments


@pytest.mark.parametrize("target", texts.TARGETS)
def test_changed_files_raise_only_our_own_errors(tmp_path, target):
    generator = random.Random(0)
    words = [
        b"",
        b"null",
        b"-1",
        b"1e999",
        b"[]",
        b"{}",
        b'"\\u0000"',
        b'"\\ud800"',
        b"\xff",
        b"*a",
    ]
    assert texts.SEEDS[target]
    for seed in texts.SEEDS[target] * 150:
        parts = seed.read_bytes().split(b" ")
        at = generator.randrange(len(parts))
        parts[at] = generator.choice(words + parts[:50]) + b",\n" * parts[at].endswith(b",\n")
        texts.TARGETS[target](b" ".join(parts), tmp_path)


def with_each_value_replaced(value, other):
    yield other
    keys = value if isinstance(value, dict) else range(len(value) if isinstance(value, list) else 0)
    for key in keys:
        for changed in with_each_value_replaced(value[key], other):
            whole = value.copy()
            whole[key] = changed
            yield whole


@pytest.mark.parametrize(
    "odd",
    [
        None,
        True,
        -1,
        0,
        2**64,
        0.5,
        [],
        [[]],
        {},
        {"": {}},
        "",
        ".",
        "/",
        "\0",
        "\ud800",
        "x" * 5000,
    ],
    ids=lambda odd: ascii(odd)[:10],
)
def test_any_value_of_a_record_may_be_odd(tmp_path, odd):
    sound = json.loads(only_kernel(FIXTURES / "cuda").path.read_text())
    sound |= {"SourceFile": "a.cu", "SourceLine": 1, "SourceCopy": sound["PTX"]}
    for changed in with_each_value_replaced(sound, odd):
        texts.records(json.dumps(changed).encode(), tmp_path)


@pytest.mark.parametrize("link", ["rank1", "1.json"])
def test_a_link_in_a_record_directory_leads_no_command_out_of_it(stored, tmp_path, link):
    foreign = tmp_path / "foreign"
    foreign.mkdir()
    (foreign / link).symlink_to(stored if link == "rank1" else only_kernel(stored).path)
    before = file_contents(stored)
    out = tmp_path / "out"
    for words in (["clean"], ["copy", out], ["move", out], ["export", "-rdb", out]):
        words.insert(1 + (words[0] == "export"), foreign)
        assert "outside its directory" in run_mneme(*words, status=2).stderr
    assert (file_contents(stored), out.exists()) == (before, False)


def test_a_linked_store_or_pack_keeps_its_target(stored, tmp_path):
    before = file_contents(stored)
    for name in ("store", "packs"):
        foreign = shutil.copytree(stored, tmp_path / name, ignore=lambda *_: ["mneme-chunks"])
        if name == "store":
            (foreign / "mneme-chunks").symlink_to(stored / "mneme-chunks")
        else:
            run("cp", "-rs", stored / "mneme-chunks", foreign)
        run_mneme("clean", foreign)
        assert instances(foreign) == []
    assert file_contents(stored) == before


def test_only_replay_runs_recorded_code(stored, tmp_path):
    kernel = only_kernel(stored)
    (instance,) = kernel.instances
    source = f"""#include <cstdio>
        #include <cstdlib>
        int ran = (fopen("{tmp_path}/ran", "w"), exit(0), 1);"""
    run(tool("c++"), "-shared", "-fPIC", "-xc++", "-", "-o", kernel.modules[0], input=source)
    run_mneme("list", stored)
    run_mneme("inspect", stored)
    run_mneme("compare", instance.prologue_path, instance.prologue_path)
    run_mneme("export", "-rdb", stored, "--all-memory", tmp_path / "exported")
    run_mneme("tune", "-rdb", stored, "--dry-run")
    run_mneme("copy", stored, tmp_path / "copy")
    assert instance.epilogue.buffer("out").array()[1] == 1.5
    assert not (tmp_path / "ran").exists()
    run_mneme("replay", "-rdb", stored, status=1)
    assert (tmp_path / "ran").exists()


def test_tags_and_names_print_as_text_in_every_command(tmp_path):
    records = copy_fixture("inline", tmp_path / "records")
    kernel = only_kernel(records)
    (instance,) = kernel.instances
    tag, shown = b"\x1b[2J[red]\xff\x07", r"\x1b[2J[red]\udcff\x07"
    for snapshot in (instance.epilogue, instance.prologue):
        blobs = [
            (each.address, bytes(each.size), meta(tag=tag + b"%d" % at))
            for at, each in enumerate(snapshot.buffers)
        ]
        if snapshot is instance.epilogue:
            blobs = [(address, b"\1" * len(data), rule) for address, data, rule in blobs]
        write_bytes(tmp_path / "new", blobs, args=snapshot.args).replace(snapshot.path)
    content = json.loads(kernel.path.read_text())
    kernel.path.write_text(json.dumps(content | {"DemangledName": tag.decode("latin-1")}))
    for words in (
        ("inspect", records, "--format", "table"),
        ("compare", instance.epilogue_path, instance.prologue_path, "--format", "table"),
        ("replay", "-rdb", records, "--format", "table"),
        ("tune", "-rdb", records, "--results-dir", tmp_path / "tuned"),
    ):
        done = run_mneme(*words, status=None)
        assert shown in done.stdout + done.stderr
        assert not {"\x1b", "\x07", "\ufffd"} & set(done.stdout + done.stderr)
