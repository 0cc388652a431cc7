"""Starts a worker and watches it, so that a fault or a hang costs the worker, never the caller."""

import os
import resource
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mneme._support import progress
from mneme._support.child import Child
from mneme.errors import MachineError
from mneme.trial.heartbeat import Watch, WorkerLostError, new_memory
from mneme.trial.messages import AddressTakenError, Finding, Ready, ReplayRequest

_ATTEMPTS = 8
#: Seconds between two looks at a worker that is silent.
_GLANCE = 0.05


def _launcher(attempt: int) -> list[str]:
    if attempt % 2 == 0:
        return []
    # Where addresses are not randomised, a fresh process would collide again. Linux places its
    # mappings far away when the stack is unlimited, so every other attempt flips that.
    unlimited = resource.getrlimit(resource.RLIMIT_STACK)[0] == resource.RLIM_INFINITY
    flip = f'ulimit -S -s {8192 if unlimited else "unlimited"} 2>/dev/null; exec "$@"'
    return ["/bin/sh", "-c", flip, "sh"]


class Worker:
    """It starts at once, so that the caller can compile meanwhile. After an error, close it."""

    def __init__(self, request: ReplayRequest, on_finding: Callable[[Finding], None]) -> None:
        self._request = request
        self._on_finding = on_finding
        self._ready: Ready | None = None
        self._start(0)

    def _start(self, attempt: int) -> None:
        shared = new_memory()
        try:
            self._watch = Watch(shared)
            self._child = Child(
                "mneme.worker.main",
                shared,
                "gpu" if self._request.vendor == "cuda" else "cpu",
                launcher=_launcher(attempt),
                descriptors=[shared],
            )
        finally:
            os.close(shared)
        self._send(self._request)

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # Waiting for the answer will show how it died.
            self._child.connection.send(message)

    def _answer(self, timeout: float) -> Any:
        connection = self._child.connection
        while True:
            try:
                if not connection.poll(_GLANCE):
                    running, seconds = self._watch.look()
                    if seconds > timeout:
                        text = f"the kernel did not end within {timeout:g} s"
                        raise WorkerLostError(text, running)
                    continue
                message = connection.recv()
            except (EOFError, ConnectionError):
                cause = self._child.wait()
                running, _ = self._watch.look()
                culprit = "the replay worker died outside the kernel"
                text = f"{'the kernel faulted' if running else culprit}: {cause}"
                raise WorkerLostError(text, running) from None
            if isinstance(message, Exception):
                raise message
            if isinstance(message, progress.Update):
                progress.listener(message)
            elif isinstance(message, Finding):
                self._on_finding(message)
            else:
                return message

    def ready(self, timeout: float) -> Ready:
        """Waits for it. Raises InputError, MachineError and WorkerLostError."""
        attempts = 1
        while self._ready is None:
            try:
                self._ready = self._answer(timeout)
            except AddressTakenError as error:
                if attempts == _ATTEMPTS:
                    raise MachineError(
                        f"the recorded address {error} was taken in each of {_ATTEMPTS} fresh "
                        "processes; record the program again on this machine"
                    ) from None
                self._child.close()
                self._start(attempts)
                attempts += 1
        return self._ready

    def ask(self, job: object, timeout: float) -> Any:
        """`timeout` is in seconds, for each launch. Raises what `ready` does."""
        self.ready(timeout)
        self._send(job)
        return self._answer(timeout)

    def kill(self) -> None:
        """Any thread may call it."""
        self._child.kill()

    def close(self, *, gently: bool = False) -> None:
        """Gently, an idle worker ends by itself, since it may have a profiler to finish."""
        try:
            if gently and self._ready:
                self._send(None)
                self._child.wait()
        finally:
            self._child.close()
