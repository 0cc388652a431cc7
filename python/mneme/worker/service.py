"""A worker's side of the conversation: an answer or an exception for each message."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from mneme._support import progress
from mneme.errors import MachineError, MnemeError, RecordError
from mneme.trial.heartbeat import Watch, WorkerLostError
from mneme.trial.messages import AddressTakenError, Prepare, ReplayRequest
from mneme.worker.trial_runner import Bench

_DAMAGE = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
_EXPECTED = (MnemeError, AddressTakenError, WorkerLostError, MemoryError, OSError, *_DAMAGE)
_flush = ctypes.CDLL(None).fflush


@contextmanager
def _silence() -> Iterator[None]:
    """On scrambled inputs a kernel's assertions fail by the thousand, which means nothing."""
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


def _explained(error: Exception, request: ReplayRequest) -> Exception:
    if isinstance(error, MemoryError):
        return MachineError("this machine has too little memory for the record")
    if isinstance(error, _DAMAGE):
        return RecordError(f"{request.record}: its description of the launch is damaged: {error!r}")
    if isinstance(error, OSError):
        return RecordError(f"{error.filename}: cannot be read: {error.strerror}")
    return error


def serve(connection: Connection, watch: Watch) -> None:
    """Returns when it is told to, or after it has sent an exception."""
    request = connection.recv()
    progress.listener = progress.throttled(connection.send)
    try:
        bench = Bench(request, watch)
        connection.send(bench.ready)
        while job := connection.recv():
            if isinstance(job, Prepare):
                with _silence():
                    answer: object = bench.prepare(job.known, connection.send)
            else:
                answer = bench.run(job)
                _flush(None)  # What the kernel printed.
            connection.send(answer)
    except _EXPECTED as error:
        connection.send(_explained(error, request))
        connection.recv()
