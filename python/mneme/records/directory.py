"""The files of a record directory: finding, reading and replacing them."""

import json
import os
import re
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from mneme._support.files import PRIVATE_FILE, make_private_directory, temporary, writing
from mneme._support.text import encode, format_size
from mneme.errors import RecordError

Json: TypeAlias = dict[str, Any]

#: Those of a kernel and of a sequence.
_SCHEMA_VERSIONS = 1, 2
#: The time in nanoseconds, the process that wrote it, and its kind.
ENTRY_NAME = re.compile(r"([0-9]{1,20})\.(.+)\.(begun|ended|counts)\Z")
#: The largest JSON of a kernel. An instance takes about a kilobyte, and 100 bytes for each
#: allocation.
_MOST_BYTES = 1 << 30
_DEEPEST = 64
_LONGEST_PATH, _LONGEST_NAME = 4096, 255


def journal_of(path: Path) -> Path:
    """The directory in which recorders leave additions to a kernel's JSON."""
    return path.with_suffix(".journal")


def journal_entries(path: Path) -> list[Path]:
    """The entries in the journal of a kernel's JSON, the oldest first."""
    journal = journal_of(path)
    with suppress(FileNotFoundError, NotADirectoryError):
        if not journal.is_symlink():
            return sorted(each for each in journal.iterdir() if ENTRY_NAME.match(each.name))
    return []


def has_record(path: Path) -> bool:
    """A kernel has no JSON until the first run that records it has ended."""
    return any(each.suffix != ".counts" for each in journal_entries(path)) or os.path.lexists(path)


def records_in(directory: Path) -> list[Path]:
    """The kernels' JSON files. The directory may hold a user's own files too."""
    found = (re.fullmatch(r"([0-9]+)\.(json|journal)", path.name) for path in directory.iterdir())
    return sorted(filter(has_record, {directory / f"{each[1]}.json" for each in found if each}))


def is_of_rank(directory: Path) -> bool:
    return re.fullmatch(r"rank[0-9]+", directory.name) is not None


def with_ranks(directory: Path) -> list[Path]:
    """A record directory, and those of its ranks."""
    ranks = [each for each in directory.iterdir() if is_of_rank(each) and each.is_dir()]
    return [directory, *sorted(ranks, key=lambda sub: int(sub.name.removeprefix("rank")))]


def find_records(path: Path) -> list[Path]:
    """A kernel's JSON itself, or those of a directory and of its ranks."""
    if path.is_dir():
        return [record for directory in with_ranks(path) for record in records_in(directory)]
    if not has_record(path):
        raise RecordError(f"{path}: no such file or directory")
    return [path]


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(_DEEPEST):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [
            item for each in nested for item in (each.values() if isinstance(each, dict) else each)
        ]
    return bool(level)


def read_json(path: Path, what: str = "a kernel's JSON") -> Any:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise RecordError(f"{path}: is not a regular file")
        if status.st_size > _MOST_BYTES:
            raise RecordError(f"{path}: is larger than {format_size(_MOST_BYTES)}, the limit")
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise RecordError(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise RecordError(f"{path}: is not {what}, or is damaged: {error}") from None
    if _is_too_deep(record):
        raise RecordError(f"{path}: is nested more than {_DEEPEST} deep; it is damaged")
    return record


def steps_in(record: Json) -> list[Json]:
    """The launches in all instances of a sequence."""
    instances = record["instances"].values()
    return [step for each in instances for step in each.get("Steps", ()) if "Modules" in step]


def read_stored_record(path: Path) -> Json:
    """The file alone. `journal.read_record` adds what the kernel's journal holds."""
    record = read_json(path)
    if not isinstance(record, dict) or not isinstance(record.get("instances"), dict):
        raise RecordError(f"{path}: is not a kernel's JSON: it has no `instances`")
    if record.get("SchemaVersion", 1) not in _SCHEMA_VERSIONS:
        raise RecordError(
            f"{path}: has schema version {record['SchemaVersion']}, and this Mneme reads "
            f"up to {max(_SCHEMA_VERSIONS)}; upgrade Mneme"
        )
    return record


def locate(directory: Path, name: str) -> Path:
    """The file that a record names.

    LLNL's Mneme stores the paths that its files had when it wrote them. Such a record may have
    moved since, so a file beside the JSON comes first.
    """
    if len(name) > _LONGEST_PATH or any(
        len(encode(part)) > _LONGEST_NAME for part in name.split("/")
    ):
        raise RecordError(f"{directory}: a record names a file with too long a name; it is damaged")
    as_written, beside = directory / name, directory / Path(name).name
    if Path(name).is_absolute() or not os.path.lexists(as_written):
        return beside if os.path.lexists(beside) else as_written
    return as_written


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, *, is_private: bool = True) -> Iterator[Path]:
    """Yields a scratch file to write, which becomes `path` once it is on the disk."""
    scratch = path.with_name(f".mneme-{uuid.uuid4().hex}.part")
    if is_private:
        make_private_directory(path.parent)
        scratch.touch(PRIVATE_FILE)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
    with temporary(scratch), writing(path):
        yield scratch
        sync(scratch)
        scratch.replace(path)
        sync(path.parent)


def remove_scratch_files(directory: Path) -> None:
    """Removes what a killed command has left. The caller holds the directory's lock."""
    for pattern in (".mneme-*.part", "mneme-code/.mneme-*.part"):
        for path in directory.glob(pattern):
            if not path.parent.is_symlink():
                path.unlink()


def write_record(path: Path, record: Json) -> None:
    """The caller holds the directory's lock."""
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(record, indent=2) + "\n")
