"""Brings recorded bytes to a device, with a thread and a slot of staging memory for each CPU."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from mneme._support import progress
from mneme.devices.interface import Device
from mneme.snapshots.relocated import Source

_SLOT_SIZE = 4 << 20
_MOST_THREADS = 16


@dataclass(frozen=True)
class Upload:
    source: Source
    #: The offsets in the source.
    part: range
    #: Where the first of them goes.
    address: int


def _batches(uploads: Iterable[Upload]) -> Iterator[list[Upload]]:
    """Each holds about a slot's worth, in uploads that fit a slot."""
    batch: list[Upload] = []
    size = 0
    for upload in uploads:
        for skip in range(0, len(upload.part), _SLOT_SIZE):
            batch.append(
                Upload(upload.source, upload.part[skip:][:_SLOT_SIZE], upload.address + skip)
            )
            size += len(batch[-1].part)
            if size >= _SLOT_SIZE:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


class Uploader:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._threads = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS))
        self._own = threading.local()

    def _send(self, batch: list[Upload]) -> int:
        if not hasattr(self._own, "slot"):
            self._own.slot = self._device.staging(_SLOT_SIZE)
        for upload in batch:
            data = self._own.slot[: len(upload.part)]
            upload.source.read_into(upload.part.start, data)
            self._device.write(upload.address, data)
        return sum(len(upload.part) for upload in batch)

    def run(self, uploads: Sequence[Upload]) -> None:
        """Raises SnapshotError."""
        total = sum(len(upload.part) for upload in uploads)
        if not total:
            return
        done = 0
        with progress.task("uploading") as advance:
            for size in self._threads.map(self._send, _batches(uploads)):
                done += size
                advance(done, total)
