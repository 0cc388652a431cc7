"""A worker's side of the conversation that trial/messages.py describes."""

import ctypes
import os
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from mneme._support import progress
from mneme.devices.interface import Device
from mneme.devices.vendors import VENDORS
from mneme.errors import MachineError, MnemeError, as_internal_error
from mneme.trial.failure import TrialError
from mneme.trial.heartbeat import Heartbeat
from mneme.trial.messages import AddressTakenError, Open, Prepare, StaleWorkerError, Start
from mneme.worker.memory.transfers import Uploader
from mneme.worker.trial_runner import TrialRunner

_flush = ctypes.CDLL(None).fflush


@contextmanager
def _silence() -> Iterator[None]:
    """Hides what the kernel prints. On scrambled inputs its assertions fail by the thousand."""
    kept = {stream: os.dup(stream) for stream in (1, 2)}
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        for stream in kept:
            os.dup2(nowhere.fileno(), stream)
    try:
        yield
    finally:
        _flush(None)
        for stream, copy in kept.items():
            os.dup2(copy, stream)
            os.close(copy)


def _for_the_caller(error: Exception) -> Exception:
    """Code that finds a record damaged says so itself. Anything unforeseen is Mneme's own bug."""
    if isinstance(error, MnemeError | TrialError | AddressTakenError | StaleWorkerError):
        return error
    if isinstance(error, MemoryError):
        return MachineError("this machine has too little memory for the record")
    return as_internal_error(error)


def _answer_jobs(connection: Connection, heartbeat: Heartbeat, start: Start) -> None:
    device: Device = pkgutil.resolve_name(VENDORS[start.vendor].device)(start)
    uploader = Uploader(device)
    connection.send(device.ready)
    runner = None
    while job := connection.recv():
        answer: object
        if isinstance(job, Open):
            if runner:
                runner.close()
            # The old runner lives until this one is made, and keeps the chunk store's index loaded.
            runner = TrialRunner(device, uploader, heartbeat, job)
            answer = runner.regions
        elif isinstance(job, Prepare):
            assert runner
            with _silence():
                answer = runner.prepare(job.known, connection.send)
        else:
            assert runner
            answer = runner.run(job)
            _flush(None)  # What the kernel printed.
        connection.send(answer)


def serve(connection: Connection, heartbeat: Heartbeat) -> None:
    """Returns when it is told to. After an error, it waits for the caller to end the process."""
    progress.listener = progress.throttled(connection.send)
    try:
        _answer_jobs(connection, heartbeat, connection.recv())
    except Exception as error:
        connection.send(_for_the_caller(error))
        while connection.recv():
            pass
