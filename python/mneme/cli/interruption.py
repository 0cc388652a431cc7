"""How a command ends on Ctrl-C, a scheduler's SIGTERM or a closed terminal."""

import os
import signal
from collections.abc import Iterator
from typing import Any, Self, TypeVar

from mneme._support.files import remove_temporaries

_T = TypeVar("_T")


def _end(number: int, _: object) -> None:
    remove_temporaries()
    os._exit(128 + number)


def end_at_once_on(*numbers: signal.Signals) -> None:
    """Makes these signals remove the temporary files and end the process, unless ignored.

    Unwinding instead would wait for other threads. The workers end when this process does.
    """
    for number in numbers:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _end)


class Interruption:
    """While it is entered, a signal stops the work behind `until_signal` and spares the output."""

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
