"""Starts a worker and watches it, so that a fault or a hang costs the worker, never the caller."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from mneme import progress
from mneme.errors import InputError, MachineError
from mneme.replay.request import AddressTakenError, Phase, ReplayRequest
from mneme.replay.result import ReplayResult

_ATTEMPTS = 8
_STDERR = 2
#: Seconds. Longer waits overflow the system's clock.
_LONGEST_WAIT = 2e6


def _environment() -> dict[str, str]:
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
    if environment.pop("MNEME_RECORDER_CONFIG", None):  # The caller is itself being recorded.
        environment.pop("MNEME_RECORDER_LIBRARY", None)
        environment.pop("CUDA_INJECTION64_PATH", None)
    return environment


def _command(attempt: int) -> list[str]:
    command = [sys.executable, "-P", "-m", "mneme.replay.worker"]
    if attempt % 2 == 0:
        return command
    # Where addresses are not randomised, a fresh process would collide again. Linux places its
    # mappings far away when the stack is unlimited, so every other attempt flips that.
    unlimited = resource.getrlimit(resource.RLIMIT_STACK)[0] == resource.RLIM_INFINITY
    flip = f'ulimit -S -s {8192 if unlimited else "unlimited"} 2>/dev/null; exec "$@"'
    return ["/bin/sh", "-c", flip, "sh", *command]


def _cause_of_death(status: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-status).name
    return f"exit status {status}"


def _converse(
    worker: subprocess.Popen[bytes], connection: Connection, request: ReplayRequest, timeout: float
) -> ReplayResult:
    in_kernel = False
    try:
        connection.send(request)
        while connection.poll(min(timeout, _LONGEST_WAIT) if in_kernel else None):
            message = connection.recv()
            if isinstance(message, ReplayResult):
                return message
            if isinstance(message, Exception):
                raise message
            if isinstance(message, progress.Update):
                progress.listener(message)
            in_kernel = message is Phase.KERNEL_STARTED
    except (EOFError, ConnectionError):
        culprit = "the kernel faulted" if in_kernel else "the replay worker died outside the kernel"
        return ReplayResult(failed=True, error=f"{culprit}: {_cause_of_death(worker.wait())}")
    return ReplayResult(
        failed=True, error=f"the kernel did not end within {timeout:g} s; see --timeout"
    )


def _attempt(request: ReplayRequest, timeout: float, attempt: int) -> ReplayResult:
    ours, theirs = Pipe()
    with theirs:
        worker = subprocess.Popen(
            [*_command(attempt), str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,  # What the kernel prints must not end up in the caller's JSON.
            process_group=0,  # Ctrl-C is for the caller, who then ends the worker.
        )
    with worker, ours:
        try:
            result = _converse(worker, ours, request, timeout)
            if not result.failed:  # It is ending by itself, and may have a profiler to finish.
                worker.wait()
            return result
        finally:
            worker.kill()


def check_timeout(timeout: float) -> None:
    if not timeout > 0:
        raise InputError(f"the timeout must be above 0 (got {timeout})")


def run_in_worker(request: ReplayRequest, timeout: float) -> ReplayResult:
    """`timeout` is in seconds, for each launch. Raises InputError or MachineError."""
    check_timeout(timeout)
    for attempt in range(_ATTEMPTS):
        try:
            return _attempt(request, timeout, attempt)
        except AddressTakenError as error:
            address = str(error)
    raise MachineError(
        f"the recorded address {address} was taken in each of {_ATTEMPTS} fresh processes; "
        "record the program again on this machine"
    )
