"""mneme tune"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from mneme._support.text import counted, format_time, safe_name
from mneme.binary.names import short_name
from mneme.cli import output, selection
from mneme.errors import InputError
from mneme.trial.defaults import DEFAULT_MAX_TIME, L2, WARM_UPS
from mneme.tune.choices import DEFAULT_TRIALS, Keep, Knob, SamplerName

if TYPE_CHECKING:
    from mneme.records.model import Instance
    from mneme.tune.job import Job
    from mneme.tune.ranking import Conclusion
    from mneme.variants.variant import Variant

_MOST_ROWS = 10
_INTERRUPTED = 130


def _knobs(listed: str | None, instance: "Instance", variant: "Variant | None") -> list[Knob]:
    from mneme.variants.candidates import has_ptx

    possible = list(Knob) if has_ptx(instance.kernel.ptx, variant) else [Knob.BLOCK]
    if listed is None:
        if len(possible) == 1 and instance.kernel.vendor != "host":
            output.say("note: there is no PTX, so bounds, registers and constants are not tried")
        return possible
    names = [name.strip() for name in listed.lower().split(",") if name.strip() != "none"]
    for name in names:
        if name not in list(Knob):
            raise InputError(f"--vary takes {', '.join(Knob)} or none (got {name!r})")
        if name not in possible:
            raise InputError(
                f"--vary {name} needs PTX, in the record or as a .cu or .ptx --variant"
            )
    return list(map(Knob, names))


def _print_plan(job: "Job") -> None:
    output.print_line(
        f"{counted(job.count, 'trial')} of {job.space.size:,}, by {job.sampler} search"
    )
    output.print_table(("Axis", "Values"), ((k, " | ".join(v)) for k, v in job.space.axes.items()))


def _print_conclusion(found: "Conclusion", directory: Path) -> None:
    time, device = format_time(found.baseline["median_time"]), found.baseline["device"]
    output.print_line(f"{short_name(found.kernel)}: {time} on {device}")
    output.print_line(f"{counted(len(found.trials), 'trial')}: {found.tally()}")
    if found.winner:
        output.print_table(*found.table(_MOST_ROWS))
        output.print_line("* Measured again after the search.")
        for line in found.advice:
            output.print_line(line)
    output.print_line(f"Report: {directory / 'report.html'}")


def tune(
    database: selection.DatabaseOption,
    record_id: selection.IdOption = None,
    kernel: output.KernelOption = None,
    variant_path: selection.VariantOption = None,
    defines: selection.DefineOption = None,
    include_dirs: selection.IncludeOption = None,
    flags: selection.FlagOption = None,
    variant_kernel: selection.VariantKernelOption = None,
    params: Annotated[
        list[str] | None, Option("--param", metavar="NAME=V1,V2", help="A macro to search over.")
    ] = None,
    vary: Annotated[
        str | None,
        Option(metavar="LIST", help=f"Of {', '.join(Knob)}; or none. [default: all that apply]"),
    ] = None,
    block_sizes: Annotated[
        str | None, Option(metavar="LIST", help="The blocks to try, such as 64,128 or 32x4,16x16.")
    ] = None,
    keep: Annotated[Keep, Option(help="What stays when the block changes.")] = Keep.THREADS,
    sampler: Annotated[SamplerName, Option(help="tpe needs Optuna.")] = SamplerName.RANDOM,
    trials: Annotated[
        int | None,
        Option(min=1, help=f"With those resumed. [default: {DEFAULT_TRIALS}; for a grid, all]"),
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="When to start no further trial.")
    ] = None,
    launch_timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="For one launch. [default: 100 baselines, at least 2]"),
    ] = None,
    seed: Annotated[int, Option(help="For random and tpe.")] = 0,
    iterations: Annotated[
        int | None,
        Option("-it", "--iterations", min=1, help="Timed launches. [default: until under 0.5%]"),
    ] = None,
    warmup: Annotated[int, Option(min=0, help="Launches before those.")] = WARM_UPS,
    max_time: Annotated[
        float, Option(metavar="SECONDS", help="When to stop sampling a trial.")
    ] = DEFAULT_MAX_TIME,
    l2: selection.L2Option = L2.WARM,
    compare_policy: output.PolicyOption = None,
    workers: Annotated[int | None, Option(min=1, help="[default: one for each GPU]")] = None,
    results_dir: Annotated[
        Path | None, Option(metavar="DIR", help="[default: mneme-tune-ID]")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with that directory's search.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the space, and run nothing.")] = False,
    study_name: Annotated[str | None, Option(metavar="NAME", help="In the storage.")] = None,
    optuna_storage: Annotated[
        str | None, Option(metavar="URL", help="A database or a file that machines share.")
    ] = None,
    report_format: output.FormatOption = None,
) -> None:
    """Search for the fastest verified block size, compiler limits and macros of a kernel.

    Exits 1 if no trial is verified. Example: mneme tune -rdb records -k axpy --trials 50
    """
    from mneme.trial.timing import Timing, check_seconds
    from mneme.tune.job import Job
    from mneme.tune.space import make_space, parse_block
    from mneme.variants.candidates import check_variant

    for name, seconds in (("--timeout", timeout), ("--launch-timeout", launch_timeout)):
        check_seconds(name, 1 if seconds is None else seconds)
    variant = selection.variant_of(variant_path, defines, include_dirs, flags, variant_kernel)
    (instance,) = selection.select(database, record_id, kernel)
    request = instance._request(compare_policy)
    check_variant(request, variant)
    knobs = _knobs(vary, instance, variant)
    blocks = [parse_block(each) for each in block_sizes.split(",")] if block_sizes else []
    if blocks and Knob.BLOCK not in knobs:
        raise InputError("--block-sizes needs block in --vary")
    job = Job(
        request=request,
        kernel=instance.kernel.demangled_name,
        record_id=instance.id,
        space=make_space(request.shape, variant, knobs, keep, blocks, params or []),
        timing=Timing(iterations, max_time, warmup, l2),
        sampler=sampler,
        trials=trials,
        seed=seed,
        seconds=timeout,
        launch_seconds=launch_timeout,
        workers=workers,
        directory=results_dir or Path(f"mneme-tune-{safe_name(instance.id)}"),
        resume=resume,
        study_name=study_name,
        storage=optuna_storage,
    )
    as_table = output.wants_table(report_format)
    if dry_run:
        return _print_plan(job) if as_table else output.print_json(job.settings())
    try:
        found, summary = job.run()
    except KeyboardInterrupt:
        output.say("interrupted; add --resume to go on")
        raise typer.Exit(_INTERRUPTED) from None
    if as_table:
        _print_conclusion(found, job.directory)
    else:
        output.print_json(summary)
    if not found.winner:
        for failed in (*found.finalists, *found.trials)[:1]:
            output.show_log(failed.result["compile_log"], is_error=True)
            output.say(f"trial {failed.trial}: {failed.result['error']}", output.Verbosity.CRITICAL)
        output.say("error: no trial was verified", output.Verbosity.CRITICAL)
    raise typer.Exit(int(not found.winner))
