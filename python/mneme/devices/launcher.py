"""A launcher's library in the worker, as every vendor needs it."""

import os
import signal
from collections.abc import Sequence
from typing import NamedTuple

from mneme import _core
from mneme._support.files import scratch_directory
from mneme._support.text import decode, encode
from mneme.binary.elf import source_name
from mneme.devices.interface import read_code
from mneme.model.finding import Failure, StoppedError, TrialError
from mneme.model.schedule import Code


class Manner(NamedTuple):
    """How host kernels run, as in cpp/replay/HostReplay.hpp."""

    is_guarded: bool = False
    order: int = 0
    stack_pattern: int = 0


_PLAINLY = Manner()


def time_or_fault(result: int) -> int:
    """Host code gives its nanoseconds, or its fault's signal negated. Raises StoppedError."""
    if result < 0:
        raise StoppedError(Failure.FAULT(cause=signal.Signals(-result).name))
    return result


class Call(NamedTuple):
    #: Until it returned, which on a GPU may be before its work has ended.
    nanoseconds: int
    #: The bytes of host memory that it has allocated and not freed.
    kept: int


def _why_not_loaded(reason: str) -> str:
    _, is_undefined, symbol = reason.partition("undefined symbol: ")
    if not is_undefined:
        return f"the launcher cannot be loaded: {reason}"
    return (
        f"the launcher needs {source_name(symbol)}, which it is not linked with; give the library "
        "or the source of that with --compiler-flag"
    )


class LauncherCopy:
    """It has static variables of its own, so nothing stays from an earlier trial."""

    def __init__(self, code: Code) -> None:
        """Raises TrialError."""
        self.image = read_code(code.path)
        try:
            with scratch_directory() as scratch:
                names = os.fsencode(scratch), encode(code.symbol), encode(code.invoker)
                self._launcher = _core.Launcher(self.image, *names)
        except ValueError as error:
            reason = _why_not_loaded(decode(error.args[0]))
            raise TrialError(Failure.UNFIT(reason=reason)) from None
        self.bias = self._launcher.bias

    def call(self, values: Sequence[bytes], manner: Manner = _PLAINLY) -> Call:
        """In the default stream. Raises TrialError."""
        result, deed, kept = self._launcher.call(list(values), *manner)
        time = time_or_fault(result)
        if deed:
            raise TrialError(Failure.LAUNCHER_FAILED(deed=decode(deed)))
        return Call(time, kept)
