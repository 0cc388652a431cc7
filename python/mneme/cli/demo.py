"""mneme demo"""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from mneme._support.files import scratch_directory
from mneme.cli import output


def demo(
    directory: Annotated[
        Path | None,
        typer.Option("-rdb", "--record-db-dir", metavar="DIR", help="Keep the record here."),
    ] = None,
) -> None:
    """Record an example, and replay it in a new process.

    It uses the GPU if there is one, else the host vendor. Example: mneme demo -rdb records
    """
    from mneme.demo.example import choose_example

    program, without_gpu = choose_example()
    where = "the GPU"
    if without_gpu:
        output.say(without_gpu, output.Verbosity.INFO)
        where = "the host vendor (the CPU), since there is no GPU"
    mneme = [sys.executable, "-P", "-m", "mneme", "-v", output.verbosity]
    with scratch_directory("mneme-demo-") as scratch:
        records = str(directory or scratch)
        print(f"Recording an example on {where}.", flush=True)
        status = subprocess.call([*mneme, "record", "-rdb", records, "--", *program])
        if status == 0:
            print("Replaying its kernel in a new process.", flush=True)
            status = subprocess.call([*mneme, "replay", "-rdb", records, "--format", "table"])
    if not directory:
        print("That record is now deleted. `mneme demo -rdb DIR` keeps it.")
    raise typer.Exit(status)
