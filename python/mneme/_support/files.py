"""What all code that writes files shares."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mneme._support.text import decode, format_size
from mneme.errors import InputError, SnapshotError

#: As for core dumps: whatever holds a program's memory is for its owner alone.
PRIVATE_FILE, PRIVATE_DIRECTORY = 0o600, 0o700


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """An OSError gets this path if it names none, as that of a full disk does not."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = os.fspath(path)
        raise


@contextmanager
def scratch_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mneme-") as name, writing(Path(name)):
        yield Path(name)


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
