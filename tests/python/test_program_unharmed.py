"""A recorded program fares as it does alone, whatever happens to its streams, signals and disk."""

import os
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support import MNEME, instances, record, run, tool

#: The installed command, which unlike `python -m mneme` knows how it was started.
COMMAND = Path(sysconfig.get_path("scripts"), "mneme")


def under_shell(redirections, *command, **options):
    return run("bash", "-c", f'"$@" {redirections}', "bash", *command, **options)


def recorder(records, *flags):
    return [*MNEME, "-v", "info", "record", "-rdb", records, *flags, "--"]


@contextmanager
def pipe_that_is(state):
    """The end to write to."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as reader, os.fdopen(writing, "wb", buffering=0) as writer:
        if state == "broken":
            reader.close()
        else:
            os.set_blocking(writing, False)
            while writer.write(bytes(4096)):
                pass
            os.set_blocking(writing, True)
        yield writer


def test_no_message_lands_in_a_file_that_the_program_has_as_stderr(app, records, tmp_path):
    script = 'exec 2> result; "$0" in_executable; "$0" scale; echo 42 >&2'
    done = run(*recorder(records), "sh", "-c", script, app, cwd=tmp_path)
    assert (tmp_path / "result").read_text() == "42\n"
    assert "mneme: warning: (anonymous namespace)::inExecutable" in done.stderr
    assert "mneme: recording " in done.stderr


def test_closed_streams_stay_closed_for_the_program(app, records, tmp_path):
    script = (
        'for n in 0 1 2; do test -e /dev/fd/$n || s=$s$n; done; "$0" scale; echo $s > s; exit 7'
    )
    for prefix in ([], recorder(records)):
        under_shell("<&- >&- 2>&-", *prefix, "sh", "-c", script, app, cwd=tmp_path, status=7)
        assert (tmp_path / "s").read_text() == "012\n"
        (tmp_path / "s").unlink()
    assert [each.incomplete for each in instances(records)] == [None]


@pytest.mark.parametrize("state", ["broken", "full"])
def test_a_broken_or_full_stderr_neither_kills_nor_blocks_it(app, records, state):
    command = [*recorder(records), "sh", "-c", '"$0" scale && sleep 0.3 && echo done; exit 7', app]
    with pipe_that_is(state) as stderr:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr)
        assert [process.stdout.readline() for _ in range(2)] == [b"scale ok\n", b"done\n"]
    process.communicate()
    assert (process.returncode, len(instances(records))) == (7, 1)


def test_a_reader_that_takes_one_line_gets_the_programs(app, records):
    script = '"$0" scale > /dev/null; sleep 0.4; echo first'
    done = under_shell("2>&1 | head -1", *recorder(records), "sh", "-c", script, app)
    assert done.stdout == "first\n"


def test_a_log_gets_messages_while_the_program_runs(app, records, tmp_path):
    script = '"$0" scale; until grep -q "mneme: recording" log; do sleep 0.05; done'
    under_shell("2> log", *recorder(records), "sh", "-c", script, app, cwd=tmp_path)
    assert (tmp_path / "log").read_text().count("mneme: recording") == 1


def test_other_commands_keep_their_exit_status(app, records):
    record(records, [app, "moody"])
    replay = [*MNEME, "replay", "-rdb", records, "--iterations", "1"]
    under_shell("<&- >&- 2>&-", *replay, env={"KERNEL_DOES": "print"})
    under_shell("2>&-", *MNEME, "list", records / "missing", status=2)
    wrong = {**os.environ, "KERNEL_DOES": "miscount"}
    with pipe_that_is("broken") as broken:
        assert subprocess.run(replay, stdout=broken, stderr=broken, env=wrong).returncode == 1
        assert subprocess.run([*MNEME, "list", records], stdout=broken).returncode == 0
    lost = under_shell("> /dev/full", *MNEME, "list", records, status=2)
    assert lost.stderr == "mneme: error: stdout: No space left on device\n"


@pytest.mark.parametrize("ignored", [[], ["PIPE", "XFSZ", "CHLD", "INT", "HUP"]], ids=len)
def test_dispositions_and_masks_are_inherited(records, ignored):
    def prepare():
        for name in ignored:
            signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2] if ignored else [])

    program = ["grep", "-z", "IGNORED_SIGNALS", "/proc/self/environ"]
    status = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    alone = run(*status, preexec_fn=prepare).stdout
    assert (
        run(COMMAND, "record", "-rdb", records, "--", *status, preexec_fn=prepare).stdout == alone
    )
    assert run(COMMAND, "record", "-rdb", records, "--", *program, status=1).stdout == ""


#: Prints each signal that it gets, until SIGRTMAX. With an argument, it first leads its own group.
COUNTER = r"""
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
int main(int count, char **) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  if (count > 1) setpgid(0, 0);
  const timespec limit{60, 0};
  for (int number = 0; number >= 0 && number < SIGRTMAX; number = sigtimedwait(&all, 0, &limit))
    dprintf(1, "%d\n", number);
}"""


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    program = tmp_path_factory.mktemp("signals") / "counter"
    run(tool("c++"), "-xc++", "-", "-o", program, input=COUNTER)
    return program


def children_of(pid):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(path.read_text().rpartition(") ")[2].split()[1]) == pid:
                found.append(int(path.parent.name))
    return found


def signal_job(pid, number):
    """One process after the other, as a scheduler does."""
    for each in [pid, *children_of(pid)]:
        os.kill(each, number)


@pytest.mark.parametrize("leads_group", [[], ["yes"]], ids=["in our group", "in its own"])
def test_each_signal_arrives_once(counter, records, leads_group):
    # The kernel queues a real-time signal, so a second one could not hide behind the first.
    numbers = [signal.SIGTERM, signal.SIGURG, signal.SIGRTMIN + 1]
    command = [*recorder(records), counter, *leads_group]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        assert process.stdout.readline() == b"0\n"
        while len(children_of(process.pid)) < 3:  # The program and the two witnesses.
            time.sleep(0.01)
        for send in (os.killpg, os.kill, signal_job):
            for number in numbers:
                send(process.pid, number)
                assert int(process.stdout.readline()) == number
            # Once this has come through, the others are dealt with, and cannot merge with the next.
            process.send_signal(signal.SIGRTMIN + 2)
            assert int(process.stdout.readline()) == signal.SIGRTMIN + 2
        process.send_signal(signal.SIGRTMAX)
        assert (process.stdout.read(), process.wait()) == (b"", 0)


def test_a_signal_to_the_group_is_passed_on_while_the_witnesses_start():
    script = """import os, signal, subprocess
