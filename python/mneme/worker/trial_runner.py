"""One record, open on a device, and the trials that a worker runs on it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mneme import _core
from mneme._support import progress
from mneme._support.text import counted
from mneme.arguments.arrays import Array
from mneme.arguments.memory import LaunchMemory
from mneme.devices.interface import Device, Launch, Program
from mneme.devices.vendors import VENDORS
from mneme.errors import RecordError
from mneme.records.launch import load_snapshots
from mneme.rules.resolution import regions_of
from mneme.snapshots.pieces import NO_PIECES, Bytes, Pieces
from mneme.trial.failure import Failure, FailureKind, TrialError
from mneme.trial.heartbeat import Heartbeat, Running
from mneme.trial.messages import (
    Code,
    Finding,
    Findings,
    Open,
    Prepared,
    StaleWorkerError,
    Trial,
    TrialReport,
)
from mneme.trial.timing import Timing
from mneme.worker.checks.outputs import OutputSearch
from mneme.worker.checks.unrecorded_memory import why_unverifiable
from mneme.worker.examiner import Examiner
from mneme.worker.launcher import Launcher, MismatchError
from mneme.worker.memory.state import TURNS, ReplayState
from mneme.worker.memory.transfers import Uploader
from mneme.worker.memory.variables import Variables

#: A variant is verified this often, however few launches are timed. That catches one that goes
#: wrong only after some calls.
_LEAST_LAUNCHES = 12


@dataclass(frozen=True)
class _Poison:
    """What is done to the outputs before each launch of a candidate."""

    plans: Sequence[_core.TilePlan]
    size: int
    notes: Sequence[str]
    noop_verifies: bool
    zeros_verify: bool = False
    outputs: Pieces = NO_PIECES


def _misfit(program: Program, arguments: Sequence[Bytes]) -> str:
    """How the kernel's parameters differ from the record's arguments, if they do."""
    sizes, recorded = program.parameter_sizes, [argument.size for argument in arguments]
    if sizes is None or sizes == recorded:
        return ""
    if len(sizes) != len(recorded):
        return f"takes {counted(len(sizes), 'parameter')}, and the record has {len(recorded)}"
    at = next(at for at, size in enumerate(sizes) if size != recorded[at])
    return f"takes {sizes[at]} bytes as parameter {at}, and the record has {recorded[at]}"


def _measure(launchers: list[Launcher], timing: Timing) -> None:
    """Two kernels alternate as ABBA, so that neither always follows the other."""
    with progress.task("launching") as advance:
        started = done = 0.0
        while done < 1:
            rounds = len(launchers[0].times)
            if rounds == timing.warm_ups:
                started = time.monotonic()
            for launcher in launchers[:: -1 if rounds % 2 else 1]:
                if launcher.variables:
                    launcher.variables.reset_own()
                launcher.launch_and_verify(timing.l2)
            if rounds >= timing.warm_ups:
                series = [launcher.times[timing.warm_ups :] for launcher in launchers]
                done = timing.progress(series, time.monotonic() - started)
            advance(min(done, 1), 1)


def _check_repeated_calls(subject: Launcher, timing: Timing) -> None:
    """Adds untimed launches, so that a candidate meets each poison and a variant runs often enough.

    In these launches a variant's own variables keep their values, as they would in the program. In
    timed launches they are reset, so that remembering the answer earns nothing.
    """
    needed = len(TURNS) if subject.poison else 0
    still_to_come = timing.warm_ups + timing.least_samples
    if subject.variables:
        needed = _LEAST_LAUNCHES
        still_to_come = 0 if subject.variables.has_own else still_to_come
        subject.variables.reset_own()
    for _ in range(needed - still_to_come):
        subject.launch_and_verify(timed=False)


class TrialRunner:
    def __init__(self, device: Device, uploader: Uploader, heartbeat: Heartbeat, job: Open) -> None:
        """Raises AddressTakenError, StaleWorkerError, InputError and MachineError."""
        self._device, self._heartbeat, self._launch = device, heartbeat, job.launch
        launch = job.launch
        prologue, epilogue = tables = load_snapshots(launch)
        self._space = space = device.open(launch, prologue.buffer_extents)
        with heartbeat.running(Running.LOADING):
            code = Code(launch.code, launch.kernel_name) if launch.code else None
            self._recorded = space.load_recorded(code) if code else None
        memory = LaunchMemory(launch.signature, prologue, epilogue, job.outputs)
        self.regions = regions_of(job.policy, memory)
        self._state = ReplayState(device, space, uploader, self._recorded, tables, self.regions)
        self._examiner = Examiner(self._state, memory, job.policy, self._is_scratch)
        if self._recorded and _misfit(self._recorded, self._state.arguments):
            raise RecordError(f"{prologue.path}: its arguments do not fit the kernel's parameters")
        self._variants: dict[Code, tuple[Program, Variables]] = {}
        self._poison: _Poison | None = None
        self._wrote_astray = False
        self._unverifiable = None
        self._noop_verifies = False
        self._state.restore(0)
        if epilogue is not None:
            self._unverifiable = why_unverifiable(launch.hazards, space, (prologue, epilogue))
            self._noop_verifies = self._state.verify().passed

    def close(self) -> None:
        """Raises StaleWorkerError if the worker is not fit for another record."""
        if self._wrote_astray:  # The kernel may also have hit memory that nothing checks.
            raise StaleWorkerError
        self._space.close()

    def _launcher(
        self, program: Program, variables: Variables | None, trial: Trial, role: Running
    ) -> Launcher:
        kernel = program.bind((variables or self._state).arguments, trial.shape)
        poison = self._poison.plans if self._poison and trial.is_candidate else ()
        return Launcher(self._device, self._state, self._heartbeat, kernel, role, variables, poison)

    def _variant(self, code: Code) -> tuple[Program, Variables]:
        """Raises TrialError."""
        if code not in self._variants:
            with self._heartbeat.running(Running.SUBJECT):  # A library has constructors.
                program = self._space.load_variant(code)
            if misfit := _misfit(program, self._state.arguments):
                raise TrialError(Failure(FailureKind.UNFIT, f"the variant's kernel {misfit}"))
            variables = Variables(self._device, self._space, self._state, program)
            self._variants[code] = program, variables
        return self._variants[code]

    @cached_property
    def _recorded_kernel(self) -> Launch:
        assert self._recorded
        return self._recorded.bind(self._state.arguments, self._launch.shape)

    def _launch_recorded(self) -> int:
        """From whatever the memory holds. Raises TrialError."""
        with self._heartbeat.running(Running.BASELINE):
            return self._recorded_kernel()

    def _is_scratch(self, array: Array, written: range) -> bool:
        if not self._recorded:
            return False
        self._state.restore(0)
        start = self._state.homes[array.row] + array.start
        addresses = range(start + written.start, start + written.stop)
        return self._space.reads_back(self._launch, array, addresses, self._launch_recorded)

    def _explain(self, subject: Launcher, error: MismatchError, trial: Trial) -> TrialReport:
        """Raises TrialError."""
        self._wrote_astray |= bool(error.verdict.strays.size)
        if error.role is Running.BASELINE:
            message = self._examiner.describe(error.verdict)
            raise TrialError(Failure(FailureKind.MISMATCH, message, of_baseline=True))
        remembers = subject.variables is not None and subject.variables.has_own
        report = self._examiner.explain(
            subject,
            error.verdict,
            is_recorded=not trial.code and not subject.poison and trial.shape == self._launch.shape,
            may_relaunch=not self._unverifiable and not remembers,
            in_full=trial.keeps_actual,
        )
        return replace(report, failure=self._unverifiable or report.failure)

    def _judge(self, launchers: list[Launcher], trial: Trial) -> TrialReport:
        """The first launcher is the trial's subject. Raises TrialError."""
        subject = launchers[0]
        if self._launch.incomplete:
            subject.times.append(subject.launch(0))
            message = (
                "the kernel ran to its end, but the record has no epilogue to verify against: "
                f"{self._launch.incomplete}"
            )
            return TrialReport(failure=Failure(FailureKind.NO_EPILOGUE, message), executed=True)
        try:
            _check_repeated_calls(subject, trial.timing)
            _measure(launchers, trial.timing)
            warnings = self._examiner.warnings(subject, launchers[1:]) if trial.code else []
        except MismatchError as error:
            return self._explain(subject, error, trial)
        return TrialReport(
            failure=self._unverifiable,
            executed=True,
            differences=subject.worst,
            warnings=tuple(warnings),
        )

    def _notes(self, poison: _Poison | None, variables: Variables | None) -> tuple[str, ...]:
        notes = list(self._space.notes)
        if self._state.streams:
            notes.append(
                "copies of the record do not fit in memory, so it is read again for each launch"
            )
        notes += poison.notes if poison else []
        if variables and variables.has_own:
            notes.append("the variant's own globals are reset before each timed launch")
        return tuple(notes)

    def run(self, trial: Trial) -> TrialReport:
        assert self._poison or not trial.is_candidate, "a candidate needs its outputs poisoned"
        try:
            program, variables = self._variant(trial.code) if trial.code else (self._recorded, None)
            assert program
            launchers = [self._launcher(program, variables, trial, Running.SUBJECT)]
        except TrialError as error:
            return TrialReport(failure=error.failure)
        resources = program.resources(trial.shape)  # After a fault, the device no longer answers.
        try:
            if trial.is_candidate and self._recorded:
                as_recorded = replace(trial, shape=self._launch.shape)
                launchers.append(
                    self._launcher(self._recorded, None, as_recorded, Running.BASELINE)
                )
            report = self._judge(launchers, trial)
        except TrialError as error:
            report = TrialReport(failure=error.failure)
        poison = self._poison if trial.is_candidate else None
        return replace(
            report,
            resources=resources,
            notes=self._notes(poison, variables),
            l2=trial.timing.l2 if VENDORS[self._launch.details.vendor].has_l2 else None,
            warm_ups=trial.timing.warm_ups,
            times=tuple(launchers[0].times),
            baseline_times=tuple(launchers[1].times) if launchers[1:] else (),
            noop_verifies=poison.noop_verifies if poison else self._noop_verifies,
            poisoned_bytes=poison.size if poison else 0,
        )

    def _noop_passes(self, poison: Sequence[_core.TilePlan], turn: int) -> bool:
        self._state.restore(turn)
        self._device.copy(poison[turn])
        return self._state.verify().passed

    def _find_outputs(
        self, recorded: Program, known: Findings, tell: Callable[[Finding], None]
    ) -> _Poison:
        launch = self._launch_recorded
        search = OutputSearch(self._device, self._space, self._state, launch, known, tell)
        constants = {each.symbol for each in recorded.variables if each.is_constant}
        moves = self._state.moves
        mask = search.find([moves[name].new_address for name in moves if name in constants])
        notes = [
            f"{label} is not poisoned, since the recorded kernel faults or hangs on other contents"
            for label in sorted(search.unexamined)
        ]
        plans = search.plans(mask)
        noop_verifies = all(self._noop_passes(plans, turn) for turn in TURNS)
        size, outputs = search.size_of(mask), search.pieces_of(mask)
        return _Poison(plans, size, notes, noop_verifies, search.zeros_pass(mask), outputs)

    def prepare(self, known: Findings, tell: Callable[[Finding], None]) -> Prepared:
        """Finds the outputs to poison. Raises TrialError, after which the worker is unusable."""
        if self._recorded:
            self._poison = self._find_outputs(self._recorded, known, tell)
        else:
            note = (
                "the record's own kernel cannot run here, so no output is poisoned and there is "
                "no speed-up"
            )
            self._poison = _Poison((), 0, [note], self._noop_verifies)
        poison = self._poison
        outputs = self._examiner.learn(poison.outputs)
        return Prepared(poison.noop_verifies, poison.zeros_verify, outputs)
