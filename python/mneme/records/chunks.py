"""A record directory's chunk store: measuring, copying and freeing what snapshots need of it."""

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mneme import _core
from mneme._support import progress
from mneme._support.files import file_errors
from mneme.errors import InputError, RecordError, SnapshotError
from mneme.records.claims import PATIENCE, Role, claiming, locked, wait_for
from mneme.records.directory import locate, records_in, steps_in
from mneme.records.journal import read_record
from mneme.records.retirement import discard, remove_retired, retired_lists

_STORE = "mneme-chunks"


def has_collectables(directory: Path) -> bool:
    return (directory / _STORE).is_dir() or bool(retired_lists(directory))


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


def _files_of_records(directory: Path) -> tuple[set[Path], set[Path], set[Path]]:
    """The snapshots of our records, those of LLNL's Mneme, and the code. Raises RecordError."""
    ours: set[Path] = set()
    foreign: set[Path] = set()
    code: set[Path] = set()
    for path in records_in(directory):
        record = read_record(path)
        try:
            (ours if "SchemaVersion" in record else foreign).update(
                locate(directory, name)
                for instance in record["instances"].values()
                for name in (instance["Prologue"], instance.get("Epilogue"))
                if name
            )
            names = [*(record.get("Modules") or []), record.get("PTX")]
            names += [name for step in steps_in(record) for name in step["Modules"]]
            code.update(locate(directory, name) for name in names if name)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise RecordError(f"{path}: does not name its files; it is damaged") from None
    return ours, foreign, code


def discard_unused_code(directory: Path, patience: float) -> None:
    """A hunt saves the code of every kernel that it examines. The caller does not hold the lock."""
    with suppress(InputError, OSError), locked(directory, patience):  # It only wastes space.
        unused = set(directory.glob("mneme-code/[0-9]*")) - _files_of_records(directory)[2]
        discard(directory, [f"mneme-code/{path.name}" for path in unused], Role.RECORDING)


def _needed_chunks(directory: Path) -> _core.ChunkSet:
    """Those of the records' snapshots, and of any others that lie beside them."""
    ours, foreign, _ = _files_of_records(directory)
    # An empty file holds a name for a recorder. LLNL's Mneme has no chunks, and some of its layouts
    # cannot be read.
    beside = {path for path in directory.glob("*.mneme") if path.stat().st_size}
    return chunks_of(sorted(beside - foreign | ours))


def _free_chunks(directory: Path, tolerated_waste: float, patience: float) -> None:
    """A recorder that sees our claim uses only packs that it makes later, so it never waits."""
    store = directory / _STORE
    packs = {path.stem for path in store.iterdir()}
    for stale in store.glob(f".mneme-{Role.COLLECTING}.*"):  # We hold the lock.
        stale.unlink()
    with claiming(store, Role.COLLECTING), file_errors():
        wait_for(store, Role.WRITING, patience)
        needed = _needed_chunks(directory)
        with progress.task("freeing chunks") as advance:
            _core.collect_chunks(needed, os.fsencode(directory), packs, tolerated_waste, advance)
    with suppress(OSError):  # Unless it is empty.
        store.rmdir()


def collect(directory: Path, *, tolerated_waste: float = 0, patience: float = PATIENCE) -> None:
    """Frees the retired files and the chunks that nothing needs, or warns why it cannot.

    A pack is rewritten only if more than `tolerated_waste` of it would be freed. The caller does
    not hold the directory's lock.
    """
    if not has_collectables(directory):
        return
    try:
        with locked(directory, patience):
            if retired_lists(directory):
                remove_retired(directory, set().union(*_files_of_records(directory)))
            if (directory / _STORE).is_symlink():
                raise RecordError(
                    f"{directory / _STORE}: is a link, so other directories may need its chunks"
                )
            if (directory / _STORE).is_dir():
                _free_chunks(directory, tolerated_waste, patience)
    except (InputError, OSError) as error:
        warnings.warn(f"unused chunks stay in {directory}: {error}", stacklevel=2)
