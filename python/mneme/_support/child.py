"""A process for work that may crash or hang, and a connection to it."""

import os
import resource
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

_STDERR = 2


def _environment() -> dict[str, str]:
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
    if environment.pop("MNEME_RECORDER_CONFIG", None):  # The caller is itself being recorded.
        environment.pop("MNEME_RECORDER_LIBRARY", None)
        environment.pop("CUDA_INJECTION64_PATH", None)
    return environment


class Child:
    """Runs a module that calls `connect`."""

    def __init__(
        self,
        module: str,
        *arguments: object,
        launcher: Sequence[str] = (),
        descriptors: Sequence[int] = (),
        stderr: int = _STDERR,
    ) -> None:
        self.connection, theirs = Pipe()
        command = [sys.executable, "-P", "-m", module, theirs.fileno(), *arguments]
        with theirs:
            self._process = subprocess.Popen(
                [*launcher, *map(str, command)],
                pass_fds=[theirs.fileno(), *descriptors],
                env=_environment(),
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,  # What a kernel prints must not end up in the caller's JSON.
                stderr=stderr,  # It may be a stand-in, which is not inherited unless it is named.
                process_group=0,  # Ctrl-C is for the caller, who then ends the child.
            )

    def wait(self) -> str:
        """Waits for the process, and returns the signal or exit status that ended it."""
        with suppress(ChildProcessError):  # Until it is reaped, no other group can get its number.
            os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
            self.kill()
        status = self._process.wait()
        with suppress(ValueError):
            return signal.Signals(-status).name
        return f"exit status {status}"

    def is_suspended(self) -> bool:
        with suppress(OSError):
            status = Path(f"/proc/{self._process.pid}/stat").read_bytes()
            return status.rpartition(b")")[2].split()[0] in b"Tt"
        return False

    def kill(self) -> None:
        """Any thread may call it. A thread that waits for an answer then gets an EOFError.

        It also ends the processes that the child has started.
        """
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self.connection.close()


def _end_with_parent(descriptor: int) -> None:
    closed = select.poll()
    closed.register(descriptor, select.POLLRDHUP)
    closed.poll()
    os.killpg(0, signal.SIGKILL)


def connect() -> Connection:
    """The child calls this. From then on it ends when its parent does, even if its work hangs."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    descriptor = int(sys.argv[1])
    threading.Thread(target=_end_with_parent, args=(descriptor,), daemon=True).start()
    return Connection(descriptor)


def answer_jobs(connection: Connection, answer: Callable[[Any], object]) -> None:
    """Returns when the parent has closed the connection."""
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(answer(connection.recv()))
