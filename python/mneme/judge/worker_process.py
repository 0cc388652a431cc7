"""One worker process, seen from the caller: a fault or a hang ends it, and never the caller."""

import math
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mneme._support import progress
from mneme.judge.spawning import new_worker
from mneme.model.finding import Failure, Finding, TrialError
from mneme.model.heartbeat import Beat, Running, step_of
from mneme.model.messages import Start, TrialReport
from mneme.records.knowledge import Knowledge

#: Seconds between two looks at a worker that is silent.
_GLANCE = 0.05
#: Loading a large module may take this many seconds, however short the timeout for a launch is.
_LEAST_LOADING_TIME = 10.0
#: A traced launch may take this many times the timeout.
_TRACING_SLOWDOWN = 20
#: Two messages of this many bytes fit into the connection's buffer.
_SMALL_MESSAGE = 32 << 10


def _during(beat: Beat, failure: Finding) -> TrialError:
    failure = replace(failure, of_baseline=beat.running is Running.BASELINE, check=beat.check)
    return TrialError(failure, step=step_of(beat.running, beat.problem))


class WorkerProcess:
    """It starts at once, and is sent `start`. After any exception from it, close it."""

    def __init__(self, start: Start, attempt: int = 0, tool: Sequence[str] = ()) -> None:
        """The last two are as for `new_worker`."""
        self._spawned = new_worker(start.vendor, attempt, tool)
        self._child, self._heartbeat, self._errors = self._spawned
        self._beat, self._silent_for = self._heartbeat.look(), 0.0
        self.send(start)

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # Waiting for the answer will show how the worker died.
            self._child.connection.send(message)

    def send_ahead(self, message: object) -> bool:
        """Sends a message to a busy worker, and returns whether it has.

        A large one is not sent. That would block until the worker reads it, and so hide a hang.
        """
        if is_small := len(data := pickle.dumps(message)) <= _SMALL_MESSAGE:
            with suppress(ConnectionError):
                self._child.connection.send_bytes(data)
        return is_small

    def _check_not_hung(self, timeout: float, patience: float) -> None:
        """Call it after each glance. It counts glances and not the clock's seconds, so that the
        time for which a job is suspended does not count.
        """
        beat = self._heartbeat.look()
        self._silent_for = self._silent_for if beat == self._beat else 0
        self._beat = beat
        if beat.running is Running.NOTHING or self._child.is_suspended():
            return
        self._silent_for += _GLANCE
        limit = min(timeout, patience) if beat.is_brief else timeout
        limit *= _TRACING_SLOWDOWN if beat.is_traced else 1
        limit = max(limit, _LEAST_LOADING_TIME) if beat.running is Running.LOADING else limit
        if self._silent_for > limit + _GLANCE:  # The launch began during the first glance.
            is_loading = beat.running is Running.LOADING
            raise _during(beat, Failure.HANG(seconds=limit, is_loading=is_loading))

    def _death(self) -> TrialError:
        cause, beat = self._child.wait(), self._heartbeat.look()
        if beat.running in (Running.SUBJECT, Running.BASELINE):
            return _during(beat, self._with_assertion(Failure.FAULT(cause=cause)))
        return TrialError(self._with_assertion(Failure.WORKER_DIED(cause=cause)))

    def _with_assertion(self, failure: Finding) -> Finding:
        if text := self._errors.take_assertion():
            return failure.with_data(assertion=text.removesuffix("."))
        return failure

    def answer(
        self,
        timeout: float,
        on_knowledge: Callable[[Knowledge], None] | None = None,
        patience: float = math.inf,
    ) -> Any:
        """The next answer. `timeout` is in seconds, for each launch; `patience`, for a brief one.

        Raises TrialError if the worker dies or hangs, and any exception that it sends.
        """
        connection = self._child.connection
        while True:
            try:
                while not connection.poll(_GLANCE):
                    self._errors.pass_on(only_lines=True)
                    self._check_not_hung(timeout, patience)
                message = connection.recv()
            except (EOFError, ConnectionError):
                raise self._death() from None
            self._errors.pass_on()
            if isinstance(message, TrialReport) and message.failure:
                return replace(message, failure=self._with_assertion(message.failure))
            if isinstance(message, Exception):
                raise message
            if isinstance(message, progress.Update):
                progress.listener(message)
            elif isinstance(message, Knowledge) and on_knowledge:
                on_knowledge(message)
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
            self._spawned.close()
