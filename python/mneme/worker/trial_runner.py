"""Runs one trial on an open record: launches it, checks it, and explains a mismatch."""

from dataclasses import replace
from functools import partial

from mneme.devices.interface import Launcher
from mneme.devices.vendors import VENDORS
from mneme.model.checks import not_run, passed
from mneme.model.finding import Check, Failure, Gap, TrialError
from mneme.model.heartbeat import Running
from mneme.model.messages import (
    Trial,
    TrialReport,
)
from mneme.model.problem import AS_RECORDED, Problem
from mneme.model.schedule import Schedule
from mneme.worker.checks.races import Races
from mneme.worker.checks.table import Checked
from mneme.worker.contest import CounterexampleError
from mneme.worker.measurement import measure, silence, step_times
from mneme.worker.open_record import OpenRecord
from mneme.worker.runnable import MismatchError, Runnable
from mneme.worker.subjects import globals_of, remarks_on

#: A variant is launched this often, however few launches are timed. That catches one that goes
#: wrong only after some calls.
_LEAST_LAUNCHES = 12
#: The checks that need the recorded kernel.
_COMPARING = Check.POISON, Check.INPUTS, Check.SIZES, Check.OVERLAP
_NOT_RUN = Failure.FAULT, Failure.REFUSED, Failure.RAISED, Failure.LAUNCHER_FAILED


def _has_excuse(report: TrialReport) -> bool:
    """Whether every difference looks harmless."""
    arrays = report.mismatch.arrays if report.mismatch else []
    return bool(arrays) and all(each.cause or each.is_rounding for each in arrays)


