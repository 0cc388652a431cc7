"""A signal ends a command at once, and it leaves no temporary file and no claim."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support import MNEME, TIME_LIMIT, copy_fixture

PING = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
EXPORT_THAT_WAITS = """
from mneme.cli import main
from mneme.export import destination

def write_slowly(instance, policy, path, **_):
    path.write_text("the program's memory")
    input("writing\\n")

destination._write_memory = write_slowly
main()
"""


@pytest.fixture
def records(tmp_path):
    return copy_fixture("cuda", tmp_path / "records")


def files_near(records):
    return set(records.parent.rglob("*"))


@contextmanager
def started(command, records, *, ignoring=()):
    def set_signals():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN if number in ignoring else signal.SIG_DFL)

    with subprocess.Popen(
        [*command, "-rdb", records],
        env={**os.environ, "TMPDIR": str(records.parent)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=set_signals,
    ) as process:
        yield process


def serving(records, **options):
    pytest.importorskip("mcp")
    return started([*MNEME, "serve"], records, **options)


def answers(server):
    print(PING, file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())["id"] == 1


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_server_whose_client_is_still_there(records, sent):
    before = files_near(records)
    with serving(records) as server:
        assert answers(server)
        assert files_near(records) > before
        server.send_signal(sent)
        assert server.wait(TIME_LIMIT) == 128 + sent
    assert files_near(records) == before


def test_an_ignored_signal_stays_ignored_as_under_nohup(records):
    with serving(records, ignoring=[signal.SIGHUP]) as server:
        assert answers(server)
        server.send_signal(signal.SIGHUP)
        assert answers(server)
    assert server.returncode == 0


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_export_that_is_half_written(records, tmp_path, sent):
    before = files_near(records)
    command = sys.executable, "-c", EXPORT_THAT_WAITS, "export", tmp_path / "a.npz"
    with started(command, records) as export:
        assert export.stdout.readline() == "writing\n"
        assert any(tmp_path.glob("*/export"))
        export.send_signal(sent)
        assert export.wait(TIME_LIMIT) == 128 + sent
    assert files_near(records) == before
