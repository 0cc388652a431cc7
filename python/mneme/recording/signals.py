"""Passes on the signals that are sent to `mneme record`, so that the program gets each once.

A terminal, a shell or a scheduler signals a whole process group or job, and so reaches the program
by itself. `kill PID` reaches only us. Nothing in a signal tells these apart, so a *witness* stands
beside the program: a small process that can be asked whether it got the same signal.
"""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from mneme._support.installation import LIBRARY_DIRECTORY

CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
#: Seconds. A witness that takes longer has been suspended.
_LONGEST_ANSWER = 2


class _Witness:
    def __init__(self, command: Sequence[str], group: int | None) -> None:
        """`group` is as Popen's `process_group`. The caller has blocked all signals."""
        self._process = None
        with suppress(OSError):  # Without a witness, every signal is passed on.
            # With this command line, a `pkill -f` hits the witness exactly if it hits the program.
            self._process = subprocess.Popen(
                ["signal-witness", *command],
                executable=LIBRARY_DIRECTORY / "signal-witness",
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                process_group=group,
            )

    def got(self, received: signal.struct_siginfo) -> bool:
        if not (self._process and self._process.stdin and self._process.stdout):
            return False
        with suppress(OSError):
            self._process.stdin.write(bytes([received.si_signo]))
            if select.select([self._process.stdout], [], [], _LONGEST_ANSWER)[0]:
                # Any answer that came too late for its question is before this one.
                sender = self._process.stdout.read(4096)[-4:]
                return sender == received.si_pid.to_bytes(4, sys.byteorder)
        return False

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()


class Forwarder:
    """The caller blocks all signals, and hands over each one that arrives."""

    def __init__(self, program: "subprocess.Popen[bytes]", command: Sequence[str]) -> None:
        self._program = program
        self._in_group, self._in_job = _Witness(command, None), _Witness(command, 0)

    def _has_reached_program(self, received: signal.struct_siginfo) -> bool:
        # A program such as `timeout` makes itself a group's leader. If we lead ours, then alone it
        # would have stayed in that group, and have got what is sent there.
        has_left = os.getpgrp() == os.getpid() and os.getpgid(self._program.pid) != os.getpid()
        return (self._in_job if has_left else self._in_group).got(received)

    def pass_on(self, received: signal.struct_siginfo) -> None:
        number = received.si_signo
        if number == signal.SIGCHLD or received.si_pid in (os.getpid(), self._program.pid):
            return
        has_reached = self._has_reached_program(received)
        if has_reached and number < signal.SIGRTMIN:
            # Some senders signal us and then our group, which a process takes as one signal.
            signal.sigtimedwait([number], 0)
        if number in _STOPPING and signal.SIGCONT in signal.sigpending():
            return
        if not has_reached:
            self._program.send_signal(number)
        if number in _STOPPING:  # Whoever has started us must see the job stop.
            signal.raise_signal(number)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            signal.pthread_sigmask(signal.SIG_BLOCK, [number])

    def close(self) -> None:
        self._in_group.close()
        self._in_job.close()
