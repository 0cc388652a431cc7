"""Writes an export so that its destination is either whole or absent."""

import os
import warnings
from pathlib import Path
from typing import Unpack

from mneme._support.files import PRIVATE_DIRECTORY, PRIVATE_FILE, scratch_directory, writing
from mneme._support.text import encode
from mneme.building.recorded_code import ir_text
from mneme.errors import InputError, RecordError
from mneme.export.arrays import write_arrays
from mneme.export.folder import write_folder
from mneme.export.masking import Contents, needed_contents
from mneme.judge.requests import check_keywords, checked_record, request_of
from mneme.model.request import Rules
from mneme.records.model import Instance, memory_of
from mneme.records.transfer import check_own_files
from mneme.rules.policy import ComparePolicy
from mneme.snapshots.snapshot import StrPath


def names_ir(destination: Path) -> bool:
    return destination.suffix.lower() == ".ll"


def _write_memory(
    instance: Instance, policy: ComparePolicy, path: Path, *, as_arrays: bool, is_whole: bool
) -> Contents:
    try:
        record = checked_record(instance, policy)
    except RecordError as error:
        if not as_arrays:
            raise
        contents = Contents(why_whole=str(error))  # The arrays need no code.
    else:
        contents = Contents() if is_whole else needed_contents(instance, record)
    if as_arrays:
        write_arrays(instance, policy, contents, path)
    else:
        write_folder(instance.kernel, record, contents, path)
    path.chmod(PRIVATE_FILE if as_arrays else PRIVATE_DIRECTORY)
    return contents


def export(
    instance: Instance,
    found_in: Path,
    destination: Path,
    policy: ComparePolicy,
    llvm: str | None = None,
    *,
    is_whole: bool = False,
) -> tuple[Path, Contents | None]:
    """`found_in` is the JSON or directory that the user named.

    Returns the resolved destination, and the memory that it holds, if any. If the export
    `is_whole`, that is all of the record's.

    Raises InputError and MachineError.
    """
    check_own_files(instance.kernel, found_in)
    as_arrays, as_ir = destination.suffix.lower() == ".npz", names_ir(destination)
    if instance.steps and not as_arrays:
        raise InputError(
            f"{instance.kernel.demangled_name} is a sequence, and a folder or IR holds one kernel; "
            "export its arrays to a .npz file, or record the kernel alone"
        )
    if not (as_arrays or as_ir) and memory_of(instance).table.context.textures:
        raise InputError(
            f"{instance.kernel.demangled_name} uses textures or surfaces, which the program of a "
            "folder cannot rebuild; export its arrays to a .npz file, or use `mneme copy`"
        )
    is_empty = destination.is_dir() and not (as_arrays or as_ir) and not any(destination.iterdir())
    if os.path.lexists(destination) and not is_empty:
        raise InputError(f"{destination}: already exists; remove it, or choose another name")
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    contents = None
    with scratch_directory(".mneme-export-", destination.parent) as scratch, writing(destination):
        whole = scratch / "export"
        if as_ir:
            whole.write_bytes(encode(ir_text(instance.kernel, llvm=llvm)))
        else:
            contents = _write_memory(
                instance, policy, whole, as_arrays=as_arrays, is_whole=is_whole
            )
        whole.rename(destination)
    return destination, contents


def export_instance(
    instance: Instance,
    destination: StrPath,
    *,
    all_memory: bool = False,
    llvm: StrPath | None = None,
    **rules: Unpack[Rules],
) -> Path:
    """Writes a folder, a .npz or a .ll file, as `mneme export` does, and returns its path.

    It warns if the export holds more than the launch touches, unless that is asked for. Raises
    InputError and MachineError.
    """
    check_keywords(rules, Rules.__annotations__)
    request = request_of(llvm=llvm, **rules)
    found_in, path = instance.kernel.path, Path(destination)
    written, contents = export(
        instance, found_in, path, request.policy, request.llvm, is_whole=all_memory
    )
    if contents and contents.why_whole:
        warnings.warn(f"the export holds {contents.describe()}", stacklevel=2)
    return written
