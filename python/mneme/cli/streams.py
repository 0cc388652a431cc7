"""Lets a command do its work and give its exit status, whatever has become of its streams."""

import errno
import io
import os
import select
import sys
from typing import Any, TextIO

#: Nobody reads the stream: its pipe or socket is broken, or it is not open for writing.
_UNREAD = {errno.EPIPE, errno.ECONNRESET, errno.EBADF}


class _Output(io.FileIO):
    """After its first error it discards what it is given."""

    def __init__(self, descriptor: int, *, is_report: bool) -> None:
        """If it `is_report`, an error such as a full disk is raised, since the result is lost."""
        super().__init__(descriptor, "w", closefd=False)
        self._is_report, self._has_failed = is_report and not self.isatty(), False

    def write(self, data: Any) -> int:
        while not self._has_failed:
            try:
                return os.write(self.fileno(), data)
            except BlockingIOError:
                select.select([], [self], [])
            except OSError as error:
                self._has_failed = True
                if self._is_report and error.errno not in _UNREAD:
                    raise OSError(error.errno, error.strerror, "stdout") from None
        return len(data)


def _like(original: TextIO | None, output: _Output) -> TextIO:
    if not isinstance(original, io.TextIOWrapper):
        return io.TextIOWrapper(io.BufferedWriter(output), errors="backslashreplace")
    by_line = original.line_buffering or original.write_through
    buffer = io.BufferedWriter(output)
    return io.TextIOWrapper(buffer, original.encoding, original.errors, line_buffering=by_line)


def harden_streams() -> None:
    # A file that got one of these numbers would get our messages. The stand-ins are not inherited,
    # so a recorded program finds closed what was closed.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    # A caller of `main` may have put streams of its own there.
    if sys.stdout is sys.__stdout__:
        sys.stdout = _like(sys.stdout, _Output(1, is_report=True))
    if sys.stderr is sys.__stderr__:
        sys.stderr = _like(sys.stderr, _Output(2, is_report=False))
