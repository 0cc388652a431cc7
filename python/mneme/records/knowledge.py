"""What replays have found out about a record, and the cache that keeps it between commands."""

import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from mneme import _core
from mneme._support import cache
from mneme._support.installation import sanitizer_library
from mneme._support.text import decode, encode
from mneme.arguments.footprint import Footprint
from mneme.records.launch import RecordedLaunch
from mneme.snapshots.byte_set import ByteSet


@dataclass(frozen=True)
class Knowledge:
    #: A replay has proved it.
    footprint: Footprint | None = None
    #: The names of experiments on the recorded kernel that are not worth trying again, mostly
    #: because they made it fault or hang.
    failed_steps: frozenset[str] = frozenset()
    #: Those of them that ran out of time or were killed, which says nothing about the record.
    lost_steps: frozenset[str] = frozenset()
    #: In a worker's message, the step that it is about to take.
    step: str = ""


#: The read and the written set, each as its pages and its bitmaps; then the other fields.
_Stored = tuple[list[tuple[bytes, tuple[bytes, ...]]], bool, list[bytes], frozenset[str]]


def _key(launch: RecordedLaunch) -> str:
    # The extension's file stands for this installation, since another may search differently.
    files = [launch.code, launch.prologue, launch.epilogue, Path(_core.__file__)]
    files.append(sanitizer_library())
    stamps = [cache.stamp(path) for path in files if path]
    return cache.digest("findings", stamps, launch.kernel_name, launch.shape, launch.details)


def recall(launch: RecordedLaunch) -> Knowledge:
    with suppress(OSError, zlib.error, msgspec.DecodeError):  # If it is damaged, search again.
        if path := cache.find(_key(launch)):
            data = zlib.decompress(path.read_bytes())
            sets, is_traced, labels, failed = msgspec.msgpack.decode(data, type=_Stored)
            read, written = (ByteSet(np.frombuffer(pages, np.int64), bits) for pages, bits in sets)
            return Knowledge(
                Footprint(read, written, is_traced, tuple(map(decode, labels))), failed
            )
    return Knowledge()


def remember(launch: RecordedLaunch, known: Knowledge) -> None:
    """Keeps only facts about the record. With a lost step, the footprint may be a weaker one."""
    if (found := known.footprint) and not known.lost_steps:
        sets = [(each.pages.tobytes(), each.bitmaps) for each in (found.read, found.written)]
        labels = list(map(encode, found.unaccounted))
        data = msgspec.msgpack.encode((sets, found.is_traced, labels, known.failed_steps))
        with suppress(OSError):
            cache.store(_key(launch), zlib.compress(data, level=1))
