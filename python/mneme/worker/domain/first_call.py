"""Finds what a launcher keeps from its first call: addresses, or anything that depends on sizes.

In a trial its first call has the recorded arguments. In the program it may have any in its domain.
"""

import math
from collections.abc import Collection, Iterator, Sequence

from mneme.devices.interface import Launcher
from mneme.model.problem import Problem
from mneme.planning.values import span_of
from mneme.replacement.model import Pinned
from mneme.worker.contest import Agreement, Contest
from mneme.worker.domain.layout import Group
from mneme.worker.domain.scalar_search import ScalarSearch
from mneme.worker.problems.scalars import Setting

#: The heap's own books make two calls that allocate the same differ by up to so many bytes.
_HEAP_NOISE = 256


def _share_of(setting: Setting) -> float:
    return math.prod(value / each.number for each, value in setting.items() if each.may_be_size)


def _unguarded_bytes(contest: Contest) -> int:
    launcher = contest.candidate.program
    assert isinstance(launcher, Launcher)
    return launcher.unguarded_bytes


def is_sized_by_first_call(contest: Contest, search: ScalarSearch) -> bool:
    """Whether it may be wrong at the recorded sizes after a first call at the smallest.

    Raises TrialError and NoRoomError.
    """
    setting, small = min(search.agreed, key=lambda each: _share_of(each[0]), default=({}, None))
    if not small or _share_of(setting) >= 1:
        return False
    fresh = contest.with_another_copy()

    def agrees_on(problem: Problem) -> bool:
        own = problem + Problem(name="after a small start")
        return fresh.on(own, like=problem, may_blame=False) is Agreement.AGREES

    if not agrees_on(small) or _unguarded_bytes(fresh) + _HEAP_NOISE < _unguarded_bytes(contest):
        return True
    return not agrees_on(search.problems.ground)


def pins(groups: Sequence[Group], followed: Collection[int]) -> Iterator[Pinned]:
    """For each pointer that it may keep, as in a tensor map that it encodes only once.

    `followed` are the addresses of those with which it was right elsewhere too.
    """
    for group in groups:
        first = group.pointers[0]
        is_used = group.stop - group.start > 1 or group.end is not None
        if is_used and first.address not in followed:
            text = f"{first.name} is the same in every launch"
            yield Pinned(span_of(first.part), text, first.name)
