"""mneme replay"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from mneme._support import progress
from mneme.binary.names import short_name
from mneme.cli import output, selection
from mneme.errors import InputError, MachineError, MnemeError, SnapshotError
from mneme.trial.defaults import DEFAULT_ITERATIONS, DEFAULT_MAX_TIME, DEFAULT_TIMEOUT, L2

if TYPE_CHECKING:
    from mneme.records.model import Instance
    from mneme.snapshots.policy import ComparePolicy
    from mneme.trial.config import Config
    from mneme.trial.result import ReplayResult


def _level_of(passes: str | None) -> int | None:
    if passes is not None and not re.fullmatch(r"default<O[0-3]>", passes):
        raise InputError(
            f"the LLVM pipeline {passes!r} is not supported: records hold machine code, not "
            "LLVM IR; leave it out, or give one of default<O0> to default<O3>"
        )
    return int(passes[-2]) if passes else None


def _run_at_level(
    run: Callable[["Config"], "ReplayResult"], level: int
) -> tuple["Config", "ReplayResult"]:
    """Scripts for LLNL's Mneme always name a pipeline, so one that cannot apply is no error."""
    from mneme.trial.config import Config
    from mneme.trial.result import Status

    try:
        result = run(Config(opt_level=level))
        if result.status not in (Status.COMPILE_ERROR, Status.INVALID_CONFIG, Status.INCONCLUSIVE):
            return Config(opt_level=level), result
        reason = result.error
    except MachineError as error:
        reason = str(error)
    result = run(Config())
    _say_unused(reason.partition(";")[0], level)
    return Config(), result


def _say_unused(reason: str, level: int) -> None:
    output.say(f"note: {reason}, so its machine code runs and default<O{level}> is unused")


def _overridden(recorded: Sequence[int], axes: Sequence[int | None]) -> list[int] | None:
    sizes = [new or old for old, new in zip(recorded, axes, strict=True)]
    return sizes if any(axes) else None


def _load_policy(path: Path | None, instances: list["Instance"]) -> "ComparePolicy":
    from mneme.snapshots.policy import ComparePolicy

    policy = ComparePolicy.load(path)
    epilogues = []
    for instance in instances if path else []:
        with suppress(SnapshotError):  # Its own replay will say so.
            epilogues += [instance.epilogue] if instance.epilogue else []
    if epilogues:
        policy.check_against(epilogues)
    return policy


def _axis(kind: str, axis: str) -> Any:
    names = f"-{kind[0]}id{axis}", f"--{kind}-dim-{axis}"
    return Option(*names, min=1, metavar="N", help=f"The {kind}'s size in {axis}.")


