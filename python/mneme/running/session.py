"""One run of `mneme run`, from the replacements to the summary."""

import json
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

from mneme.errors import MnemeError
from mneme.recording.messages import Messages
from mneme.recording.options import RecordOptions
from mneme.recording.program import inherited_environment, run_program, with_recorder
from mneme.recording.reports import is_running, read_process_files
from mneme.recording.session import Outcome, finish_records, outcome_of
from mneme.recording.settings import NO_LIMIT, settle
from mneme.recording.superseding import Run
from mneme.replacement.store import open_replacement
from mneme.running.instructions import Target, instructions_for, targets_of
from mneme.running.summary import summarise_kernel, troubles

_SCRATCH = ".mneme-replacing-"
#: Where the samples that fail a check are kept.
_KEPT = "mneme-check-"


def _new_scratch() -> Path:
    """In the current directory, which every node of a job can reach. Raises OSError."""
    with suppress(OSError):
        return Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=Path.cwd()))
    return Path(tempfile.mkdtemp(prefix=_SCRATCH))


def _check(
    scratch: Path, targets: Sequence[Target], tallies: dict[str, Any], count: int
) -> tuple[list[list[str]], bool]:
    """Returns the lines on each target, and whether a check has failed.

    If one has, `scratch` becomes a directory of its records. No error hides a mismatch that was
    found before it. Raises InputError and OSError only before the first verdict.
    """
    from mneme.running import checking  # A run without checks is spared all of replay.

    samples = list(checking.samples_in(scratch, tallies))
    verdicts = []
    for number, target in enumerate(targets):
        chosen = checking.spread([each for each in samples if each.target == number], count)
        verdicts.append(checking.judge(target, chosen) if chosen else checking.Verdicts())
    wrong = [found for each in verdicts for found in each.disagreements]
    kept = scratch.with_name(scratch.name.replace(_SCRATCH, _KEPT))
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
    lines = [list(checking.describe(*pair, moved)) for pair in zip(verdicts, targets, strict=True)]
    return lines, bool(wrong)


def _run_in(
    scratch: Path,
    command: Sequence[str],
    targets: Sequence[Target],
    checks: int,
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
        (run_directory / "config").write_text(json.dumps(config))
    except OSError as error:
        return _run_alone(command, error)
    injected = with_recorder(environment, run_directory / "config", hooks=options.hooks)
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
    for number, target in enumerate(targets):
        own = [each[number] for each in tallies.values()]
        summary += [
            *summarise_kernel(target.title, str(target.replacement.name), own),
            *checked[number],
        ]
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
    verbosity: int,
    say: Callable[[str], None],
) -> Outcome:
    """`checks` is how many launches of each kernel to check. `verbosity` is as in RecordOptions.

    `say` prints a recorder's message. Raises InputError, and only before the program starts.
    """
    targets = targets_of(map(open_replacement, directories))
    try:
        scratch = _new_scratch()
    except OSError as error:
        return _run_alone(command, error)
    try:
        return _run_in(scratch, command, targets, checks, verbosity, say)
    finally:
        # A process that the program has left behind may still have to load its code.
        if not any(map(is_running, read_process_files(scratch / "run", ".report").values())):
            shutil.rmtree(scratch, ignore_errors=True)
