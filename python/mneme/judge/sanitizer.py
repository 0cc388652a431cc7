"""The check `sanitize`: one launch under NVIDIA's compute-sanitizer, in a worker of its own."""

import os
import re
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from mneme._support import progress
from mneme._support.installation import toolkits
from mneme._support.text import shorten
from mneme.devices.vendors import VENDORS
from mneme.errors import MnemeError
from mneme.judge.supervisor import Supervisor
from mneme.model.checks import PASSED, Check, not_run
from mneme.model.failure import Failure, FailureKind, TrialError
from mneme.model.messages import Code, Function, Open, Start, Trial, TrialReport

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


class _Watch:
    """One launch under one tool."""

    def __init__(self, program: str, tool: str, start: Start, record: Open, trial: Trial) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="mneme-")
        self._log, self._record, self._trial = Path(self._scratch.name, "log"), record, trial
        if isinstance(trial.code, Function):
            kernels = "--kernel-name-exclude", "kns=mneme"
        else:
            symbol = trial.code.symbol if trial.code else record.launch.kernel_name
            kernels = "--kernel-name", f"kne={symbol}"
        command = [program, "--tool", tool, *kernels, "--print-limit", "1"]
        command += ["--report-api-errors", "no", "--show-backtrace", "no", "--demangle", "simple"]
        self.supervisor = Supervisor(
            start, [*command, "--log-file", str(self._log).replace("%", "%%")]
        )

    def run(self) -> str:
        """Returns the tool's first report, or "". Raises NotRunError."""
        supervisor, trial = self.supervisor, replace(self._trial, is_for_tool=True)
        with self._scratch:
            try:
                supervisor.open(self._record, _LEAST_TIME)
                report: TrialReport = supervisor.ask(trial, _LEAST_TIME)
                supervisor.retire(gently=True)
            except MnemeError as error:
                raise NotRunError(f"under {_PROGRAM}, {error}") from None
            except TrialError as error:
                raise NotRunError(f"under {_PROGRAM}, {error.failure.message}") from None
            finally:
                supervisor.retire(gently=False)
            found = first_report(
                self._log.read_text(errors="replace") if self._log.exists() else ""
            )
        if report.failure and not found:
            raise NotRunError(f"under {_PROGRAM}, {report.failure.message}")
        return found


def _side_by_side(watches: dict[str, _Watch]) -> dict[str, str]:
    """The reports of those that ran. The device may have no room for all at once."""
    with ThreadPoolExecutor(len(watches)) as threads:
        runs = {tool: threads.submit(each.run) for tool, each in watches.items()}
        try:
            ended = [
                tool for tool in progress.each("sanitizing", [*runs]) if not runs[tool].exception()
            ]
        except BaseException:
            for each in watches.values():
                each.supervisor.kill()
            raise
    return {tool: runs[tool].result() for tool in ended}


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
    # On a matrix product, racecheck alone takes several times as long as the search.
    is_race_free = isinstance(trial.code, Code) and trial.code.has_automatic_barriers
    tools = _TOOLS[:1] if is_race_free and trial.checks.is_searching else _TOOLS
    excused = []

    def watch(tool: str, launched: Trial) -> _Watch:
        return _Watch(program, tool, supervisor.start, record, launched)

    try:
        reports = _side_by_side({tool: watch(tool, trial) for tool in tools})
        for tool in tools:
            if not (found := reports[tool] if tool in reports else watch(tool, trial).run()):
                continue
            if is_recorded or not launch.code or not watch(tool, recorded).run():
                message = f"{_PROGRAM}'s {tool} reports: {found}"
                return Failure(FailureKind.MISMATCH, message, check=Check.SANITIZE)
            excused.append(tool)
    except NotRunError as error:
        return not_run(str(error))
    if excused:
        return not_run(f"{' and '.join(excused)} would fail the recorded kernel too")
    return PASSED if tools == _TOOLS else f"{PASSED}, but for racecheck"
