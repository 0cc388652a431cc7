"""Moves many pieces between the host and a device, packed into a few large copies."""

import os
import queue
from concurrent.futures import ThreadPoolExecutor, wait

from mneme._support import progress
from mneme._support.extents import Ints
from mneme.devices.interface import AddressSpace, Device, read_from
from mneme.snapshots.pieces import VECTOR_SIZE, Bytes, Packing, Pieces, batches
from mneme.snapshots.tiles import plan_of
from mneme.worker.memory.recorded_bytes import RecordedBytes

#: No piece of an upload may be larger.
LARGEST_PIECE = 1 << 20
#: Each batch costs some Python work, which the threads cannot do at the same time.
_BATCH_SIZE = 8 << 20
#: A batch is up to one piece longer than it was meant to be.
_SLOT_SIZE = _BATCH_SIZE + LARGEST_PIECE + 2 * VECTOR_SIZE
_MOST_THREADS = 16


class Uploader:
    """Reads recorded bytes with a thread for each CPU. It serves all of a worker's records."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._threads = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS))
        #: Staging memory that no thread is using. It is slow to allocate.
        self._slots: queue.SimpleQueue[Bytes] = queue.SimpleQueue()

    def _send(self, source: RecordedBytes, pieces: Pieces, targets: Ints) -> None:
        try:
            slot = self._slots.get_nowait()
        except queue.Empty:
            slot = self._device.staging(_SLOT_SIZE)
        start = int(targets[0] - targets[0] % VECTOR_SIZE)
        size = int(targets[-1] + pieces.sizes[-1] - start)
        # All of the block is searched for pointers, so it ends with the last piece's vector.
        source.read_into(pieces, targets - start, slot[: size + -size % VECTOR_SIZE])
        self._device.write(start, slot[:size])
        self._slots.put(slot)

    def upload(self, source: RecordedBytes, pieces: Pieces, targets: Ints) -> None:
        """`targets` are the pieces' places from `pack`, added to the address of a block.

        Raises SnapshotError.
        """
        groups = batches(targets, pieces.sizes, _BATCH_SIZE)
        if len(groups) == 1:  # Handing it to a thread would take longer than a small record does.
            self._send(source, pieces, targets)
            return
        jobs = [self._threads.submit(self._send, source, pieces[g], targets[g]) for g in groups]
        try:
            for job in progress.each("uploading", jobs):
                job.result()
        finally:
            wait([job for job in jobs if not job.cancel()])


class Gatherer:
    """Reads and writes scattered pieces of a device's memory, through one block on the device."""

    def __init__(self, device: Device, space: AddressSpace) -> None:
        self._device, self._space = device, space
        self._block = range(0)

    def _block_of(self, size: int) -> int:
        if size > len(self._block):
            size = max(size, 2 * len(self._block))
            start = self._space.allocate(size)
            self._block = range(start, start + size)
        return self._block.start

    def read(self, addresses: Ints, sizes: Ints, packing: Packing) -> Bytes:
        start = self._block_of(packing.size)
        self._device.copy(plan_of(addresses, start + packing.places, sizes))
        return read_from(self._device, start, packing.size)

    def write(self, addresses: Ints, sizes: Ints, packing: Packing, block: Bytes) -> None:
        start = self._block_of(packing.size)
        self._device.write(start, block)
        self._device.copy(plan_of(start + packing.places, addresses, sizes))
