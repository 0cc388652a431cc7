"""Draws the verdicts on many regions at once, from the summaries of their tiles."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mneme import _core
from mneme._support import progress
from mneme._support.extents import Ints
from mneme.snapshots.metadata import Metadata
from mneme.snapshots.pieces import Bytes, Packing, Pieces, batches, cut_up, pack
from mneme.snapshots.rule import native_rule
from mneme.snapshots.tiles import TILE_SIZE, Summaries, blank_summaries, plan_of, screen_on_host

#: An offset of -1 is absent. The worst element's two values are bits, of the type that
#: `value_type` numbers: unsigned, signed or floating.
_DIFFERENCE = np.dtype(
    [
        ("region", np.int64),
        ("passed", np.int64),
        ("error", np.float64),
        ("bad_count", np.int64),
        ("first_bad_offset", np.int64),
        ("worst_offset", np.int64),
        ("value_type", np.int64),
        ("expected", np.uint64),
        ("actual", np.uint64),
    ]
)
#: A `_DIFFERENCE` for each region that differs at all, in the regions' order.
Differences: TypeAlias = NDArray[np.void]
NO_DIFFERENCES: Differences = np.empty(0, _DIFFERENCE)

#: Gives two blocks, with the expected and the actual bytes of some pieces of regions.
ReadBoth: TypeAlias = Callable[[Pieces, Packing], tuple[Bytes, Bytes]]

#: About how many bytes are read at once.
_BLOCK_SIZE = 4 << 20


def failed(differences: Differences) -> Differences:
    return differences.compress(differences["passed"] == 0)


def worst_of(earlier: Differences, later: Differences) -> Differences:
    """For each region, the difference with the larger error."""
    if not later.size:
        return earlier
    both = np.concatenate([earlier, later])
    both = both[np.lexsort((-both["error"], both["region"]))]
    return both.compress(np.diff(both["region"], prepend=-1) != 0)


class Judge:
    def __init__(
        self,
        addresses: Ints,
        sizes: Ints,
        rule_numbers: Ints,
        rules: Sequence[Metadata],
        read: ReadBoth,
    ) -> None:
        """The three arrays have an element for each region."""
        self._addresses, self._sizes, self._rule_numbers = addresses, sizes, rule_numbers
        self._rules = list(map(native_rule, rules))
        self._read = read
        element_sizes = np.array([rule.builtin.size for rule in rules])[rule_numbers]
        # A summary leaves out the bytes after a region's last whole element.
        self._summaries_say_all = not (sizes % element_sizes).any()

    @cached_property
    def tiles(self) -> Pieces:
        """Their owners are the regions. Summaries have a row for each."""
        return cut_up(self._sizes, TILE_SIZE)

    def _batches(self, tiles: Pieces) -> list[slice]:
        return batches(tiles.addresses(self._addresses), tiles.sizes, _BLOCK_SIZE)

    def _read_tiles(self, tiles: Pieces) -> tuple[Bytes, Bytes, Ints]:
        packing = pack(tiles.addresses(self._addresses), tiles.sizes)
        return *self._read(tiles, packing), packing.places

    def _read_first_batch(self, numbers: Ints) -> tuple[Bytes, Bytes, Ints]:
        tiles = self.tiles[numbers]
        expected, actual, places = self._read_tiles(tiles[self._batches(tiles)[0]])
        return expected, actual, places[:, None]

    def read_flips(self, tiles: Pieces) -> Bytes:
        """The exclusive or of the expected and the actual bytes, one tile after the other."""
        flips, end = np.empty(tiles.sizes.sum(), np.uint8), 0
        for batch in progress.each("reading results", self._batches(tiles)):
            expected, actual, places = self._read_tiles(tiles[batch])
            for at, size in zip(places.tolist(), tiles.sizes[batch].tolist(), strict=True):
                flips[end : (end := end + size)] = expected[at:][:size] ^ actual[at:][:size]
        return flips

    def screen_on_host(self, suspects: NDArray[np.bool_] | None = None) -> Summaries:
        """For callers that have no device. Tiles that are not `suspects` count as identical."""
        summaries = np.zeros_like(blank_summaries(len(self.tiles)))
        numbers = np.arange(len(self.tiles)) if suspects is None else np.flatnonzero(suspects)
        for batch in progress.each("comparing", self._batches(self.tiles[numbers])):
            tiles = self.tiles[numbers[batch]]
            expected, actual, places = self._read_tiles(tiles)
            plan = plan_of(
                expected.ctypes.data + places,
                actual.ctypes.data + places,
                tiles.sizes,
                rule_numbers=self._rule_numbers[tiles.owners],
                rules=self._rules,
            )
            summaries[numbers[batch]] = screen_on_host(plan)
        return summaries

    def differences(self, summaries: Summaries) -> Differences:
        """Reads only the few tiles of each region that its report needs details of."""
        if self._summaries_say_all and not summaries.any():
            return NO_DIFFERENCES
        regions = np.stack([self._sizes, self._rule_numbers], axis=1)
        rows = _core.draw_verdicts(summaries, regions, self._rules, self._read_first_batch)
        return rows.view(_DIFFERENCE).ravel()
