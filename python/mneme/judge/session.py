"""The trials of one record: builds each, has a worker run it, and makes its result."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from mneme.arguments.footprint import Footprint
from mneme.arguments.non_finite import describe_non_finite
from mneme.building.builder import Pipeline
from mneme.building.tools import CompileError
from mneme.errors import InputError, MachineError, MissingKernelError, UnfitError
from mneme.judge.amendments import with_sameness_noted, with_trimming_blamed
from mneme.judge.likely_causes import likely_causes
from mneme.judge.rebuilding import check_rebuildable, rebuilt_launches, without_kernel
from mneme.judge.results import result_of, result_without_trial
from mneme.judge.sanitizer import sanitize
from mneme.judge.supervisor import Supervisor
from mneme.model.checks import FAILED, Check, Checks, not_run, with_waiver
from mneme.model.config import Config
from mneme.model.failure import FailureKind, TrialError
from mneme.model.messages import (
    Code,
    Diagnose,
    Function,
    Globals,
    Measure,
    Narrow,
    Needed,
    Open,
    Prepare,
    Prepared,
    Ready,
    Trial,
    TrialReport,
)
from mneme.model.outputs import FailedOutputs
from mneme.model.result import ReplayResult, Status
from mneme.model.timing import Timing
from mneme.model.variant import Variant
from mneme.planning.candidacy import check_candidate
from mneme.planning.plan import Plan
from mneme.planning.planner import Planner
from mneme.records.findings import Findings, recall, remember
from mneme.records.launch import RecordedLaunch, load_memory
from mneme.snapshots.pieces import Pieces
from mneme.snapshots.regions import Regions
from mneme.snapshots.reports import BufferReport, reports_without_differences, with_differences

#: A worker keeps a record's variants loaded, so it is replaced when it holds this many.
_MOST_VARIANTS = 256
#: A record is opened again at most this often to extend its tolerances to newly found outputs.
_MOST_REOPENINGS = 4
#: A launch on other inputs may take at least this share of the timeout.
_SHARE_FOR_EXPERIMENTS = 1 / 30
_USUAL_CHECKS = Checks()


def patience_for(result: ReplayResult) -> float:
    """Seconds after which a launch that is like this verified one counts as hung."""
    return max(2.0, 100 * max(result.exec_time) / 1e9)


def _why_vacuous(prepared: Prepared, checks: Checks) -> str:
    if Check.VACUOUS in checks.waived:
        return ""
    if prepared.noop_passes(checks):
        return with_waiver("doing nothing would pass too", Check.VACUOUS)
    zeros = "zeros would pass too, since the tolerance is wider than the results"
    return with_waiver(zeros, Check.VACUOUS) * prepared.zeros_verify


class Judged(NamedTuple):
    """A candidate's trial."""

    plan: Plan
    trial: Trial
    result: ReplayResult
    globals: Globals


