"""One run of `mneme record`, from the settings to the summary."""

import errno
import json
import shutil
import uuid
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mneme._support.installation import RECORDER_LIBRARY
from mneme.errors import InputError, RecordError
from mneme.recording.options import RecordOptions
from mneme.recording.program import inherited_environment, run_program
from mneme.recording.replacement import replace_earlier_instances
from mneme.recording.reports import Report, ended_cleanly, is_running, read_process_files
from mneme.recording.settings import Settings, settle
from mneme.recording.sources import add_sources
from mneme.recording.summary import summarise, summarise_survey
from mneme.recording.survey import Survey
from mneme.records.chunks import collect
from mneme.records.directory import Json, find_records, read_record

#: At the end of a run, a pack is rewritten only if that frees more than this share of it.
_TOLERATED_WASTE = 0.25


@dataclass(frozen=True)
class Outcome:
    #: The program's, or 128 + N if signal N killed it.
    exit_status: int
    summary: list[str]


def _records_of_run(directory: Path, run_id: str) -> dict[Path, Json]:
    records = {}
    with suppress(RecordError):  # The program may have removed the directory.
        for path in find_records(directory):
            with suppress(RecordError):  # Not one that the recorder has just written.
                records[path] = read_record(path)
    return {path: record for path, record in records.items() if record.get("RunId") == run_id}


def _finish_records(settings: Settings, run_id: str, reports: list[Report]) -> list[str]:
    """Returns the summary."""
    records = _records_of_run(settings.directory, run_id)
    replaced = True
    try:
        replaced = replace_earlier_instances(records, run_id)
    except (AttributeError, InputError, OSError) as error:  # The first: a damaged instance.
        warnings.warn(f"earlier records stay beside this run's: {error}", stacklevel=2)
    # Collecting reads every snapshot and index, so a run that has orphaned no chunk skips it.
    enabled = [report for report in reports if report["rank_enabled"]]
    for rank in {report["rank"] for report in enabled if replaced or not ended_cleanly(report)}:
        directory = settings.directory / (f"rank{rank}" if rank else "")
        collect(directory, tolerated_waste=_TOLERATED_WASTE)
    try:
        add_sources(records, settings.options.copy_source)
    except (OSError, RecordError) as error:
        warnings.warn(
            f"the kernels' source lines and signatures could not be saved: {error}", stacklevel=2
        )
    names = {record["StaticHash"]: record["DemangledName"] for record in records.values()}
    return summarise(settings, reports, sorted(names.values()))


def _outcome(status: int, summary: list[str]) -> Outcome:
    if status >= 0:
        return Outcome(status, summary)
    return Outcome(128 - status, [f"the program was killed by signal {-status}", *summary])


def record(command: Sequence[str], options: RecordOptions) -> Outcome:
    """Raises InputError, and only before the program starts."""
    environment = inherited_environment()
    settings = settle(options, environment)
    run_id = uuid.uuid4().hex
    # Inside the record directory, which every node of a job can reach.
    run_directory = settings.directory.absolute() / f".mneme-run-{run_id}"
    config = run_directory / "config"
    if environment.get("CUDA_INJECTION64_PATH", str(RECORDER_LIBRARY)) != str(RECORDER_LIBRARY):
        warnings.warn(
            "CUDA_INJECTION64_PATH names another tool, which cannot run beside the recorder and "
            "is turned off",
            stacklevel=2,
        )
    injection = {
        "CUDA_INJECTION64_PATH": str(RECORDER_LIBRARY),
        "MNEME_RECORDER_LIBRARY": str(RECORDER_LIBRARY),
        "MNEME_RECORDER_CONFIG": str(config),
    }
    reports: list[Report] = []
    try:
        try:
            run_directory.mkdir(parents=True)
            config.write_text(json.dumps(settings.for_recorder(run_id)))
        except OSError as error:
            problem = f"cannot write to the record directory {settings.directory}: {error.strerror}"
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise InputError(problem) from None
            # A job may have waited hours for its turn, so a full disk must not cost its result.
            warnings.warn(f"{problem}; the program runs, and is not recorded", stacklevel=2)
            return _outcome(run_program(command, environment), ["recorded nothing"])
        status = run_program(command, environment | injection)
        reports = read_process_files(run_directory, ".report")
        survey = Survey.read(run_directory)
    finally:
        if not any(map(is_running, reports)):  # Else one that the program left behind needs it.
            shutil.rmtree(run_directory, ignore_errors=True)

    if options.survey:
        summary = summarise_survey(settings, reports, survey, command)
    else:
        summary = _finish_records(settings, run_id, reports)
    return _outcome(status, summary)
