"""Memory shared with a worker, which tells its supervisor what runs and since when.

A message before and after each launch would cost more than a small kernel does.
"""

import ctypes
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

_CLOSE_ON_EXEC = 1


class Running(IntEnum):
    NOTHING = 0
    #: The kernel that the result is about.
    SUBJECT = 1
    #: The recorded kernel, beside a candidate.
    BASELINE = 2


class WorkerLostError(Exception):
    """A worker died, hangs, or has a device that is unusable."""

    def __init__(self, message: str, running: Running) -> None:
        super().__init__(message, running)
        self.message, self.running = message, running


def new_memory() -> int:
    """A descriptor for a Watch. Conda's builds of Python lack os.memfd_create."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"mneme-watch", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


class Watch:
    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, 8)
        # One word, so that it is never seen half written: nanoseconds, and who in its lowest bits.
        self._word = memoryview(mmap.mmap(descriptor, 8)).cast("Q")

    @contextmanager
    def running(self, who: Running) -> Iterator[None]:
        self._word[0] = time.monotonic_ns() << 2 | who
        try:
            yield
        finally:
            self._word[0] = Running.NOTHING

    def look(self) -> tuple[Running, float]:
        """What runs, and for how many seconds it has."""
        word = self._word[0]
        return Running(word & 3), (time.monotonic_ns() - (word >> 2)) / 1e9 if word else 0
