"""The process that runs recorded code: `python -m mneme.replay.worker DESCRIPTOR`.

It takes one ReplayRequest, and answers with progress and then a ReplayResult or an exception.
"""

import ctypes
import os
import resource
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection

from mneme import progress
from mneme.comparison import Comparison, shape_differences
from mneme.errors import MachineError, MnemeError, RecordError
from mneme.replay.defaults import WARM_UPS
from mneme.replay.device import Device, KernelError
from mneme.replay.request import AddressTakenError, Phase, ReplayRequest
from mneme.replay.result import ReplayResult
from mneme.replay.state import ReplayState
from mneme.snapshot import load_snapshot
from mneme.text import format_size


def _open_device(request: ReplayRequest) -> Device:
    if request.vendor == "cuda":
        from mneme.replay.cuda_device import CudaDevice

        return CudaDevice(request)
    if request.vendor == "host":
        from mneme.replay.host_device import HostDevice

        return HostDevice(request)
    raise RecordError(f"{request.record}: its vendor, {request.vendor}, needs a newer Mneme")


def _launch(
    device: Device, state: ReplayState, result: ReplayResult, tell: Callable[[object], None]
) -> None:
    tell(Phase.KERNEL_STARTED)
    try:
        result.exec_time.append(device.launch(state.arguments))
        result.executed = True
    except KernelError as error:
        result.failed, result.executed, result.error = True, False, str(error)
    finally:
        tell(Phase.KERNEL_ENDED)


def _judge(comparison: Comparison, result: ReplayResult, left_out_bytes: int) -> None:
    if comparison.passed:
        result.buffers = [
            max(pair, key=lambda report: report.error)
            for pair in zip(result.buffers or comparison.buffers, comparison.buffers, strict=True)
        ]
        return
    result.buffers, result.error = comparison.buffers, comparison.error
    if comparison.problems and left_out_bytes:
        result.error += (
            f"; the record leaves out {format_size(left_out_bytes)}, which "
            "`mneme record --capture-mode full` would take"
        )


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
    if epilogue:
        state.restore()
        result.noop_verifies = state.verify().passed

    for _ in progress.each("launching", range(WARM_UPS + request.iterations)):
        state.restore()
        _launch(device, state, result, tell)
        if result.executed and not epilogue:
            result.error = f"the record has no epilogue to verify against: {request.incomplete}"
        elif result.executed:
            _judge(state.verify(), result, request.left_out_bytes)
        if result.error:
            return result
    result.verified = True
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
