"""Starts worker processes.

A worker takes most of a second to start, and the caller takes almost as long to import numpy and
the replay code. This module imports neither, so that a command can let the two overlap.
"""

import os
import resource
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mneme._support.child import Child
from mneme.devices.vendors import VENDORS
from mneme.errors import RecordError
from mneme.records.directory import find_records
from mneme.replay.error_stream import ErrorStream
from mneme.trial.heartbeat import Heartbeat, new_memory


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
