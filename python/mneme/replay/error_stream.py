"""A worker's stderr, which the caller passes on but for failed assertions.

On a GPU every thread that fails one prints it. The first belongs in the result, and the rest
nowhere.
"""

import os
import re
from contextlib import suppress

from mneme._support.text import decode, shorten
from mneme.trial.heartbeat import new_memory

_STDERR = 2
#: As CUDA's driver and the C library write it.
_ASSERTION = re.compile(rb"^.*[]:] Assertion [`'].*failed\.?\n", re.M)


class ErrorStream:
    def __init__(self) -> None:
        #: A file in memory, for the worker to write to. Unlike a pipe, it never makes it wait.
        self.descriptor, self._position = new_memory(), 0
        self._first_assertion = b""

    def pass_on(self, *, only_lines: bool = False) -> None:
        """With `only_lines`, an unfinished line waits for the next call."""
        size = os.fstat(self.descriptor).st_size - self._position
        text = os.pread(self.descriptor, size, self._position) if size > 0 else b""
        text = text[: text.rfind(b"\n") + 1] if only_lines else text
        self._position += len(text)
        if found := _ASSERTION.search(text):
            self._first_assertion = self._first_assertion or found[0]
        if rest := _ASSERTION.sub(b"", text):
            with suppress(OSError), open(_STDERR, "wb", closefd=False) as stderr:
                stderr.write(rest)

    def take_assertion(self) -> str:
        """The first that has failed since the last call, or ""."""
        self.pass_on()
        text, self._first_assertion = self._first_assertion, b""
        return shorten(decode(text).strip(), 600)

    def close(self) -> None:
        self.pass_on()
        os.close(self.descriptor)
