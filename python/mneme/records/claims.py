"""Empty files by which processes tell each other what they are doing in a directory.

They take the place of `flock`, which some cluster file systems lack and others apply only within
one node. A claim's name holds its process. The claim of a process that has ended is removed by
whoever can tell that, which is any process on the same node. Any other claim is respected.
"""

import itertools
import os
import random
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from mneme import _core
from mneme._support.files import temporary
from mneme.errors import InputError

#: For how many seconds a command waits for another.
PATIENCE = 10.0
_PAUSE = 0.02
_PROCESS = r"([0-9]{1,9})\.[^.]*\.[^.]*"
_CLAIM = re.compile(rf"\.mneme-([a-z]+)\.([^.]+)\.({_PROCESS})\.lock")


class Role(StrEnum):
    #: In a record directory. Only one process at a time has the first, which is the lock.
    CHANGING = "changing"
    READING = "reading"
    RECORDING = "recording"
    #: In its chunk store. The first is a recorder's, for one snapshot.
    WRITING = "writing"
    COLLECTING = "collecting"


class BusyError(InputError):
    """Another process has not given way in time."""


def is_running(process: str) -> bool | None:
    """`process` is as `_core.process_name` gives it. None if this node cannot tell."""
    found = re.fullmatch(_PROCESS, process)
    if not found or process.partition(".")[2] != _core.process_name().partition(".")[2]:
        return None
    try:
        os.kill(int(found[1]), 0)
        state = Path(f"/proc/{found[1]}/stat").read_bytes().rpartition(b") ")[2]
    except (ProcessLookupError, FileNotFoundError):
        return False
    except PermissionError:  # It is another user's.
        return True
    return not state.startswith((b"Z", b"X"))


@dataclass(frozen=True)
class Claim:
    path: Path
    token: str
    process: str

    def __str__(self) -> str:
        pid, _, host = self.process.split(".")
        if is_running(self.process):
            return f"process {pid}, which is running or suspended"
        return f"process {pid} on {host} (if that has ended, delete {self.path})"


def is_claim(path: Path) -> bool:
    return _CLAIM.fullmatch(path.name) is not None


def claims_in(directory: Path, role: Role) -> list[Claim]:
    """Those of processes that are not known to have ended. It removes the others, of any role."""
    claims = []
    for found in filter(None, (_CLAIM.fullmatch(path.name) for path in directory.iterdir())):
        if is_running(found[3]) is False:
            with suppress(OSError):
                (directory / found[0]).unlink()
        elif found[1] == role:
            claims.append(Claim(directory / found[0], found[2], found[3]))
    return claims


@contextmanager
def claiming(directory: Path, role: Role, token: str = "") -> Iterator[Path]:
    """Raises OSError."""
    name = f".mneme-{role}.{token or uuid.uuid4().hex}.{_core.process_name()}.lock"
    (path := directory.absolute() / name).touch(exist_ok=False)
    with temporary(path):
        yield path


def _pauses(patience: float) -> Iterator[None]:
    """Sleeps between its items. It counts them, so the time of a suspension does not count."""
    for _ in itertools.takewhile(lambda count: count * _PAUSE <= patience, itertools.count()):
        yield
        time.sleep(random.uniform(0, 2 * _PAUSE))


def wait_for(directory: Path, role: Role, patience: float) -> None:
    """Waits until the claims that are there now have gone. Raises BusyError."""
    awaited = set(claims_in(directory, role))
    for _ in _pauses(patience):
        if not (awaited := awaited.intersection(claims_in(directory, role))):
            return
    raise BusyError(f"{directory} is in use by {awaited.pop()}")


@contextmanager
def locked(directory: Path, patience: float = PATIENCE) -> Iterator[None]:
    """Each command takes this lock to change records. Raises BusyError and OSError.

    Of two processes that make their claims at once, at least one sees the other's, and steps back.
    """
    for _ in _pauses(patience):
        if others := claims_in(directory, Role.CHANGING):
            continue
        with claiming(directory, Role.CHANGING) as own:
            claims = claims_in(directory, Role.CHANGING)
            if not (others := [each for each in claims if each.path.name != own.name]):
                yield
                return
    raise BusyError(f"{directory} is in use by {others[0]}")


def reading(*paths: Path) -> ExitStack:
    """Until it is closed, a new recording leaves the files of these records in place.

    Each path is a kernel's JSON or a record directory. One that cannot be written gets no claim.
    """
    stack = ExitStack()
    for directory in {path if path.is_dir() else path.parent for path in paths}:
        with suppress(OSError):
            stack.enter_context(claiming(directory, Role.READING))
    return stack
