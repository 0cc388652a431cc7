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
    #: The number of its problem, if that is a harder one.
    problem: int
    #: It is like a launch that was brief, so there is no need to wait for the whole timeout.
    is_brief: bool


def step_of(who: Running, problem: int) -> str:
    """The name by which workers know a launch on a harder problem. Empty for any other launch."""
    return f"{who.name} {problem}" if problem else ""


def new_memory() -> int:
    """A file in memory, as for a Heartbeat. Conda's builds of Python lack os.memfd_create."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"mneme", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


class Heartbeat:
    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, 16)
        # The first word changes last, and in one piece. Its lowest byte says what runs, and the
        # others count the launches. The second word is the problem.
        self._words = memoryview(mmap.mmap(descriptor, 16)).cast("Q")
        self._count = 0

    @contextmanager
    def running(
        self,
        who: Running,
        check: Check | None = None,
        problem: int = 0,
        *,
        is_traced: bool = False,
        is_brief: bool = False,
    ) -> Iterator[None]:
        self._count += 1
        self._words[1] = problem
        flags = _CHECKS.index(check) << 4 | is_brief << 3 | is_traced << 2
        self._words[0] = self._count << 8 | flags | who
        try:
            yield
        finally:
            self._words[0] = Running.NOTHING

    def look(self) -> Beat:
        word, problem = self._words
        check, is_traced = _CHECKS[word >> 4 & 15], bool(word & 4)
        return Beat(Running(word & 3), check, is_traced, word >> 8, problem, bool(word & 8))
