"""Prints what the recorders have to say, since they write to none of the program's descriptors."""

import os
import select
import stat
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mneme._support.text import decode

_STDERR = 2


def _can_print_harmlessly() -> bool:
    """The program may share a pipe with us.

    Our lines could then fill it, or make a reader such as `head` leave, which kills the program.
    """
    if os.isatty(_STDERR):
        return bool(select.select([], [_STDERR], [], 0)[1])
    return stat.S_ISREG(os.fstat(_STDERR).st_mode)


class Messages:
    """Each process appends lines to a file of its own; see cpp/recorder/Report.cpp."""

    def __init__(self, run_directory: Path, say: Callable[[str], None]) -> None:
        """Raises OSError."""
        self._directory, self._say = run_directory / "messages", say
        self._directory.mkdir()
        self._bytes_printed: Counter[Path] = Counter()

    def print_new(self) -> None:
        with suppress(OSError):  # The program may have removed the directory.
            for path in sorted(self._directory.iterdir()):
                with path.open("rb") as file:
                    file.seek(self._bytes_printed[path])
                    *lines, _unfinished = file.read().split(b"\n")
                for line in lines:
                    self._bytes_printed[path] += len(line) + 1
                    self._say(decode(line))

    def print_beside_program(self) -> None:
        if _can_print_harmlessly():
            self.print_new()
