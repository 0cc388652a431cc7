"""mneme replay"""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from mneme import progress
from mneme.cli import output
from mneme.errors import InputError, MnemeError, SnapshotError
from mneme.kernel_names import short_name
from mneme.replay.defaults import DEFAULT_ITERATIONS, DEFAULT_TIMEOUT
from mneme.text import shorten

if TYPE_CHECKING:
    from mneme.records import Instance


def _check_passes(passes: str) -> None:
    if not re.fullmatch(r"default<O[0-3]>", passes):
        raise InputError(
            f"the LLVM pipeline {passes!r} is not supported: records hold machine code, not "
            "LLVM IR; leave it out"
        )
    output.say(f"note: the record holds no PTX, so its machine code runs and {passes} is unused")


def _select(database: Path, record_id: str | None, pattern: str | None) -> list["Instance"]:
    from mneme.records import matching, open_records

    kernels = open_records(database)
    if not any(kernel.instances for kernel in kernels):
        raise InputError(f"{database}: holds no records; make some with `mneme record`")
    instances = [each for kernel in matching(kernels, pattern) for each in kernel.instances]
    chosen = [instance for instance in instances if record_id in (None, instance.id)]
    if not chosen or (len(chosen) > 1 and not database.is_dir()):
        problem = "has several instances" if chosen else f"has no instance {record_id}"
        ids = shorten(", ".join(instance.id for instance in instances), 400)
        raise InputError(f"{database}: {problem}; choose one with -rid: {ids}")
    return chosen


def replay(
    database: Annotated[
        Path,
        Option(
            "-rdb",
            "--record-database",
            metavar="PATH",
            help="A kernel's JSON, or a directory to replay all of.",
        ),
    ],
    passes: Annotated[
        str | None,
        typer.Argument(metavar="[PASSES]", help="default<O0> to default<O3>; it has no effect."),
    ] = None,
    record_id: Annotated[
        str | None,
        Option("-rid", "-record-id", "--record-id", metavar="ID", help="See `mneme list`."),
    ] = None,
    kernel: output.KernelOption = None,
    iterations: Annotated[
        int, Option("-it", "--iterations", min=1, help="Timed launches, after two warm-ups.")
    ] = DEFAULT_ITERATIONS,
    compare_policy: output.PolicyOption = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="How long one launch may take.")
    ] = DEFAULT_TIMEOUT,
    report_format: output.FormatOption = None,
) -> None:
    """Run recorded launches alone, verify each run and time it.

    Exits 1 unless all are verified. Example: mneme replay -rdb records -k axpy
    """
    from mneme.cli import reports
    from mneme.compare_policy import ComparePolicy
    from mneme.replay.result import ReplayResult
    from mneme.replay.supervisor import check_timeout

    check_timeout(timeout)
    if passes is not None:
        _check_passes(passes)
    instances = _select(database, record_id, kernel)
    policy = ComparePolicy.load(compare_policy)
    if compare_policy:
        epilogues = []
        for instance in instances:
            with suppress(SnapshotError):  # Its own replay will say so.
                epilogues += [instance.epilogue] if instance.epilogue else []
        if epilogues:
            policy.check_against(epilogues)

    status = 0
    as_json = []
    errors: dict[str, MnemeError] = {}
    for instance in progress.each("replaying", instances):
        name = short_name(instance.kernel.demangled_name)
        output.say(f"replaying {instance.id} of {name}", output.Verbosity.INFO)
        try:
            result = instance._replay(iterations, policy, timeout)
        except MnemeError as error:
            if not database.is_dir():
                raise
            result = ReplayResult(failed=True, error=str(error))
            errors[str(error)] = error
        status = max(status, int(not result.verified))
        if result.noop_verifies:
            output.warn(f"{name}: doing nothing would pass too, so the verdict says little")
        if output.wants_table(report_format):
            reports.print_replay(instance, result)
        else:
            as_json.append(reports.replay_json(instance, result))
    if as_json:
        output.print_json(as_json if database.is_dir() else as_json[0])
    for failure in errors.values():
        output.fail(failure)
        status = max(status, failure.exit_status)
    raise typer.Exit(status)
