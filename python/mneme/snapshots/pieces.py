"""Many pieces of memory at once, and their places in one block that carries them together.

A record may have a hundred thousand buffers. Replay therefore keeps them in numpy arrays, and moves
their bytes in blocks, where a Python object and a copy for each would take minutes.
"""

import itertools
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mneme._support.extents import Ints

Bytes: TypeAlias = NDArray[np.uint8]

#: The size of a pointer.
WORD = 8
#: A device copies at full speed only between addresses that are equal modulo this.
VECTOR_SIZE = 16


@dataclass(frozen=True)
class Pieces:
    """Ranges of bytes in numbered owners, such as the buffers of a snapshot."""

    owners: Ints
    offsets: Ints
    sizes: Ints

    @classmethod
    def one(cls, owner: int, offset: int, size: int) -> Self:
        return cls(*np.array([[owner], [offset], [size]], np.int64))

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Pieces":
        return Pieces(self.owners[which], self.offsets[which], self.sizes[which])

    def __add__(self, other: "Pieces") -> "Pieces":
        return Pieces(*map(np.append, vars(self).values(), vars(other).values()))

    def part(self, inner: "Pieces") -> "Pieces":
        """`inner` are pieces of these pieces. Returns them as pieces of the original owners."""
        offsets = self.offsets[inner.owners] + inner.offsets
        return Pieces(self.owners[inner.owners], offsets, inner.sizes)

    def addresses(self, of_owners: Ints) -> Ints:
        return of_owners[self.owners] + self.offsets


NO_PIECES = Pieces(*np.empty((3, 0), np.int64))


def cut_up(sizes: Ints, most: int) -> Pieces:
    """Cuts owners of these sizes into pieces of `most` bytes. An owner's last may be shorter."""
    counts = -(-sizes // most)
    owners = np.repeat(np.arange(sizes.size), counts)
    offsets = (np.arange(owners.size) - (np.cumsum(counts) - counts)[owners]) * most
    return Pieces(owners, offsets, np.minimum(sizes[owners] - offsets, most))


@dataclass(frozen=True)
class Packing:
    """Where pieces lie in a block.

    Each piece is aligned as it is at its address, and shares none of its vectors with another. So
    a piece can be widened to whole words without touching its neighbours.
    """

    places: Ints
    size: int


def _packed_sizes(addresses: Ints, sizes: Ints) -> Ints:
    ends = addresses % VECTOR_SIZE + sizes
    return np.asarray(ends + -ends % VECTOR_SIZE)


def pack(addresses: Ints, sizes: Ints) -> Packing:
    rooms = _packed_sizes(addresses, sizes)
    return Packing(np.cumsum(rooms) - rooms + addresses % VECTOR_SIZE, int(rooms.sum()))


def batches(addresses: Ints, sizes: Ints, size: int) -> list[slice]:
    """Groups neighbouring pieces so that each, without its last piece, packs into `size`."""
    rooms = _packed_sizes(addresses, sizes)
    numbers = (np.cumsum(rooms) - rooms) // size
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    return [slice(*ends) for ends in itertools.pairwise([*firsts, sizes.size])]
