"""The check `sanitize`: one launch under NVIDIA's compute-sanitizer, in a worker of its own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from mneme._support import progress
from mneme._support.files import scratch_directory
from mneme.devices.compute_sanitizer import (
    PROGRAM,
    TOOLS,
    NotRunError,
    find_sanitizer,
    first_report,
    sanitizer_command,
)
from mneme.devices.vendors import VENDORS
from mneme.errors import MnemeError
from mneme.judge.supervisor import Supervisor
from mneme.model.checks import Outcome, not_run, passed
from mneme.model.finding import DIFFERENCES, Check, Failure, Finding, Gap, TrialError
from mneme.model.messages import Open, Start, Trial, TrialReport
from mneme.model.schedule import Code, Schedule
from mneme.report.sentences import describe

#: A launch may take this many seconds under a tool, however short the timeout is.
_LEAST_TIME = 600.0
_WRONG = {
    *DIFFERENCES,
    Failure.STRAY_WRITE,
    Failure.STRAY_READ,
    Failure.RACE,
    Failure.STRAY_ACCESS,
    Failure.REPEATED_STORES,
}


class _Watch:
    """One launch under one tool."""

    def __init__(self, program: str, tool: str, start: Start, record: Open, trial: Trial) -> None:
        self._scratch, self._record, self._trial = ExitStack(), record, trial
        self._log = self._scratch.enter_context(scratch_directory()) / "log"
        code = trial.schedule.step.code
        kernel: str | None = None  # Host code may launch any kernel.
        if not code and not record.launch.sequence:
            kernel = record.launch.kernel_name
        elif isinstance(code, Code) and not code.is_launcher:
            kernel = code.symbol
        self.supervisor = Supervisor(start, sanitizer_command(program, tool, kernel, self._log))

    def run(self) -> str:
        """Returns the tool's first report, or "". Raises NotRunError."""
        supervisor, trial = self.supervisor, replace(self._trial, is_for_tool=True)
        with self._scratch:
            try:
                supervisor.open(self._record, _LEAST_TIME)
                report: TrialReport = supervisor.ask(trial, _LEAST_TIME)
                supervisor.retire(gently=True)
            except MnemeError as error:
                raise NotRunError(f"under {PROGRAM}, {error}") from None
            except TrialError as error:
                raise NotRunError(f"under {PROGRAM}, {describe(error.failure)}") from None
            finally:
                supervisor.retire(gently=False)
            found = first_report(
                self._log.read_text(errors="replace") if self._log.exists() else ""
            )
        if report.failure and not found:
            raise NotRunError(f"under {PROGRAM}, {describe(report.failure)}")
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


def _sanitize(supervisor: Supervisor, record: Open, trial: Trial) -> Outcome | Finding:
    """Returns the outcome, or else the failure. It ends the supervisor's worker, for its memory."""
    launch = record.launch
    if not VENDORS[launch.details.vendor].has_sanitizer:
        return not_run(Gap.NOT_FOR_VENDOR())
    if not (program := find_sanitizer()):
        return not_run(Gap.TOOL_FAILED(reason=f"{PROGRAM} is not installed"))
    supervisor.retire(gently=True)
    trial = replace(trial, is_candidate=False)
    recorded = Trial(Schedule.recorded(launch), trial.timing)
    is_recorded = trial.schedule == recorded.schedule
    excused = []

    def watch(tool: str, launched: Trial) -> _Watch:
        return _Watch(program, tool, supervisor.start, record, launched)

    try:
        reports = _side_by_side({tool: watch(tool, trial) for tool in TOOLS})
        for tool in TOOLS:
            if not (found := reports[tool] if tool in reports else watch(tool, trial).run()):
                continue
            if is_recorded or not launch.code or not watch(tool, recorded).run():
                return Failure.SANITIZER_REPORT(Check.SANITIZE, tool=tool, report=found)
            excused.append(tool)
    except NotRunError as error:
        return not_run(Gap.TOOL_FAILED(reason=str(error)))
    if excused:
        return not_run(Gap.FAILS_RECORDED_TOO(tools=excused))
    return passed()


def sanitized(
    report: TrialReport, supervisor: Supervisor, record: Open, trial: Trial
) -> tuple[TrialReport, list[Finding]]:
    """Returns the report with this check's outcome, and the failures of both.

    A wrong result is sanitized too, since the tool may name the race behind it.
    """
    failures = list(filter(None, [report.failure, report.race]))
    if trial.checks.why_not(Check.SANITIZE) or any(each.code not in _WRONG for each in failures):
        return report, failures
    if isinstance(found := _sanitize(supervisor, record, trial), Finding):
        return report, [*failures, found]
    return replace(report, checks=report.checks | {Check.SANITIZE: found}), failures
