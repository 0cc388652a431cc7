"""Kills and full disks lose no earlier record, and list no broken one. See --moments."""

import sys

import pytest

import interruptions
from support import run, tool

pytestmark = pytest.mark.parametrize("command", ["record", "copy", "move", "clean"])


def test_a_kill_at_any_moment(app, tmp_path, command, pytestconfig):
    scene = interruptions.Scene(app, tmp_path, command)
    print(interruptions.kill_at_random(scene, tmp_path, pytestconfig.getoption("moments")))


def test_a_full_disk(app, tmp_path, command, pytestconfig):
    private = tool("unshare"), "--map-root-user", "--mount"
    if run(*private, "mount", "-t", "tmpfs", "tmpfs", tmp_path, status=None).returncode:
        pytest.skip("a disk cannot be mounted here")
    words = interruptions.__file__, app, tmp_path, command, pytestconfig.getoption("moments")
    print(run(*private, sys.executable, *words).stdout)
