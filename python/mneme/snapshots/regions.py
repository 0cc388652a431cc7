"""A region is a buffer, a global or a part of one, whose bytes are judged by one rule."""

from dataclasses import dataclass

import numpy as np

from mneme._support.extents import Ints
from mneme.snapshots.metadata import Metadata
from mneme.snapshots.pieces import Pieces


def label_of(address: int, tag: str | None, name: str | None) -> str:
    if name is not None:
        return f"global {name}"
    return f"buffer '{tag}' at {address:#x}" if tag else f"buffer at {address:#x}"


@dataclass(frozen=True)
class Region:
    address: int
    size: int
    rule: Metadata
    #: A global's name. None for other buffers.
    name: str | None = None

    @property
    def label(self) -> str:
        return label_of(self.address, self.rule.tag, self.name)


@dataclass(frozen=True)
class Regions:
    """Many regions of one snapshot, in its order. None is empty."""

    #: Their owners are the rows of the snapshot's BufferTable.
    pieces: Pieces
    #: As recorded.
    addresses: Ints
    rule_numbers: Ints
    rules: list[Metadata]
    #: The names of the owners that are globals.
    names: dict[int, str]

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, number: int) -> Region:
        return Region(
            int(self.addresses.view(np.uint64)[number]),
            int(self.pieces.sizes[number]),
            self.rules[self.rule_numbers[number]],
            self.names.get(int(self.pieces.owners[number])),
        )
