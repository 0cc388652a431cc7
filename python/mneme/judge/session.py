"""One record, open in a worker: what is known of it, and the trials that run on it."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mneme._support.defaults import L2
from mneme.arguments.footprint import Footprint
from mneme.arguments.value_range import describe_non_finite
from mneme.devices.vendors import VENDORS
from mneme.errors import InputError, MachineError
from mneme.judge.causes import likely_causes
from mneme.judge.rebuilding import rebuilds, rebuilt
from mneme.judge.results import result_of
from mneme.judge.sanitizer import sanitized
from mneme.judge.supervisor import Supervisor
from mneme.judge.verdict import failures_of
from mneme.model.checks import Checks
from mneme.model.finding import Check, Failure, Finding, Gap, Hint, Note, TrialError
from mneme.model.messages import (
    Examine,
    Measure,
    Open,
    Prepare,
    Prepared,
    Ready,
    StaleWorkerError,
    Trial,
    TrialReport,
)
from mneme.model.profile import Profile
from mneme.model.request import Request
from mneme.model.result import FailedOutputs, ReplayResult
from mneme.model.schedule import Code, Schedule
from mneme.model.timing import Timing
from mneme.planning.plan import Plan
from mneme.planning.planner import Planner
from mneme.records.knowledge import Knowledge, recall, remember
from mneme.records.launch import RecordedLaunch, load_memory
from mneme.report.sentences import describe
from mneme.snapshots.pieces import Pieces
from mneme.snapshots.regions import Regions
from mneme.snapshots.reports import reports_on

#: A worker keeps a record's variants loaded, so it is replaced when it holds this many.
_MOST_VARIANTS = 256
#: Each trial of a launcher loads a copy of it, and nothing frees what that allocates.
_MOST_LAUNCHERS = 16
#: A record is opened again at most this often to extend its tolerances to newly found outputs.
_MOST_REOPENINGS = 4
#: A launch on other inputs may take at least this share of the timeout.
_SHARE_FOR_EXPERIMENTS = 1 / 30


def patience_for(result: ReplayResult) -> float:
    """Seconds after which a launch that is like this verified one counts as hung."""
    return max(2.0, 100 * max(result.exec_time) / 1e9)


class Session:
    """For one thread at a time. The supervisor's worker starts to load the record at once.

    Whatever is wrong with a candidate becomes a result. Any other error is raised, as the
    supervisor raises it.
    """

    def __init__(
        self, supervisor: Supervisor, record: Open, planner: Planner, request: Request
    ) -> None:
        self.supervisor, self.record, self.planner = supervisor, record, planner
        self._keeps_outputs, self._reopenings = request.keeps_outputs, 0
        #: Seconds for one launch.
        self.timeout = self._first_timeout = request.timeout
        self.knowledge = Knowledge()
        #: The experiment that the worker is making, if any.
        self._step = ""
        self._baseline: ReplayResult | None = None
        self._prepared: Prepared | None = None
        self._ready: Ready | None = None
        self._regions: Regions | None = None
        self._variants: set[Code] = set()
        self._launchers = 0
        #: It says what stands in for recorded code that cannot run here.
        self._notes: list[Finding] = []
        self.is_settled = False
        #: The recorded machine code is likely to run, so its loading does not wait to be sure.
        self.is_open_as_recorded = self.launch.details.architecture == supervisor.architecture != ""
        if self.is_open_as_recorded:
            supervisor.open(record, self.timeout)

    @property
    def launch(self) -> RecordedLaunch:
        """As it runs here. The planner has it as it was recorded."""
        return self.record.launch

    @property
    def ready(self) -> Ready:
        try:
            self._ready = self._ready or self.supervisor.ready()
        except TrialError as error:
            raise MachineError(describe(error.failure)) from None
        return self._ready

    def _open(self, launch: RecordedLaunch) -> None:
        self.record, self._baseline = replace(self.record, launch=launch), None
        self.supervisor.open(self.record, self.timeout)

    def _open_rebuilt(self, architecture: str) -> None:
        """A rebuilt kernel becomes the baseline only if it verifies."""
        recorded, failures = self.planner.launch, list[tuple[list[Finding], bool]]()
        where = {"recorded_on": recorded.details.architecture, "here": architecture}
        for form, code in rebuilds(self.planner, architecture):
            if isinstance(code, Finding):
                failures.append(([code], False))
                continue
            self._notes = [Note.REBUILT(form=form, **where)]
            self._open(rebuilt(recorded, architecture, code))
            if recorded.incomplete or (baseline := self._baseline_result()).verified:
                return
            failures.append((failures_of(baseline), True))
        why, has_run = next(iter(failures), ([], False))
        self._notes = [Note.NO_REBUILT_KERNEL(why=why, has_run=has_run, **where)]
        self._open(rebuilt(recorded, architecture, None))

    def settle(self) -> None:
        """Waits for the device, and rebuilds the recorded kernel if that cannot run on it."""
        if self.is_settled:
            return
        architecture, self.is_settled = self.ready.architecture, True
        try:
            if architecture != self.launch.details.architecture:
                if self.is_open_as_recorded:
                    self.supervisor.withdraw()
                self._open_rebuilt(architecture)
            elif not self.is_open_as_recorded:
                self.supervisor.open(self.record, self.timeout)
        except BaseException:
            self.record, self.is_settled = replace(self.record, launch=self.planner.launch), False
            raise

    def _add_outputs(self, outputs: Pieces) -> bool:
        """Returns whether the record was opened anew. Raises TrialError.

        A tolerance applies to what the launch writes. Where the answer was in place before the
        launch, the record does not show that, and only the worker's launches do.
        """
        if not outputs or self._reopenings == _MOST_REOPENINGS:
            return False
        self._reopenings += 1
        self.record = replace(self.record, outputs=self.record.outputs + outputs)
        self.supervisor.reopen(self.record, self.timeout)
        return True

    def _for_worker(self, trial: Trial) -> Trial:
        known = replace(self.knowledge, footprint=None)
        return replace(trial, keeps_actual=self._keeps_outputs, known=known)

    def _ask(
        self, trial: Trial, next_trial: Trial | None = None, *, is_fresh: bool = False
    ) -> TrialReport:
        step = trial.schedule.step
        code = step.code
        try:
            self._regions = self.supervisor.regions(self.timeout)
            # The first call of a function or a launcher may load libraries and compile kernels.
            timeout = self._first_timeout if step.chooses_launches else self.timeout
            report: TrialReport = self.supervisor.ask(
                self._for_worker(trial),
                max(timeout, self.timeout),
                patience=self.patience,
                next_trial=next_trial and self._for_worker(next_trial),
            )
            if not trial.is_candidate and self._add_outputs(report.outputs):
                return self._ask(trial)
        except TrialError as error:
            report = TrialReport(failure=error.failure, log=error.log, step=error.step)
        except StaleWorkerError:
            if not step.chooses_launches or is_fresh or self.why_unusable():
                raise
            return self._ask(trial, is_fresh=True)  # An earlier function has spoilt the tracer.
        failure = report.failure
        if isinstance(code, Code):
            self._variants.add(code)
        if step.is_launcher:
            self._launchers += 1
            if (
                failure
                and not failure.of_baseline
                and failure.code in (Failure.FAULT, Failure.HANG)
            ):
                report = replace(report, failure=failure.with_data(of_launcher=True))
        is_spoilt = failure is not None and (failure.ends_worker or bool(report.step))
        if is_spoilt or len(self._variants) > _MOST_VARIANTS or self._launchers > _MOST_LAUNCHERS:
            self._variants.clear()
            self._launchers = 0
            self.supervisor.retire(gently=not is_spoilt)
        return report

    def attempt(self, trial: Trial, next_trial: Trial | None = None) -> TrialReport:
        """Has the worker run it. A worker that is lost or spoilt is replaced.

        If one is lost on a harder problem, the next runs the trial again, and knows of that.
        `next_trial` is as for `Supervisor.ask`.
        """
        while (report := self._ask(trial, next_trial)).step and report.failure:
            if report.failure.of_baseline:
                self._note_loss(report.step, report.failure)
                remember(self.launch, self.knowledge)
            else:
                trial = replace(trial, faults={**trial.faults, report.step: report.failure})
            if trial.is_candidate and self.why_unusable():
                break
        return report

    def result(
        self,
        report: TrialReport,
        trial: Trial,
        plan: Plan | None = None,
        refusal: Sequence[Finding] = (),
        remarks: Iterable[Finding] = (),
    ) -> ReplayResult:
        """Sanitizes the trial if that is wanted. Without a `plan` it is of the recorded code.

        `refusal` says why the record can judge no candidate.
        """
        buffers, outputs = [], None
        if report.differences is not None and self._regions is not None:
            buffers = reports_on(self._regions, report.written, report.differences)
        if report.actual:
            record = self.record
            outputs = FailedOutputs(
                record.launch, record.policy, report.actual, record.outputs, report.counterexample
            )
        report, failures = sanitized(report, self.supervisor, self.record, trial)
        absent = Gap.ENDED_EARLIER() if plan else Gap.NOTHING_CHANGED()
        if refusal:
            absent, failures = Gap.RECORD_UNUSABLE(), failures or [Hint.MATCHES_RECORD()]
        findings = [*refusal, *failures, *self._notes, *remarks]
        return result_of(report, trial, self.launch, plan, findings, absent, buffers, outputs)

    def replay(self, timing: Timing, checks: Checks | None = None) -> ReplayResult:
        """The recorded launch as it was. Give `checks` only for a replay that the user asked for.

        A profiler is shown such a replay, and none of Mneme's own.
        """
        self.settle()
        launch = self.launch
        trial = Trial(
            Schedule.recorded(launch), timing, checks=checks or Checks(), is_shown=bool(checks)
        )
        report = self.attempt(trial)
        if report.failure:
            return self.result(report, trial, remarks=likely_causes(report.failure, report, launch))
        texts = [launch.hazards.get("peer")]
        if launch.non_finite:
            texts.append(describe_non_finite(load_memory(launch), *launch.non_finite))
        return self.result(report, trial, remarks=[Note.OF_RECORD(text=e) for e in texts if e])

    def _note(self, found: Knowledge) -> None:
        footprint = found.footprint or self.knowledge.footprint
        self.knowledge = replace(
            self.knowledge, footprint=footprint, failed_steps=found.failed_steps
        )
        self._step = found.step

    @property
    def patience(self) -> float:
        """Seconds for a launch on other inputs, which may well hang. It grows with the timeout."""
        known = self._baseline
        usual = patience_for(known) if known and known.exec_time else self.timeout
        return min(self.timeout, max(usual, self.timeout * _SHARE_FOR_EXPERIMENTS))

    def _is_fact(self, failure: Finding) -> bool:
        """Whether the recorded kernel would fail so on any machine."""
        own_faults = VENDORS[self.launch.details.vendor].own_faults
        is_own = failure.code is Failure.FAULT and re.fullmatch(own_faults, failure.data["cause"])
        return bool(is_own) or failure.code is Failure.WRITE_OUTSIDE

    def _note_loss(self, step: str, failure: Finding) -> None:
        found = self.knowledge
        lost = found.lost_steps if self._is_fact(failure) else found.lost_steps | {step}
        self.knowledge = replace(found, failed_steps=found.failed_steps | {step}, lost_steps=lost)

    def experiment(self, kind: type[Prepare]) -> Any:
        """Starts new workers for as long as each gets further than the last. Raises TrialError."""
        recalled = self.knowledge = (
            self.knowledge if self.knowledge.footprint else recall(self.launch)
        )
        retried = set[str]()
        while True:
            self._step = ""
            try:
                answer = self.supervisor.ask(kind(self.knowledge), self.patience, self._note)
                break
            except TrialError as error:
                if not (step := error.step or self._step):
                    raise
                was_killed = not (
                    self._is_fact(error.failure) or error.failure.code is Failure.HANG
                )
                if was_killed and step not in retried:
                    retried.add(step)
                else:
                    self._note_loss(step, error.failure)
        if self.knowledge != recalled:
            remember(self.launch, self.knowledge)
        return answer

    def _prepare(self) -> Prepared:
        prepared: Prepared = self.experiment(Prepare)
        return self._prepare() if self._add_outputs(prepared.outputs) else prepared

    def _baseline_result(self) -> ReplayResult:
        self._baseline = self._baseline or self.replay(Timing(1, warm_ups=1))
        return self._baseline

    def why_unverified(self) -> list[Finding]:
        """Why the record itself is not verified, if it is not."""
        self.settle()
        if self.launch.incomplete:
            return [Failure.INCOMPLETE_RECORD(reason=self.launch.incomplete)]
        failures = failures_of(self._baseline_result()) if self.launch.code else []
        return [replace(each, of_baseline=True) for each in failures]

    def why_unusable(self) -> list[Finding]:
        """Prepares the worker for a candidate. Returns why the record can judge none, if so."""
        if unverified := self.why_unverified():
            return unverified
        try:
            if not self.supervisor.is_prepared:
                self._prepared = self._prepare()
        except TrialError as error:
            return [Failure.NO_FOOTPRINT(cause=[error.failure])]
        return []

    def footprint(self) -> Footprint:
        """Raises InputError if the record can judge no candidate."""
        if not self.knowledge.footprint and (why := self.why_unusable()):
            raise InputError(describe(*why))
        assert self.knowledge.footprint
        return self.knowledge.footprint

    def find_footprint(self) -> bool:
        """Sets up no check. Returns whether it has found one that was not known."""
        if self.knowledge.footprint or self.why_unverified():
            return False
        with suppress(TrialError):
            footprint = self.experiment(Measure)
            self.knowledge = replace(self.knowledge, footprint=footprint)
        return self.knowledge.footprint is not None

    def profile(
        self, schedule: Schedule, l2: L2, time: float | None, most_counted_time: float = math.inf
    ) -> Profile:
        """The arguments are as in an Examine. Raises TrialError."""
        job = Examine(schedule, l2, time, self.knowledge.footprint, most_counted_time)
        profile: Profile = self.supervisor.ask(job, self.timeout)
        return profile

    def refusal(self, checks: Checks) -> list[Finding]:
        """As `why_unusable`, which also says if these checks would let a useless kernel pass."""
        if (unusable := self.why_unusable()) or Check.VACUOUS in checks.waived:
            return unusable
        assert self._prepared
        if self._prepared.noop_passes(checks):
            return [Failure.NOOP_PASSES(Check.VACUOUS)]
        return [Failure.ZEROS_PASS(Check.VACUOUS)] if self._prepared.zeros_verify else []
