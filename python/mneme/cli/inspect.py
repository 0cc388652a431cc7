"""mneme list, and mneme inspect"""

from pathlib import Path
from typing import Annotated

import typer

from mneme.cli import output


def list_records(
    directory: Annotated[Path, typer.Argument(metavar="DIR")] = Path(),
    kernel: output.KernelOption = None,
    report_format: output.FormatOption = None,
) -> None:
    """List the recorded kernels and their instances.

    Example: mneme list records -k gemm
    """
    from mneme.cli import descriptions
    from mneme.records.model import open_records
    from mneme.records.selection import matching

    kernels = matching(open_records(directory), kernel)
    if not kernels:
        output.warn(f"{directory} holds no records")
    if not output.wants_table(report_format):
        output.print_json([descriptions.kernel_json(each, contents=False) for each in kernels])
    elif kernels:
        descriptions.print_listing(kernels, in_detail=kernel is not None)


def inspect(
    path: Annotated[Path, typer.Argument(help="A kernel's JSON, a directory or a snapshot.")],
    base: output.BaseOption = None,
    report_format: output.FormatOption = None,
) -> None:
    """Show a record's source lines, arguments, buffers and globals.

    A diff's base is found through the record beside it. Example: mneme inspect records/123.json
    """
    from mneme.cli import descriptions
    from mneme.records.model import open_records
    from mneme.records.selection import load_recorded_snapshot

    table = output.wants_table(report_format)
    if path.is_dir() or path.suffix == ".json":
        kernels = open_records(path)
        if not kernels:
            output.warn(f"{path} holds no records")
        if table:
            for kernel in kernels:
                descriptions.print_kernel(kernel)
        else:
            described = [descriptions.kernel_json(kernel, contents=True) for kernel in kernels]
            output.print_json(described if path.is_dir() else described[0])
        return

    snapshot = load_recorded_snapshot(path, base)
    if table:
        descriptions.print_snapshot(snapshot)
    else:
        output.print_json(descriptions.snapshot_json(snapshot))
