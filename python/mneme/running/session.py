"""One run of `mneme run`, from the replacements to the summary."""

import json
import math
import shutil
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mneme import _core
from mneme.errors import MnemeError
from mneme.recording.messages import Messages
from mneme.recording.options import RecordOptions
from mneme.recording.program import inherited_environment, run_program, with_recorder
from mneme.recording.reports import is_running, read_process_files
from mneme.recording.session import Outcome, finish_records, outcome_of
from mneme.recording.settings import NO_LIMIT, settle
from mneme.recording.superseding import Run
from mneme.records import claims
from mneme.replacement.store import open_replacement
from mneme.running.instructions import Target, instructions_for, targets_of
from mneme.running.summary import summarise_kernel, troubles

_SCRATCH = ".mneme-replacing-"
#: Where the samples that fail a check are kept.
_KEPT = "mneme-check-"


def _is_in_use(scratch: Path) -> bool:
    """A process that the program has left behind may still have to load its code."""
    return any(map(is_running, read_process_files(scratch / "run", ".report").values()))


def _new_scratch() -> Path:
    """In the current directory, which every node of a job can reach. Raises OSError.

    Its name holds this process, so that a later run can remove it if this one is killed.
    """
    prefix = f"{_SCRATCH}{_core.process_name()}."
    with suppress(OSError):
        return _sweep_and_make(Path.cwd(), prefix)
    return _sweep_and_make(Path(tempfile.gettempdir()), prefix)


def _sweep_and_make(directory: Path, prefix: str) -> Path:
    for each in directory.glob(f"{_SCRATCH}*"):
        owner = each.name.removeprefix(_SCRATCH).rpartition(".")[0]
        with suppress(OSError):
            if claims.is_running(owner) is False and not _is_in_use(each):
                shutil.rmtree(each)
    return Path(tempfile.mkdtemp(prefix=prefix, dir=directory))


def _check(
    scratch: Path, targets: Sequence[Target], tallies: dict[str, Any], count: int
) -> tuple[list[list[str]], bool]:
    """Returns the lines on each target, and whether a check has failed.

    If one has, `scratch` becomes a directory of its records. No error hides a mismatch that was
    found before it. Raises InputError and OSError only before the first verdict.
    """
    from mneme.running import checking, sampling  # A run without checks is spared all of replay.

    samples = list(sampling.samples_in(scratch, tallies))
    verdicts, uncovered = [], []
    for number, target in enumerate(targets):
        own = [each for each in samples if each.target == number]
        chosen = sampling.choose(own, count)
        instances = [each.instance for each in chosen]
        verdicts.append(checking.judge(target, instances) if chosen else checking.Verdicts())
        counts = [each[number] for each in tallies.values()]
        uncovered.append(list(sampling.describe_uncovered(own, chosen, counts)))
        if target.cases[0].original.steps:
            uncovered[-1] = ["  not checked: --check samples single launches, and no chain"]
    wrong = [found for each in verdicts for found in each.disagreements]
    kept = scratch.with_name(_KEPT + scratch.name.rpartition(".")[2])
    shown = Path(kept.name) if kept.parent == Path.cwd() else kept
    paths = {each.instance.kernel.path for each in wrong}
    moved = {path: shown / path.relative_to(scratch) for path in paths}
    try:
        if wrong:
            checking.keep_only(scratch, wrong)
            shutil.rmtree(scratch / "run", ignore_errors=True)
            scratch.rename(kept)
    except (MnemeError, OSError) as error:
        warnings.warn(f"the launches that failed the check cannot be kept: {error}", stacklevel=2)
        moved = {}
    lines = [
        [*checking.describe(verdict, target, moved), *rest]
        for verdict, target, rest in zip(verdicts, targets, uncovered, strict=True)
    ]
    return lines, bool(wrong)


def _run_in(
    scratch: Path,
    command: Sequence[str],
    targets: Sequence[Target],
    checks: int,
    launcher_timeout: float,
    verbosity: int,
    say: Callable[[str], None],
) -> Outcome:
    environment, run = inherited_environment(), Run(uuid.uuid4().hex, time.time(), frozenset())
    # The recorder spaces its samples itself, so its own limit is set out of reach.
    options = RecordOptions(
        scratch,
        max_records=str(NO_LIMIT),
        hooks=bool(checks),
        ranks="all",
        keep_repeats=True,
        verbosity=min(verbosity, 1),
    )
    settings, run_directory = settle(options, {}), scratch / "run"
    try:
        run_directory.mkdir()
        messages = Messages(run_directory, say)
        replacements = [instructions_for(each, n, run_directory) for n, each in enumerate(targets)]
        config = settings.for_recorder(run) | {"replacements": replacements, "samples": checks}
        config["launcher_timeout_ms"] = math.ceil(1000 * launcher_timeout)
        (run_directory / "config").write_text(json.dumps(config))
    except OSError as error:
        return _run_alone(command, error)
    injected = with_recorder(command, environment, run_directory / "config", hooks=options.hooks)
    status = run_program(command, injected, messages.print_beside_program)
    messages.print_new()
    reports = list(read_process_files(run_directory, ".report").values())
    tallies = read_process_files(run_directory, ".replaced")
    summary, checked, has_failed = [], [list[str]()] * len(targets), False
    if checks and reports and scratch.is_dir():
        try:
            finish_records(settings, run, reports)
            checked, has_failed = _check(scratch, targets, tallies, checks)
        except (MnemeError, OSError) as error:
            summary.append(f"the samples could not be checked: {error}")
    counts = [[each[number] for each in tallies.values()] for number in range(len(targets))]
    seen = {
        target.kernel
        for target, own in zip(targets, counts, strict=True)
        if any(each["replaced"] or each["left_alone"] for each in own)
    }
    for target, own, lines in zip(targets, counts, checked, strict=True):
        summary += summarise_kernel(target, own, command, was_seen=target.kernel in seen)
        summary += lines
    has_failed |= any(each["broken"] for own in counts for each in own)
    outcome = outcome_of(status or int(has_failed), [*summary, *troubles(reports)])
    return replace(outcome, has_failed_check=has_failed)


def _run_alone(command: Sequence[str], error: OSError) -> Outcome:
    warnings.warn(
        f"cannot write a scratch directory: {error.strerror}; the original kernels run",
        stacklevel=2,
    )
    return outcome_of(run_program(command, inherited_environment()), ["replaced nothing"])


def run(
    command: Sequence[str],
    directories: Sequence[Path],
    checks: int,
    launcher_timeout: float,
    verbosity: int,
    say: Callable[[str], None],
) -> Outcome:
    """`checks` is how many launches of each kernel to check. `verbosity` is as in RecordOptions.

    `say` prints a recorder's message. Raises InputError, and only before the program starts.
    """
    replacements = list(map(open_replacement, directories))
    if not all(case.original.is_guarded for each in replacements for case in each.manifest.cases):
        from mneme.running.upgrading import with_conditions  # It imports all of replay.

        replacements = [with_conditions(each, say) for each in replacements]
    targets = targets_of(replacements)
    try:
        scratch = _new_scratch()
    except OSError as error:
        return _run_alone(command, error)
    try:
        return _run_in(scratch, command, targets, checks, launcher_timeout, verbosity, say)
    finally:
        if not _is_in_use(scratch):
            shutil.rmtree(scratch, ignore_errors=True)
