"""Long work shows bars on a terminal, and nowhere else."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from support import MNEME, record, run_mneme

SLOW = {"KERNEL_DOES": "dawdle"}


@pytest.fixture
def replay_command(app, records):
    record(records, [app, "moody"])
    return ["replay", "-rdb", records, "--iterations", "10"]


def shown_on_terminal(*arguments):
    reading, terminal = pty.openpty()
    environment = os.environ | SLOW | {"TERM": "xterm"}
    with subprocess.Popen(
        [*MNEME, *arguments], env=environment, stdout=subprocess.PIPE, stderr=terminal
    ) as command:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # When the command has closed its end.
            while part := os.read(reading, 4096):
                shown += part
        assert json.loads(command.stdout.read())[0]["Result"]["verified"]
    os.close(reading)
    return shown.decode()


def test_a_terminal_gets_a_bar_and_its_cursor_back(replay_command):
    shown = shown_on_terminal(*replay_command)
    assert "launching" in shown
    assert "%" in shown
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")


def test_pipes_and_quiet_runs_get_none(replay_command):
    assert run_mneme(*replay_command, env=SLOW).stderr == ""
    assert shown_on_terminal("-v", "critical", *replay_command) == ""
