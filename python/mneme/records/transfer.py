"""Removes, copies and moves whole records, with every file they need and none that others need.

A record's JSON arrives last and leaves first, so an interruption leaves at most unused files. The
same command, run again, uses or removes them.
"""

import filecmp
import itertools
import os
import shutil
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mneme._support import progress
from mneme._support.files import make_private_directory
from mneme.errors import RecordError
from mneme.records.chunks import chunks_of, collect, copy_chunks, has_collectables
from mneme.records.claims import Role, locked
from mneme.records.directory import (
    find_records,
    has_record,
    locate,
    records_in,
    remove_scratch_files,
    replacing,
    steps_in,
    with_ranks,
    write_record,
)
from mneme.records.journal import forget_removed, read_record
from mneme.records.model import Instance, Kernel, json_of, snapshot_paths
from mneme.records.retirement import discard
from mneme.snapshots.snapshot import StrPath

#: A JSON has this in front of its name while its files are being removed.
_LEAVING = ".mneme-leaving-"


def _is_inside(path: Path, directory: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(directory.resolve())


def _check_not_linked(path: Path, source: Path) -> None:
    """Refuses a link that leads out of `source`.

    The user may name a link, but a link inside a directory may come from someone else.
    """
    if source.is_dir() and not _is_inside(path, source):
        raise RecordError(
            f"{path}: a link leads outside its directory; remove the link, or name its target"
        )


def _select(sources: Iterable[Path]) -> dict[Path, Path]:
    """Each named record, and its place below the directory that named it."""
    places: dict[Path, Path] = {}
    for source in sources:
        records = find_records(source)
        if not records:
            raise RecordError(f"{source}: holds no records")
        for path in records:
            _check_not_linked(path, source)
            place = path.relative_to(source) if source.is_dir() else Path(path.name)
            places.setdefault(path.parent.resolve() / path.name, place)
    return places


@contextmanager
def _locking(changed: Iterable[Path], read: Iterable[Path] = ()) -> Iterator[None]:
    """Locks in one order, so that two commands cannot wait for each other. Raises BusyError."""
    directories = {*changed, *(directory for directory in read if os.access(directory, os.W_OK))}
    with ExitStack() as stack:
        for directory in sorted(directories):
            stack.enter_context(locked(directory))
        yield


def _needed_by_others(leaving: list[Kernel]) -> set[str]:
    """Raises RecordError at a record that cannot be read, since it may need any file."""
    paths = {kernel.path for kernel in leaving}
    return {
        os.path.realpath(file)
        for directory in {path.parent for path in paths}
        for path in records_in(directory)
        if path not in paths
        for file in [path, *Kernel(path).files]
    }


def _remove_empty(directory: Path, top: Path) -> None:
    with suppress(OSError):  # At the first that is not empty.
        while directory != top:
            directory.rmdir()
            directory = directory.parent


def _remove_files(kernel: Kernel, needed: set[str]) -> None:
    directory, code = kernel.path.parent, []
    for file in kernel.files:
        if not _is_inside(file.parent, directory):
            warnings.warn(f"{file} is outside the record directory, and stays", stacklevel=2)
        elif os.path.realpath(file) in needed or file.is_dir():
            continue
        elif file.parent == directory / "mneme-code":
            code.append(str(file.relative_to(directory)))
        else:
            file.unlink(missing_ok=True)
            _remove_empty(Path(os.path.realpath(file.parent)), directory)
    # A recorder may have found the code there, and be about to name it.
    discard(directory, code, Role.RECORDING)


def _remove(kernels: list[Kernel], needed: set[str]) -> None:
    leaving = [each.path.with_name(_LEAVING + uuid.uuid4().hex) for each in kernels]
    for kernel, json_path in zip(kernels, leaving, strict=True):
        with suppress(FileNotFoundError):  # It has only a journal.
            kernel.path.rename(json_path)
    for kernel, json_path in zip(kernels, leaving, strict=True):
        _remove_files(kernel, needed)
        forget_removed(kernel.path)
        json_path.unlink(missing_ok=True)


def _leftovers(directory: Path) -> list[Path]:
    return list(directory.glob(_LEAVING + "*"))


def _paths(given: StrPath | Iterable[StrPath]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def clean_records(records: StrPath | Iterable[StrPath]) -> int:
    """Removes the records, and returns how many kernels that was.

    It also finishes what an interrupted command has left in their directories. Raises InputError.
    """
    sources = _paths(records)
    unfinished = {
        source: [
            each.resolve()
            for each in with_ranks(source)
            if has_collectables(each) or _leftovers(each)
        ]
        for source in sources
        if source.is_dir()
    }
    for source in unfinished:
        for directory in with_ranks(source):
            _check_not_linked(directory, source)
    paths = _select(each for each in sources if not unfinished.get(each) or find_records(each))
    directories = {path.parent for path in paths}.union(*unfinished.values())
    with _locking(directories):
        left = [path for directory in directories for path in _leftovers(directory)]
        kernels = [Kernel(path) for path in (*paths, *left)]
        _remove(kernels, _needed_by_others(kernels))
        for directory in directories:
            remove_scratch_files(directory)
            for journal in directory.glob("[0-9]*.journal"):
                if not has_record(path := journal.with_suffix(".json")):
                    forget_removed(path)
    for directory in sorted(directories):
        collect(directory)
    return len(paths)


def _same_launch(one: Instance, other: Instance) -> bool:
    pairs = ((one.prologue_path, other.prologue_path), (one.epilogue_path, other.epilogue_path))
    return all(filecmp.cmp(a, b, shallow=False) if a and b else a == b for a, b in pairs)


def check_own_files(kernel: Kernel, source: Path) -> None:
    """A record from someone else must not make a copy of it hold the user's other files."""
    _check_not_linked(kernel.path, source)
    for file in kernel.files:
        if not _is_inside(file, kernel.path.parent):
            raise RecordError(
                f"{kernel.path}: names {file}, which is outside its directory; put that file "
                "beside the JSON first"
            )
        if not file.is_file():
            raise RecordError(f"{kernel.path}: its file {file} is missing")


def _check_transfer(kernel: Kernel, target: Path, others_there: list[Kernel]) -> None:
    if target.parent == kernel.path.parent:
        raise RecordError(f"{kernel.path}: is already in {target.parent}")
    check_own_files(kernel, kernel.path)
    ours = {instance.id: instance for instance in kernel.instances}
    for other in others_there:
        if other.name != kernel.name or any(
            theirs.id in ours and not _same_launch(ours[theirs.id], theirs)
            for theirs in other.instances
        ):
            raise RecordError(
                f"{kernel.path} and {other.path} hold different recordings under the same id; "
                "choose another destination, or clean one of them"
            )


def _copy_file(source: Path, place: Path, destination: Path) -> str:
    """Returns the copy's name, which gets a suffix where other contents have taken it."""
    for suffix in itertools.count(1):
        target = destination / place
        if not os.path.lexists(target):
            with replacing(target) as scratch:
                shutil.copyfile(source, scratch)
            break
        if filecmp.cmp(source, target, shallow=False):
            break
        place = place.with_name(f"{source.stem}.{suffix}{source.suffix}")
    return str(place)


def _copy_chunks(kernels: list[Kernel], targets: dict[Path, Path]) -> None:
    """A snapshot's chunks lie in the store beside it, at both ends."""
    routes: dict[tuple[Path, Path], list[Path]] = {}
    for kernel in kernels:
        for instance in kernel.instances if kernel.vendor else []:  # LLNL's Mneme has no chunks.
            for file in map(Path.resolve, snapshot_paths(instance)):
                arrival = targets[kernel.path].parent / file.relative_to(kernel.path.parent)
                routes.setdefault((file.parent, arrival.parent), []).append(file)
    for (source, destination), snapshots in routes.items():
        copy_chunks(chunks_of(snapshots), source, destination)


def _copy_record(kernel: Kernel, target: Path) -> None:
    def bring(name: str) -> str:
        file = locate(kernel.path.parent, name).resolve()
        return _copy_file(file, file.relative_to(kernel.path.parent), target.parent)

    record = json_of(kernel)
    for each in (record, *steps_in(record)):
        if each.get("Modules"):
            each["Modules"] = [bring(name) for name in each["Modules"]]
    named = [(record, "PTX"), (record, "SourceCopy")] if kernel.source else [(record, "PTX")]
    named += itertools.product(record["instances"].values(), ("Prologue", "Epilogue"))
    for holder, key in named:
        if holder.get(key):
            holder[key] = bring(holder[key])
    if has_record(target):
        existing = read_record(target)
        merged = record | existing | {"instances": record["instances"] | existing["instances"]}
        if record.get("ChangedArguments") and existing.get("ChangedArguments") is not None:
            merged["ChangedArguments"] = sorted(
                {*record["ChangedArguments"], *existing["ChangedArguments"]}
            )
        if record.get("ChangedShape"):
            merged["ChangedShape"] = True
        record = merged
    write_record(target, record)


def _transfer(sources: Iterable[Path], destination: Path, *, move: bool) -> int:
    """Copies or moves the records, and returns how many kernels that was.

    Launches join those that the destination has of the same kernel. Everything is checked before
    anything is changed.
    """
    places = _select(sources)
    if destination.exists() and not destination.is_dir():
        raise RecordError(f"{destination}: the destination must be a directory")
    targets = {}
    for path, place in places.items():
        make_private_directory((destination / place).parent)
        targets[path] = (destination / place).parent.resolve() / place.name
    origins = [path.parent for path in places]
    changed = [target.parent for target in targets.values()] + (origins if move else [])

    with _locking(changed, origins):
        kernels = [Kernel(path) for path in places]
        arriving = {target: [Kernel(target)] for target in targets.values() if has_record(target)}
        for kernel in kernels:
            others_there = arriving.setdefault(targets[kernel.path], [])
            _check_transfer(kernel, targets[kernel.path], others_there)
            others_there.append(kernel)
        if move and (both := set(origins) & {target.parent for target in targets.values()}):
            raise RecordError(f"{both.pop()}: records cannot move both into it and out of it")
        needed = _needed_by_others(kernels) if move else set()
        _copy_chunks(kernels, targets)
        for kernel in progress.each("copying records", kernels):
            _copy_record(kernel, targets[kernel.path])
        if move:
            _remove(kernels, needed)
    for directory in sorted(set(origins)) if move else []:
        collect(directory)
    return len(kernels)


def copy_records(records: StrPath | Iterable[StrPath], destination: StrPath) -> int:
    """Does what `mneme copy` does, and returns how many kernels that was. Raises InputError."""
    return _transfer(_paths(records), Path(destination), move=False)


def move_records(records: StrPath | Iterable[StrPath], destination: StrPath) -> int:
    """Does what `mneme move` does, and returns how many kernels that was. Raises InputError."""
    return _transfer(_paths(records), Path(destination), move=True)
