"""The timed launches of a trial."""

import signal
import time
from collections.abc import Callable, Sequence

from mneme._support import progress
from mneme.model.timing import Timing
from mneme.worker.launcher import Launcher
from mneme.worker.memory.state import TURNS


class _Resumptions:
    """Counts how often this process was continued after it had been suspended."""

    count = 0

    @classmethod
    def note(cls, *_: object) -> None:
        cls.count += 1


def watch_for_suspensions() -> None:
    """The main thread calls this once."""
    signal.signal(signal.SIGCONT, _Resumptions.note)
    signal.siginterrupt(signal.SIGCONT, False)


def _run_round(launchers: Sequence[Launcher], timing: Timing) -> float:
    """Times each kernel once, and returns the seconds that this took.

    Two kernels alternate as ABBA, so that neither always follows the other. A round during which
    the process was suspended is run again.
    """
    rounds = len(launchers[0].times)
    while True:
        started, resumptions = time.monotonic(), _Resumptions.count
        for launcher in launchers[:: -1 if rounds % 2 else 1]:
            if launcher.variables:
                launcher.variables.reset_own()
            launcher.launch_and_verify(l2=timing.l2, timed=True, turn=rounds % len(TURNS))
        seconds = time.monotonic() - started
        if _Resumptions.count == resumptions:
            return seconds
        for launcher in launchers:
            del launcher.times[rounds:]


def measure(launchers: Sequence[Launcher], timing: Timing, check: Callable[[], None]) -> None:
    """Every launch starts from the prologue itself. Raises MismatchError and TrialError.

    `check` runs after the first round. A plain mistake is so reported on the recorded inputs, and
    a subtle one before time is spent on sampling.
    """
    with progress.task("launching") as advance:
        seconds = done = 0.0
        while done < 1:
            taken, rounds = _run_round(launchers, timing), len(launchers[0].times)
            if rounds == 1:
                check()
            if rounds > timing.warm_ups:
                seconds += taken
                series = [launcher.times[timing.warm_ups :] for launcher in launchers]
                done = timing.progress(series, seconds)
            advance(min(done, 1), 1)
