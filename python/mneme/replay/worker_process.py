"""One worker process, seen from the caller: a fault or a hang ends it, and never the caller."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mneme._support import progress
from mneme.replay.spawning import new_worker
from mneme.trial.failure import Failure, FailureKind, TrialError, fault
from mneme.trial.heartbeat import Running
from mneme.trial.messages import Finding, Start

#: Seconds between two looks at a worker that is silent.
_GLANCE = 0.05
#: Loading a large module may take this many seconds, however short the timeout for a launch is.
_LEAST_LOADING_TIME = 10.0


class WorkerProcess:
    """It starts at once, and is sent `start`. After any exception from it, close it."""

    def __init__(self, start: Start, attempt: int = 0) -> None:
        """Each `attempt` has another layout of its addresses than the one before."""
        self._child, self._heartbeat = new_worker(start.vendor, attempt)
        self.send(start)

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # Waiting for the answer will show how the worker died.
            self._child.connection.send(message)

    def _check_not_hung(self, timeout: float) -> None:
        running, seconds = self._heartbeat.look()
        limit = max(timeout, _LEAST_LOADING_TIME) if running is Running.LOADING else timeout
        if seconds > limit:
            what = "loading the kernel" if running is Running.LOADING else "the kernel"
            message = f"{what} did not end within {limit:g} s"
            is_baseline = running is Running.BASELINE
            raise TrialError(Failure(FailureKind.HANG, message, of_baseline=is_baseline))

    def _cause_of_death(self) -> Failure:
        cause = self._child.wait()
        running, _ = self._heartbeat.look()
        if running in (Running.SUBJECT, Running.BASELINE):
            return replace(fault(cause), of_baseline=running is Running.BASELINE)
        message = f"the replay worker died outside the kernel: {cause}"
        return Failure(FailureKind.WORKER_DIED, message)

    def answer(self, timeout: float, on_finding: Callable[[Finding], None] | None = None) -> Any:
        """The next answer. `timeout` is in seconds, for each launch.

        Raises TrialError if the worker dies or hangs, and any exception that it sends.
        """
        connection = self._child.connection
        while True:
            try:
                while not connection.poll(_GLANCE):
                    self._check_not_hung(timeout)
                message = connection.recv()
            except (EOFError, ConnectionError):
                raise TrialError(self._cause_of_death()) from None
            if isinstance(message, Exception):
                raise message
            if isinstance(message, progress.Update):
                progress.listener(message)
            elif isinstance(message, Finding) and on_finding:
                on_finding(message)
            else:
                return message

    def kill(self) -> None:
        """Any thread may call it."""
        self._child.kill()

    def close(self, *, gently: bool = False) -> None:
        """`gently` lets an idle worker end by itself, since it may have a profiler to finish."""
        try:
            if gently:
                self.send(None)
                self._child.wait()
        finally:
            self._child.close()
