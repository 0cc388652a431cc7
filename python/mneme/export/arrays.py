"""A launch's arrays as one .npz file."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mneme._support import progress
from mneme._support.text import safe_name
from mneme.binary.elf import source_name
from mneme.records.model import Instance
from mneme.snapshots.snapshot import Buffer, Snapshot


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


def _arrays(instance: Instance) -> Iterator[tuple[str, NDArray[Any]]]:
    yield "grid", np.array(instance.grid)
    yield "block", np.array(instance.block)
    yield "shared_mem", np.array(instance.shared_mem)
    for at, argument in enumerate(instance.prologue.args):
        yield f"arg{at}", np.frombuffer(argument, np.uint8)
    for when, snapshot in (("before", instance.prologue), ("after", instance.epilogue)):
        named = list(_named(snapshot).items()) if snapshot else []
        for name, buffer in progress.each("exporting", named):
            yield f"{when}_{name}", buffer.array()


def write_arrays(instance: Instance, path: Path) -> None:
    """It holds one array in memory at a time. Raises SnapshotError."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in _arrays(instance):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
