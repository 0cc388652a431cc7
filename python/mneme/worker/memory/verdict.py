"""How the memory after one launch compares with the record."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mneme._support.extents import Extents, Ints
from mneme.model.finding import Failure, Finding
from mneme.snapshots.judge import Differences, failed
from mneme.snapshots.metadata import Norm
from mneme.snapshots.regions import Regions
from mneme.snapshots.reports import reports_of
from mneme.snapshots.tiles import DIFFERING, OVER, Summaries


@dataclass(frozen=True)
class Layout:
    """What a verdict is about. Tiles are numbered through all regions, and then the gaps."""

    regions: Regions
    #: Mapped memory that the record does not hold. Any write to it is a stray write.
    gaps: Extents
    #: The number of each region's first tile, and after those the number of the first gap's.
    first_tiles: Ints


@dataclass(frozen=True)
class Verdict:
    layout: Layout
    summaries: Summaries
    #: Of the regions. It includes those that differ within their tolerance.
    differences: Differences
    #: Of the gaps, which are numbered on from the last region.
    strays: Differences

    @property
    def passed(self) -> bool:
        is_within = not self.differences.size or bool(self.differences["passed"].all())
        return is_within and not self.strays.size

    @property
    def failure(self) -> Finding:
        """Why it did not pass, in terms of buffers and bytes."""
        regions, wrong = self.layout.regions, failed(self.differences)
        more = wrong.size + self.strays.size - 1
        if wrong.size:
            (report,) = reports_of(regions, wrong[:1]).values()
            return Failure.BYTES_DIFFER(buffer=report, more_faults=more)
        return self.stray

    @property
    def stray(self) -> Finding:
        """The first write outside the record. There must be one."""
        stray, regions = self.strays[0], self.layout.regions
        address = self.layout.gaps[stray["region"] - len(regions), 0] + stray["first_bad_offset"]
        return Failure.WRITE_OUTSIDE(size=int(stray["bad_count"]), address=hex(int(address)))

    def within_rules(self) -> NDArray[np.bool_]:
        """For each tile of the regions, whether it adds nothing to a failure."""
        regions, first_tiles = self.layout.regions, self.layout.first_tiles
        has_failed = np.zeros(len(regions), bool)
        has_failed[failed(self.differences)["region"]] = True
        # Where a sum of errors is over the threshold, every element that differs adds to it.
        columns = np.array(
            [DIFFERING if rule.norm in (Norm.L1, Norm.L2) else OVER for rule in regions.rules]
        )
        owners = np.repeat(np.arange(len(regions)), np.diff(first_tiles))
        counts = self.summaries[np.arange(owners.size), columns[regions.rule_numbers[owners]]]
        return np.asarray((counts == 0) | ~has_failed[owners])
