"""Chooses instances by their kernel's name, by their id, or by one of their snapshots."""

import itertools
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mneme import _core
from mneme._support.text import shorten
from mneme.binary.elf import function_name
from mneme.binary.names import check_pattern, short_name
from mneme.errors import InputError, RecordError, SnapshotError
from mneme.records.directory import find_records
from mneme.records.model import (
    Instance,
    Kernel,
    in_listing_order,
    is_ordinary,
    launch_of,
    open_records,
    run_of,
    snapshot_paths,
)
from mneme.snapshots.snapshot import Snapshot, load_snapshot


@dataclass(frozen=True)
class Selection:
    instances: list[Instance]
    #: Why each of the directory's other JSON files cannot be opened.
    unreadable: dict[Path, RecordError]


def matching(kernels: list[Kernel], pattern: str | None) -> list[Kernel]:
    """The kernels whose demangled or mangled name matches. Raises InputError if none does."""
    if pattern is None:
        return kernels
    try:
        regex = _core.NamePattern(check_pattern(pattern))
    except ValueError as error:
        raise InputError(f"-k/--kernel {error}") from None
    found = [k for k in kernels if regex.matches(k.demangled_name) or regex.matches(k.name)]
    if kernels and not found:
        raise InputError(f"no kernel matches {pattern!r}; see `mneme list`")
    return found


def _generation(kernel: Kernel) -> float | None:
    """When its latest run started. None if no run has left an instance that could judge an edit."""
    return max((run_of(each)[0] for each in kernel.instances if is_ordinary(each)), default=None)


def _is_same_kernel(old: Kernel, new: Kernel) -> bool:
    """For namesakes. Overloads share their module, and static kernels have different files."""
    files = {Path(each.source.file).name for each in (old, new) if each.source}
    if len(files) > 1 or old.modules == new.modules:
        return False
    with suppress(RecordError):
        one, other = (launch_of(each.instances[0]).details for each in (old, new))
        return (one.vendor, one.architecture) == (other.vendor, other.architecture)
    return False


def newest_kernels(kernels: Iterable[Kernel]) -> list[Kernel]:
    """Leaves out each kernel that a later run has recorded again, with other code.

    A warning names each. Nothing is deleted.
    """
    given, namesakes = list(kernels), dict[tuple[Path, str], list[Kernel]]()
    for each in given:
        namesakes.setdefault((each.path.parent, function_name(each.name)), []).append(each)
    superseded = set()
    for group in namesakes.values():
        for old, new in itertools.permutations(group, 2):
            if old in superseded or not old.instances or not (started := _generation(new)):
                continue
            is_older = max(run_of(each)[0] for each in old.instances) < started
            if is_older and _is_same_kernel(old, new):
                superseded.add(old)
                warnings.warn(
                    f"{old.path} is left out, since {short_name(old.demangled_name, 60)} was "
                    f"recorded again with other code, as {new.path.name}",
                    stacklevel=2,
                )
    return [each for each in given if each not in superseded]


def _choose(
    path: Path,
    kernels: list[Kernel],
    pattern: str | None,
    record_id: str | None,
    *,
    several: bool,
    only_newest: bool = False,
) -> list[Instance]:
    if not any(kernel.instances for kernel in kernels):
        raise InputError(f"{path}: holds no records; make some with `mneme record`")
    kernels = matching(kernels, pattern)
    kernels = newest_kernels(kernels) if only_newest else kernels
    instances = [each for kernel in kernels for each in kernel.instances]
    chosen = [instance for instance in instances if record_id in (None, instance.id)]
    if not chosen or (len(chosen) > 1 and not several):
        problem = "has several instances" if chosen else f"has no instance {record_id}"
        options = "-k and -rid" if len({each.kernel for each in instances}) > 1 else "-rid"
        ids = shorten(", ".join(instance.id for instance in instances), 400)
        raise InputError(f"{path}: {problem}; choose one with {options}: {ids}")
    return chosen


def select_one(path: Path, pattern: str | None, record_id: str | None) -> Instance:
    """Raises InputError unless exactly one instance matches."""
    return _choose(path, open_records(path), pattern, record_id, several=False)[0]


def select_of_one_kernel(path: Path, pattern: str | None, record_id: str | None) -> list[Instance]:
    """Of its newest code. Raises InputError unless all that match have one name."""
    chosen = _choose(path, open_records(path), pattern, record_id, several=True, only_newest=True)
    if len({each.kernel.name for each in chosen}) > 1:
        names = dict.fromkeys(short_name(each.kernel.demangled_name, 60) for each in chosen)
        listed = shorten(", ".join(names), 400)
        raise InputError(f"{path}: has several kernels; choose one with -k or -rid: {listed}")
    return chosen


def select_all(
    path: Path, pattern: str | None, record_id: str | None, *, only_newest: bool = False
) -> Selection:
    """A damaged JSON does not hide the others. Raises InputError if no instance matches."""
    kernels, unreadable = [], {}
    for record in find_records(path):
        try:
            kernels.append(Kernel(record))
        except RecordError as error:
            unreadable[record] = error
    try:
        chosen = _choose(
            path,
            in_listing_order(kernels),
            pattern,
            record_id,
            several=True,
            only_newest=only_newest,
        )
    except InputError:
        if not unreadable:
            raise
        # What was asked for may be in the damaged file, so that is the likelier cause.
        raise next(iter(unreadable.values())) from None
    return Selection(chosen, unreadable)


def instance_beside(snapshot: Path) -> Instance | None:
    """The instance that a snapshot belongs to, if its kernel's JSON is in the same directory."""
    # The recorder puts the number that names the JSON into the snapshot's name.
    likely = [snapshot.with_name(f"{part}.json") for part in snapshot.name.split(".")[2:3]]
    paths = [path for path in likely if path.is_file()]
    with suppress(InputError, OSError):
        for path in paths or find_records(snapshot.parent):
            with suppress(InputError):
                for instance in Kernel(path).instances:
                    if snapshot in snapshot_paths(instance):
                        return instance
    return None


def load_recorded_snapshot(path: Path, base: Path | None = None) -> Snapshot:
    """A diff's base defaults to the prologue in the record beside it. Raises InputError."""
    try:
        return load_snapshot(path, base)
    except SnapshotError:
        instance = instance_beside(path) if path.is_file() and not base else None
        if instance and instance.epilogue_path == path:
            return load_snapshot(path, instance.prologue)
        raise
