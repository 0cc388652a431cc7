"""The order in which a search tries the points of its space, which it knows by their indices."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from typing import Protocol


class Sampler(Protocol):
    def ask(self) -> int | None:
        """A point that it has not given before. None if there is none left."""

    def tell(self, index: int, speedup: float | None, code: str = "") -> None:
        """How a point did, which may be from before a resume. None unless it was verified.

        `code` is as in an Outcome.
        """

    def code_elsewhere(self) -> dict[int, str]:
        """The code that each finished point ran, on all machines of a shared study."""

    def found_elsewhere(self) -> dict[int, float]:
        """The speed-ups of verified points, from all machines of a shared study."""

    def release(self) -> None:
        """Leaves the points that it has given, and has not been told of, to other machines."""


def shuffled(size: int, seed: int) -> Iterator[int]:
    """Point 0, and then every other point once.

    It needs memory only for the points that it has given.
    """
    generator = random.Random(seed)
    moved: dict[int, int] = {}
    yield 0
    for at in range(1, size):
        pick = generator.randrange(at, size)
        yield moved.get(pick, pick)
        moved[pick] = moved.get(at, at)


def spread(size: int, count: int) -> Iterable[int]:
    """Evenly spaced points, and then the rest."""
    if count >= size:
        return range(size)
    # A step that shares a factor with an axis would never leave some of its values.
    step = next(step for step in itertools.count(size // count) if math.gcd(step, size) == 1)
    return (at * step % size for at in range(size))


class InOrder:
    def __init__(self, order: Iterable[int]) -> None:
        self._order = iter(order)
        self._known: set[int] = set()

    def ask(self) -> int | None:
        return next((index for index in self._order if index not in self._known), None)

    def tell(self, index: int, speedup: float | None, code: str = "") -> None:
        self._known.add(index)

    def code_elsewhere(self) -> dict[int, str]:
        return {}

    def found_elsewhere(self) -> dict[int, float]:
        return {}

    def release(self) -> None:
        pass
