"""What all code that writes files shares."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mneme._support.text import decode, format_size
from mneme.errors import InputError, SnapshotError

#: As for core dumps: whatever holds a program's memory is for its owner alone.
PRIVATE_FILE, PRIVATE_DIRECTORY = 0o600, 0o700
#: Each temporary path, with the process that has made it.
_temporaries: dict[Path, int] = {}


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """An OSError gets this path if it names none, as that of a full disk does not."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = os.fspath(path)
        raise


def _remove(path: Path, owner: int) -> None:
    if owner != os.getpid():  # A forked child leaves it to its parent.
        return
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """At the end, it removes the file or the directory if that is there."""
    _temporaries[path] = owner = os.getpid()
    try:
        yield path
    finally:
        _remove(path, owner)
        _temporaries.pop(path, None)


def remove_temporaries() -> None:
    """Removes those of all threads, for a process that is about to end without unwinding."""
    for path, owner in reversed(_temporaries.copy().items()):
        with suppress(OSError):
            _remove(path, owner)


@contextmanager
def scratch_directory(prefix: str = "mneme-", parent: Path | None = None) -> Iterator[Path]:
    with temporary(Path(tempfile.mkdtemp(prefix=prefix, dir=parent))) as path, writing(path):
        yield path


def make_private_directory(path: Path) -> None:
    """With its missing parents. One that exists keeps its permissions."""
    for each in (*reversed(path.parents), path):
        if not each.is_dir():
            each.mkdir(PRIVATE_DIRECTORY, exist_ok=True)


def read_file(path: str | Path, size: int = -1) -> bytes:
    """All of it, or its first `size` bytes. Raises InputError."""
    try:
        with Path(path).open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def read_bounded(path: str | Path, limit: int) -> bytes:
    """Raises InputError, and for a file of more than `limit` bytes reads nothing."""
    with suppress(OSError):
        if (size := Path(path).stat().st_size) > limit:
            raise InputError(
                f"{path}: has {format_size(size)}, and the limit is {format_size(limit)}"
            )
    return read_file(path)


@contextmanager
def file_errors() -> Iterator[None]:
    """The extension's messages about files come as bytes, since paths need not be UTF-8."""
    try:
        yield
    except ValueError as error:
        if not isinstance(error.args[0], bytes):
            raise
        raise SnapshotError(decode(error.args[0])) from None
