"""Which of a candidate's conflicts the recorded kernel has too."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from mneme._support.extents import Extents, evenly, overlaps, round_out
from mneme.model.races import Cause, Conflict

#: So many of a race's elements are looked for among the recorded kernel's.
_COMPARED = 16


class Placed(NamedTuple):
    """A conflict, with the addresses that the recorded kernel has for its elements."""

    conflict: Conflict
    #: It stands for the array, the gap between two allocations, or all of shared memory.
    memory: Hashable
    #: Empty if the record does not have them.
    elements: Extents

    @property
    def kind(self) -> Hashable:
        cause = self.conflict.cause
        return self.memory, cause if len(self.conflict.accesses) < 2 else "race"

    @property
    def sample(self) -> Extents:
        return evenly(np.unique(self.elements, axis=0), _COMPARED)

    @property
    def deeds(self) -> list[str]:
        return sorted(each.deed for each in self.conflict.accesses)

    @property
    def instructions(self) -> set[int | None]:
        return {each.offset for each in self.conflict.accesses}


def _is_no_worse(race: Placed, known: Placed) -> bool:
    """An atomic may take the place of a plain store."""
    return all(
        own == other or (own, other) == ("update", "write")
        for own, other in zip(race.deeds, known.deeds, strict=True)
    )


def is_excused(new: Placed, recorded: Sequence[Placed], *, has_same_code: bool) -> bool:
    """A race must be of the same deeds as one of the recorded kernel's, and on the same elements.

    Half of the elements will do, since which ones a racy kernel touches may differ from run to run.
    """
    alike = [each for each in recorded if each.kind == new.kind]
    if len(new.conflict.accesses) < 2:
        return bool(alike)
    alike = [each for each in alike if _is_no_worse(new, each)]
    in_warp = [each.conflict.cause is Cause.LANES for each in alike]
    if new.conflict.cause is Cause.LANES and any(in_warp):
        return True  # Both take the lanes of a warp to run in step.
    if all(in_warp):
        return False
    if not new.elements.size or (
        has_same_code and any(each.instructions == new.instructions for each in alike)
    ):
        return True
    known = round_out(np.concatenate([each.elements for each in alike]))
    return bool(overlaps(new.sample, known).mean() >= 0.5)
