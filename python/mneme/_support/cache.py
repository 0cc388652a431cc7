"""Files that can be made again, kept between commands."""

import atexit
import functools
import hashlib
import os
import tempfile
import time
import uuid
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path

from mneme._support.files import scratch_directory, temporary, writing

_MOST_BYTES = 1 << 30
#: A file that was used within this many seconds stays, since a process may be about to load it.
_IN_USE = 3600
_SUFFIX = ".cached"


def digest(*parts: object) -> str:
    """A digest of the parts. Each must be bytes, or have a `repr` that shows all of its value."""
    total = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else ascii(part).encode()
        total.update(len(data).to_bytes(8, "little") + data)
    return total.hexdigest()[:40]


def stamp(path: Path) -> tuple[str, int, int]:
    """Stands for the contents of a file that is too large to read each time."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_ctime_ns


def _prune(directory: Path) -> None:
    files = []
    for path in directory.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):  # Another process prunes too.
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    size = 0
    for used, length, path in sorted(files, reverse=True):
        size += length
        if size > _MOST_BYTES and used < time.time() - _IN_USE:
            path.unlink(missing_ok=True)


@functools.cache
def _open(directory: str) -> Path:
    try:
        Path(directory).mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
        _prune(Path(directory))
    except OSError as error:
        warnings.warn(
            f"nothing is cached, since {directory} cannot be written: {error.strerror}; set "
            "MNEME_CACHE_DIR",
            stacklevel=2,
        )
        until_exit = ExitStack()
        atexit.register(until_exit.close)
        return until_exit.enter_context(scratch_directory("mneme-cache-"))
    return Path(directory).absolute()


def _path_of(key: str) -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return _open(os.environ.get("MNEME_CACHE_DIR") or f"{base}/mneme") / (key + _SUFFIX)


def find(key: str) -> Path | None:
    path = _path_of(key)
    try:
        os.utime(path)
    except OSError:
        return None
    return path


def store(key: str, data: bytes) -> Path:
    path = _path_of(key)
    scratch = path.with_name(uuid.uuid4().hex + _SUFFIX)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # Users may delete it at any time.
    with temporary(scratch), writing(path.parent):
        scratch.write_bytes(data)
        return scratch.replace(path)
