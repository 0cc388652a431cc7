"""mneme trim"""

from pathlib import Path
from typing import Annotated

import typer

from mneme._support.defaults import DEFAULT_TIMEOUT
from mneme._support.text import counted, format_size, shorten
from mneme.cli import output


def trim_and_report(
    path: Path,
    kernel: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    run_id: str | None = None,
) -> None:
    """Raises as `trim_records` does."""
    from mneme.binary.names import short_name
    from mneme.judge.trimming import trim_records

    done = trim_records(path, kernel=kernel, timeout=timeout, run_id=run_id)
    total = counted(len(done.trimmed) + len(done.minimal) + len(done.left_alone), "record")
    before, after = map(format_size, (done.bytes_before, done.bytes_after))
    output.say(
        f"trimmed {len(done.trimmed):,} of {total}; they took {before}, and now take {after}"
    )
    if done.minimal:
        output.say(f"{counted(len(done.minimal), 'record')} had nothing to trim")
    for instance, why in done.left_alone:
        name = short_name(instance.kernel.demangled_name)
        output.say(f"left {instance.id} of {name} alone: {shorten(why, 300)}")


def trim(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="A directory, or a kernel's JSON.")],
    kernel: output.KernelOption = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The longest that one launch may take.")
    ] = DEFAULT_TIMEOUT,
) -> None:
    """Drop the memory that the recorded kernels neither read nor write.

    A record is replaced only once its trimmed form has verified. Example: mneme trim records
    """
    trim_and_report(path, kernel, timeout)
