"""The process that runs recorded code: `python -m mneme.replay.worker DESCRIPTOR`.

It takes one ReplayRequest, and answers with progress and then a ReplayResult or an exception.
"""

import ctypes
import os
import resource
import sys
import threading
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

from mneme import progress
from mneme.comparison import BufferReport, shape_differences
from mneme.errors import MachineError, MnemeError, RecordError
from mneme.replay import nondeterminism
from mneme.replay.defaults import WARM_UPS
from mneme.replay.device import Device, KernelError
from mneme.replay.request import AddressTakenError, Phase, ReplayRequest
from mneme.replay.result import ReplayResult
from mneme.replay.state import ReplayState, Verdict
from mneme.replay.unseen import unseen_results
from mneme.snapshot import load_snapshot


def _open_device(request: ReplayRequest) -> Device:
    if request.vendor == "cuda":
        from mneme.replay.cuda_device import CudaDevice

        return CudaDevice(request)
    if request.vendor == "host":
        from mneme.replay.host_device import HostDevice

        return HostDevice(request)
    raise RecordError(f"{request.record}: its vendor, {request.vendor}, needs a newer Mneme")


def _launch(device: Device, state: ReplayState, tell: Callable[[object], None]) -> int:
    tell(Phase.KERNEL_STARTED)
    try:
        return device.launch(state.arguments)
    finally:
        tell(Phase.KERNEL_ENDED)


def _worst_of(earlier: list[BufferReport], latest: list[BufferReport]) -> list[BufferReport]:
    pairs = zip(earlier or latest, latest, strict=True)
    return [max(pair, key=lambda report: report.error) for pair in pairs]


def _launch_and_verify(
    state: ReplayState, launch: Callable[[], int], count: int, result: ReplayResult
) -> Verdict | None:
    """Returns the first mismatch. Raises KernelError."""
    for _ in progress.each("launching", range(count)):
        state.restore()
        result.exec_time.append(launch())
        verdict = state.verify()
        if not verdict.passed:
            result.buffers, result.error = verdict.buffers, verdict.error
            return verdict
        result.buffers = _worst_of(result.buffers, verdict.buffers)
    return None


def _judge(
    state: ReplayState,
    launch: Callable[[], int],
    count: int,
    refusal: str | None,
    result: ReplayResult,
) -> None:
    """Raises KernelError."""
    state.restore()
    result.noop_verifies = state.verify().passed
    mismatch = _launch_and_verify(state, launch, count, result)
    # Launches take turns with two poisons, so the one before last had the same inputs.
    passed_before = len(result.exec_time) > 2
    if refusal is not None:
        result.error = f"it cannot be verified: {refusal}"
    elif mismatch is None:
        result.verified = True
    elif found := nondeterminism.study(state, launch, mismatch, passed_before=passed_before):
        result.nondeterminism = found
        result.error = f"{nondeterminism.describe(found)}; in one launch, {mismatch.error}"


def _replay(request: ReplayRequest, tell: Callable[[object], None]) -> ReplayResult:
    prologue = load_snapshot(request.prologue)
    epilogue = load_snapshot(request.epilogue, prologue) if request.epilogue else None
    if epilogue and (unlike := shape_differences(prologue, epilogue)):
        raise RecordError(
            f"{epilogue.path}: does not belong to its prologue: {next(iter(unlike.values()))}"
        )
    device = _open_device(request)
    state = ReplayState(device, prologue, epilogue, request.policy)
    result = device.describe()
    if state.streams:
        result.notes.append(
            "copies of the record do not fit in memory, so it is read again for each launch"
        )
    launch = partial(_launch, device, state, tell)
    try:
        if epilogue:
            refusal = unseen_results(request.hazards, device, (prologue, epilogue))
            _judge(state, launch, WARM_UPS + request.iterations, refusal, result)
        else:
            state.restore()
            result.exec_time.append(launch())
            result.error = (
                "the kernel ran to its end, but the record has no epilogue to verify against: "
                f"{request.incomplete}"
            )
        result.executed = True
    except KernelError as error:
        result.failed, result.error = True, str(error)
    return result


def _answer(request: ReplayRequest, tell: Callable[[object], None]) -> object:
    try:
        return _replay(request, tell)
    except (MnemeError, AddressTakenError) as error:
        return error
    except MemoryError:
        return MachineError("this machine has too little memory for the record")
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        return RecordError(f"{request.record}: its description of the launch is damaged: {error!r}")
    except OSError as error:
        return RecordError(f"{error.filename}: cannot be read: {error.strerror}")


def _end_with_supervisor(connection: Connection) -> None:
    """A kernel that hangs must not outlive a supervisor that was killed."""
    connection.poll(None)  # Nothing follows the request, so this waits for the other end to close.
    os._exit(1)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection = Connection(int(sys.argv[1]))
    request = connection.recv()
    threading.Thread(target=_end_with_supervisor, args=(connection,), daemon=True).start()
    progress.listener = connection.send
    answer = _answer(request, connection.send)
    ctypes.CDLL(None).fflush(None)  # What the kernel printed.
    connection.send(answer)
    # A saved library's destructors would follow pointers into the recorded process.
    os._exit(0)


if __name__ == "__main__":
    main()
