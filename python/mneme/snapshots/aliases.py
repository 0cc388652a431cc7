"""Virtual memory that is mapped more than once. A snapshot holds its bytes at one address only."""

from dataclasses import dataclass, field

import numpy as np

from mneme._support.extents import Extents, Ints, extents_of, from_pairs, sizes_of


@dataclass(frozen=True, eq=False)
class Aliases:
    #: The further addresses. They ascend.
    extents: Extents = field(default_factory=lambda: from_pairs([]))
    #: For each, the address at which the snapshot has the same memory.
    originals: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def __bool__(self) -> bool:
        return bool(self.originals.size)

    @property
    def original_extents(self) -> Extents:
        return extents_of(self.originals, sizes_of(self.extents))

    def resolve(self, addresses: Ints) -> Ints:
        """Replaces each address in an alias with its original."""
        if not self:
            return addresses
        starts, stops = self.extents.T
        numbers = np.searchsorted(starts, addresses, side="right") - 1
        is_inside = (numbers >= 0) & (addresses < stops[numbers])
        return np.where(is_inside, addresses + (self.originals - starts)[numbers], addresses)


NO_ALIASES = Aliases()
