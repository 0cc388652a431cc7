"""A kernel's record as a whole: its JSON, and the entries that recorders have left in its journal.

Applying an entry twice changes nothing. So a command may write the whole record as the JSON, and
remove the entries afterwards or not at all. docs/dev/formats.md describes the entries.
"""

import os
import time
import warnings
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field

from mneme._support.text import encode
from mneme.errors import RecordError
from mneme.records.claims import is_running
from mneme.records.directory import (
    ENTRY_NAME,
    Json,
    has_record,
    journal_entries,
    journal_of,
    read_json,
    read_stored_record,
)
from mneme.records.schema import Count, Fields, Text, validated

#: A launch that began on another node counts as still running for this many seconds.
_LONGEST_LAUNCH = 60


class _Identity(Fields, frozen=True):
    prologue: Text
    run_id: Text = ""
    launch_number: Count = 0


class _InstanceEntry(Fields, frozen=True):
    kernel: dict[Text, Any]
    configuration: int
    instance: dict[Text, Any]


class _CountsEntry(Fields, frozen=True):
    run_id: Text
    launches: Count
    occurrences: dict[Text, Count]
    changed_arguments: list[Count]
    changed_shape: bool


class _Totals(Fields, frozen=True):
    total_launches: Annotated[int, Meta(ge=0)] = 0
    changed_arguments: list[Count] = field(default_factory=list)
    counted: list[Text] = field(default_factory=list)


def _hash(*numbers: int) -> int:
    """As cpp/binary/Hash.hpp."""
    state = 0xCBF29CE484222325
    for byte in b"".join((number % 2**64).to_bytes(8, "little") for number in numbers):
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return state


def id_of(key: str, instance: Json) -> str:
    """The key that the instance would have if its run were the only one."""
    return str(instance.get("Replaces", instance.get("StandsBeside", key)))


class _Record:
    def __init__(self, path: Path, stored: Json) -> None:
        self.json, self._path, self._instances = stored, path, stored["instances"]
        #: The key of each instance, by its run and its prologue.
        self._keys: dict[tuple[str, str], str] = {}
        #: The ids that each run has used.
        self._taken: set[tuple[str, str]] = set()
        for key, instance in self._instances.items():
            self._note(key, validated(instance, _Identity, f"{path}: instance {key}"))

    def _note(self, key: str, identity: _Identity) -> None:
        self._keys[identity.run_id, identity.prologue] = key
        self._taken.add((identity.run_id, id_of(key, self._instances[key])))

    def _enter_run(self, run_id: str) -> None:
        if self.json.get("RunId") != run_id:
            self.json.update(RunId=run_id, TotalLaunches=0, Counted=[])

    def add_instance(self, entry: _InstanceEntry, identity: _Identity) -> None:
        run_id, instance = identity.run_id, entry.instance
        if key := self._keys.get((run_id, identity.prologue)):
            if not (known := self._instances[key]).get("Epilogue"):
                known.pop("Incomplete", None)
                known.update(instance)
            return
        self._enter_run(run_id)
        # Processes are told apart by their order of arrival, which unlike a pid is stable.
        wanted, arrival = entry.configuration, 0
        while (run_id, str(wanted)) in self._taken:
            wanted, arrival = (
                _hash(entry.configuration, identity.launch_number, arrival),
                arrival + 1,
            )
        free = wanted
        while str(free) in self._instances:
            instance["Replaces"], free = str(wanted), _hash(free, zlib.crc32(encode(run_id)))
        self._instances[str(free)] = instance
        self._note(str(free), identity)
        if "PTX" in entry.kernel:
            self.json["PTX"] = entry.kernel["PTX"]

    def add_counts(self, name: str, entry: _CountsEntry) -> None:
        self._enter_run(entry.run_id)
        totals = validated(self.json, _Totals, f"{self._path}:")
        if name in totals.counted:
            return
        # Instances of earlier runs may stay, so what changed in those runs is kept too.
        self.json.update(
            Counted=[*totals.counted, name],
            TotalLaunches=totals.total_launches + entry.launches,
            ChangedArguments=sorted({*totals.changed_arguments, *entry.changed_arguments}),
            ChangedShape=bool(self.json.get("ChangedShape")) or entry.changed_shape,
        )
        for prologue, count in entry.occurrences.items():
            if key := self._keys.get((entry.run_id, prologue)):
                self._instances[key]["Occurrences"] = count


def _read_entry(path: Path) -> _CountsEntry | tuple[_InstanceEntry, _Identity]:
    """Raises RecordError."""
    if path.suffix == ".counts":
        return validated(read_json(path), _CountsEntry, f"{path}:")
    entry = validated(read_json(path), _InstanceEntry, f"{path}:")
    return entry, validated(entry.instance, _Identity, f"{path}:")


def _is_under_way(path: Path, *, has_run_ended: bool) -> bool:
    """Whether the entry is that of a kernel which is still running."""
    found = ENTRY_NAME.match(path.name)
    if not found or found[3] != "begun":
        return False
    if (running := is_running(found[2])) is not None:
        return running
    return not has_run_ended and time.time() - int(found[1]) / 1e9 < _LONGEST_LAUNCH


def _was_removed(path: Path, identity: _Identity) -> bool:
    return not os.path.lexists(path.parent / identity.prologue)


def read_with_entries(path: Path, ended_run: str | None = None) -> tuple[Json, list[Path]]:
    """Returns the record, and the entries that it makes needless. Raises RecordError.

    A launch that is still running is left out, since its lack of an epilogue means nothing yet.
    `ended_run` is the id of a run whose program is known to have ended.
    """
    # The entries come first. One that vanishes meanwhile is then in the JSON.
    entries = {}
    for each in journal_entries(path):
        try:
            entries[each] = _read_entry(each)
        except RecordError as error:
            if os.path.lexists(each):
                warnings.warn(f"{error}; it is left out", stacklevel=2)
    kernel = next((each[0].kernel for each in entries.values() if isinstance(each, tuple)), None)
    is_new = kernel is not None and not os.path.lexists(path)
    stored = {**kernel, "instances": {}} if kernel and is_new else read_stored_record(path)
    if not entries:
        return stored, []
    record, applied = _Record(path, stored), []
    for each, entry in entries.items():
        if isinstance(entry, _CountsEntry):
            record.add_counts(each.stem, entry)
        elif _is_under_way(each, has_run_ended=entry[1].run_id == ended_run):
            continue
        elif not _was_removed(path, entry[1]):
            record.add_instance(*entry)
        applied.append(each)
    return record.json, applied


def read_record(path: Path) -> Json:
    """Raises RecordError."""
    return read_with_entries(path)[0]


def remove_entries(path: Path, entries: Iterable[Path]) -> None:
    for each in entries:
        each.unlink(missing_ok=True)
    with suppress(OSError):  # Unless it is empty.
        journal_of(path).rmdir()


def forget_removed(path: Path) -> None:
    """Removes the entries of a kernel whose files are gone, but not those that have come since."""

    def is_needless(each: Path) -> bool:
        with suppress(RecordError):
            entry = _read_entry(each)
            return isinstance(entry, tuple) and _was_removed(path, entry[1])
        return True

    remove_entries(path, filter(is_needless, journal_entries(path)))
    if not has_record(path):
        remove_entries(path, [each for each in journal_entries(path) if each.suffix == ".counts"])
