"""Bars on stderr, for work that has lasted long enough to be waited for."""

import threading
import time
from typing import TYPE_CHECKING

from mneme._support.progress import Update

if TYPE_CHECKING:
    from rich.live import Live

_SECONDS_BEFORE_SHOWING = 0.5
_SECONDS_BETWEEN_FRAMES = 0.1


class ProgressBars:
    def __init__(self) -> None:
        #: When each task started, and how far it is.
        self._tasks: dict[str, tuple[float, float]] = {}
        self._live: Live | None = None
        self._next_frame = 0.0

    def update(self, update: Update) -> None:
        if threading.current_thread() is not threading.main_thread():
            return  # Work on other threads is part of a task that has a bar.
        now = time.monotonic()
        started, _ = self._tasks.get(update.label, (now, 0))
        if update.fraction is None:
            # Tasks that began inside this one end with it, since their worker may have died.
            while update.label in self._tasks:
                self._tasks.popitem()
        else:
            self._tasks[update.label] = (started, update.fraction)
        shown = {
            label: fraction
            for label, (since, fraction) in self._tasks.items()
            if now - since >= _SECONDS_BEFORE_SHOWING
        }
        if not shown:
            self.erase()
        elif now >= self._next_frame:
            self._next_frame = now + _SECONDS_BETWEEN_FRAMES
            self._draw(shown)

    def _draw(self, fractions: dict[str, float]) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        table = Table.grid(padding=(0, 1))
        for label, fraction in fractions.items():
            table.add_row(label, ProgressBar(1, fraction, width=40), f"{fraction:.0%}")
        if self._live is None:
            self._live = Live(
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(table, refresh=True)

    def erase(self) -> None:
        """Makes way for other output, until the next update."""
        if self._live is not None:
            self._live.stop()
            self._live = None
