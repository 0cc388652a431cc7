"""A region is a buffer, a global or a part of one, whose bytes are judged by one rule."""

from dataclasses import dataclass, field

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
    #: Set where a rule applies to an array that has a place.
    place: str | None = None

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
    #: By owner and offset.
    places: dict[tuple[int, int], str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, number: int) -> Region:
        row = int(self.pieces.owners[number])
        return Region(
            int(self.addresses.view(np.uint64)[number]),
            int(self.pieces.sizes[number]),
            self.rules[self.rule_numbers[number]],
            self.names.get(row),
            self.places.get((row, int(self.pieces.offsets[number]))),
        )

    def is_like(self, other: "Regions") -> bool:
        """Whether the same bytes have the same rules."""
        ours, theirs = ([*vars(each.pieces).values(), each.rule_numbers] for each in (self, other))
        return self.rules == other.rules and all(map(np.array_equal, ours, theirs))

    def rules_within(self, row: int, start: int, stop: int) -> list[Metadata]:
        """Of the regions that reach into those offsets of a row."""
        of_row = slice(*np.searchsorted(self.pieces.owners, [row, row + 1]))
        offsets, sizes = self.pieces.offsets[of_row], self.pieces.sizes[of_row]
        numbers = self.rule_numbers[of_row][(offsets < stop) & (start < offsets + sizes)]
        return [self.rules[number] for number in numbers]
