"""A worker's side of the conversation that model/messages.py describes."""

import pkgutil
from multiprocessing.connection import Connection

from mneme._support import progress
from mneme.devices.interface import Device
from mneme.devices.vendors import VENDORS
from mneme.errors import MachineError, MnemeError, as_internal_error
from mneme.model.finding import TrialError
from mneme.model.heartbeat import Heartbeat
from mneme.model.messages import (
    AddressTakenError,
    Diagnose,
    Examine,
    Measure,
    Narrow,
    Next,
    Open,
    Prepare,
    StaleWorkerError,
    Start,
    TrialReport,
)
from mneme.worker.measurement import flush_output, silence, watch_for_suspensions
from mneme.worker.memory.transfers import Uploader
from mneme.worker.open_record import OpenRecord
from mneme.worker.trial_runner import run_trial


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
    record = None
    answer: object = None
    while job := connection.recv():
        if isinstance(job, Next):
            if isinstance(answer, TrialReport) and answer.failure:
                continue
            job = job.trial
        if isinstance(job, Open):
            if record:
                record.close()
            # The old record lives until this one is made, and keeps the chunk store's index loaded.
            record = OpenRecord(device, uploader, heartbeat, job)
            answer = record.regions
        elif isinstance(job, Prepare):
            assert record
            with silence():
                work = {Prepare: record.prepare, Narrow: record.narrow, Measure: record.measure}
                answer = work[type(job)](job.known, connection.send)
        elif isinstance(job, Diagnose):
            assert record
            with silence():
                answer = record.read_of_trimmed(job.trial)
        elif isinstance(job, Examine):
            assert record
            with silence():
                answer = record.profile(job)
        else:
            assert record
            answer = run_trial(record, job)
            flush_output()
        connection.send(answer)


def serve(connection: Connection, heartbeat: Heartbeat) -> None:
    """Returns when it is told to. After an error, it waits for the caller to end the process."""
    watch_for_suspensions()
    progress.listener = progress.throttled(connection.send)
    try:
        _answer_jobs(connection, heartbeat, connection.recv())
    except Exception as error:
        connection.send(_for_the_caller(error))
        while connection.recv():
            pass
