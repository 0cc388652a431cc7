"""Lets a run's whole instances replace those that earlier runs recorded under the same id.

Nothing is deleted before its replacement is on the disk. That can take seconds, so it waits until
the program has ended.
"""

from collections.abc import Iterable
from pathlib import Path

from mneme.records.chunks import sync_chunks
from mneme.records.directory import Json, locked, read_record, sync, write_record


def _replacements(record: Json, run_id: str) -> list[str]:
    return [
        key
        for key, instance in record["instances"].items()
        if instance.get("RunId") == run_id and "Replaces" in instance and instance["Epilogue"]
    ]


def _snapshot_names(instances: Iterable[Json]) -> list[str]:
    """The names may come from someone else's JSON, so only snapshots in this directory count."""
    names = (instance.get(role) for instance in instances for role in ("Prologue", "Epilogue"))
    return [
        name
        for name in names
        if isinstance(name, str) and name.startswith("DeviceState.") and "/" not in name
    ]


def _replace_in(path: Path, run_id: str) -> None:
    record = read_record(path)
    instances = record["instances"]
    replaced = []
    for key in _replacements(record, run_id):
        instance = instances.pop(key)
        wanted = instance.pop("Replaces")
        for name in _snapshot_names([instance]):
            sync(path.parent / name)
        # An earlier run may have left a replacement that it never finished.
        rivals = [each for each in instances if instances[each].get("Replaces", each) == wanted]
        replaced += [instances.pop(each) for each in rivals]
        instances[wanted] = instance
    write_record(path, record)
    for name in _snapshot_names(replaced):
        (path.parent / name).unlink(missing_ok=True)


def replace_earlier_instances(records: dict[Path, Json], run_id: str) -> bool:
    """Returns whether there were any."""
    paths = [path for path, record in records.items() if _replacements(record, run_id)]
    for directory in {path.parent for path in paths}:
        sync_chunks(directory)
    for path in paths:
        with locked(path.parent):
            if path.exists():  # Else another command has moved or cleaned it.
                _replace_in(path, run_id)
    return bool(paths)