def replay(
    database: selection.DatabaseOption,
    passes: Annotated[
        str | None,
        typer.Argument(metavar="[PASSES]", help="default<O0> to default<O3>: ptxas's level."),
    ] = None,
    record_id: selection.IdOption = None,
    kernel: output.KernelOption = None,
    variant_path: selection.VariantOption = None,
    defines: selection.DefineOption = None,
    include_dirs: selection.IncludeOption = None,
    flags: selection.FlagOption = None,
    variant_kernel: selection.VariantKernelOption = None,
    grid_x: Annotated[int | None, _axis("grid", "x")] = None,
    grid_y: Annotated[int | None, _axis("grid", "y")] = None,
    grid_z: Annotated[int | None, _axis("grid", "z")] = None,
    block_x: Annotated[int | None, _axis("block", "x")] = None,
    block_y: Annotated[int | None, _axis("block", "y")] = None,
    block_z: Annotated[int | None, _axis("block", "z")] = None,
    shared_mem: Annotated[
        int | None, Option("-shem", "--shared-mem", metavar="BYTES", help="Dynamic shared memory.")
    ] = None,
    codegen_opt: Annotated[
        int | None,
        Option("-co", "--codegen-opt", min=0, max=3, help="ptxas's level. It beats PASSES."),
    ] = None,
    launch_bounds: Annotated[
        bool | None,
        Option(
            "--set-launch-bounds/--no-set-launch-bounds",
            "-slb",
            help="Compile for the block's size.",
            show_default=False,
        ),
    ] = None,
    max_threads: Annotated[
        int | None, Option(metavar="N", help="Launch bounds: the most threads of a block.")
    ] = None,
    min_blocks: Annotated[
        int | None,
        Option(
            "--min-threads-per-block",
            metavar="N",
            help="Launch bounds: the fewest blocks on a multiprocessor.",
        ),
    ] = None,
    max_registers: Annotated[int | None, Option(metavar="N", help="For each thread.")] = None,
    specialize: Annotated[bool, Option(help="Make constants of scalar arguments.")] = False,
    specialize_dims: Annotated[
        bool,
        Option(
            "--specialize-dims/--no-specialize-dims",
            "-sdims",
            help="Make constants of the grid's and block's sizes.",
        ),
    ] = False,
    iterations: Annotated[
        int | None,
        Option(
            "-it",
            "--iterations",
            min=1,
            help="Timed launches, after two warm-ups. [default: 3 if nothing is changed, else "
            "until the noise is under 0.5%]",
        ),
    ] = None,
    max_time: Annotated[
        float | None,
        Option(metavar="SECONDS", help=f"When to stop sampling. [default: {DEFAULT_MAX_TIME}]"),
    ] = None,
    l2: selection.L2Option = L2.WARM,
    compare_policy: output.PolicyOption = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="How long one launch may take.")
    ] = DEFAULT_TIMEOUT,
    report_format: output.FormatOption = None,
) -> None:
    """Run recorded launches alone, or an edited kernel in their place. Verify each run and time it.

    Exits 1 unless all are verified. Example: mneme replay -rdb records -k axpy --variant axpy.cu
    """
    from mneme.cli import reports
    from mneme.replay.replayer import Replayer
    from mneme.trial.config import Config
    from mneme.trial.result import ReplayResult, Status
    from mneme.trial.timing import check_seconds
    from mneme.variants.candidates import has_ptx

    check_seconds("the timeout", timeout)
    seconds = DEFAULT_MAX_TIME if max_time is None else max_time
    check_seconds("--max-time", seconds)
    level = _level_of(passes)
    if launch_bounds is False and (max_threads or min_blocks):
        output.warn("--no-set-launch-bounds leaves the bounds that were given unused")
        max_threads = min_blocks = None
    common = Config(
        shared_mem=shared_mem,
        opt_level=codegen_opt,
        launch_bounds=bool(launch_bounds),
        max_threads=max_threads or None,  # 0 is no bound.
        min_blocks=min_blocks or None,
        max_registers=max_registers,
        specialize=specialize,
        specialize_dims=specialize_dims,
    )
    variant = selection.variant_of(variant_path, defines, include_dirs, flags, variant_kernel)
    instances = selection.select(database, record_id, kernel, several=database.is_dir())
    if variant and len({each.kernel.name for each in instances}) > 1:
        raise InputError(f"{database}: holds several kernels; choose the variant's with -k")
    policy = _load_policy(compare_policy, instances)

    def run(instance: "Instance") -> tuple[Config, ReplayResult]:
        config = replace(
            common,
            grid=_overridden(instance.grid, (grid_x, grid_y, grid_z)),
            block=_overridden(instance.block, (block_x, block_y, block_z)),
        )
        is_plain = not variant and config == Config()
        count = iterations or (DEFAULT_ITERATIONS if is_plain and max_time is None else None)
        with Replayer(instance, compare_policy=policy, timeout=timeout) as replayer:
            trial = partial(replayer.run, variant, iterations=count, max_time=seconds, l2=l2)
            if level is not None and codegen_opt is None:
                if not has_ptx(instance.kernel.ptx, variant):
                    _say_unused(f"the {'variant' if variant else 'record'} holds no PTX", level)
                elif is_plain:
                    return _run_at_level(trial, level)
                else:
                    config = replace(config, opt_level=level)
            return config, trial(config)

    status = 0
    as_json = []
    errors: dict[str, MnemeError] = {}
    for instance in progress.each("replaying", instances):
        name = short_name(instance.kernel.demangled_name)
        output.say(f"replaying {instance.id} of {name}", output.Verbosity.INFO)
        try:
            config, result = run(instance)
        except MnemeError as error:
            if not database.is_dir():
                raise
            config, result = common, ReplayResult._of(Status.RUNTIME_ERROR, str(error))
            errors[str(error)] = error
        output.show_log(result.compile_log, is_error=result.status is Status.COMPILE_ERROR)
        if result.status in (Status.COMPILE_ERROR, Status.INVALID_CONFIG):
            errors[result.error] = InputError(result.error)
        status = max(status, int(not result.verified))
        if result.noop_verifies and result.status is not Status.INCONCLUSIVE:
            output.warn(f"{name}: doing nothing would pass too, so the verdict says little")
        if output.wants_table(report_format):
            reports.print_replay(instance, config, result)
        else:
            as_json.append(reports.replay_json(instance, variant, config, result))
    if as_json:
        output.print_json(as_json if database.is_dir() else as_json[0])
    for failure in errors.values():
        output.fail(failure)
        status = max(status, failure.exit_status)
    raise typer.Exit(status)
