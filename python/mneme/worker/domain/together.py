"""Finds the values that may change together.

Two values may each be harmless alone, and yet matter when both change. For example, a kernel may
use a stride only while a flag is off.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def passing_together(
    items: Sequence[T], test: Callable[[Sequence[T]], bool], most_tests: float = math.inf
) -> list[T]:
    """Returns items that pass the test together. If two pass only apart, the first is kept.

    Padding may be thousands of words, so the items are tried in groups. Items that are still
    untried after `most_tests` are left out.
    """
    kept, groups = list[T](), [items] if items else []
    while groups and most_tests > 0:
        group, most_tests = groups.pop(), most_tests - 1
        if test([*kept, *group]):
            kept += group
        elif half := len(group) // 2:
            groups += [group[half:], group[:half]]
    return kept


def halvings(count: int) -> Iterator[list[bool]]:
    """Yields masks over `count` items. For any two items A and B, some mask has A and lacks B.

    Each mask is one bit of the items' positions, or its negation, so a few masks are enough.
    """
    for bit, side in itertools.product(range((count - 1).bit_length()), (0, 1)):
        yield [at >> bit & 1 == side for at in range(count)]
