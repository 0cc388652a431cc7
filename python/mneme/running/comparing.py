"""`mneme run --compare`: the program's two runs, and how they differ."""

import itertools
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from mneme._support.text import counted, decode, format_time, printable, shorten
from mneme.recording.survey import Shape, Survey
from mneme.running.instructions import Target

_Key = tuple[str, Shape]
#: tee stores each block before it passes it on, so the spool has all that the first run got.
_STORE, _REPEAT = 'exec tee /dev/fd/3 3>&1 > "$0"', 'exec cat "$0" -'


@dataclass(frozen=True)
class Ended:
    """One run of the program."""

    #: Or minus the signal that killed it.
    status: int
    nanoseconds: int
    survey: Survey

    def totals(self) -> tuple[Counter[_Key], Counter[_Key]]:
        """The launches and the nanoseconds of each kernel and shape, without Mneme's own."""
        kernels = [each for each in self.survey.kernels if not each.name.startswith("mneme")]
        launches = {(k.name, shape): n for k in kernels for shape, n in k.launches.items()}
        times = {(k.name, shape): n for k in kernels for shape, n in k.nanoseconds.items()}
        return Counter(launches), Counter(times)


class RepeatedInput:
    """Gives both runs the same standard input, unless that is a terminal."""

    def __init__(self, spool: Path) -> None:
        self._spool = spool
        is_open = sys.stdin is not None and not sys.stdin.isatty()
        self._start = os.lseek(0, 0, os.SEEK_CUR) if is_open and sys.stdin.seekable() else None
        self._is_stream = is_open and self._start is None

    @contextmanager
    def for_run(self) -> Iterator[IO[bytes] | None]:
        """Yields a run's input, or None if that is our own. It never waits for a pipe to end."""
        if self._start is not None:
            os.lseek(0, self._start, os.SEEK_SET)
        if not self._is_stream:
            yield None
            return
        script = _REPEAT if self._spool.exists() else _STORE
        with subprocess.Popen(["sh", "-c", script, self._spool], stdout=subprocess.PIPE) as feeder:
            try:
                yield feeder.stdout
            finally:
                feeder.kill()


def replaced_time(alone: Ended, replaced: Ended, targets: Sequence[Target]) -> tuple[float, float]:
    """The nanoseconds of the work that the targets concern, in each run.

    That is each launch of a replaced kernel's name, the launches of a chain's kernels that have
    gone, and the launches of any other kernel that have come.
    """
    originals = [case.original for each in targets for case in each.cases]
    whole = {each.kernel for each in originals if not each.steps}
    steps = {step.kernel for each in originals for step in each.steps}
    (counts, times), (new_counts, new_times) = alone.totals(), replaced.totals()

    def time_of(chosen: Counter[_Key], launches: Counter[_Key], time: Counter[_Key]) -> float:
        return sum(time[key] * count / launches[key] for key, count in chosen.items())

    def named(launches: Counter[_Key], names: set[str]) -> Counter[_Key]:
        return Counter({key: count for key, count in launches.items() if key[0] in names})

    before = named(counts, whole) | named(counts - new_counts, steps)
    after = named(new_counts, whole) | (new_counts - counts)
    return time_of(before, counts, times), time_of(after, new_counts, new_times)


def _pair(what: str, before: float, after: float) -> str:
    ratio = f" ({before / after:.2f}x)" if before and after else ""
    return f"  {what}: {format_time(before)} alone, {format_time(after)} replaced{ratio}"


def _status(status: int) -> str:
    return str(status) if status >= 0 else f"signal {-status}"


def _shown(line: bytes | None) -> str:
    return "(no such line)" if line is None else shorten(printable(decode(line.rstrip(b"\n"))), 200)


def output_lines(alone: Iterable[bytes], replaced: Iterable[bytes]) -> list[str]:
    pairs = enumerate(itertools.zip_longest(alone, replaced), 1)
    differing = ((number, old, new) for number, (old, new) in pairs if old != new)
    if not (first := next(differing, None)):
        return ["  standard output: the same"]
    count = counted(1 + sum(1 for _ in differing), "line")
    return [
        f"  standard output: DIFFERS in {count}, first in line {first[0]:,}",
        f"    alone:    {_shown(first[1])}",
        f"    replaced: {_shown(first[2])}",
    ]


def comparison_lines(alone: Ended, replaced: Ended, targets: Sequence[Target]) -> Iterator[str]:
    yield "the program alone, and with its replacements:"
    yield _pair("wall time", alone.nanoseconds, replaced.nanoseconds)
    if alone.survey.kernels and replaced.survey.kernels:
        yield _pair("the replaced kernels", *replaced_time(alone, replaced, targets))
        yield _pair("all kernels", alone.totals()[1].total(), replaced.totals()[1].total())
    else:
        yield "  the kernels' times are not known, since none was seen to run in one of the runs"
    statuses = f"{_status(alone.status)} alone, {_status(replaced.status)} replaced"
    yield f"  exit status: {statuses}" + (
        "" if alone.status == replaced.status else ", which DIFFERS"
    )
