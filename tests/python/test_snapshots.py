import hashlib
import json

import numpy as np
import pytest

import mneme
from snapshot_files import meta, write_bytes, write_diff
from support import ROOT

LLNL_FILES = ROOT.parent / "shared" / "snapshots"


def digest(buffer):
    return hashlib.sha256(buffer.array(np.uint8)).hexdigest()


@pytest.mark.skipif(not LLNL_FILES.is_dir(), reason="the files of LLNL's writer are not here")
def test_files_from_llnls_writer_read_as_expected():
    files = json.loads((LLNL_FILES / "expected.json").read_text())["files"]
    assert len(files) == 16
    for name, want in files.items():
        snapshot = mneme.load_snapshot(
            LLNL_FILES / name, want["base"] and LLNL_FILES / want["base"]
        )
        assert snapshot.layout == (want["kind"].title(), want["version"])
        assert [argument.hex() for argument in snapshot.args] == want["args"]
        assert {
            name: (hex(variable.address), variable.size, digest(variable))
            for name, variable in snapshot.globals.items()
        } == {g["name"]: (g["address"], g["size"], g["sha256"]) for g in want["globals"]}
        for buffer, wanted in zip(snapshot.buffers, want["buffers"], strict=True):
            rule = wanted["metadata"]
            assert (hex(buffer.address), buffer.size) == (wanted["address"], wanted["size"])
            assert buffer._native.reserved_size == wanted["actual_size"]
            assert digest(buffer) == wanted["sha256"]
            assert buffer.metadata == mneme.Metadata(
                rule["builtin"].lower(),
                rule["threshold"],
                rule["threshold_kind"].lower(),
                rule["norm"].lower(),
                rule["tag"],
            )


def test_arrays_have_the_annotated_type_and_only_whole_elements(tmp_path):
    blobs = [
        (0x1000, np.float32([1.5, -2]).tobytes() + b"x", meta("f32", tag=b"floats")),
        (0x2000, np.uint16([0x3FC0, 0xC000]).tobytes(), meta("bf16", tag=b"brain\xff")),
    ]
    snapshot = mneme.load_snapshot(write_bytes(tmp_path / "s", blobs, [(b"g", 0x10, b"\1\2")]))
    assert snapshot.buffer("floats").array().dtype == np.float32
    assert snapshot.buffer("floats").array().tolist() == [1.5, -2]
    assert snapshot.buffer("floats").array(np.uint8).size == 9
    assert snapshot.buffer("brain\udcff").array().tolist() == [1.5, -2]
    assert snapshot.globals["g"].array().tolist() == [1, 2]


def test_a_buffer_is_found_by_any_of_its_addresses_or_a_unique_tag(tmp_path):
    blobs = [(address, b"1234", meta(tag=b"twin")) for address in (0x1000, 0x2000)]
    snapshot = mneme.load_snapshot(write_bytes(tmp_path / "s", blobs))
    assert snapshot.buffer(0x2003).address == 0x2000
    for key in (0xFFF, 0x1004, "twin", "absent"):
        with pytest.raises(KeyError):
            snapshot.buffer(key)


def test_errors_name_the_file_and_the_cause(tmp_path):
    diff = write_diff(tmp_path / "diff", [(0x1000, b"1234", meta())])
    other = write_bytes(tmp_path / "other", [(0x2000, b"1234", meta())])
    (tmp_path / "empty\udcff").touch()
    for path, base, cause in [
        (tmp_path / "absent", None, "No such file"),
        (tmp_path, None, "not a regular file"),
        (tmp_path / "empty\udcff", None, "truncated"),
        (diff, None, "needs its prologue"),
        (diff, other, f"wrong base: {other} has no buffer of 4 bytes at 0x1000"),
    ]:
        with pytest.raises(mneme.SnapshotError) as error:
            mneme.load_snapshot(path, base)
        assert str(error.value).startswith(f"{path}: ")
        assert cause in str(error.value)


def test_opening_reads_no_bulk_data(tmp_path):
    size = 1 << 38  # Sparse, and far more than any machine could read in.
    with (tmp_path / "huge").open("wb") as file:
        file.write(np.uint64([0, 1, size, size, 0x1000]).tobytes())
        file.seek(size, 1)
        file.write(meta(tag=b"huge") + bytes(8))
    assert mneme.load_snapshot(tmp_path / "huge").buffer("huge").size == size
