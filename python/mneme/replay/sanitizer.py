"""The check `sanitize`: one launch under NVIDIA's compute-sanitizer, in a worker of its own."""

import os
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from mneme._support import progress
from mneme._support.installation import toolkits
from mneme._support.text import shorten
from mneme.devices.vendors import VENDORS
from mneme.errors import MnemeError
from mneme.replay.supervisor import Supervisor
from mneme.trial.checks import PASSED, Check, not_run
from mneme.trial.failure import Failure, FailureKind, TrialError
from mneme.trial.messages import Function, Open, Start, Trial, TrialReport

_PROGRAM = "compute-sanitizer"
_TOOLS = ("memcheck", "racecheck")
#: A launch may take this many seconds under a tool, however short the timeout is.
_LEAST_TIME = 600.0
#: The first two lines of a report on the kernel. The second is indented, and says where.
_REPORT = re.compile(r"^=+ (?:(?:Error|Warning): )?(\S.*)\n=+ {2,}((?:at|and) .*)", re.M)
_SUMMARY = re.compile(r"^=+ (?:ERROR|RACECHECK) SUMMARY: (\d+)", re.M)
_TOOL_ERROR = re.compile(r"^=+ (?:Internal Sanitizer )?Error: (.*)", re.M)


class NotRunError(Exception):
    """Says why the tool gave no answer."""


def _find_program() -> str | None:
    """The copy in NVIDIA's wheel lacks a helper, and cannot start. A toolkit's has a folder."""
    folders = [str(each / _PROGRAM) for each in toolkits()]
    return shutil.which(_PROGRAM) or shutil.which(_PROGRAM, path=os.pathsep.join(folders))


def first_report(log: str) -> str:
    """What a tool's log says first of the kernel. Empty if it found nothing.

    Raises NotRunError.
    """
    if found := _REPORT.search(log):
        return shorten(f"{found[1]} {found[2]}", 400)
    summary = _SUMMARY.search(log)
    if summary and summary[1] == "0":
        return ""
    error = _TOOL_ERROR.search(log)
    raise NotRunError(f"{_PROGRAM} failed" + (f": {shorten(error[1], 200)}" if error else ""))


def _watch(program: str, tool: str, start: Start, record: Open, trial: Trial) -> str:
    """Returns the tool's first report, or "". Raises NotRunError."""
    if isinstance(trial.code, Function):
        kernels = "--kernel-name-exclude", "kns=mneme"
    else:
        kernels = (
            "--kernel-name",
            f"kne={trial.code.symbol if trial.code else record.launch.kernel_name}",
        )
    with tempfile.TemporaryDirectory(prefix="mneme-") as scratch:
        log = Path(scratch, "log")
        command = [program, "--tool", tool, *kernels, "--print-limit", "1"]
        command += ["--report-api-errors", "no", "--show-backtrace", "no", "--demangle", "simple"]
        supervisor = Supervisor(start, [*command, "--log-file", str(log).replace("%", "%%")])
        try:
            supervisor.open(record, _LEAST_TIME)
            report: TrialReport = supervisor.ask(replace(trial, is_for_tool=True), _LEAST_TIME)
            supervisor.retire(gently=True)
        except MnemeError as error:
            raise NotRunError(f"under {_PROGRAM}, {error}") from None
        except TrialError as error:
            raise NotRunError(f"under {_PROGRAM}, {error.failure.message}") from None
        finally:
            supervisor.retire(gently=False)
        found = first_report(log.read_text(errors="replace") if log.exists() else "")
    if report.failure and not found:
        raise NotRunError(f"under {_PROGRAM}, {report.failure.message}")
    return found


def sanitize(supervisor: Supervisor, record: Open, trial: Trial) -> str | Failure:
    """Returns the outcome, or else the failure. It ends the supervisor's worker, for its memory."""
    launch, program = record.launch, _find_program()
    if not VENDORS[launch.details.vendor].has_sanitizer:
        return not_run("it is for GPU kernels")
    if not program:
        return not_run(f"{_PROGRAM} is not installed")
    supervisor.retire(gently=True)
    trial, recorded = replace(trial, is_candidate=False), Trial(launch.shape, trial.timing)
    is_recorded = trial.code is None and trial.shape == launch.shape
    excused = []
    try:
        for tool in progress.each("sanitizing", _TOOLS):
            if not (found := _watch(program, tool, supervisor.start, record, trial)):
                continue
            if (
                is_recorded
                or not launch.code
                or not _watch(program, tool, supervisor.start, record, recorded)
            ):
                message = f"{_PROGRAM}'s {tool} reports: {found}"
                return Failure(FailureKind.MISMATCH, message, check=Check.SANITIZE)
            excused.append(tool)
    except NotRunError as error:
        return not_run(str(error))
    if excused:
        return not_run(f"{' and '.join(excused)} would fail the recorded kernel too")
    return PASSED
