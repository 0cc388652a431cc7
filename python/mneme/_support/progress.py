"""Long work tells a listener how far it is. The command line's listener draws bars."""

import time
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


def throttled(send: Callable[[Update], None], seconds: float = 0.1) -> Callable[[Update], None]:
    """A listener that sends on one update of a task every `seconds`.

    A task that ends sooner is never sent.
    """
    tasks: dict[str, tuple[float, bool]] = {}

    def listen(update: Update) -> None:
        now = time.monotonic()
        due, was_sent = tasks.setdefault(update.label, (now + seconds, False))
        if update.fraction is None:
            del tasks[update.label]
            if was_sent:
                send(update)
        elif now >= due:
            tasks[update.label] = (now + seconds, True)
            send(update)

    return listen


@contextmanager
def task(label: str) -> Iterator[Callable[[float, float], None]]:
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
