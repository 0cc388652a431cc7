"""Gives an instance other snapshots, so that an interruption at any point loses nothing.

The old and the new files are both retired before the new ones are written. Whichever the kernel's
JSON does not name are then removed by the next collection, even after a kill. The caller has a
claim to read the directory all the while, which keeps collections from removing either.
"""

import uuid
from pathlib import Path

from mneme.errors import RecordError
from mneme.records.claims import Role, locked
from mneme.records.directory import Json, locate, sync, write_record
from mneme.records.journal import read_with_entries, remove_entries
from mneme.records.model import Instance, snapshot_paths
from mneme.records.retirement import retire


def new_snapshots(instance: Instance) -> list[Path]:
    """Returns the paths for a prologue and an epilogue. Raises InputError and OSError."""
    directory, old = instance.kernel.path.parent, snapshot_paths(instance)
    if any(path.parent != directory or path.is_symlink() for path in old):
        raise RecordError("its snapshots do not lie beside its JSON")
    mark = uuid.uuid4().hex[:8]
    new = [
        directory / f"DeviceState.{role}.{instance.kernel.path.stem}.{mark}.mneme"
        for role in ("prologue", "epilogue")
    ]
    with locked(directory):
        retire(directory, [path.name for path in old + new], Role.READING)
    return new


def adopt_snapshots(instance: Instance, paths: list[Path], fields: Json) -> None:
    """`paths` are from `new_snapshots`, and `fields` are set too. Raises InputError and OSError."""
    path = instance.kernel.path
    for each in paths:
        sync(each)
    with locked(path.parent):
        record, entries = read_with_entries(path)
        stored = record["instances"].get(instance.id)
        if not stored or locate(path.parent, stored["Prologue"]) != instance.prologue_path:
            raise RecordError("another command has replaced it meanwhile")
        if entries:  # One with the old prologue's name would otherwise bring that instance back.
            write_record(path, record)
            remove_entries(path, entries)
        stored.update(fields, Prologue=paths[0].name, Epilogue=paths[1].name)
        write_record(path, record)
