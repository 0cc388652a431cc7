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
    #: The loading of the recorded code, which runs a host library's constructors.
    LOADING = 3


def new_memory() -> int:
    """A descriptor for a Heartbeat. Conda's builds of Python lack os.memfd_create."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"mneme-heartbeat", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


class Heartbeat:
    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, 8)
        # The start time and what runs share one word, so that a reader never sees one without the
        # other. The lowest two bits say what runs.
        self._word = memoryview(mmap.mmap(descriptor, 8)).cast("Q")

    @contextmanager
    def running(self, who: Running) -> Iterator[None]:
        self._word[0] = time.monotonic_ns() << 2 | who
        try:
            yield
        finally:
            self._word[0] = Running.NOTHING

    def look(self) -> tuple[Running, float]:
        """What runs, and for how many seconds it has been running."""
        word = self._word[0]
        return Running(word & 3), (time.monotonic_ns() - (word >> 2)) / 1e9 if word else 0
