"""mneme export"""

import os
import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from mneme.cli import output, selection
from mneme.errors import InputError


def export(
    database: selection.DatabaseOption,
    destination: Annotated[
        Path, typer.Argument(metavar="DEST", help="A new folder, or a file that ends in .npz.")
    ],
    record_id: selection.IdOption = None,
    kernel: output.KernelOption = None,
    compare_policy: output.PolicyOption = None,
) -> None:
    """Write a launch as a folder that builds and verifies without Mneme, or its arrays as .npz.

    Example: mneme export -rdb records -k axpy bug-report
    """
    from mneme.export.arrays import write_arrays
    from mneme.export.folder import write_folder
    from mneme.records.transfer import check_own_files

    (instance,) = selection.select(database, record_id, kernel)
    check_own_files(instance.kernel, database)
    as_arrays = destination.suffix.lower() == ".npz"
    is_empty = destination.is_dir() and not as_arrays and not any(destination.iterdir())
    if os.path.lexists(destination) and not is_empty:
        raise InputError(f"{destination}: already exists; remove it, or choose another name")
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".mneme-export-", dir=destination.parent) as scratch:
        whole = Path(scratch, "export")
        if as_arrays:
            write_arrays(instance, whole)
        else:
            write_folder(instance, instance._request(compare_policy), whole)
        whole.rename(destination)
    hint = "" if as_arrays else f"; next: make -C {shlex.quote(str(destination))} check"
    output.say(f"exported to {destination}{hint}")
