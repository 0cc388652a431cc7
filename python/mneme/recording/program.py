"""Runs the recorded program as if it had been started alone."""

import os
import signal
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
    """Without the LC_CTYPE that Python sets for itself in the C locale."""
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
    awaited = _FORWARDED | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        try:
            child = os.posix_spawnp(
                command[0],
                list(command),
                environment,
                setsigmask=mask,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these.
            )
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "the name is empty"
            raise InputError(f"cannot run {command[0]!r}: {cause}") from None
        while True:
            received = signal.sigwaitinfo(awaited)
            if received.si_signo != signal.SIGCHLD and received.si_code != _FROM_KERNEL:
                os.kill(child, received.si_signo)
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
    finally:
        while signal.sigtimedwait(awaited, 0):  # They were meant for the program.
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
