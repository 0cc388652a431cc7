"""A worker's side of the conversation: an answer or an exception for each message."""

import ctypes
from multiprocessing.connection import Connection

from mneme import progress
from mneme.errors import MachineError, MnemeError, RecordError
from mneme.replay.bench import Bench
from mneme.replay.request import AddressTakenError, Prepare, ReplayRequest
from mneme.replay.watch import Watch, WorkerLostError

_DAMAGE = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
_EXPECTED = (MnemeError, AddressTakenError, WorkerLostError, MemoryError, OSError, *_DAMAGE)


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
    flush = ctypes.CDLL(None).fflush
    try:
        bench = Bench(request, watch)
        connection.send(bench.ready)
        while job := connection.recv():
            is_trial = not isinstance(job, Prepare)
            answer = bench.run(job) if is_trial else bench.prepare(job.known, connection.send)
            flush(None)  # What the kernel printed.
            connection.send(answer)
    except _EXPECTED as error:
        connection.send(_explained(error, request))
        connection.recv()
