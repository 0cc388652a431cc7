"""Lets Ctrl-C or a scheduler's SIGTERM stop a command's work without cutting its output short."""

import signal
from collections.abc import Iterator
from typing import Any, Self, TypeVar

_T = TypeVar("_T")


class Interruption:
    """While it is entered, a signal interrupts only the work behind `until_signal`."""

    def __init__(self) -> None:
        #: The first signal that came.
        self.signal: int | None = None
        self._is_working = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not signal.SIG_IGN:
                self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _: object) -> None:
        is_repeated, self.signal = self.signal is not None, self.signal or number
        # A second signal gets through in any case, since the output itself may be stuck.
        if self._is_working or is_repeated:
            raise KeyboardInterrupt

    def until_signal(self, items: Iterator[_T]) -> Iterator[_T]:
        while True:
            try:
                self._is_working = True
                if self.signal:
                    return
                item = next(items)
                self._is_working = False
            except (StopIteration, KeyboardInterrupt):
                return
            finally:
                self._is_working = False
            yield item
