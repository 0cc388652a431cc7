"""A program's memory goes no further than it must, on any vendor.

A test class combines PrivacySuite with OnHost or OnGpu, and needs the fixture `build`.
"""

import struct

import numpy as np
import pytest

from support import editing, file_contents, instances, record, run, run_mneme, tool
from variant_suite import Vendor

SECRET = struct.pack("<f", 12345.678)


def open_to_others(root):
    return [each for each in (root, *root.rglob("*")) if each.stat().st_mode & 0o077]


class PrivacySuite(Vendor):
    @pytest.fixture
    def confided(self, build, records):
        record(records, [build("confiding.cu")], "--capture-mode", "full", umask=0o002)
        return records

    def test_only_their_owner_can_read_records(self, confided, tmp_path):
        assert open_to_others(confided) == []
        run_mneme("trim", confided, umask=0o002)
        run_mneme("copy", confided, tmp_path / "copy", umask=0o002)
        assert open_to_others(confided) + open_to_others(tmp_path / "copy") == []

    def test_an_export_holds_only_what_the_launch_reads_and_writes(self, confided, tmp_path):
        folder, arrays, whole = tmp_path / "folder", tmp_path / "some.npz", tmp_path / "all.npz"
        assert " 8.0 KiB of memory" in run_mneme("export", "-rdb", confided, folder).stderr
        assert not any(SECRET in data for data in file_contents(folder / "data").values())
        run(tool("make"), "-C", folder, "check")
        run_mneme("export", "-rdb", confided, arrays)
        assert (SECRET in arrays.read_bytes(), open_to_others(arrays)) == (False, [])
        with np.load(arrays) as found:
            assert np.array_equal(found["before_x"][:1024], np.arange(1024) + 0.5)
            assert np.array_equal(found["after_y"][:1024], np.arange(1024) + 1.5)
        run_mneme("export", "-rdb", confided, "--all-memory", whole)
        assert SECRET in whole.read_bytes()

    def test_an_export_says_so_if_it_holds_everything(self, confided, tmp_path):
        with editing(instances(confided)[0].kernel.path) as (_, instance):
            instance.update(Epilogue=None, Incomplete="the program was killed")
        said = run_mneme("export", "-rdb", confided, tmp_path / "folder").stderr
        assert "all the memory of the record" in said
        assert "all the memory of the record" in (tmp_path / "folder" / "README.md").read_text()
