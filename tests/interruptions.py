"""Kills a command, or fills its disk, and checks what it leaves.

`python interruptions.py APP DIRECTORY COMMAND MOMENTS` does the second. It mounts a small disk at
DIRECTORY, so it runs under `unshare`.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import mneme
from support import record, run, run_mneme

SIZE = 3 << 20
#: All is imported first, so that the moments fall into the work itself.
STARTING = """
import mneme.records.transfer, mneme.recording.session, mneme.cli
print(flush=True)
mneme.cli.main()
"""


def data_of(name):
    return random.Random("shared").randbytes(SIZE // 3) + random.Random(name).randbytes(SIZE)


def listed_in(directory):
    """The name of each whole launch's data. Any other must be marked incomplete."""
    found = Counter()
    for kernel in mneme.open_records(directory) if directory.exists() else []:
        assert all(file.is_file() for file in kernel.files)
        for instance in kernel.instances:
            before = max(instance.prologue.buffers, key=lambda each: each.size)
            data = before.array().tobytes()
            (name,) = [name for name in ("kept", "old", "new") if data == data_of(name)]
            if instance.incomplete is None:
                after = instance.epilogue.buffer(before.address).array().tobytes()
                assert after == bytes([data[0] ^ 0xFF]) + data[1:]
            found[name if instance.incomplete is None else "incomplete"] += 1
    return found


class Scene:
    """Two kernels that share chunks. The command records one of them again, or takes it away."""

    def __init__(self, app, files, command):
        self.app, self.command, self.original = app, command, files / "original"
        for name in ("kept", "old", "new"):
            (files / name).write_bytes(data_of(name))
        self.new = files / "new"
        record(self.original, [app, "flip", files / "old"])
        record(self.original, [app, "flip_too", files / "kept"])
        self.subject = mneme.open_records(self.original)[0].path.name

    def reset(self, place):
        """Returns the command's words."""
        self.source, self.target = place / "source", place / "target"
        for directory in (self.source, self.target):
            shutil.rmtree(directory, ignore_errors=True)
        shutil.copytree(self.original, self.source)
        if self.command == "record":
            flags = "--keep-free", "0"  # So that the disk does fill up.
            return ["record", "-rdb", self.source, *flags, "--", self.app, "flip", self.new]
        target = [] if self.command == "clean" else [self.target]
        return [self.command, self.source / self.subject, *target]

    def check(self):
        """Returns the state that it left."""
        source, target = listed_in(self.source), listed_in(self.target)
        assert source["kept"] == 1
        if self.command == "record":
            assert source["old"] or source["new"]
        else:
            assert not source["incomplete"] + target["incomplete"]
            assert source["old"] or self.command != "copy"
            assert source["old"] or target["old"] or self.command == "clean"
        return tuple(sorted(+source)), tuple(sorted(+target))


def kill_at_random(scene, place, moments):
    def run_for(seconds):
        words = [sys.executable, "-P", "-c", STARTING, *map(str, scene.reset(place))]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(words, start_new_session=True, **pipes) as command:
            command.stdout.readline()
            start = time.monotonic()
            with suppress(subprocess.TimeoutExpired):
                assert command.wait(seconds) == 0
            elapsed = time.monotonic() - start
            with suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGKILL)
            command.stdout.read()  # Until the program has died too.
        return elapsed, command.returncode

    longest, _ = run_for(None)
    states = Counter()
    generator = random.Random(0)
    while states.total() < moments:
        seconds = generator.uniform(0, longest)
        if run_for(seconds)[1] == -signal.SIGKILL:
            states[scene.check()] += 1
        else:
            longest = seconds
    return states


def fill_at_random(scene, disk, moments):
    run("mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk)
    states = Counter()
    generator = random.Random(0)
    sizes = (generator.choice([64 << 10, 2 * SIZE]) for _ in range(moments - 1))
    for free in [0, *map(generator.randrange, sizes)]:
        (disk / "ballast").unlink(missing_ok=True)
        words = scene.reset(disk)
        with (disk / "ballast").open("wb") as ballast:
            os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(disk).free - free)
        done = run_mneme(*words, status=None)
        states[scene.check()] += 1
        if scene.command == "record":
            assert (done.returncode, done.stdout) == (0, "flip ok\n"), done.stderr
            assert listed_in(scene.source)["new"] or "No space left" in done.stderr, done.stderr
        elif done.returncode:
            assert (done.returncode, "No space left" in done.stderr) == (2, True), done.stderr
    return states


if __name__ == "__main__":
    app, directory, command, moments = sys.argv[1:]
    (Path(directory) / "disk").mkdir()
    scene = Scene(app, Path(directory), command)
    print(fill_at_random(scene, Path(directory) / "disk", int(moments)))
