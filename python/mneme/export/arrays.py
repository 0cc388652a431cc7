"""A launch's arrays as one .npz file."""

import re
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mneme._support import progress
from mneme._support.dtypes import elements_of
from mneme._support.text import safe_name
from mneme.arguments.arrays import Array
from mneme.arguments.memory import LaunchMemory, Reader
from mneme.binary.elf import source_name
from mneme.export.masking import Contents
from mneme.model.result import FailedOutputs
from mneme.records.directory import replacing
from mneme.records.model import Instance, memory_of
from mneme.rules.actual import Actual
from mneme.rules.deviation import differing_blocks
from mneme.rules.fit import check_fit
from mneme.rules.policy import ComparePolicy
from mneme.rules.resolution import typing_under
from mneme.snapshots.snapshot import Buffer, Snapshot
from mneme.snapshots.table import BufferTable


def _named(snapshot: Snapshot) -> dict[str, Buffer]:
    """Names each buffer by its tag or name. Where that is not unique, its address is added."""
    buffers = [*snapshot.buffers, *snapshot.globals.values()]
    labels = [
        safe_name(f"global_{source_name(each.name)}" if each.name else each.metadata.tag or "")
        for each in buffers
    ]
    return {
        label
        if label and labels.count(label) == 1
        else f"{label}@{each.address:#x}".lstrip("@"): each
        for label, each in zip(labels, buffers, strict=True)
    }


def _key(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.+\[\]-]", "_", name)[:200]


def _typed(memory: LaunchMemory, policy: ComparePolicy, read: Reader, array: Array) -> NDArray[Any]:
    data = read(array.row, array.start, array.size)
    return elements_of(data, typing_under(policy, memory, array).dtype)


def _whole(table: BufferTable, buffer: Buffer) -> NDArray[Any]:
    rows = np.flatnonzero((table.addresses == buffer.address) & (table.sizes == buffer.size))
    return elements_of(
        table.read(int(rows[-1 if buffer.name else 0]), 0, buffer.size), buffer.metadata.builtin
    )


def _contents(
    instance: Instance, policy: ComparePolicy, kept: Contents
) -> dict[str, Callable[[], NDArray[Any]]]:
    """How to get each array, by its key. Where two would have the same key, the first keeps it."""
    memory = memory_of(instance)
    check_fit(policy, [memory])
    shape = {"grid": instance.grid, "block": instance.block, "shared_mem": instance.shared_mem}
    found: dict[str, Callable[[], Any]] = {k: partial(np.array, v) for k, v in shape.items()}
    for at, value in enumerate(instance.prologue.args):
        found[f"arg{at}"] = partial(np.frombuffer, value, np.uint8)
    assert memory.before is not None
    before, after, _ = kept.tables(memory.before, memory.table)
    masked = LaunchMemory(memory.signature, before, after)
    moments = [("before", instance.prologue, before, masked.read_before)]
    moments += [("after", instance.epilogue, after, after.read)] if instance.epilogue else []
    for when, snapshot, table, _ in moments:
        named = _named(snapshot).items()
        found |= {f"{when}_{name}": partial(_whole, table, buffer) for name, buffer in named}
    for argument in instance.arguments:
        for each in (argument, *argument.fields):
            if each.dtype:
                dtype = elements_of(np.empty(0, np.uint8), each.dtype).dtype
                found.setdefault(_key(each.name), partial(np.array, each.value, dtype))
    for pointer in memory.arrays.targets:
        array = memory.arrays.at(pointer.row, pointer.start)
        for when, _, _, read in moments:
            key = f"{when}_{_key(pointer.places[0])}"
            found.setdefault(key, partial(_typed, memory, policy, read, array))
    return found


def _write(contents: Mapping[str, Callable[[], NDArray[Any]]], path: Path) -> None:
    """It holds one array in memory at a time."""
    with zipfile.ZipFile(path, "w") as archive:
        for key in progress.each("exporting", list(contents)):
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, contents[key](), allow_pickle=False)


def write_arrays(instance: Instance, policy: ComparePolicy, kept: Contents, path: Path) -> None:
    """The policy may give arrays their types. Raises InputError."""
    _write(_contents(instance, policy, kept), path)


def _differs(memory: LaunchMemory, found: Actual, array: Array) -> bool:
    return any((old != new).any() for _, old, new in differing_blocks(memory, found, array, 1))


def write_actual(outputs: FailedOutputs, path: Path) -> list[str]:
    """Saves the arrays that are written or that differ, and returns their keys.

    A counterexample also gets what the recorded kernel leaves there, every array that a pointer
    leads to as it was before the launch, and the numbers that were not as recorded. Raises
    InputError.
    """
    memory, actual, other = outputs.load(), outputs.actual, outputs.counterexample
    contents: dict[str, Callable[[], NDArray[Any]]] = {}

    def add(prefix: str, array: Array, found: Actual) -> None:
        key = prefix + _key(array.place or "")
        key = key if array.place and key not in contents else f"{prefix}{array.address:#x}"
        contents[key] = partial(
            _typed, memory, outputs.policy, partial(found.read, memory.table), array
        )

    for row in sorted({*memory.rows_maybe_written, *actual.tiles.owners.tolist()}):
        for array in memory.arrays.in_row(row):
            is_result = memory.written(array) or _differs(memory, actual, array)
            if other and not memory.written(array):  # A changed input is no result.
                where = memory.table, row, array.start, array.size
                is_result = is_result and (actual.read(*where) != other.before.read(*where)).any()
            if is_result and (not other or other.has_result):
                add("", array, actual)
            if is_result and other:
                add("expected_", array, other.expected)
    if other:
        rows = {*other.before.tiles.owners.tolist(), *(each.row for each in memory.arrays.targets)}
        for array in (each for row in sorted(rows) for each in memory.arrays.in_row(row)):
            if array.pointers or _differs(memory, other.before, array):
                add("before_", array, other.before)
        for name, number in other.numbers.items():
            contents.setdefault(_key(name), partial(np.array, number))
    with replacing(path) as scratch:
        _write(contents, scratch)
    return list(contents)
