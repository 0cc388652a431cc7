"""What `mneme record` does in one directory of records when the program has ended.

It moves the journals into the kernels' JSON files, with the source lines and signatures, and
replaces the instances of earlier runs. Until then, and if that fails, every command finds the new
instances in the journals.
"""

import warnings
from dataclasses import dataclass, field
from pathlib import Path

from mneme.errors import InputError, RecordError
from mneme.recording.settings import Settings
from mneme.recording.sources import add_sources, copy_source, find_sources
from mneme.recording.superseding import Run, replace_earlier_instances, snapshot_names
from mneme.records.chunks import collect, discard_unused_code, sync_chunks
from mneme.records.claims import Claim, Role, locked
from mneme.records.directory import Json, has_record, journal_of, records_in, sync, write_record
from mneme.records.journal import read_with_entries, remove_entries
from mneme.records.retirement import discard, retired_lists

#: At the end of a run, a pack is rewritten only if that frees more than this share of it.
_TOLERATED_WASTE = 0.25


@dataclass
class Finished:
    """What all of a run's directories add up to."""

    #: The demangled name of each kernel that the run has recorded, by the name of its JSON.
    kernels: dict[str, str] = field(default_factory=dict)
    paths: list[Path] = field(default_factory=list)
    #: These count instances of other runs.
    replaced: int = 0
    kept: int = 0
    #: A replay for whose sake the replaced files stay.
    reader: Claim | None = None


def _records_of_run(directory: Path, run: Run) -> dict[Path, Json]:
    records = {}
    for path in records_in(directory) if directory.is_dir() else []:
        try:
            record, _ = read_with_entries(path, run.id)
        except RecordError as error:
            if journal_of(path).exists():
                warnings.warn(f"{error}; move it away to use the new records", stacklevel=2)
        else:
            if any(map(run.has, record["instances"].values())):
                records[path] = record
    return records


def _sync_replacements(directory: Path, records: dict[Path, Json], run: Run) -> None:
    """Nothing is given up before its replacement is on the disk. It changes `records`.

    That can take seconds, so it is done before the lock is taken.
    """
    new = [
        each for record in records.values() for each in replace_earlier_instances(record, run).new
    ]
    for name in snapshot_names(new):
        sync(directory / name)
    if new:
        sync_chunks(directory)


def _commit(path: Path, added: Json, settings: Settings, run: Run, finished: Finished) -> None:
    """The caller holds the lock."""
    if not has_record(path):  # Another command has moved or cleaned it.
        return
    record, entries = read_with_entries(path, run.id)
    add_sources(record, added)
    if settings.options.copy_source and "SourceFile" in added:
        record |= copy_source(Path(added["SourceFile"]), path.parent)
    done = replace_earlier_instances(record, run)
    write_record(path, record)
    remove_entries(path, entries)
    finished.replaced += len(done.old)
    finished.kept += done.kept
    reader = discard(path.parent, snapshot_names(done.old), Role.READING)
    finished.reader = finished.reader or reader


def finish_directory(
    directory: Path, settings: Settings, run: Run, finished: Finished, *, may_have_waste: bool
) -> None:
    """Adds to `finished`. `may_have_waste` says that the run may have left chunks unused."""
    records, patience = _records_of_run(directory, run), settings.options.capture_timeout
    finished.kernels |= {path.name: record["DemangledName"] for path, record in records.items()}
    finished.paths += records
    additions = find_sources(records, to_copy=settings.options.copy_source)
    replaced_before = finished.replaced
    try:
        if records:
            _sync_replacements(directory, records, run)
            with locked(directory, patience):
                for path in records:
                    _commit(path, additions[path], settings, run, finished)
    except (InputError, OSError) as error:
        warnings.warn(
            "the new records can be used, but replace no earlier ones and have no source lines: "
            f"{error}",
            stacklevel=2,
        )
        return
    if settings.hunt or settings.sequence is not None:
        discard_unused_code(directory, patience)
    # Collecting reads every snapshot and index, so a run that has orphaned no chunk skips it.
    if finished.replaced > replaced_before or may_have_waste or retired_lists(directory):
        tolerated = 0 if settings.hunt else _TOLERATED_WASTE
        collect(directory, tolerated_waste=tolerated, patience=patience)
