"""Finds the values that may change together.

Values that each may change alone need not. A stride may count only while a flag is off.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def passing_together(
    items: Sequence[T], test: Callable[[Sequence[T]], bool], most_tests: int | None = None
) -> list[T]:
    """Those of the items that pass the test as a whole. Of two that clash, the first is kept.

    Padding may be thousands of words, so they are tried in groups. Those that are left after
    `most_tests` count as failed.
    """
    kept, groups = list[T](), [items] if items else []
    for _ in itertools.islice(itertools.count(), most_tests):
        if not groups:
            break
        if test([*kept, *(group := groups.pop())]):
            kept += group
        elif half := len(group) // 2:
            groups += [group[half:], group[:half]]
    return kept


def halvings(count: int) -> Iterator[list[bool]]:
    """A few ways to choose about half of so many items. Each is chosen without each other in one.

    They follow the bits of the items' positions, since any two positions differ in some bit.
    """
    for bit, side in itertools.product(range((count - 1).bit_length()), (0, 1)):
        yield [at >> bit & 1 == side for at in range(count)]
