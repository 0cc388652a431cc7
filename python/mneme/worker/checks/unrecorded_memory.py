"""Finds kernels that may work on memory outside the record without faulting.

Comparing the recorded memory would then say nothing of what they did there.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mneme.devices.interface import Device
from mneme.snapshots.relocation import WORD
from mneme.snapshots.snapshot import Bytes, Snapshot

_WINDOW_SIZE = 16 << 20


def _aligned_data(snapshot: Snapshot) -> Iterator[Bytes]:
    yield from (np.frombuffer(argument, np.uint8) for argument in snapshot.args)
    for buffer in (*snapshot.buffers, *snapshot.globals.values()):
        for offset, size in buffer._native.non_zeros():
            end = offset + size
            for start in range(offset + -(buffer.address + offset) % WORD, end, _WINDOW_SIZE):
                yield buffer._read(start, min(_WINDOW_SIZE, end - start))


def _points_into(snapshot: Snapshot, addresses: range) -> bool:
    for data in _aligned_data(snapshot):
        words = data[: data.size - data.size % WORD].view(np.uint64)
        if ((words >= addresses.start) & (words < addresses.stop)).any():
            return True
    return False


def unseen_results(
    hazards: Mapping[str, str], device: Device, snapshots: Sequence[Snapshot]
) -> str | None:
    """Why no replay of the record can be called verified, if there is a reason."""
    if "surface-write" in hazards:
        return hazards["surface-write"]
    if "heap" in hazards:
        # Where this process has its heap at the same address, such pointers do not fault.
        heap = device.heap()
        if any(_points_into(snapshot, heap) for snapshot in snapshots):
            return f"{hazards['heap']}, and this record points into the heap"
    return None