class _TrialRun:
    def __init__(self, record: OpenRecord, trial: Trial, subject: Runnable) -> None:
        self._record, self._trial, self._subject = record, trial, subject
        #: The recorded kernel, if it takes turns with the subject.
        self._baseline: Runnable | None = None
        self._checked = Checked()
        #: Only a candidate meets the checks, and only if the record has a kernel to compare with.
        self._checks = record.checks if trial.is_candidate else None
        is_poisoned = not trial.checks.why_not(Check.POISON)
        self._poison = self._checks.poison if self._checks and is_poisoned else None

    @property
    def _is_as_recorded(self) -> bool:
        trial = self._trial
        return not trial.is_candidate and trial.schedule == Schedule.recorded(self._record.launch)

    def _explain(self, error: MismatchError) -> TrialReport:
        """Raises TrialError."""
        record, subject = self._record, self._subject
        record.wrote_astray |= bool(error.verdict.strays.size)
        if error.role is Running.BASELINE:
            raise TrialError(replace(record.examiner.difference(error.verdict), of_baseline=True))
        remembers = subject.variables is not None and subject.variables.remembers
        report = record.examiner.explain(
            subject,
            error.verdict,
            is_recorded=self._is_as_recorded,
            may_relaunch=not record.unverifiable and not remembers,
            in_full=self._trial.keeps_actual,
        )
        if not subject.last[1].check and _has_excuse(report):
            report = self._explain_poisoned() or report
        return replace(report, failure=record.unverifiable or report.failure)

    def _explain_poisoned(self) -> TrialReport | None:
        """The report on a poisoned launch, if that has no excuse. Raises TrialError.

        In a time loop a skipped output still holds the last step's value, which may differ from the
        right one by no more than rounding does. Suggesting a tolerance for that would mislead.
        """
        if not self._poison:
            return None
        try:
            self._poison.check_memory(self._subject)
        except MismatchError as error:
            report = self._record.examiner.explain(
                self._subject,
                error.verdict,
                is_recorded=False,
                may_relaunch=False,
                in_full=self._trial.keeps_actual,
            )
            if not _has_excuse(report):
                # No waiver is named, since the candidate fails without the poison too.
                failure = report.failure and replace(report.failure, check=None)
                return replace(report, failure=failure)
        return None

    def _repeat(self, launches: int) -> None:
        """Until there have been that many. Raises MismatchError and TrialError."""
        while self._subject.launches < launches:
            if self._poison:
                self._poison.check_memory(self._subject)
            else:
                self._subject.launch_and_verify()

    def _races_without_excuses(self) -> Races | None:
        """For the recorded kernel under --sanitize, and for a candidate of a record without one."""
        record, trial = self._record, self._trial
        if trial.checks.why_not(Check.RACES) or self._checks:
            return None
        if trial.is_candidate:
            return Races(record.reference_to(self._subject))
        return Races(record.reference) if trial.checks.sanitizes and self._is_as_recorded else None

    def _with_race(self, report: TrialReport, problem: Problem) -> TrialReport:
        """A race may show as a difference before its own check has run."""
        races, has_excuses = self._races_without_excuses(), False
        if self._checks and not self._trial.checks.why_not(Check.RACES):
            races, has_excuses = self._checks.races, True
        if not races or not report.failure or not report.executed or self._record.wrote_astray:
            return report
        with silence():
            race = races.behind(self._subject, problem, has_excuses=has_excuses)
        if race and not problem.name:  # No tolerance would make it pass.
            data = {k: v for k, v in report.failure.data.items() if k not in ("options", "policy")}
            mismatch = report.mismatch and replace(report.mismatch, options=[], policy=None)
            report = replace(report, failure=replace(report.failure, data=data), mismatch=mismatch)
        return replace(report, race=race)

    def _check(self) -> None:
        """Raises as `CheckTable.run` does.

        In these launches a variant's own variables keep their values, as they would in the program.
        In timed launches they are reset, so that remembering the answer earns nothing.
        """
        subject, trial, outcomes = self._subject, self._trial, self._checked.checks
        if subject.variables and subject.variables.remembers:
            self._repeat(_LEAST_LAUNCHES)  # The checks are to see all that it will learn.
        if self._checks:
            with silence():
                self._checks.run(subject, trial, self._checked)
        elif trial.is_candidate:
            outcomes.update(dict.fromkeys(_COMPARING, not_run(Gap.NO_KERNEL())))
            outcomes[Check.VACUOUS] = passed(Gap.ZEROS())
        if races := self._races_without_excuses():
            with silence():
                outcomes[Check.RACES] = races.run_alone(
                    self._record.examiner.difference, is_needed=trial.is_candidate
                )
        if subject.variables:
            still_to_come = trial.timing.warm_ups + trial.timing.least_samples - len(subject.times)
            self._repeat(_LEAST_LAUNCHES - still_to_come)

    def _measure(self) -> TrialReport:
        """Raises MismatchError, CounterexampleError and TrialError."""
        record, trial, subject, checked = self._record, self._trial, self._subject, self._checked
        code, baseline = trial.schedule.step.code, self._baseline
        # Neither a search's trial nor the recorded code is likely to harm the baseline's result.
        trusted = baseline if trial.checks.is_brief or code is None else None
        measure([subject, baseline] if baseline else [subject], trial.timing, self._check, trusted)
        remarks = record.examiner.warnings(subject) if code else []
        of_steps, host_time = () if trial.is_candidate else step_times(subject, trial.timing), None
        if not trial.checks.is_brief and isinstance(subject.program, Launcher):
            with silence():
                host_time = subject.program.host_time(partial(subject.launch, 0))
        remarks += filter(None, (each.warning for each in checked.checks.values()))
        remarks += record.noise.notes() if record.state.excuse else []
        return TrialReport(
            failure=record.unverifiable,
            executed=True,
            differences=subject.worst,
            host_time=host_time,
            step_times=of_steps,
            remarks=(*remarks, *checked.remarks),
            domain=checked.domain,
            admission=checked.admission,
            unreached=checked.unreached,
        )

    def _judge(self) -> TrialReport:
        """Raises TrialError."""
        record, trial, subject = self._record, self._trial, self._subject
        if trial.is_candidate and record.recorded:
            self._baseline = record.baseline()
        if trial.is_for_tool:
            subject.launch(0)
            return TrialReport(executed=True)
        if record.launch.incomplete:
            subject.times.append(subject.launch(0))
            failure = Failure.NO_EPILOGUE(reason=record.launch.incomplete)
            return TrialReport(failure=failure, executed=True)
        record.start(trial.known, trial.faults)
        if self._checks:
            self._checks.inputs.refuse_false(trial.premises.promises)
        try:
            return self._measure()
        except MismatchError as error:
            return self._with_race(self._explain(error), AS_RECORDED)
        except CounterexampleError as error:
            return self._with_race(error.report, error.problem)

    def report(self) -> TrialReport:
        record, trial, subject = self._record, self._trial, self._subject
        # This comes first, since the device no longer answers after a fault.
        resources = subject.program.resources(trial.schedule.step.shape)
        try:
            report = self._judge()
        except TrialError as error:
            executed = error.failure.code not in _NOT_RUN and bool(subject.times)
            report = TrialReport(
                failure=error.failure, log=error.log, step=error.step, executed=executed
            )
        remarks = remarks_on(trial, subject, record.recorded, record.state)
        noop_verifies = record.noop_verifies
        if trial.is_candidate and record.prepared:
            noop_verifies = record.prepared.noop_passes(trial.checks)
        poisoned = self._checks.footprint.outputs.size if self._checks and self._poison else 0
        return replace(
            report,
            resources=resources,
            remarks=(*record.space.notes, *remarks, *report.remarks),
            written=record.written,
            l2=trial.timing.l2 if VENDORS[record.launch.details.vendor].has_l2 else None,
            warm_ups=trial.timing.warm_ups,
            times=tuple(subject.times),
            baseline_times=tuple(self._baseline.times) if self._baseline else (),
            noop_verifies=noop_verifies,
            poisoned_bytes=poisoned,
            globals=globals_of(subject),
            checks=self._checked.checks,
        )


def run_trial(record: OpenRecord, trial: Trial) -> TrialReport:
    assert record.prepared or not trial.is_candidate, "a candidate needs the checks set up"
    try:
        subject = record.runnable(trial.schedule, Running.SUBJECT)
    except TrialError as error:
        return TrialReport(failure=error.failure, log=error.log)
    record.last = trial.schedule, subject
    if trial.is_shown:
        subject.showing = record.space.showing_to_profiler
    return _TrialRun(record, trial, subject).report()
