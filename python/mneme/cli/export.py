"""mneme export"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from mneme.cli import options, output
from mneme.cli.option_groups import with_groups


@with_groups
def export(
    records: options.RecordChoice,
    rules: options.RuleOptions,
    destination: Annotated[
        Path,
        typer.Argument(metavar="DEST", help="A new folder, or a file that ends in .npz or .ll."),
    ],
    llvm: options.LlvmOption = None,
    all_memory: Annotated[
        bool,
        typer.Option("--all-memory", help="Keep all recorded memory, and run no kernel."),
    ] = False,
) -> None:
    """Write a launch as a folder that builds and verifies without Mneme, or its arrays as .npz.

    A .ll file gets the kernel's LLVM IR, before any optimisation.

    Example: mneme export -rdb records -k axpy bug-report
    """
    from mneme.export import destination as exporting
    from mneme.judge.requests import policy_in
    from mneme.records.selection import select_of_one_kernel, select_one

    database, kernel, record_id = records.database, records.kernel, records.record_id

    if exporting.names_ir(destination):  # All instances have the same.
        instance = select_of_one_kernel(database, kernel, record_id)[0]
    else:
        instance = select_one(database, kernel, record_id)
    policy = policy_in(rules.keywords())
    written, contents = exporting.export(
        instance, database, destination, policy, llvm, is_whole=all_memory
    )
    if contents:
        output.say(f"the export holds the arguments and {contents.describe()}")
    hint = f"; next: make -C {shlex.quote(str(written))} check" if written.is_dir() else ""
    output.say(f"exported to {written}{hint}")
