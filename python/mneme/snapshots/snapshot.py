"""Snapshots: the memory and arguments of one launch, before it or after."""

import bisect
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mneme import _core
from mneme._support.dtypes import viewed_as
from mneme._support.extents import Extents
from mneme._support.files import file_errors
from mneme._support.text import decode
from mneme.snapshots.metadata import Metadata, metadata_from_native
from mneme.snapshots.pieces import Bytes, Pieces
from mneme.snapshots.table import BufferTable

StrPath: TypeAlias = str | os.PathLike[str]


class Buffer:
    """An allocation, a part of one with a rule of its own, or a global variable."""

    def __init__(self, native: _core.Blob | _core.Global) -> None:
        self._native = native
        self.address: int = native.address
        self.size: int = native.size
        #: A global's name. None for other buffers.
        self.name: str | None = None
        self.metadata = Metadata()
        #: How it was allocated, such as "device" or "pinned". None for a global, and in the
        #: layouts that hold their bytes inline.
        self.memory_kind: str | None = None
        if isinstance(native, _core.Global):
            self.name = decode(native.name)
        else:
            self.metadata = metadata_from_native(native.metadata)
            self.memory_kind = native.kind

    def array(self, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """A new flat array of the buffer's whole elements.

        `dtype` is one of Mneme's names or a numpy type. It defaults to the annotated type, else
        uint8. numpy has no bfloat16 and no fp8, so those come as float32, which loses nothing.
        Raises SnapshotError if stored bytes are damaged.
        """
        data = np.empty(self.size, np.uint8)
        with file_errors():
            self._native.read_into(0, data)
        return viewed_as(data, self.metadata.builtin if dtype is None else dtype)

    def __repr__(self) -> str:
        label = self.name or self.metadata.tag
        return f"<Buffer {f'{label!r} ' if label else ''}of {self.size} bytes at {self.address:#x}>"


class Snapshot:
    """Holds no bulk data: that is read when a buffer's array is asked for."""

    def __init__(self, path: Path, native: _core.Snapshot, base: "Snapshot | None" = None) -> None:
        self._native, self._base = native, base
        self.path = path
        #: The kind and version of the file's layout, such as ("Diff", 1).
        self.layout: tuple[str, int] = ("Diff" if native.is_diff else "Bytes", native.version)
        self.args: list[bytes] = native.args

    @cached_property
    def buffers(self) -> list[Buffer]:
        """In order of address."""
        return [Buffer(blob) for blob in self._native.blobs]

    @cached_property
    def globals(self) -> dict[str, Buffer]:
        return {decode(each.name): Buffer(each) for each in self._native.globals}

    def buffer(self, tag_or_address: str | int) -> Buffer:
        """The one buffer with this tag, or the buffer that holds this address. Raises KeyError."""
        if isinstance(tag_or_address, str):
            found = [each for each in self.buffers if each.metadata.tag == tag_or_address]
            if len(found) == 1:
                return found[0]
            raise KeyError(f"{self.path} has {len(found)} buffers tagged {tag_or_address!r}")
        above = bisect.bisect_right(self.buffers, tag_or_address, key=lambda each: each.address)
        if above:
            below = self.buffers[above - 1]
            if tag_or_address < below.address + max(below.size, 1):
                return below
        raise KeyError(f"{self.path} has no buffer at {tag_or_address:#x}")

    def __repr__(self) -> str:
        return f"<Snapshot {self.path}: {len(self.buffers)} buffers, {len(self.globals)} globals>"


def load_snapshot(path: StrPath, base: Snapshot | StrPath | None = None) -> Snapshot:
    """Opens a snapshot of any layout. A diff needs its prologue as `base`. Raises SnapshotError."""
    base = None if base is None else as_snapshot(base)
    with file_errors():
        native = _core.read_snapshot(os.fsencode(path), base._native if base else None)
    return Snapshot(Path(path), native, base)


def as_snapshot(snapshot_or_path: Snapshot | StrPath) -> Snapshot:
    if isinstance(snapshot_or_path, Snapshot):
        return snapshot_or_path
    return load_snapshot(snapshot_or_path)


def base_of(snapshot: Snapshot) -> Snapshot | None:
    """The prologue that it was opened with, unless that is the snapshot itself."""
    base = snapshot._base
    return base if base and base.path != snapshot.path else None


def write_flipped(
    epilogue: Snapshot, prologue: Snapshot, pieces: Pieces, flips: Bytes, path: Path
) -> None:
    """Writes the epilogue with the exclusive or of `flips` in these pieces of its table's rows.

    Raises SnapshotError.
    """
    rows = np.stack([pieces.owners, pieces.offsets, pieces.sizes], axis=1)
    with file_errors():
        epilogue._native.write_flipped(prologue._native, rows, flips, os.fsencode(path))


def write_trimmed(
    prologue: Snapshot, epilogue: Snapshot, kept: Extents, blank: Extents, paths: Sequence[Path]
) -> None:
    """Writes both to `paths`, as cpp/snapshot/Trimmed.hpp says. Raises SnapshotError."""
    with file_errors():
        prologue._native.write_trimmed(epilogue._native, kept, blank, *map(os.fsencode, paths))


def table_of(snapshot: Snapshot) -> BufferTable:
    return BufferTable(snapshot.path, snapshot._native)
