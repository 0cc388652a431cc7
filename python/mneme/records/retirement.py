"""Files that no record names any more, but that another process may still be counting on.

They are listed in the directory, and removed by a later command. The caller of each function holds
the directory's lock.
"""

import json
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mneme.errors import RecordError
from mneme.records.claims import Claim, Role, claims_in
from mneme.records.directory import is_of_rank, read_json, replacing
from mneme.records.schema import Text, validated

_PREFIX = ".mneme-retired"


def _user_of(directory: Path, role: Role) -> Claim | None:
    """A claim on a record directory covers its ranks."""
    directory = directory.resolve()
    places = [directory, directory.parent] if is_of_rank(directory) else [directory]
    return next((claim for each in places for claim in claims_in(each, role)), None)


def is_recorders_file(name: str) -> bool:
    """The name may come from someone else, so only snapshots and code in this directory count."""
    return "/" not in name.removeprefix("mneme-code/") and name.startswith(
        ("DeviceState.", "mneme-code/")
    )


def _remove(directory: Path, names: Iterable[str]) -> None:
    for path in (directory / name for name in names if is_recorders_file(name)):
        if (path.parent == directory or not path.parent.is_symlink()) and not path.is_dir():
            path.unlink(missing_ok=True)
    with suppress(OSError):  # Unless it is empty.
        (directory / "mneme-code").rmdir()


def retire(directory: Path, names: list[str], role: Role) -> None:
    """Has a later command remove those of the files that no record names by then.

    It waits for that until no process has the role here.
    """
    with replacing(directory / f"{_PREFIX}.{uuid.uuid4().hex}.{role}") as scratch:
        scratch.write_text(json.dumps(names))


def discard(directory: Path, names: list[str], role: Role) -> Claim | None:
    """Removes the files, unless a process has that role here. Then it returns that one's claim."""
    if not names or not (user := _user_of(directory, role)):
        _remove(directory, names)
        return None
    retire(directory, names, role)
    return user


def retired_lists(directory: Path) -> list[Path]:
    return list(directory.glob(f"{_PREFIX}.*"))


def remove_retired(directory: Path, named: set[Path]) -> None:
    """`named` are the files that records name now, which a later recording may have taken up."""
    for path in retired_lists(directory):
        role = Role.READING if path.suffix == f".{Role.READING}" else Role.RECORDING
        if not _user_of(directory, role):
            names = []
            with suppress(RecordError):
                names = validated(read_json(path), list[Text], "")
            # The list goes first, since the name of a removed file may be given to another.
            path.unlink()
            _remove(directory, [name for name in names if directory / name not in named])
