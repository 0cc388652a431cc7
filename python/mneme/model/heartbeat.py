"""Memory shared with a worker, which tells its supervisor what runs.

A message before and after each launch would cost more than a small kernel does.
"""

import ctypes
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

from mneme.model.finding import Check

_CLOSE_ON_EXEC = 1
_CHECKS = [None, *Check]


class Running(IntEnum):
    NOTHING = 0
    #: The kernel that the result is about.
    SUBJECT = 1
    #: The recorded kernel, beside a candidate.
    BASELINE = 2
    #: The loading of the recorded code, which runs a host library's constructors.
    LOADING = 3


class Beat(NamedTuple):
    running: Running
    #: The check that the launch is for.
    check: Check | None
    is_traced: bool
    #: It tells one launch from the next.
    number: int


def new_memory() -> int:
    """A file in memory, as for a Heartbeat. Conda's builds of Python lack os.memfd_create."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"mneme", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


class Heartbeat:
    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, 8)
        # All of a Beat shares one word, so that a reader never sees a part of it. The lowest byte
        # says what runs, and the others count the launches.
        self._word = memoryview(mmap.mmap(descriptor, 8)).cast("Q")
        self._count = 0

    @contextmanager
    def running(
        self, who: Running, check: Check | None = None, *, is_traced: bool = False
    ) -> Iterator[None]:
        self._count += 1
        self._word[0] = self._count << 8 | _CHECKS.index(check) << 3 | is_traced << 2 | who
        try:
            yield
        finally:
            self._word[0] = Running.NOTHING

    def look(self) -> Beat:
        word = self._word[0]
        return Beat(Running(word & 3), _CHECKS[word >> 3 & 31], bool(word & 4), word >> 8)
