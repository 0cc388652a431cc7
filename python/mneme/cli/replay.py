"""mneme replay"""

import os
import re
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import mneme
from mneme._support.defaults import DEFAULT_TIMEOUT
from mneme._support.text import shorten
from mneme.cli import options, output
from mneme.cli.help_groups import GroupedCommand, HelpAll
from mneme.cli.interruption import Interruption
from mneme.cli.option_groups import with_groups
from mneme.errors import InputError


def _save(replayed: "mneme.Replayed", path: Path) -> None:
    from mneme.export.arrays import write_actual
    from mneme.model.result import outputs_of

    assert replayed.instance
    keys = shorten(", ".join(write_actual(outputs_of(replayed.result), path)))
    output.say(f"saved what instance {replayed.instance.id} left in {keys} to {path}")


def _percentage(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a percentage, such as 5 or 2.5%") from None


def _report_saved(directory: Path) -> None:
    from mneme.cli.reports import run_command, saved_lines
    from mneme.replacement.description import describe_saved

    for line in saved_lines(directory, describe_saved(directory)):
        output.say(line)
    output.say(f"next: {run_command(directory)}")


class ReplayCommand(GroupedCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The report fails from the start, so that no mistake or kill leaves an old one green."""
        words = [part for each in args for part in re.split("(?<=^--junit)=", each)]
        if "--junit" in words[:-1] and not {"-h", "--help", "--help-all"} & {*words}:
            path = Path(words[words.index("--junit") + 1])
            if os.path.lexists(path) and not path.is_file():
                raise InputError(f"--junit {path}: is not a regular file")
            mneme.write_junit([], path, unfinished="the replay did not start, or was killed")
        return super().parse_args(ctx, args)


@with_groups
def replay(
    context: typer.Context,
    records: options.RecordChoice,
    edit: options.VariantOptions,
    launch: options.LaunchOptions,
    rules: options.RuleOptions,
    sampling: options.SamplingOptions,
    passes: Annotated[
        str | None,
        typer.Argument(
            metavar="[PASSES]",
            help="An LLVM pipeline, as opt -passes takes it. Without IR in the record, default<O0> "
            "to default<O3> choose ptxas's level.",
        ),
    ] = None,
    output_ll: Annotated[
        Path | None,
        Option("-ol", "--output-ll", metavar="FILE", help="Write the IR after the pipeline."),
    ] = None,
    bisect: Annotated[
        bool, Option("--bisect", help="If the pipeline fails, find the first pass to blame.")
    ] = False,
    llvm: options.LlvmOption = None,
    rounding: options.RoundingOption = False,
    save_actual: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Keep the outputs of a launch that fails.")
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="DIR", help="Save a verified candidate for `mneme run`.")
    ] = None,
    save_slower: options.SaveSlowerOption = False,
    fail_slower: Annotated[
        float | None,
        Option(
            metavar="PERCENT", parser=_percentage, help="Exit 1 if it is surely that much slower."
        ),
    ] = None,
    junit: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the results as JUnit XML.")
    ] = None,
    timeout: options.TimeoutOption = DEFAULT_TIMEOUT,
    workers: options.WorkersOption = None,
    report_format: output.FormatOption = None,
    help_all: HelpAll = False,
) -> None:
    """Run recorded launches alone, or an edited kernel in their place. Verify each run and time it.

    Exits 1 unless all are verified. Example: mneme replay -rdb records -k axpy --variant axpy.cu
    """
    from mneme.judge.spawning import worker_started_ahead

    database, kernel, record_id = records.database, records.kernel, records.record_id
    context.with_resource(worker_started_ahead(database))

    from mneme.cli.replay_printer import ReplayPrinter
    from mneme.model.result import has_outputs
    from mneme.records.selection import select_one

    if save_actual and (save_actual.suffix.lower() != ".npz" or save_actual.is_dir()):
        raise InputError(f"--save-actual {save_actual}: must be a file whose name ends in .npz")
    config_of, variant = launch.configs(), edit.variant()
    is_directory = database.is_dir()
    replays = mneme.replay_records(
        database if is_directory else [select_one(database, kernel, record_id)],
        variant,
        config_of,
        kernel=kernel if is_directory else None,
        record_id=record_id if is_directory else None,
        passes=passes,
        timeout=timeout,
        workers=workers,
        save=save,
        save_slower=save_slower,
        fail_slower=fail_slower,
        llvm=llvm,
        output_ll=output_ll,
        bisect=bisect,
        rounding=rounding,
        **rules.keywords(),
        **sampling.keywords(),
    )
    printer = ReplayPrinter(as_table=output.wants_table(report_format), is_directory=is_directory)
    reported: list[mneme.Replayed] = []
    unfinished = "the replay ended with an error before every instance was judged"
    with Interruption() as interruption, closing(replays):
        try:
            for replayed in interruption.until_signal(replays):
                reported += [replayed] if junit else []
                if replayed.error and not is_directory:
                    raise replayed.error
                printer.add(replayed)
                if save_actual and has_outputs(replayed.result):
                    _save(replayed, save_actual)
                    save_actual = None
            unfinished = "the replay was interrupted" if interruption.signal else ""
        finally:
            printer.finish()
            if junit:
                mneme.write_junit(reported, junit, unfinished=unfinished)
    if save_actual:
        output.say(f"note: no result differs from the record's, so {save_actual} is not written")
    if save and (printer.exit_status or interruption.signal):
        earlier = "; what it held before is unchanged" if save.exists() else ""
        output.say(
            f"note: nothing is saved in {save}, since not every instance has passed{earlier}"
        )
    elif save:
        _report_saved(save)
    if interruption.signal:
        output.say("interrupted; only the instances that had finished are reported")
    raise typer.Exit(128 + interruption.signal if interruption.signal else printer.exit_status)
