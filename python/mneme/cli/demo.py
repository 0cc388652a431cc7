"""mneme demo"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from mneme.cli import output
from mneme.errors import MachineError


def _example() -> tuple[str, list[str]]:
    """Where the demo runs, and its program."""
    from mneme._support.installation import LIBRARY_DIRECTORY

    try:
        from mneme.devices.cuda.driver import device_count

        if device_count():
            return "the GPU", [sys.executable, "-P", "-m", "mneme.demo.saxpy"]
    except MachineError as error:
        output.say(str(error), output.Verbosity.INFO)
    return "the host vendor (the CPU), since there is no GPU", [
        str(LIBRARY_DIRECTORY / "mneme_demo")
    ]


def demo(
    directory: Annotated[
        Path | None,
        typer.Option("-rdb", "--record-db-dir", metavar="DIR", help="Keep the record here."),
    ] = None,
) -> None:
    """Record an example, and replay it in a new process.

    It uses the GPU if there is one, else the host vendor. Example: mneme demo -rdb records
    """
    where, program = _example()
    mneme = [sys.executable, "-P", "-m", "mneme", "-v", output.verbosity]
    with tempfile.TemporaryDirectory(prefix="mneme-demo-") as scratch:
        records = str(directory or scratch)
        print(f"Recording an example on {where}.", flush=True)
        status = subprocess.call([*mneme, "record", "-rdb", records, "--", *program])
        if status == 0:
            print("Replaying its kernel in a new process.", flush=True)
            status = subprocess.call([*mneme, "replay", "-rdb", records, "--format", "table"])
    raise typer.Exit(status)
