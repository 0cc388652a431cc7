"""A record directory's chunk store: measuring, copying and freeing what snapshots need of it."""

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mneme import _core
from mneme._support import progress
from mneme._support.native import file_errors
from mneme.errors import InputError, RecordError, SnapshotError
from mneme.records.directory import locate, locked, read_record, recorders_kept_out, records_in


def has_store(directory: Path) -> bool:
    return (directory / "mneme-chunks").is_dir()


def chunks_of(snapshots: Iterable[Path]) -> _core.ChunkSet:
    """A diff names only the chunks that changed, so pass its base too. Raises SnapshotError."""
    chunks = _core.ChunkSet()
    with file_errors():
        for path in snapshots:
            chunks.add_snapshot(os.fsencode(path))
    return chunks


def stored_size(snapshots: Iterable[Path]) -> int:
    """The bytes of these files and of the chunks that they need, which others may share."""
    paths = [path for path in snapshots if path.exists()]
    size = sum(path.stat().st_size for path in paths)
    with suppress(SnapshotError):  # The chunks of a damaged snapshot cannot be counted.
        size += chunks_of(paths).size
    return size


def copy_chunks(chunks: _core.ChunkSet, source: Path, destination: Path) -> None:
    """The caller holds both directories' locks. Raises SnapshotError."""
    with file_errors(), progress.task("copying chunks") as advance:
        _core.copy_chunks(chunks, os.fsencode(source), os.fsencode(destination), advance)


def sync_chunks(directory: Path) -> None:
    with file_errors():
        _core.sync_chunks(os.fsencode(directory))


def _snapshots_in(directory: Path) -> set[Path]:
    """The snapshots that the directory's records name, and any that a user keeps beside them."""
    snapshots = set(directory.glob("*.mneme"))
    for path in records_in(directory):
        record = read_record(path)
        try:
            named = {
                locate(directory, name)
                for instance in record["instances"].values()
                for name in (instance["Prologue"], instance.get("Epilogue"))
                if name
            }
        except (KeyError, TypeError, ValueError):
            raise RecordError(f"{path}: does not name its snapshots; it is damaged") from None
        # LLNL's Mneme has no chunks, and some of its layouts cannot be read.
        snapshots = snapshots | named if "SchemaVersion" in record else snapshots - named
    return snapshots


def collect(directory: Path, *, tolerated_waste: float = 0) -> None:
    """Frees the chunks that no snapshot needs, or warns why it cannot tell which those are.

    A pack is rewritten only if more than `tolerated_waste` of it would be freed. The caller holds
    neither of the directory's locks.
    """
    if not has_store(directory):
        return
    try:
        with recorders_kept_out(directory), locked(directory), file_errors():
            needed = chunks_of(sorted(_snapshots_in(directory)))
            with progress.task("freeing chunks") as advance:
                _core.collect_chunks(needed, os.fsencode(directory), tolerated_waste, advance)
    except (InputError, OSError) as error:
        warnings.warn(f"unused chunks stay in {directory}, because of {error}", stacklevel=2)
