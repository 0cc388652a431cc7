"""Ranges of addresses, held in arrays so that a record may have very many of them."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
#: A row for each range: its first address, and the address after its last.
Extents: TypeAlias = NDArray[np.int64]
#: No process has memory at or above this address. Sums of smaller numbers fit into 64 bits.
ADDRESS_LIMIT = 1 << 57


def extents_of(starts: Ints, sizes: Ints) -> Extents:
    return np.stack([starts, starts + sizes], axis=1)


def from_pairs(pairs: Iterable[tuple[int, int]]) -> Extents:
    return np.array(list(pairs), np.int64).reshape(-1, 2)


def sizes_of(extents: Extents) -> Ints:
    return extents[:, 1] - extents[:, 0]


def round_out(extents: Extents, alignment: int = 1) -> Extents:
    """The fewest aligned extents that cover these, in ascending order. These may overlap."""
    if not extents.size:
        return extents
    starts, stops = extents[np.argsort(extents[:, 0], kind="stable")].T
    starts = starts - starts % alignment
    stops = np.maximum.accumulate(stops + -stops % alignment)
    is_apart = starts[1:] > stops[:-1]
    return np.stack([starts[np.append(True, is_apart)], stops[np.append(is_apart, True)]], axis=1)


def overlaps(extents: Extents, others: Extents) -> NDArray[np.bool_]:
    """Whether each extent shares an address with `others`, which ascend and do not overlap."""
    first = np.searchsorted(others[:, 1], extents[:, 0], side="right")
    return np.asarray(first < np.searchsorted(others[:, 0], extents[:, 1]))


def cut_at(extents: Extents, addresses: Ints) -> Extents:
    """Cuts ascending extents in two wherever one of the addresses lies inside."""
    edges = np.sort(np.concatenate([extents.ravel(), addresses.ravel()]), kind="stable")
    cells = np.stack([edges[:-1], edges[1:]], axis=1)
    cells = cells[sizes_of(cells) > 0]
    return cells[overlaps(cells, extents)]


def subtract(extents: Extents, taken: Extents) -> Extents:
    """The parts of `extents` that lie outside `taken`. Both ascend."""
    cells = cut_at(extents, taken)
    return cells[~overlaps(cells, taken)]


def intersect(extents: Extents, others: Extents) -> Extents:
    """The parts of `extents` that lie inside `others`. Both ascend."""
    cells = cut_at(extents, others)
    return cells[overlaps(cells, others)]


def evenly(rows: Ints, most: int) -> Ints:
    """At most so many, evenly spaced from the first to the last."""
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(np.int64)]
