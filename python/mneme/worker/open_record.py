"""One record, open on a device: its memory, its kernels, and the checks that are set up for it."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

import numpy as np

from mneme._support.dtypes import DType
from mneme._support.extents import Ints, round_out
from mneme.arguments.arrays import Array
from mneme.arguments.footprint import Footprint
from mneme.arguments.memory import LaunchMemory
from mneme.devices.interface import Device
from mneme.errors import RecordError
from mneme.model.finding import Finding
from mneme.model.heartbeat import Heartbeat, Running
from mneme.model.messages import (
    Examine,
    Needed,
    Open,
    Prepared,
    StaleWorkerError,
    Trial,
)
from mneme.model.problem import AS_RECORDED
from mneme.model.profile import Profile
from mneme.model.schedule import Code, Schedule
from mneme.records.knowledge import Knowledge
from mneme.records.launch import load_snapshots
from mneme.replacement.formula import Launched
from mneme.rules.noise import Floats
from mneme.rules.resolution import regions_of
from mneme.snapshots.byte_set import ByteSet, Numbering
from mneme.snapshots.pieces import NO_PIECES, Pieces
from mneme.worker.checks.table import CheckTable
from mneme.worker.checks.unrecorded_memory import why_unverifiable
from mneme.worker.examiner import Examiner
from mneme.worker.footprint.needed import find_needed, smallest_footprint
from mneme.worker.memory.state import ReplayState
from mneme.worker.memory.transfers import Uploader
from mneme.worker.noise import Nudge
from mneme.worker.problems.values import ValueProblems
from mneme.worker.profiling import profile_of
from mneme.worker.recorded_noise import RecordedNoise
from mneme.worker.reference import Reference, Steps
from mneme.worker.runnable import Bench, Losses, Runnable, misfit_of
from mneme.worker.scratch import Scratches
from mneme.worker.subjects import Subjects, load_recorded
from mneme.worker.trace import Trace


class OpenRecord:
    def __init__(self, device: Device, uploader: Uploader, heartbeat: Heartbeat, job: Open) -> None:
        """Raises AddressTakenError, StaleWorkerError, InputError and MachineError."""
        self._device, self._heartbeat, self.launch = device, heartbeat, job.launch
        self._job, launch = job, job.launch
        prologue, epilogue = tables = load_snapshots(launch)
        self.space = space = device.open(launch, prologue.buffer_extents)
        with heartbeat.running(Running.LOADING):
            self.recorded = load_recorded(space, launch)
        self._memory = memory = LaunchMemory(launch.signature, prologue, epilogue, job.outputs)
        self.regions = regions_of(job.policy, memory)
        self.state = ReplayState(
            device,
            space,
            uploader,
            self.recorded,
            tables,
            self.regions,
            is_rebuilt=launch.is_rebuilt,
        )
        self.examiner = Examiner(self.state, memory, job.policy, self._is_scratch, self._allowance)
        launched = Launched(dict(enumerate(prologue.arguments)), launch.shape)
        scratches, textures = Scratches(device, space), space.textures
        self._bench = Bench(device, self.state, heartbeat, Losses(), launched, scratches, textures)
        if self.recorded and misfit_of(self.recorded, self.state.arguments):
            raise RecordError(f"{prologue.path}: its arguments do not fit the kernel's parameters")
        self._subjects = Subjects(
            device, space, self.state, self.recorded, heartbeat, self._is_written
        )
        self.checks: CheckTable | None = None
        self.prepared: Prepared | None = None
        #: The last trial's schedule and subject. Loading a function again could take long.
        self.last: tuple[Schedule, Runnable] | None = None
        #: A launch has written outside the record.
        self.wrote_astray = False
        #: Why no launch can be called verified, if there is a reason.
        self.unverifiable: Finding | None = None
        self.noop_verifies = False
        #: The regions that the recorded launch is known to write.
        self.written = self._regions_with(self._changed)
        self.state.restore(0)
        if epilogue is not None:
            self.unverifiable = why_unverifiable(launch.hazards, space, (prologue, epilogue))
            self.noop_verifies = self.state.verify().passed

    def close(self) -> None:
        """Raises StaleWorkerError if the worker is not fit for another record."""
        if self.wrote_astray:  # The kernel may also have hit memory that nothing checks.
            raise StaleWorkerError
        self.space.close()

    def runnable(self, schedule: Schedule, role: Running) -> Runnable:
        """Raises TrialError."""
        step = schedule.step
        if step.code is None:
            assert self.recorded
            return Runnable(self._bench, self.recorded, step, role)
        program, variables = self._subjects.load(step.code)
        another = partial(self.runnable, schedule, role)
        return Runnable(self._bench, program, step, role, variables, another)

    def baseline(self) -> Runnable:
        return self.runnable(Schedule.recorded(self.launch), Running.BASELINE)

    def _baseline_as_variant(self) -> Runnable:
        if self.launch.sequence:
            return self.baseline()
        assert self.launch.code
        code = Code(self.launch.code, self.launch.kernel_name)
        return self.runnable(Schedule.of(code, self.launch.shape), Running.BASELINE)

    def reference_to(self, kernel: Runnable) -> Reference:
        parts = self._device, self.space, self.state, self._memory
        return Reference(*parts, self._job, kernel, self._baseline_as_variant)

    @cached_property
    def reference(self) -> Reference:
        return self.reference_to(self.baseline())

    def _is_written(self, row: int) -> bool:
        if self.checks:
            arrays = self.reference.arrays
            return bool(
                self.checks.footprint.written.counts(arrays.extents[arrays.rows == row]).any()
            )
        return any(map(self._memory.written, self._memory.arrays.in_row(row)))

    @cached_property
    def _changed(self) -> ByteSet:
        """Where the epilogue differs from the prologue."""
        before, after, numbering = self._memory.before, self._memory.table, self._numbering
        if before is None or self.launch.incomplete:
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
        if not self.recorded:
            return False
        offset, reference = array.start + written.start, self.reference
        if accesses := reference.accesses:
            extent = reference.numbering.extents_of(Pieces.one(array.row, offset, len(written)))
            return bool(
                accesses.read_back.counts(extent)[0] and not accesses.read.counts(extent)[0]
            )
        start = int(self.state.homes[array.row]) + offset
        addresses = range(start, start + len(written))
        return reference.kernel.launch_inside(partial(self.space.reads_back, addresses))

    def _nudges(self) -> list[Nudge]:
        reference = self.reference
        numbering = reference.numbering
        unknown = Footprint(numbering.everything, numbering.nothing, False)
        values = self.checks.values if self.checks else ValueProblems(reference, unknown)
        return values.nudges(AS_RECORDED, (each for each in values.inputs.all if each.is_sure))

    @cached_property
    def noise(self) -> RecordedNoise:
        return RecordedNoise(self.reference, self._nudges)

    def _allowance(self, array: Array, dtype: DType, indices: Ints) -> Floats | None:
        return self.noise.allowance(array, dtype, indices) if self.recorded else None

    def start(self, known: Knowledge, faults: Mapping[str, Finding]) -> None:
        """Call it before a job's launches. The arguments are as in a Trial. Raises TrialError."""
        self._bench.losses.known, self._bench.losses.faults = known, faults
        if self._job.policy.rounding and self.recorded and not self.launch.incomplete:
            self.noise.accept()
            self.noise.ratios.clear()

    def profile(self, job: Examine) -> Profile:
        """Raises TrialError, after which the worker is unusable."""
        if self.last and self.last[0] == job.schedule:
            subject = self.last[1]
        else:
            subject = self.runnable(job.schedule, Running.SUBJECT)
        reference = self.reference if self.recorded else self.reference_to(subject)
        return profile_of(self._device, reference, subject, self._changed, job)

    def read_of_trimmed(self, trial: Trial) -> int:
        """An address, or 0 if it is seen to read none or cannot be watched. Raises TrialError."""
        runnable = self.runnable(trial.schedule, Running.SUBJECT)
        return Trace(self.space, self._numbering, runnable).read_in(self.launch.context.trimmed)

    def narrow(self, known: Knowledge, tell: Callable[[Knowledge], None]) -> Needed:
        """Raises TrialError, after which the worker is unusable."""
        self.start(known, {})
        return find_needed(self.reference, Steps(known, tell), known)

    def measure(self, known: Knowledge, tell: Callable[[Knowledge], None]) -> Footprint:
        """Raises TrialError, after which the worker is unusable."""
        self.start(known, {})
        return smallest_footprint(self.reference, Steps(known, tell), known)

    def prepare(self, known: Knowledge, tell: Callable[[Knowledge], None]) -> Prepared:
        """Sets up the checks. Raises TrialError, after which the worker is unusable."""
        self.start(known, {})
        if self.recorded:
            reference = self.reference
            self.checks = checks = CheckTable(reference, Steps(known, tell), known)
            written = reference.numbering.pieces_of(
                reference.arrays.spans(checks.footprint.written)
            )
            self.written = self._regions_with(self._changed | checks.footprint.written)
            vacuous = checks.vacuous
            self.prepared = Prepared(
                vacuous.noop_fails, vacuous.zeros_verify, self.examiner.learn(written)
            )
        else:
            noop_fails = frozenset([] if self.noop_verifies else [None])
            self.prepared = Prepared(noop_fails, False, NO_PIECES)
        return self.prepared
