"""mneme tune"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import mneme
from mneme._support.text import counted, format_time, shorten
from mneme.binary.names import short_name
from mneme.cli import options, output
from mneme.cli.help_groups import HelpAll
from mneme.cli.option_groups import with_groups
from mneme.errors import InputError
from mneme.tune.choices import DEFAULT_TRIALS, Keep, Knob, SamplerName

_MOST_ROWS = 10
#: A search over the order of passes has hundreds of long values.
_LONGEST_AXIS = 1000
_INTERRUPTED = 130


def _parse_vary(listed: str | None) -> list[str] | None:
    if listed is None:
        return None
    return [name.strip() for name in listed.lower().split(",") if name.strip() != "none"]


def _parse_params(params: list[str]) -> dict[str, list[str]]:
    parsed = {}
    for name, _, listed in (param.partition("=") for param in params):
        if name in parsed:
            raise InputError(f"--param {name}: that name is already in use")
        parsed[name] = [value.strip() for value in listed.split(",")]
    return parsed


def _print_plan(settings: dict[str, Any]) -> None:
    trials, size = counted(settings["trials"], "trial"), settings["space_size"]
    output.print_line(f"{trials} of {size:,}, by {settings['sampler']} search")
    rows = [(axis, " | ".join(values)) for axis, values in settings["space"].items()]
    rows = [(axis, shorten(values, _LONGEST_AXIS)) for axis, values in rows]
    output.print_table(("Axis", "Values"), rows)
    if settings["specialized"]:
        output.print_line(f"specialize makes constants of {', '.join(settings['specialized'])}")


def _print_result(found: "mneme.SearchResult") -> None:
    from mneme.tune.ranking import describe_trials, ranked_table

    time, device = format_time(found.baseline["median_time"]), found.baseline["device"]
    output.print_line(f"{short_name(found.kernel)}: {time} on {device}")
    output.print_line(describe_trials(found))
    if found.winner:
        output.print_table(*ranked_table(found, _MOST_ROWS))
        output.print_line("* Measured again after the search.")
        for line in found.advice:
            output.print_line(line)
    output.print_line(f"Report: {found.report}")


@with_groups
def tune(
    context: typer.Context,
    records: options.RecordChoice,
    edit: options.VariantOptions,
    launch: options.LaunchOptions,
    rules: options.RuleOptions,
    sampling: options.SamplingOptions,
    params: Annotated[
        list[str] | None,
        Option("--param", metavar="NAME=V1,V2", help="A macro or constant to search over."),
    ] = None,
    passes: Annotated[
        list[str] | None,
        Option("--passes", metavar="PIPELINE", help="An LLVM pipeline to try."),
    ] = None,
    llvm: options.LlvmOption = None,
    save_slower: options.SaveSlowerOption = False,
    rounding: options.RoundingOption = False,
    vary: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help=f"What to search, of {', '.join(Knob)}; or none. [default: all but grid and "
            "order]",
        ),
    ] = None,
    block_sizes: Annotated[
        str | None, Option(metavar="LIST", help="The blocks to try, such as 64,128 or 32x4,16x16.")
    ] = None,
    keep: Annotated[Keep, Option(help="What stays when the block changes.")] = Keep.THREADS,
    sampler: Annotated[
        SamplerName, Option(help="The order of the trials. tpe needs Optuna.")
    ] = SamplerName.RANDOM,
    trials: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help=f"How many, with those resumed. [default: {DEFAULT_TRIALS}; for a grid, all]",
        ),
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="When to start no further trial.")
    ] = None,
    launch_timeout: Annotated[
        float | None,
        Option(
            metavar="SECONDS", help="The limit for one launch. [default: 100 baselines, at least 2]"
        ),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="For random and tpe.")] = 0,
    workers: options.WorkersOption = None,
    results_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Where the results go. [default: mneme-tune-ID]")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with that directory's search.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the space, and run nothing.")] = False,
    study_name: Annotated[
        str | None, Option(metavar="NAME", help="The study's name in that storage.")
    ] = None,
    optuna_storage: Annotated[
        str | None, Option(metavar="URL", help="A database or a file that machines share.")
    ] = None,
    report_format: output.FormatOption = None,
    help_all: HelpAll = False,
) -> None:
    """Search for the fastest verified block size, compiler settings and macros of a kernel.

    Exits 1 if no trial is verified. Example: mneme tune -rdb records -k axpy --trials 50
    """
    from mneme.judge.spawning import worker_started_ahead

    if not dry_run:
        context.with_resource(worker_started_ahead(records.database))

    from mneme.cli import reports
    from mneme.records.selection import select_of_one_kernel
    from mneme.tune.space import parse_block

    config_of, variant = launch.configs(), edit.variant()
    instances = select_of_one_kernel(records.database, records.kernel, records.record_id)
    if len(set(map(config_of, instances))) > 1:
        raise InputError(
            "the instances differ in shape; give all of --grid or --block, or use -rid"
        )
    search = mneme.Search(
        instances,
        variant,
        config=config_of(instances[0]),
        params=_parse_params(params or []),
        vary=_parse_vary(vary),
        block_sizes=[parse_block(each) for each in block_sizes.split(",")] if block_sizes else [],
        keep=keep,
        sampler=sampler,
        trials=trials,
        seed=seed,
        timeout=timeout,
        launch_timeout=launch_timeout,
        workers=workers,
        results_dir=results_dir,
        resume=resume,
        study_name=study_name,
        optuna_storage=optuna_storage,
        passes=passes or (),
        llvm=llvm,
        save_slower=save_slower,
        rounding=rounding,
        **rules.keywords(),
        **sampling.keywords(),
    )
    if search.note:
        output.say(f"note: {search.note}")
    as_table = output.wants_table(report_format)
    if dry_run:
        return _print_plan(search.settings()) if as_table else output.print_json(search.settings())
    try:
        found = search.run()
    except KeyboardInterrupt:
        output.say("interrupted; add --resume to go on")
        raise typer.Exit(_INTERRUPTED) from None
    if as_table:
        _print_result(found)
    else:
        output.print_json(found.to_json())
    if found.replacement:
        show = output.print_line if as_table else output.say
        for line in reports.saved_lines(found.replacement, found.conditions):
            show(line)
        command = reports.run_command(found.replacement)
        show(command if as_table else f"next: {command}")
    elif found.winner:
        output.say(f"note: no replacement is saved: {found.why_no_replacement}")
    else:
        for failed in (*found.finalists, *found.trials, *found.skipped)[:1]:
            output.show_log(failed.result["compile_log"], is_error=True)
            which = "a launch" if failed.trial is None else f"trial {failed.trial}"
            output.say(f"{which}: {failed.result['error']}", output.Verbosity.CRITICAL)
        when = " in the last round, which runs all checks" if found.finalists else ""
        output.say(f"error: no trial was verified{when}", output.Verbosity.CRITICAL)
    raise typer.Exit(int(not found.winner))
