"""Runs the recorded program as if it had been started alone."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mneme.errors import InputError

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
}
#: The `si_code` of a signal from the terminal, which has gone to the program too.
_FROM_KERNEL = 0x80


def inherited_environment() -> dict[str, str]:
    """Our environment, without the LC_CTYPE that Python sets for itself in the C locale."""
    environment = dict(os.environ)
    if environment.get("LC_CTYPE", "").lower() in ("c.utf-8", "c.utf8"):
        with suppress(OSError):
            at_start = Path("/proc/self/environ").read_bytes().split(b"\0")
            del environment["LC_CTYPE"]
            for entry in at_start:
                if entry.startswith(b"LC_CTYPE="):
                    environment["LC_CTYPE"] = os.fsdecode(entry.partition(b"=")[2])
    return environment


def run_program(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns the program's exit status, or minus the signal that killed it.

    The program inherits every open file, as MPI launchers require, and gets the signals that are
    sent to us. They are taken by this thread, so no other may be running.
    """
    if not command[0]:
        raise InputError("the name of the program to run is empty")
    awaited = _FORWARDED | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        try:
            program = subprocess.Popen(
                command,
                env=environment,
                close_fds=False,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
            )
        except OSError as error:
            raise InputError(f"cannot run {command[0]!r}: {error.strerror}") from None
        while program.poll() is None:
            received = signal.sigwaitinfo(awaited)
            if received.si_signo != signal.SIGCHLD and received.si_code != _FROM_KERNEL:
                program.send_signal(received.si_signo)
        return program.returncode
    finally:
        while signal.sigtimedwait(awaited, 0):  # They were meant for the program.
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
