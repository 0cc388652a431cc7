"""Finds kernels that may work on memory outside the record without faulting.

Comparing the recorded memory would then say nothing of what they did there.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mneme.devices.interface import AddressSpace
from mneme.model.finding import Failure, Finding
from mneme.records.launch import UNSEEN_TEXELS
from mneme.snapshots.pieces import WORD, Bytes, batches, cut_up, pack
from mneme.snapshots.table import BufferTable

_BLOCK_SIZE = 8 << 20


def _aligned_data(table: BufferTable) -> Iterator[Bytes]:
    """All that a snapshot holds but its zeros, in arrays that start at a whole word."""
    yield from (np.frombuffer(argument, np.uint8) for argument in table.arguments)
    non_zeros = table.non_zeros()
    pieces = table.whole_words(non_zeros.part(cut_up(non_zeros.sizes, _BLOCK_SIZE)))
    addresses = pieces.addresses(table.addresses)
    for batch in batches(addresses, pieces.sizes, _BLOCK_SIZE):
        packing = pack(addresses[batch], pieces.sizes[batch])
        block = np.zeros(packing.size, np.uint8)
        table.read_into(pieces[batch], packing.places, block)
        yield block


def _points_into(table: BufferTable, addresses: range) -> bool:
    for data in _aligned_data(table):
        words = data[: data.size - data.size % WORD].view(np.uint64)
        if ((words >= addresses.start) & (words < addresses.stop)).any():
            return True
    return False


def why_unverifiable(
    hazards: Mapping[str, str], space: AddressSpace, snapshots: Sequence[BufferTable]
) -> Finding | None:
    """Why no replay of the record can be called verified, if there is a reason."""
    for kind in UNSEEN_TEXELS:
        if kind in hazards:
            return Failure.UNRECORDED_MEMORY(kind=kind, hazard=hazards[kind])
    if "heap" in hazards:
        # Where this process has its heap at the same address, such pointers do not fault.
        heap = space.heap()
        if any(_points_into(table, heap) for table in snapshots):
            return Failure.UNRECORDED_MEMORY(kind="heap", hazard=hazards["heap"])
    return None