from mneme.recording.signals import CATCHABLE, Forwarder
signal.pthread_sigmask(signal.SIG_BLOCK, CATCHABLE)
program = subprocess.Popen(["sleep", "60"], process_group=0)
passed = []
program.send_signal = passed.append
sending = f"while kill -URG -{os.getpid()}; do :; done"
sender = subprocess.Popen(["sh", "-c", sending], process_group=0)
received = signal.sigwaitinfo([signal.SIGURG])
for _ in range(3):
    (forwarder := Forwarder(program, ["sleep"])).pass_on(received)
    forwarder.close()
for each in (sender, program):
    os.kill(each.pid, signal.SIGKILL)
print(len(passed))"""
    assert run(sys.executable, "-c", script, start_new_session=True).stdout == "3\n"


def test_a_job_that_is_stopped_and_continued_goes_on(records):
    command = [*recorder(records), "sh", "-c", "echo ready; read line; exit 7"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, process_group=0, **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        for send in (os.kill, os.killpg):
            send(process.pid, signal.SIGTSTP)
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            send(process.pid, signal.SIGCONT)
        process.communicate(b"go\n", timeout=60)
    assert process.returncode == 7


@pytest.mark.parametrize("store", ["shared", "inline"])
def test_recording_stops_before_it_takes_the_programs_disk_space(app, tmp_path, store):
    private = tool("unshare"), "--map-root-user", "--mount"
    if run(*private, "mount", "-t", "tmpfs", "tmpfs", tmp_path, status=None).returncode:
        pytest.skip("a disk cannot be mounted here")
    (tmp_path / "buffer").write_bytes(os.urandom(14 << 20))
    (tmp_path / "disk").mkdir()
    program = '"$0" scale && "$0" flip ../buffer && head -c 3M /dev/zero > out && wc -c < out'
    script = 'mount -t tmpfs -o size=16m tmpfs disk && cd disk && "$@"'
    command = [*recorder("records", "--snapshot-store", store), "sh", "-c", program, app]
    done = run(*private, "sh", "-c", script, "sh", *command, cwd=tmp_path)
    assert done.stdout == f"scale ok\nflip ok\n{3 << 20}\n"
    assert "recorded 1 launch" in done.stderr
    assert "dropped 1 launch: it would take disk space that is kept free" in done.stderr


def test_the_space_to_keep_free_can_be_chosen(app, records):
    done = record(records, [app, "scale"], "--keep-free", str(1 << 40))
    assert (done.stdout, instances(records)) == ("scale ok\n", [])
    assert "(see --keep-free)" in done.stderr
    assert (
        "--keep-free must"
        in record(records, [sys.executable], "--keep-free", "1G", status=2).stderr
    )
