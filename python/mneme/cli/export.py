"""mneme export"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from mneme.cli import options, output


def export(
    database: options.DatabaseOption,
    destination: Annotated[
        Path,
        typer.Argument(metavar="DEST", help="A new folder, or a file that ends in .npz or .ll."),
    ],
    record_id: options.IdOption = None,
    kernel: output.KernelOption = None,
    rtol: options.RtolOption = None,
    atol: options.AtolOption = None,
    dtype: options.DTypeOption = None,
    ignore: options.IgnoreOption = None,
    unordered: options.UnorderedOption = None,
    compare_policy: output.PolicyOption = None,
    llvm: options.LlvmOption = None,
    all_memory: Annotated[
        bool,
        typer.Option("--all-memory", help="Also what the launch does not touch. Runs no kernel."),
    ] = False,
) -> None:
    """Write a launch as a folder that builds and verifies without Mneme, or its arrays as .npz.

    A .ll file gets the kernel's LLVM IR, before any optimisation.

    Example: mneme export -rdb records -k axpy bug-report
    """
    from mneme.export import destination as exporting
    from mneme.records.selection import select_of_one_kernel, select_one
    from mneme.rules.policy import policy_of

    if exporting.names_ir(destination):  # All instances have the same.
        instance = select_of_one_kernel(database, kernel, record_id)[0]
    else:
        instance = select_one(database, kernel, record_id)
    policy = policy_of(compare_policy, rtol, atol, dtype, ignore, unordered)
    written, contents = exporting.export(
        instance, database, destination, policy, llvm, is_whole=all_memory
    )
    if contents:
        output.say(f"the export holds the arguments and {contents.describe()}")
    hint = f"; next: make -C {shlex.quote(str(written))} check"
    output.say(f"exported to {written}{hint * written.is_dir()}")
