"""Starts worker processes.

A worker takes most of a second to start, and the caller takes almost as long to import numpy and
the replay code. This module imports neither, so that a command can let the two overlap.
"""

import os
import re
import resource
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mneme._support.child import Child
from mneme._support.text import decode, shorten
from mneme.devices.vendors import VENDORS
from mneme.errors import RecordError
from mneme.model.heartbeat import Heartbeat, new_memory
from mneme.records.directory import find_records

_STDERR = 2


#: As CUDA's driver and the C library write it.
_ASSERTION = re.compile(rb"^.*[]:] Assertion [`'].*failed\.?\n", re.M)


class ErrorStream:
    """A worker's stderr, which the caller passes on except for failed assertions.

    On a GPU every thread that fails one prints it. The first belongs in the result, and the rest
    nowhere.
    """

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


class Spawned(NamedTuple):
    child: Child
    heartbeat: Heartbeat
    errors: ErrorStream

    def close(self) -> None:
        self.child.close()
        self.errors.close()


#: The worker that `worker_started_ahead` has started and nobody has taken yet, by its vendor.
_waiting: dict[str, Spawned] = {}
#: A record names its vendor within this many bytes, unless the kernel's name is very long.
_HEAD_SIZE = 1 << 16


def _launcher(attempt: int) -> list[str]:
    if attempt % 2 == 0:
        return []
    # Where addresses are not randomised, a fresh process would collide again. Linux places its
    # mappings far away when the stack is unlimited, so every other attempt flips that.
    unlimited = resource.getrlimit(resource.RLIMIT_STACK)[0] == resource.RLIM_INFINITY
    flip = f'ulimit -S -s {8192 if unlimited else "unlimited"} 2>/dev/null; exec "$@"'
    return ["/bin/sh", "-c", flip, "sh"]


def new_worker(vendor: str, attempt: int = 0, tool: Sequence[str] = ()) -> Spawned:
    """Each `attempt` has another layout of its addresses than the one before.

    `tool` is a command to run the worker under.
    """
    if not tool and (waiting := _waiting.pop(vendor, None)):
        return waiting
    shared, errors = new_memory(), ErrorStream()
    try:
        heartbeat = Heartbeat(shared)
        child = Child(
            "mneme.worker.main",
            shared,
            vendor,
            launcher=[*_launcher(attempt), *tool],
            descriptors=[shared],
            stderr=errors.descriptor,
        )
    finally:
        os.close(shared)
    return Spawned(child, heartbeat, errors)


@contextmanager
def worker_started_ahead(records: Path) -> Iterator[None]:
    """Starts a worker for the vendor of the first of the records, for `new_worker` to hand out.

    If that record cannot be read, nothing is started, and the replay itself reports why.
    """
    with suppress(IndexError, OSError, RecordError):
        if (first := find_records(records)[0]).is_file():
            with first.open("rb") as file:
                head = file.read(_HEAD_SIZE)
            for vendor in VENDORS:
                if f'"Vendor": "{vendor}"'.encode() in head:
                    _waiting[vendor] = new_worker(vendor)
    try:
        yield
    finally:
        while _waiting:
            _waiting.popitem()[1].close()
