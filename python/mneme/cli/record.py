"""mneme record"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mneme.cli import output
from mneme.cli.help_groups import HelpAll
from mneme.cli.trim import trim_and_report
from mneme.errors import InputError, MnemeError
from mneme.recording.options import (
    DEFAULT_CAPTURE_TIMEOUT,
    CaptureMode,
    EpilogueFormat,
    FilterMode,
    Grouping,
    RecordOptions,
    SnapshotStore,
)


def record(
    command: Annotated[list[str], typer.Argument(metavar="CMD...", help="The program, after --.")],
    directory: Annotated[
        Path | None,
        Option(
            "-rdb",
            "--record-db-dir",
            metavar="DIR",
            help="Where records go; it is created. [default: MNEME_DATA_DIR, else .]",
        ),
    ] = None,
    survey: Annotated[
        bool, Option("--survey", help="Store no memory; list the kernels by their GPU time.")
    ] = False,
    group_by: Annotated[
        Grouping | None, Option(help="What the survey has a row for. [default: kernel]")
    ] = None,
    kernel: Annotated[
        str | None,
        Option(
            "-k",
            "--kernel",
            metavar="REGEX",
            help="Only kernels that match. [default: MNEME_RR_KERNELS]",
        ),
    ] = None,
    only_range: Annotated[
        str | None,
        Option(
            "--range",
            metavar="REGEX",
            help="Only launches from a matching NVTX range, Kokkos label or view, PyTorch operator "
            "or FILE.py:LINE.",
        ),
    ] = None,
    sequence: Annotated[
        str | None,
        Option(
            metavar="REGEX",
            help="Make one record of each call of a matching NVTX range, Kokkos region, PyTorch "
            "operator or module.",
        ),
    ] = None,
    through: Annotated[
        str | None,
        Option(
            metavar="REGEX",
            help="Make one record of a stream's work, from -k to the next launch of this kernel.",
        ),
    ] = None,
    on: Annotated[
        list[str] | None,
        Option(
            metavar="fault|nan[:TYPE]",
            help="Keep only the first launch that faults, or that makes a NaN or an infinity.",
        ),
    ] = None,
    trim: Annotated[
        bool, Option("--trim", help="Run `mneme trim` on the new records at the end.")
    ] = False,
    operators: Annotated[
        bool,
        Option("--operators", help="Note each launch's PyTorch operator, which slows PyTorch."),
    ] = False,
    filter_mode: Annotated[
        FilterMode | None,
        Option(help="What selects launches: counts and a name, record_scope, or a file."),
    ] = None,
    filter_config: Annotated[
        Path | None, Option(metavar="FILE", help="The YAML file of config mode, which it implies.")
    ] = None,
    skip: Annotated[
        str | None,
        Option(
            "-sr",
            "--per-kernel-skip-recordings",
            metavar="N",
            help="Launches of each kernel to skip. [default: MNEME_SKIP_RECORDINGS, else 0]",
        ),
    ] = None,
    max_records: Annotated[
        str | None,
        Option(
            "-mr",
            "--per-kernel-max-recordings",
            metavar="N",
            help="The most records of each kernel. [default: MNEME_MAX_RECORDINGS, else 4]",
        ),
    ] = None,
    ranks: Annotated[
        str | None,
        Option(
            "-rr",
            "--record-ranks",
            metavar="LIST|all",
            help="The ranks that record, such as 0,2. [default: MNEME_RECORD_RANKS, else the "
            "file's, else 0]",
        ),
    ] = None,
    keep_repeats: Annotated[
        bool, Option("--keep-repeats", help="Also record launches of a configuration seen before.")
    ] = False,
    distinct_args: Annotated[
        bool, Option("--distinct-args", help="Launches with other scalar arguments are no repeats.")
    ] = False,
    epilogue_format: Annotated[
        EpilogueFormat, Option(help="Store what changed, all bytes, or the smaller of the two.")
    ] = EpilogueFormat.DIFF,
    snapshot_store: Annotated[
        SnapshotStore,
        Option(help="Store each chunk once, or write snapshots that LLNL's Mneme can read."),
    ] = SnapshotStore.SHARED,
    capture_mode: Annotated[
        CaptureMode, Option(help="Store the allocations that pointers lead to, or all.")
    ] = CaptureMode.REACHABLE,
    capture_timeout: Annotated[
        float,
        Option(metavar="SECONDS", help="How long a capture waits for the GPU before it gives up."),
    ] = DEFAULT_CAPTURE_TIMEOUT,
    keep_free: Annotated[
        str | None,
        Option(
            metavar="MIB",
            help="Disk space to leave for the program. [default: 1024, or a quarter of the disk]",
        ),
    ] = None,
    copy_source: Annotated[
        bool, Option("--copy-source", help="Save each kernel's source file with its record.")
    ] = False,
    no_hooks: Annotated[
        bool, Option("--no-hooks", help="Leave NVTX, Kokkos Tools and the program's Python alone.")
    ] = False,
    help_all: HelpAll = False,
) -> None:
    """Run a program, and save chosen kernel launches.

    Exits with the program's status. Example: mneme record -rdb records -- ./app input.txt
    """
    from mneme.recording import session

    if trim and survey:
        raise InputError("--trim cannot be used with --survey")
    options = RecordOptions(
        directory=directory,
        filter_mode=filter_mode,
        filter_config=filter_config,
        skip=skip,
        max_records=max_records,
        ranks=ranks,
        keep_repeats=keep_repeats,
        epilogue_format=epilogue_format,
        snapshot_store=snapshot_store,
        capture_mode=capture_mode,
        copy_source=copy_source,
        capture_timeout=capture_timeout,
        keep_free=keep_free,
        survey=survey,
        group_by=group_by,
        kernel=kernel,
        range=only_range,
        sequence=sequence,
        through=through,
        distinct_args=distinct_args,
        on=tuple(on or ()),
        operators=operators,
        hooks=not no_hooks,
        verbosity=output.verbosity.level,
    )
    outcome = session.record(command, options, output.say)
    for line in outcome.summary:
        output.say(line)
    try:
        if trim and outcome.directory:
            trim_and_report(outcome.directory, run_id=outcome.run_id)
    except (MnemeError, OSError) as error:  # The exit status stays the program's.
        output.warn(f"the records are not trimmed: {error}")
    raise typer.Exit(outcome.exit_status)
