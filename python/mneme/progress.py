"""Long work tells a listener how far it is. The command line's listener draws bars."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

_T = TypeVar("_T")


@dataclass(frozen=True)
class Update:
    label: str
    #: From 0 to 1. None once the work has ended, in whatever way.
    fraction: float | None


def _ignore(update: Update) -> None:
    pass


#: Called on the thread that started the work.
listener: Callable[[Update], None] = _ignore


@contextmanager
def task(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes how much is done, and how much there is."""
    listener(Update(label, 0))
    try:
        yield lambda done, total: listener(Update(label, done / max(total, 1)))
    finally:
        listener(Update(label, None))


def each(label: str, items: Sequence[_T]) -> Iterator[_T]:
    with task(label) as advance:
        for done, item in enumerate(items):
            advance(done, len(items))
            yield item
