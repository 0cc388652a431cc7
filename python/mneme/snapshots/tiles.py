"""Copies and comparisons as devices run them: in tiles of 64 KiB, many in one job.

A *plan* lists such jobs. *Screening* a plan compares each source with its target, and sums up the
errors of each tile in four numbers; see cpp/compare/Screen.hpp.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mneme import _core
from mneme.snapshots.metadata import Metadata
from mneme.snapshots.rule import native_rule

TILE_SIZE = _core.tile_size()

#: A row for each tile.
Summaries: TypeAlias = NDArray[np.float64]
#: The columns of a tile's largest error, and of its elements that differ or are over the threshold.
LARGEST, DIFFERING, OVER = 0, 2, 3

EXACT = [native_rule(Metadata())]


def plan_of(
    sources: ArrayLike,
    targets: ArrayLike,
    sizes: ArrayLike,
    *,
    repeats: ArrayLike = False,
    rule_numbers: ArrayLike = 0,
    rules: Sequence[_core.Rule] = EXACT,
) -> _core.TilePlan:
    """A source that `repeats` is one tile, which stands for every tile of its target."""
    tasks = np.empty((np.size(targets), 5), np.int64)
    for column, values in enumerate((sources, targets, sizes, repeats, rule_numbers)):
        tasks[:, column] = values
    return _core.TilePlan(tasks, rules)


def blank_summaries(tiles: int) -> Summaries:
    """Rows start as infinite, so the judge reads the bytes of any tile that a device skipped."""
    return np.full((tiles, 4), np.inf)


def screen_on_host(plan: _core.TilePlan) -> Summaries:
    summaries = blank_summaries(plan.tiles)
    plan.screen_on_host(summaries)
    return summaries