class Session:
    """For one thread at a time. The supervisor's worker starts to load the record at once.

    Whatever is wrong with a candidate becomes a result. Any other error is raised, as the
    supervisor raises it.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        record: Open,
        timeout: float,
        candidates: Planner,
        known: Findings | None = None,
        *,
        keeps_actual: bool = True,
    ) -> None:
        self.supervisor = supervisor
        self.record, self._launch, self.candidates = record, record.launch, candidates
        self._keeps_actual, self._reopenings = keeps_actual, 0
        #: Seconds for one launch.
        self.timeout = self._first_timeout = timeout
        self.findings = known or Findings()
        #: The experiment that the worker is making, if any.
        self._step = ""
        self._baseline: ReplayResult | None = None
        self._prepared: Prepared | None = None
        self._ready: Ready | None = None
        self._regions: Regions | None = None
        self._passing: list[BufferReport] | None = None
        self._variants: set[Code] = set()
        #: The trial behind the latest result of `judge` or `run`. None if that had no candidate.
        self.last: Judged | None = None
        self._is_settled = False
        #: The recorded machine code is likely to run, so its loading does not wait to be sure.
        self._is_open_as_recorded = (
            self._launch.details.architecture == supervisor.architecture != ""
        )
        if self._is_open_as_recorded:
            supervisor.open(record, timeout)

    @property
    def ready(self) -> Ready:
        try:
            self._ready = self._ready or self.supervisor.ready()
        except TrialError as error:
            raise MachineError(error.failure.message) from None
        return self._ready

    def _open(self, launch: RecordedLaunch) -> None:
        self.record, self._launch = replace(self.record, launch=launch), launch
        self._baseline = self._passing = None
        self.supervisor.open(self.record, self.timeout)

    def _open_rebuilt(self, architecture: str) -> None:
        """A rebuilt kernel becomes the baseline only if it verifies."""
        failures: list[str] = []
        for launch in rebuilt_launches(self.candidates, architecture, failures):
            self._open(launch)
            if launch.incomplete or (baseline := self._baseline_result()).verified:
                return
            failures.append(f"when it is rebuilt, {baseline.error}")
        self._open(without_kernel(self.candidates.launch, architecture, failures))

    def _settle(self) -> None:
        """Waits for the device, and rebuilds the recorded kernel if that cannot run on it."""
        if self._is_settled:
            return
        architecture, self._is_settled = self.ready.architecture, True
        try:
            if architecture != self._launch.details.architecture:
                if self._is_open_as_recorded:
                    self.supervisor.withdraw()
                self._open_rebuilt(architecture)
            elif not self._is_open_as_recorded:
                self.supervisor.open(self.record, self.timeout)
        except BaseException:
            self.record = replace(self.record, launch=self.candidates.launch)
            self._launch, self._is_settled = self.record.launch, False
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
        self._passing = None
        self.supervisor.reopen(self.record, self.timeout)
        return True

    def _attempt(self, trial: Trial) -> TrialReport:
        try:
            self._regions = self.supervisor.regions(self.timeout)
            # A function's first call may import libraries and compile kernels.
            timeout = self._first_timeout if isinstance(trial.code, Function) else self.timeout
            report: TrialReport = self.supervisor.ask(
                replace(trial, keeps_actual=self._keeps_actual), max(timeout, self.timeout)
            )
            if not trial.is_candidate and self._add_outputs(report.outputs):
                return self._attempt(trial)
        except TrialError as error:
            report = TrialReport(failure=error.failure)
        if isinstance(trial.code, Code):
            self._variants.add(trial.code)
        is_spoilt = report.failure is not None and report.failure.ends_worker
        if is_spoilt or len(self._variants) > _MOST_VARIANTS:
            self._variants.clear()
            self.supervisor.retire(gently=not is_spoilt)
        failure = report.failure
        # The recorded kernel has failed on inputs that served only to explain a mismatch.
        is_aside = failure and failure.of_baseline and failure.check is Check.INPUTS
        if is_aside and trial.may_nudge_inputs and not (trial.is_candidate and self.why_unusable()):
            return self._attempt(replace(trial, may_nudge_inputs=False))
        return report

    def _buffers(self, report: TrialReport) -> list[BufferReport]:
        if report.differences is None or self._regions is None:
            return []
        if self._passing is None:
            self._passing = reports_without_differences(self._regions)
        return with_differences(self._passing, self._regions, report.differences)

    def _result(self, report: TrialReport, checks: Checks, **details: Any) -> ReplayResult:
        """`details` are those that `result_of` takes."""
        launch, policy, known = self._launch, self.record.policy, self.record.outputs
        outputs = FailedOutputs(launch, policy, report.actual, known) if report.actual else None
        return result_of(report, self._buffers(report), launch, checks, outputs=outputs, **details)

    def _sanitized(self, report: TrialReport, trial: Trial) -> TrialReport:
        """A mismatch is sanitized too, since the tool may name the race behind it."""
        earlier = report.failure
        if trial.checks.why_not(Check.SANITIZE) or (
            earlier and earlier.kind is not FailureKind.MISMATCH
        ):
            return report
        found = sanitize(self.supervisor, self.record, trial)
        if isinstance(found, str):
            return replace(report, checks=report.checks | {Check.SANITIZE: found})
        if earlier:
            found = replace(found, message=f"{earlier.message}; {found.message}")
        failed = {earlier.check: FAILED} if earlier and earlier.check else {}
        return replace(report, failure=found, checks=report.checks | failed)

    def replay(self, timing: Timing, checks: Checks = _USUAL_CHECKS) -> ReplayResult:
        """The recorded launch as it was."""
        self._settle()
        trial = Trial(self._launch.shape, timing, checks=checks)
        report = self._sanitized(self._attempt(trial), trial)
        if report.failure:
            causes = likely_causes(report.failure, report, self._launch)
            return self._result(report, checks, is_plain=True, causes=causes)
        notes = list(filter(None, [self._launch.hazards.get("peer")]))
        if found := self._launch.non_finite:
            notes.append(describe_non_finite(load_memory(self._launch), *found))
        return self._result(report, checks, is_plain=True, notes=notes)

    def _note(self, found: Findings) -> None:
        footprint = found.footprint or self.findings.footprint
        self.findings = replace(self.findings, footprint=footprint, failed_steps=found.failed_steps)
        self._step = found.step

    @property
    def patience(self) -> float:
        """Seconds for a launch on other inputs, which may well hang. It grows with the timeout."""
        usual = patience_for(self._baseline) if self._baseline else self.timeout
        return min(self.timeout, max(usual, self.timeout * _SHARE_FOR_EXPERIMENTS))

    def _experiment(self, kind: type[Prepare]) -> Any:
        """Starts new workers for as long as each gets further than the last. Raises TrialError."""
        recalled = self.findings = (
            self.findings if self.findings.footprint else recall(self._launch)
        )
        retried = set[str]()
        while True:
            self._step = ""
            try:
                answer = self.supervisor.ask(kind(self.findings), self.patience, self._note)
                break
            except TrialError as error:
                if not (step := self._step):
                    raise
                failure, found = error.failure, self.findings
                was_killed = not (failure.is_kernels_own or failure.kind is FailureKind.HANG)
                if was_killed and step not in retried:
                    retried.add(step)
                    continue
                lost = found.lost_steps if failure.is_kernels_own else found.lost_steps | {step}
                failed = found.failed_steps | {step}
                self.findings = replace(found, failed_steps=failed, lost_steps=lost)
        if self.findings != recalled:
            remember(self._launch, self.findings)
        return answer

    def _prepare(self) -> Prepared:
        prepared: Prepared = self._experiment(Prepare)
        return self._prepare() if self._add_outputs(prepared.outputs) else prepared

    def _baseline_result(self) -> ReplayResult:
        self._baseline = self._baseline or self.replay(Timing(1, warm_ups=1))
        return self._baseline

    def why_unverified(self) -> str:
        """Why the record itself is not verified, or ""."""
        self._settle()
        if self._launch.incomplete:
            return f"the record has no epilogue, since {self._launch.incomplete}"
        if self._launch.code and not (baseline := self._baseline_result()).verified:
            return f"the recorded kernel itself fails: {baseline.error}"
        return ""

    def needed(self) -> Needed:
        """The memory that the recorded kernel needs. Raises TrialError."""
        needed: Needed = self._experiment(Narrow)
        return needed

    def smallest_footprint(self) -> Footprint:
        """Raises TrialError."""
        footprint: Footprint = self._experiment(Measure)
        return footprint

    def why_unusable(self) -> str:
        """Prepares the worker for a candidate. Returns why the record can judge none, or ""."""
        if unverified := self.why_unverified():
            return unverified
        try:
            if not self.supervisor.is_prepared:
                self._prepared = self._prepare()
        except TrialError as error:
            return f"the search for the kernel's footprint failed: {error.failure.message}"
        return ""

    def footprint(self) -> Footprint:
        """Raises InputError if the record can judge no candidate."""
        if not self.findings.footprint and (why := self.why_unusable()):
            raise InputError(why)
        assert self.findings.footprint
        return self.findings.footprint

    def refusal(self, checks: Checks) -> str:
        """Prepares for a candidate. Returns why none can be judged, or ""."""
        if unusable := self.why_unusable():
            return unusable
        assert self._prepared
        return _why_vacuous(self._prepared, checks)

    def _compiled(
        self, variant: Variant | None, config: Config, pipeline: Pipeline | None
    ) -> Plan | ReplayResult:
        architecture, has_kernel = self._launch.details.architecture, bool(self._launch.code)
        if not variant and not has_kernel:
            check_rebuildable(self.candidates.launch, architecture)
        try:
            return self.candidates.plan(
                variant, config, architecture, pipeline=pipeline, must_build=not has_kernel
            )
        except MissingKernelError:
            raise
        except UnfitError as error:
            return result_without_trial(Status.INVALID_CONFIG, str(error))
        except CompileError as error:
            return result_without_trial(Status.COMPILE_ERROR, error.message, error.log)

    def plan(
        self, variant: Variant | None, config: Config, pipeline: Pipeline | None = None
    ) -> Plan | ReplayResult:
        """Compiles a candidate. Returns a result if there is nothing to run.

        `pipeline` stands in for the configuration's. Once a trial has run, any thread may call it.
        Raises MissingKernelError.
        """
        try:
            check_candidate(self.candidates.launch, variant, config)
        except UnfitError as error:
            return result_without_trial(Status.INVALID_CONFIG, str(error))
        if self._is_open_as_recorded and not self._is_settled:  # The worker is still starting.
            early = self._compiled(variant, config, pipeline)
            # What is wrong with a candidate is worth telling even where there is no device.
            with suppress(*[MachineError] * isinstance(early, ReplayResult)):
                self._settle()
            if not self._launch.rebuilt:
                return early
        self._settle()
        return self._compiled(variant, config, pipeline)

    def _judge(self, plan: Plan, timing: Timing, checks: Checks, *, is_edit: bool) -> Judged:
        refusal = self.refusal(checks)
        trial = Trial(
            plan.shape,
            timing,
            plan.code,
            is_candidate=not refusal,
            checks=checks,
            is_edit=is_edit,
            operands=plan.operands,
        )
        diagnose = partial(self.supervisor.ask, Diagnose(trial), self.timeout)
        report = with_trimming_blamed(self._attempt(trial), self._launch, diagnose)
        report = with_sameness_noted(report, self._launch, plan, is_edit=is_edit)
        if refusal and self._prepared and _why_vacuous(self._prepared, checks):
            report = replace(report, checks={Check.VACUOUS: FAILED})
        result = self._result(self._sanitized(report, trial), checks, plan=plan, refusal=refusal)
        return Judged(plan, trial, result, report.globals)

    def judge(self, plan: Plan, timing: Timing, checks: Checks, *, is_edit: bool) -> ReplayResult:
        """Runs a candidate. It `is_edit` if the plan is a variant's.

        Where the record cannot judge it, it still runs, since the user may want to know whether it
        faults.
        """
        self.last = self._judge(plan, timing, checks, is_edit=is_edit)
        if not self.last.result.verified and plan.fallback:
            other = self._judge(plan.fallback, timing, checks, is_edit=is_edit)
            self.last = other if other.result.verified else self.last
        return self.last.result

    def _confirm(self, plan: Plan, checks: Checks) -> ReplayResult | None:
        """Verifies a kernel with the recorded instructions. None if that needs a whole trial.

        If anything else in its module differs, it may read other data, and so gets the checks.
        """
        from mneme.planning.sameness import has_recorded_module, is_unchanged

        if not is_unchanged(plan, self._launch):
            return None
        once = Timing(1, warm_ups=0)
        if has_recorded_module(plan, self._launch):
            trial = Trial(plan.shape, once, plan.code, checks=checks, operands=plan.operands)
            report = self._sanitized(self._attempt(trial), trial)
            result = self._result(report, checks, is_plain=True)
            judged = Judged(plan, trial, result, report.globals)
        else:
            lenient = replace(checks, waived=checks.waived | {Check.VACUOUS})
            judged = self._judge(plan, once, lenient, is_edit=True)
        if not judged.result.verified or judged.globals.edited:
            return None
        result = replace(
            judged.result,
            exec_time=[],
            baseline_time=[],
            speedup=None,
            noop_verifies=False,
            warnings=[],
            checks=judged.result.checks | {str(Check.VACUOUS): not_run("the kernel is unchanged")},
        )
        self.last = Judged(judged.plan, judged.trial, result, judged.globals)
        return result

    def run(
        self,
        variant: Variant | None,
        config: Config,
        timing: Timing,
        checks: Checks,
        *,
        spares_unchanged: bool = False,
        pipeline: Pipeline | None = None,
    ) -> ReplayResult:
        """With `spares_unchanged`, the recorded code in a variant is not timed."""
        self.last, plan = None, self.plan(variant, config, pipeline)
        if isinstance(plan, ReplayResult):
            return plan
        if not variant and plan.code is None and config == Config():
            return self.replay(timing, checks)
        if spares_unchanged and (result := self._confirm(plan, checks)):
            return result
        return self.judge(plan, timing, checks, is_edit=variant is not None)
