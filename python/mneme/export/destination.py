"""Writes an export so that its destination is either whole or absent."""

import os
import tempfile
from pathlib import Path

from mneme._support.text import encode
from mneme.errors import InputError
from mneme.export.arrays import write_arrays
from mneme.export.folder import write_folder
from mneme.records.model import Instance
from mneme.records.transfer import check_own_files
from mneme.replay.preparation import checked_record
from mneme.rules.policy import ComparePolicy
from mneme.variants.recorded_code import ir_text


def names_ir(destination: Path) -> bool:
    return destination.suffix.lower() == ".ll"


def export(
    instance: Instance,
    found_in: Path,
    destination: Path,
    policy: ComparePolicy,
    llvm: str | None = None,
) -> Path:
    """`found_in` is the JSON or directory that the user named. Returns the resolved destination.

    Raises InputError and MachineError.
    """
    check_own_files(instance.kernel, found_in)
    as_arrays, as_ir = destination.suffix.lower() == ".npz", names_ir(destination)
    is_empty = destination.is_dir() and not (as_arrays or as_ir) and not any(destination.iterdir())
    if os.path.lexists(destination) and not is_empty:
        raise InputError(f"{destination}: already exists; remove it, or choose another name")
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".mneme-export-", dir=destination.parent) as scratch:
        whole = Path(scratch, "export")
        if as_arrays:
            write_arrays(instance, policy, whole)
        elif as_ir:
            whole.write_bytes(encode(ir_text(instance.kernel, llvm=llvm)))
        else:
            record = checked_record(instance, policy)
            write_folder(instance.kernel, record.launch, record.policy, whole)
        whole.rename(destination)
    return destination
