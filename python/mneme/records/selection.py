"""Chooses instances by their kernel's name and by their id."""

from dataclasses import dataclass
from pathlib import Path

from mneme import _core
from mneme._support.text import shorten
from mneme.binary.name_pattern import check_pattern
from mneme.binary.names import short_name
from mneme.errors import InputError, RecordError
from mneme.records.directory import find_records
from mneme.records.model import Instance, Kernel, in_listing_order, open_records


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


def _choose(
    path: Path, kernels: list[Kernel], pattern: str | None, record_id: str | None, *, several: bool
) -> list[Instance]:
    if not any(kernel.instances for kernel in kernels):
        raise InputError(f"{path}: holds no records; make some with `mneme record`")
    instances = [each for kernel in matching(kernels, pattern) for each in kernel.instances]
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
    """Raises InputError unless all that match have one name."""
    chosen = _choose(path, open_records(path), pattern, record_id, several=True)
    if len({each.kernel.name for each in chosen}) > 1:
        names = dict.fromkeys(short_name(each.kernel.demangled_name, 60) for each in chosen)
        listed = shorten(", ".join(names), 400)
        raise InputError(f"{path}: has several kernels; choose one with -k or -rid: {listed}")
    return chosen


def select_all(path: Path, pattern: str | None, record_id: str | None) -> Selection:
    """A damaged JSON does not hide the others. Raises InputError if no instance matches."""
    kernels, unreadable = [], {}
    for record in find_records(path):
        try:
            kernels.append(Kernel(record))
        except RecordError as error:
            unreadable[record] = error
    try:
        chosen = _choose(path, in_listing_order(kernels), pattern, record_id, several=True)
    except InputError:
        if not unreadable:
            raise
        # What was asked for may be in the damaged file, so that is the likelier cause.
        raise next(iter(unreadable.values())) from None
    return Selection(chosen, unreadable)
