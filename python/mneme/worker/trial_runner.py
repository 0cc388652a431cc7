"""One record, open on a device, and the trials that a worker runs on it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from mneme._support.dtypes import DType
from mneme._support.extents import Ints, round_out
from mneme.arguments.arrays import Array
from mneme.arguments.footprint import Footprint
from mneme.arguments.memory import LaunchMemory
from mneme.devices.interface import Device, Launcher
from mneme.devices.vendors import VENDORS
from mneme.errors import RecordError
from mneme.model.checks import not_run, passed
from mneme.model.finding import Check, Failure, Finding, Gap, TrialError
from mneme.model.heartbeat import Heartbeat, Running
from mneme.model.messages import (
    Examine,
    Needed,
    Open,
    Prepared,
    StaleWorkerError,
    Trial,
    TrialReport,
)
from mneme.model.problem import AS_RECORDED, Problem
from mneme.model.profile import Profile
from mneme.model.schedule import Code, Schedule
from mneme.records.knowledge import Knowledge
from mneme.records.launch import load_snapshots
from mneme.replacement.formula import Launched
from mneme.rules.noise import Floats
from mneme.rules.resolution import regions_of
from mneme.snapshots.byte_set import ByteSet, Numbering
from mneme.snapshots.pieces import NO_PIECES, Pieces
from mneme.worker.checks.poison import Poison
from mneme.worker.checks.races import Races
from mneme.worker.checks.table import Checked, CheckTable
from mneme.worker.checks.unrecorded_memory import why_unverifiable
from mneme.worker.contest import CounterexampleError
from mneme.worker.examiner import Examiner
from mneme.worker.footprint.needed import find_needed, smallest_footprint
from mneme.worker.measurement import measure, silence, step_times
from mneme.worker.memory.state import ReplayState
from mneme.worker.memory.transfers import Uploader
from mneme.worker.noise import Nudge
from mneme.worker.problems.values import ValueProblems
from mneme.worker.profiling import profile_of
from mneme.worker.recorded_noise import RecordedNoise
from mneme.worker.reference import Reference, Steps
from mneme.worker.runnable import Bench, Losses, MismatchError, Runnable, misfit_of
from mneme.worker.scratch import Scratches
from mneme.worker.subjects import Subjects, globals_of, load_recorded, remarks_on
from mneme.worker.trace import Trace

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


class TrialRunner:
    def __init__(self, device: Device, uploader: Uploader, heartbeat: Heartbeat, job: Open) -> None:
        """Raises AddressTakenError, StaleWorkerError, InputError and MachineError."""
        self._device, self._heartbeat, self._launch = device, heartbeat, job.launch
        self._record, launch = job, job.launch
        prologue, epilogue = tables = load_snapshots(launch)
        self._space = space = device.open(launch, prologue.buffer_extents)
        with heartbeat.running(Running.LOADING):
            self._recorded = load_recorded(space, launch)
        self._memory = memory = LaunchMemory(launch.signature, prologue, epilogue, job.outputs)
        self.regions = regions_of(job.policy, memory)
        self._state = ReplayState(
            device,
            space,
            uploader,
            self._recorded,
            tables,
            self.regions,
            is_rebuilt=launch.is_rebuilt,
        )
        self._examiner = Examiner(
            self._state, memory, job.policy, self._is_scratch, self._allowance
        )
        launched = Launched(dict(enumerate(prologue.arguments)), launch.shape)
        scratches, textures = Scratches(device, space), space.textures
        self._bench = Bench(device, self._state, heartbeat, Losses(), launched, scratches, textures)
        if self._recorded and misfit_of(self._recorded, self._state.arguments):
            raise RecordError(f"{prologue.path}: its arguments do not fit the kernel's parameters")
        self._subjects = Subjects(
            device, space, self._state, self._recorded, heartbeat, self._is_written
        )
        self._checks: CheckTable | None = None
        self._prepared: Prepared | None = None
        #: The last trial's schedule and subject. Loading a function again could take long.
        self._last: tuple[Schedule, Runnable] | None = None
        self._wrote_astray = False
        self._unverifiable = None
        self._noop_verifies = False
        #: The regions that the recorded launch is known to write.
        self._written = self._regions_with(self._changed)
        self._state.restore(0)
        if epilogue is not None:
            self._unverifiable = why_unverifiable(launch.hazards, space, (prologue, epilogue))
            self._noop_verifies = self._state.verify().passed

    def close(self) -> None:
        """Raises StaleWorkerError if the worker is not fit for another record."""
        if self._wrote_astray:  # The kernel may also have hit memory that nothing checks.
            raise StaleWorkerError
        self._space.close()

    def _runnable(self, schedule: Schedule, role: Running) -> Runnable:
        """Raises TrialError."""
        step = schedule.step
        if step.code is None:
            assert self._recorded
            return Runnable(self._bench, self._recorded, step, role)
        program, variables = self._subjects.load(step.code)
        another = partial(self._runnable, schedule, role)
        return Runnable(self._bench, program, step, role, variables, another)

    def _baseline(self) -> Runnable:
        return self._runnable(Schedule.recorded(self._launch), Running.BASELINE)

    def _baseline_as_variant(self) -> Runnable:
        if self._launch.sequence:
            return self._baseline()
        assert self._launch.code
        code = Code(self._launch.code, self._launch.kernel_name)
        return self._runnable(Schedule.of(code, self._launch.shape), Running.BASELINE)

    def _reference_to(self, kernel: Runnable) -> Reference:
        parts = self._device, self._space, self._state, self._memory
        return Reference(*parts, self._record, kernel, self._baseline_as_variant)

    @cached_property
    def _reference(self) -> Reference:
        return self._reference_to(self._baseline())

    def _is_written(self, row: int) -> bool:
        if self._checks:
            arrays = self._reference.arrays
            return bool(
                self._checks.footprint.written.counts(arrays.extents[arrays.rows == row]).any()
            )
        return any(map(self._memory.written, self._memory.arrays.in_row(row)))

    @cached_property
    def _changed(self) -> ByteSet:
        """Where the epilogue differs from the prologue."""
        before, after, numbering = self._memory.before, self._memory.table, self._numbering
        if before is None or self._launch.incomplete:
            return numbering.nothing
        return numbering.set_of(round_out(numbering.extents_of(after.changes_from(before))))

    @cached_property
    def _numbering(self) -> Numbering:
        return Numbering(self._memory.table)

    def _regions_with(self, found: ByteSet) -> tuple[int, ...]:
        """Apart from those that a sequence frees."""
        counts = found.counts(self._numbering.extents_of(self.regions.pieces))
        table = self._memory.table
        counts[np.isin(self.regions.pieces.owners, table.rows_in(table.context.freed))] = 0
        return tuple(np.flatnonzero(counts).tolist())

    def _is_scratch(self, array: Array, written: range) -> bool:
        """Whether the recorded kernel is known to write the array first, and then to read it."""
        if not self._recorded:
            return False
        offset, reference = array.start + written.start, self._reference
        if accesses := reference.accesses:
            extent = reference.numbering.extents_of(Pieces.one(array.row, offset, len(written)))
            return bool(
                accesses.read_back.counts(extent)[0] and not accesses.read.counts(extent)[0]
            )
        start = int(self._state.homes[array.row]) + offset
        addresses = range(start, start + len(written))
        return reference.kernel.launch_inside(partial(self._space.reads_back, addresses))

    def _poison_for(self, trial: Trial) -> Poison | None:
        if self._checks and trial.is_candidate and not trial.checks.why_not(Check.POISON):
            return self._checks.poison
        return None

    def _nudges(self) -> list[Nudge]:
        reference = self._reference
        numbering = reference.numbering
        unknown = Footprint(numbering.everything, numbering.nothing, False)
        values = self._checks.values if self._checks else ValueProblems(reference, unknown)
        return values.nudges(AS_RECORDED, (each for each in values.inputs.all if each.is_sure))

    @cached_property
    def _noise(self) -> RecordedNoise:
        return RecordedNoise(self._reference, self._nudges)

    def _allowance(self, array: Array, dtype: DType, indices: Ints) -> Floats | None:
        return self._noise.allowance(array, dtype, indices) if self._recorded else None

    def _start(self, known: Knowledge, faults: Mapping[str, Finding]) -> None:
        """Every job starts so. Raises TrialError."""
        self._bench.losses.known, self._bench.losses.faults = known, faults
        if self._record.policy.rounding and self._recorded and not self._launch.incomplete:
            self._noise.accept()
            self._noise.ratios.clear()

    def _explain(self, subject: Runnable, error: MismatchError, trial: Trial) -> TrialReport:
        """Raises TrialError."""
        self._wrote_astray |= bool(error.verdict.strays.size)
        if error.role is Running.BASELINE:
            raise TrialError(replace(self._examiner.difference(error.verdict), of_baseline=True))
        remembers = subject.variables is not None and subject.variables.remembers
        is_plain = not trial.is_candidate and trial.schedule == Schedule.recorded(self._launch)
        report = self._examiner.explain(
            subject,
            error.verdict,
            is_recorded=is_plain,
            may_relaunch=not self._unverifiable and not remembers,
            in_full=trial.keeps_actual,
        )
        if trial.is_candidate and not subject.last[1].check and _has_excuse(report):
            report = self._explain_poisoned(subject, trial) or report
        return replace(report, failure=self._unverifiable or report.failure)

    def _explain_poisoned(self, subject: Runnable, trial: Trial) -> TrialReport | None:
        """The report on a poisoned launch, if that has no excuse. Raises TrialError.

        In a time loop a skipped output still holds the last step's value, which may differ from the
        right one by no more than rounding does. Suggesting a tolerance for that would mislead.
        """
        if not (poison := self._poison_for(trial)):
            return None
        try:
            poison.check_memory(subject)
        except MismatchError as error:
            report = self._examiner.explain(
                subject,
                error.verdict,
                is_recorded=False,
                may_relaunch=False,
                in_full=trial.keeps_actual,
            )
            # No waiver is named, since the candidate fails without the poison too.
            return (
                None
                if _has_excuse(report)
                else replace(report, failure=report.failure and replace(report.failure, check=None))
            )
        return None

    def _repeat(self, subject: Runnable, trial: Trial, launches: int) -> None:
        """Until there have been that many. Raises MismatchError and TrialError."""
        poison = self._poison_for(trial)
        while subject.launches < launches:
            if poison:
                poison.check_memory(subject)
            else:
                subject.launch_and_verify()

    def _races_without_excuses(self, subject: Runnable, trial: Trial) -> Races | None:
        """For the recorded kernel under --sanitize, and for a candidate of a record without one."""
        if trial.checks.why_not(Check.RACES) or (trial.is_candidate and self._checks):
            return None
        if trial.is_candidate:
            return Races(self._reference_to(subject))
        is_recorded = trial.schedule == Schedule.recorded(self._launch)
        return Races(self._reference) if trial.checks.sanitizes and is_recorded else None

    def _with_race(
        self, report: TrialReport, subject: Runnable, trial: Trial, problem: Problem
    ) -> TrialReport:
        """A race may show as a difference before its own check has run."""
        races, has_excuses = self._races_without_excuses(subject, trial), False
        if trial.is_candidate and self._checks and not trial.checks.why_not(Check.RACES):
            races, has_excuses = self._checks.races, True
        if not races or not report.failure or not report.executed or self._wrote_astray:
            return report
        with silence():
            race = races.behind(subject, problem, has_excuses=has_excuses)
        if race and not problem.name:  # No tolerance would make it pass.
            data = {k: v for k, v in report.failure.data.items() if k not in ("options", "policy")}
            mismatch = report.mismatch and replace(report.mismatch, options=[], policy=None)
            report = replace(report, failure=replace(report.failure, data=data), mismatch=mismatch)
        return replace(report, race=race)

    def _check(self, subject: Runnable, trial: Trial, checked: Checked) -> None:
        """Raises as `CheckTable.run` does.

        In these launches a variant's own variables keep their values, as they would in the program.
        In timed launches they are reset, so that remembering the answer earns nothing.
        """
        if subject.variables and subject.variables.remembers:
            # The checks are to see it once it has learnt all that it will.
            self._repeat(subject, trial, _LEAST_LAUNCHES)
        if trial.is_candidate and self._checks:
            with silence():
                self._checks.run(subject, trial, checked)
        elif trial.is_candidate:
            checked.checks.update(dict.fromkeys(_COMPARING, not_run(Gap.NO_KERNEL())))
            checked.checks[Check.VACUOUS] = passed(Gap.ZEROS())
        if races := self._races_without_excuses(subject, trial):
            with silence():
                checked.checks[Check.RACES] = races.run_alone(
                    self._examiner.difference, is_needed=trial.is_candidate
                )
        if subject.variables:
            still_to_come = trial.timing.warm_ups + trial.timing.least_samples - len(subject.times)
            self._repeat(subject, trial, _LEAST_LAUNCHES - still_to_come)

    def _judge(self, runnables: list[Runnable], trial: Trial, checked: Checked) -> TrialReport:
        """The first runnable is the trial's subject. Raises TrialError."""
        subject = runnables[0]
        if trial.is_for_tool:
            subject.launch(0)
            return TrialReport(executed=True)
        if self._launch.incomplete:
            subject.times.append(subject.launch(0))
            failure = Failure.NO_EPILOGUE(reason=self._launch.incomplete)
            return TrialReport(failure=failure, executed=True)
        self._start(trial.known, trial.faults)
        if self._checks and trial.is_candidate:
            self._checks.inputs.refuse_false(trial.premises.promises)
        # Neither a search's trial nor the recorded code is likely to harm the baseline's result.
        is_slight = trial.checks.is_brief or trial.schedule.step.code is None
        try:
            trusted = runnables[1] if runnables[1:] and is_slight else None
            measure(runnables, trial.timing, partial(self._check, subject, trial, checked), trusted)
            remarks = self._examiner.warnings(subject) if trial.schedule.step.code else []
            launcher, host_time = subject.program, None
            of_steps = () if trial.is_candidate else step_times(subject, trial.timing)
            if isinstance(launcher, Launcher) and not trial.checks.is_brief:
                with silence():
                    host_time = launcher.host_time(partial(subject.launch, 0))
        except MismatchError as error:
            return self._with_race(
                self._explain(subject, error, trial), subject, trial, AS_RECORDED
            )
        except CounterexampleError as error:
            return self._with_race(error.report, subject, trial, error.problem)
        remarks += filter(None, (each.warning for each in checked.checks.values()))
        remarks += self._noise.notes() if self._state.excuse else []
        return TrialReport(
            failure=self._unverifiable,
            executed=True,
            differences=subject.worst,
            host_time=host_time,
            step_times=of_steps,
            remarks=(*remarks, *checked.remarks),
            domain=checked.domain,
            admission=checked.admission,
            unreached=checked.unreached,
        )

    def run(self, trial: Trial) -> TrialReport:
        assert self._prepared or not trial.is_candidate, "a candidate needs the checks set up"
        try:
            runnables = [self._runnable(trial.schedule, Running.SUBJECT)]
        except TrialError as error:
            return TrialReport(failure=error.failure, log=error.log)
        self._last = trial.schedule, runnables[0]
        runnables[0].showing = self._space.showing_to_profiler if trial.is_shown else nullcontext
        # After a fault, the device no longer answers.
        resources = runnables[0].program.resources(trial.schedule.step.shape)
        checked = Checked()
        try:
            runnables += [self._baseline()] if trial.is_candidate and self._recorded else []
            report = self._judge(runnables, trial, checked)
        except TrialError as error:
            has_run = error.failure.code not in _NOT_RUN
            executed = has_run and bool(runnables[0].times)
            report = TrialReport(
                failure=error.failure, log=error.log, step=error.step, executed=executed
            )
        remarks = remarks_on(trial, runnables[0], self._recorded, self._state)
        noop_verifies, poisoned_bytes = self._noop_verifies, 0
        if trial.is_candidate and self._prepared:
            noop_verifies = self._prepared.noop_passes(trial.checks)
        if self._checks and self._poison_for(trial):
            poisoned_bytes = self._checks.footprint.outputs.size
        return replace(
            report,
            resources=resources,
            remarks=(*self._space.notes, *remarks, *report.remarks),
            written=self._written,
            l2=trial.timing.l2 if VENDORS[self._launch.details.vendor].has_l2 else None,
            warm_ups=trial.timing.warm_ups,
            times=tuple(runnables[0].times),
            baseline_times=tuple(runnables[1].times) if runnables[1:] else (),
            noop_verifies=noop_verifies,
            poisoned_bytes=poisoned_bytes,
            globals=globals_of(runnables[0]),
            checks=checked.checks,
        )

    def profile(self, job: Examine) -> Profile:
        """Raises TrialError, after which the worker is unusable."""
        if self._last and self._last[0] == job.schedule:
            subject = self._last[1]
        else:
            subject = self._runnable(job.schedule, Running.SUBJECT)
        reference = self._reference if self._recorded else self._reference_to(subject)
        return profile_of(self._device, reference, subject, self._changed, job)

    def read_of_trimmed(self, trial: Trial) -> int:
        """An address, or 0 if it is seen to read none or cannot be watched. Raises TrialError."""
        runnable = self._runnable(trial.schedule, Running.SUBJECT)
        return Trace(self._space, self._numbering, runnable).read_in(self._launch.context.trimmed)

    def narrow(self, known: Knowledge, tell: Callable[[Knowledge], None]) -> Needed:
        """Raises TrialError, after which the worker is unusable."""
        self._start(known, {})
        return find_needed(self._reference, Steps(known, tell), known)

    def measure(self, known: Knowledge, tell: Callable[[Knowledge], None]) -> Footprint:
        """Raises TrialError, after which the worker is unusable."""
        self._start(known, {})
        return smallest_footprint(self._reference, Steps(known, tell), known)

    def prepare(self, known: Knowledge, tell: Callable[[Knowledge], None]) -> Prepared:
        """Sets up the checks. Raises TrialError, after which the worker is unusable."""
        self._start(known, {})
        if self._recorded:
            reference = self._reference
            self._checks = checks = CheckTable(reference, Steps(known, tell), known)
            written = reference.numbering.pieces_of(
                reference.arrays.spans(checks.footprint.written)
            )
            self._written = self._regions_with(self._changed | checks.footprint.written)
            vacuous = checks.vacuous
            self._prepared = Prepared(
                vacuous.noop_fails, vacuous.zeros_verify, self._examiner.learn(written)
            )
        else:
            noop_fails = frozenset([] if self._noop_verifies else [None])
            self._prepared = Prepared(noop_fails, False, NO_PIECES)
        return self._prepared
