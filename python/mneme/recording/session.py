"""One run of `mneme record`, from the settings to the summary."""

import errno
import json
import shutil
import time
import uuid
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from mneme._support.files import make_private_directory
from mneme.errors import InputError
from mneme.recording.finishing import Finished, finish_directory
from mneme.recording.messages import Messages
from mneme.recording.options import RecordOptions
from mneme.recording.program import inherited_environment, run_program, with_recorder
from mneme.recording.reports import Report, ended_cleanly, is_running, read_process_files
from mneme.recording.settings import Settings, settle
from mneme.recording.summary import summarise, summarise_survey
from mneme.recording.superseding import Run
from mneme.recording.survey import Survey
from mneme.records.claims import Role, claiming, claims_in


@dataclass(frozen=True)
class Outcome:
    #: The program's, or 128 + N if signal N killed it.
    exit_status: int
    summary: list[str]
    has_failed_check: bool = False
    #: The record directory, if the run has added to it.
    directory: Path | None = None
    run_id: str | None = None


def _start_run(directory: Path, run_id: str, stack: ExitStack) -> Run:
    """Of two runs that overlap, the one with the later time sees the other's claim."""
    stack.enter_context(claiming(directory, Role.RECORDING, run_id))
    started = time.time()
    return Run(run_id, started, frozenset(c.token for c in claims_in(directory, Role.RECORDING)))


def finish_records(settings: Settings, run: Run, reports: list[Report]) -> Finished:
    finished = Finished()
    for rank in sorted({report["rank"] for report in reports if report["rank_enabled"]}):
        directory = settings.directory / (f"rank{rank}" if rank else "")
        is_clean = all(ended_cleanly(report) for report in reports if report["rank"] == rank)
        has_waste = not is_clean or bool(settings.hunt)
        finish_directory(directory, settings, run, finished, may_have_waste=has_waste)
    return finished


def outcome_of(status: int, summary: list[str]) -> Outcome:
    if status >= 0:
        return Outcome(status, summary)
    return Outcome(128 - status, [f"the program was killed by signal {-status}", *summary])


def record(command: Sequence[str], options: RecordOptions, say: Callable[[str], None]) -> Outcome:
    """`say` prints a recorder's message. Raises InputError, and only before the program starts."""
    environment = inherited_environment()
    settings = settle(options, environment)
    run_id = uuid.uuid4().hex
    # Inside the record directory, which every node of a job can reach.
    run_directory = settings.directory.absolute() / f".mneme-run-{run_id}"
    config = run_directory / "config"
    injected = with_recorder(command, environment, config, hooks=options.hooks)
    reports: list[Report] = []
    claims = ExitStack()
    try:
        try:
            make_private_directory(run_directory)
            run = _start_run(settings.directory, run_id, claims)
            messages = Messages(run_directory, say)
            config.write_text(json.dumps(settings.for_recorder(run)))
        except OSError as error:
            problem = f"cannot write to the record directory {settings.directory}: {error.strerror}"
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise InputError(problem) from None
            # A job may have waited hours for its turn, so a full disk must not cost its result.
            warnings.warn(f"{problem}; the program runs, and is not recorded", stacklevel=2)
            return outcome_of(run_program(command, environment), ["recorded nothing"])
        status = run_program(command, injected, messages.print_beside_program)
        messages.print_new()
        reports = list(read_process_files(run_directory, ".report").values())
        survey = Survey.read(run_directory)
    finally:
        claims.close()
        if not any(map(is_running, reports)):  # Else one that the program left behind needs it.
            shutil.rmtree(run_directory, ignore_errors=True)

    if options.survey:
        return outcome_of(status, summarise_survey(settings, reports, survey, command))
    finished = finish_records(settings, run, reports)
    outcome = outcome_of(status, summarise(settings, run, reports, finished, command))
    return replace(outcome, directory=settings.directory if finished.paths else None, run_id=run.id)
