"""Builds the benchmarks' programs, runs them and reads what they print."""

import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mneme._support.installation import build_settings
from mneme._support.text import format_time

HERE = Path(__file__).parent
PROGRAMS = HERE.parent / "tests" / "gpu" / "programs"
MNEME = [sys.executable, "-m", "mneme"]
Command = Sequence[object]


@dataclass(frozen=True)
class Run:
    #: stdout, then stderr.
    output: str
    seconds: float
    #: The size of the files that it left.
    stored: int

    def number(self, pattern: str) -> float:
        """The pattern's group, in its last match."""
        return float(re.findall(pattern, self.output)[-1])

    def per_launch(self, what: str) -> float:
        """In seconds, as the program itself felt it."""
        return self.number(rf"{what}: ([\d.]+) us") / 1e6


@dataclass(frozen=True)
class Row:
    work: str
    figure: str
    beside: str = ""
    target: str = ""
    met: bool | None = None


def timed(seconds: float) -> str:
    return format_time(seconds * 1e9)


class Bench:
    def __init__(self, scratch: Path, repeats: int) -> None:
        self.repeats = repeats
        #: Where a run writes. It is emptied before each.
        self.directory = scratch / "output"
        self.features = scratch / "features"
        self.references = scratch / "references"
        self.kernels = scratch / "kernels"
        self.large = scratch / "large"
        self.small = scratch / "small"
        self.tiny = scratch / "tiny"
        self.pool = scratch / "pool"
        self.tunable = scratch / "tunable"
        self.sequence = scratch / "sequence"
        self.cpu = scratch / "cpu"
        self.repeat = scratch / "repeat"

    def build(self, *, gpu: bool) -> None:
        settings = build_settings()
        flags = shlex.split(f"-std=c++20 -O2 {settings['cflags']} {settings['ldflags']}")
        commands = [[settings["cxx"], HERE / "cpu.cpp", *flags, "-o", self.cpu]]
        # A host kernel must be in a shared library.
        library, source = self.repeat.with_suffix(".so"), HERE / "repeat.cpp"
        subprocess.run(
            [settings["cxx"], "-shared", "-fPIC", source, *flags, "-o", library], check=True
        )
        commands.append([settings["cxx"], library, *flags, "-o", self.repeat])
        if gpu:
            nvcc = ["nvcc", "-O2", "-arch=native"]
            commands += [
                [*nvcc, PROGRAMS / "features.cu", "-o", self.features],
                [*nvcc, HERE / "references.cu", "-o", self.references],
                [*nvcc, HERE / "kernels.cu", "-o", self.kernels],
                [*nvcc, HERE / "large.cu", "-o", self.large],
                [*nvcc, HERE / "small.cu", "-o", self.small],
                [*nvcc, HERE / "tiny.cu", "-o", self.tiny],
                [*nvcc, HERE / "pool.cu", "-o", self.pool],
                [*nvcc, HERE / "tunable.cu", "-o", self.tunable],
                [*nvcc, PROGRAMS / "sequence.cu", "-lcuda", "-o", self.sequence],
            ]
        compilers = [subprocess.Popen(command) for command in commands]
        if max(abs(compiler.wait()) for compiler in compilers):
            sys.exit("A benchmark does not compile.")

    def run(
        self,
        *command: object,
        env: Mapping[str, str] | None = None,
        keep: bool = False,
        worst_status: int = 0,
    ) -> Run:
        """With `keep`, it finds the files of the run before."""
        if not keep:
            shutil.rmtree(self.directory, ignore_errors=True)
            self.directory.mkdir()
        words = list(map(str, command))
        start = time.perf_counter()
        done = subprocess.run(words, env={**os.environ, **(env or {})}, capture_output=True)
        seconds = time.perf_counter() - start
        output = (done.stdout + done.stderr).decode(errors="replace")
        if not 0 <= done.returncode <= worst_status:
            sys.exit(f"{shlex.join(words)} failed:\n{output[-3000:]}")
        stored = sum(path.stat().st_size for path in self.directory.rglob("*") if path.is_file())
        return Run(output, seconds, stored)

    def record(self, command: Command, *flags: str, only: str = "axpy", keep: bool = False) -> Run:
        recorder = [*MNEME, "-v", "debug", "record", "-rdb", self.directory, *flags, "--"]
        return self.run(*recorder, *command, env={"MNEME_RR_KERNELS": only}, keep=keep)

    def interleaved(self, *jobs: Callable[[], Run]) -> list[Sequence[Run]]:
        """Each job's runs. They take turns, so that a drifting machine affects all alike."""
        rounds = [[job() for job in jobs] for _ in range(self.repeats)]
        return list(zip(*rounds, strict=True))


def median(runs: Sequence[Run], what: str) -> float:
    return statistics.median(run.per_launch(what) for run in runs)
