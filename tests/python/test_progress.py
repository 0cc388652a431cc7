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


def replay_passed(report):
    return report[0]["Result"]["verified"]


def shown_on_terminal(*arguments, passed=replay_passed):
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
        assert passed(json.loads(command.stdout.read()))
    os.close(reading)
    return shown.decode()


def test_a_terminal_gets_a_bar_and_its_cursor_back(replay_command):
    shown = shown_on_terminal(*replay_command)
    assert "launching" in shown
    assert "%" in shown
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")


def test_a_search_shows_its_progress(settled, tmp_path):
    flags = "--trials", "6", "--iterations", "100", "--results-dir", tmp_path
    command = "tune", "-rdb", settled["relax"].kernel.path, *flags
    assert "tuning" in shown_on_terminal(*command, passed=lambda summary: summary["best"])


def test_pipes_and_quiet_runs_get_none(replay_command):
    (warning,) = run_mneme(*replay_command, env=SLOW).stderr.splitlines()
    assert warning.startswith("mneme: warning: ")  # The kernel did not dawdle in the program.
    assert shown_on_terminal("-v", "critical", *replay_command) == ""
