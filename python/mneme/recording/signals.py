"""Passes on the signals that are sent to `mneme record`, so that the program gets each once.

A terminal, a shell or a scheduler signals a whole process group or job, and so reaches the program
by itself. `kill PID` reaches only us. Nothing in a signal tells these apart, so a *witness* stands
beside the program: a small process that reports which signals it gets.
"""

import os
import select
import signal
import struct
import subprocess
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from mneme._support.installation import LIBRARY_DIRECTORY

CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
#: A scheduler signals the processes of a job one after the other, within this many seconds.
_SPREAD = 0.2


def drop_pending_signals() -> None:
    while signal.sigtimedwait(CATCHABLE, 0):
        pass


class _Witness:
    def __init__(self, command: Sequence[str], group: int | None) -> None:
        """`group` is as Popen's `process_group`. The caller has blocked all signals."""
        #: The signals that it has reported and that nobody has asked about, by number and sender.
        self._unclaimed: Counter[tuple[int, ...]] = Counter()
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
                # What reached it before it had left our group would pass for a signal to the job.
                preexec_fn=None if group is None else drop_pending_signals,
            )

    def got(self, received: signal.struct_siginfo) -> bool:
        key = received.si_signo, received.si_pid
        reports = self._process.stdout if self._process else None
        while (
            reports and select.select([reports], [], [], 0 if self._unclaimed[key] else _SPREAD)[0]
        ):
            if not (data := reports.read(4096)):
                break
            self._unclaimed.update(struct.iter_unpack("II", data))
        if not (count := self._unclaimed[key]):
            return False
        # Only real-time signals are queued. Several of any other kind may reach us as one.
        self._unclaimed[key] = count - 1 if received.si_signo >= signal.SIGRTMIN else 0
        return True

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
