"""What a supervisor and its worker say to each other.

    Start    is answered by Ready. It comes once, and first.
    Open     is answered by the record's Regions. It closes the record that was open.
    Prepare  is answered by Prepared. It comes before a record's first candidate.
    Trial    is answered by a TrialReport.
    Next     is answered as its Trial is, or not at all.
    Narrow   is answered by Needed.
    Measure  is answered by a Footprint.
    Diagnose is answered by an address, or 0.
    Examine  is answered by a Profile.
    None     ends the worker.

Progress updates and Knowledge may come before an answer. In place of any answer the worker may send
an exception, after which it answers nothing more.
"""

import math
from dataclasses import dataclass, field

from mneme._support.defaults import L2, WARM_UPS
from mneme._support.extents import Extents
from mneme.arguments.footprint import Footprint
from mneme.model.checks import Checks, Outcome
from mneme.model.domain import Admission, Domain, Premises
from mneme.model.finding import Check, Finding
from mneme.model.result import Counterexample, Nondeterminism
from mneme.model.schedule import Schedule
from mneme.model.timing import Timing
from mneme.records.knowledge import Knowledge
from mneme.records.launch import RecordedLaunch
from mneme.rules.actual import Actual
from mneme.rules.mismatch import Mismatch
from mneme.rules.policy import ComparePolicy
from mneme.snapshots.judge import Differences
from mneme.snapshots.pieces import NO_PIECES, Pieces


@dataclass(frozen=True)
class Start:
    """Says which device the worker takes."""

    vendor: str
    #: Empty for that of the first device.
    architecture: str
    #: The devices of that architecture are counted from this one, if it is among them.
    preferred: int
    #: Which of them to take.
    rank: int
    #: Addresses that its records will need, and that it should keep free if it can.
    expected: Extents
    #: If no device has that architecture, the first device's serves.
    takes_any: bool = False


@dataclass(frozen=True)
class Ready:
    architecture: str
    #: How many devices of that architecture there are.
    devices: int


@dataclass(frozen=True)
class Open:
    launch: RecordedLaunch
    policy: ComparePolicy
    #: Bytes that the launch is known to write, although the record may show no change in them.
    outputs: Pieces = NO_PIECES


@dataclass(frozen=True)
class Prepare:
    """Asks the worker to find the footprint, and to set up the checks.

    Meanwhile it sends Knowledge, so that the next worker can go on if this one dies.
    """

    known: Knowledge


@dataclass(frozen=True)
class Prepared:
    #: The checks that a kernel fails which does nothing. None stands for the record itself.
    noop_fails: frozenset[Check | None]
    #: The tolerances are so wide that a kernel would match which only writes zeros.
    zeros_verify: bool
    #: If there are any, the rules change once the record is opened with these outputs too.
    outputs: Pieces

    def noop_passes(self, checks: Checks) -> bool:
        return not self.noop_fails - checks.waived


@dataclass(frozen=True)
class Narrow(Prepare):
    """Asks only for the memory that the recorded kernel needs."""


@dataclass(frozen=True)
class Measure(Prepare):
    """Asks for the smallest footprint that can be proved."""


@dataclass(frozen=True)
class Needed:
    """Both have addresses of buffers, and ascend."""

    kept: Extents
    #: What these held before the launch does not matter, since the kernel overwrites them.
    overwritten: Extents


@dataclass(frozen=True)
class Trial:
    schedule: Schedule
    timing: Timing
    #: It meets the checks, and takes turns with the recorded kernel.
    is_candidate: bool = False
    checks: Checks = field(default_factory=Checks)
    #: The code is a variant's, and not the recorded PTX with other settings.
    is_edit: bool = False
    #: It is launched once and not verified, for a tool that watches the worker.
    is_for_tool: bool = False
    #: It is what the user has asked to run, so a profiler is shown its first launch.
    is_shown: bool = False
    #: After a mismatch, all that the launch left is examined and reported, and not a sample.
    keeps_actual: bool = False
    premises: Premises = field(default_factory=Premises)
    #: The steps of the recorded kernel that have ended earlier workers. It has no footprint.
    known: Knowledge = field(default_factory=Knowledge)
    #: How the candidate has ended earlier workers, by the names of those steps.
    faults: dict[str, Finding] = field(default_factory=dict)


@dataclass(frozen=True)
class Next:
    """A trial that is sent before the last one is answered, so that the worker is never idle.

    The worker drops it if that last trial fails, since the caller may then have more to ask.
    """

    trial: Trial


@dataclass(frozen=True)
class Diagnose:
    """Asks where a trial's kernel reads memory that `mneme trim` has dropped."""

    trial: Trial


@dataclass(frozen=True)
class Examine:
    """Asks for the figures that say why a schedule takes its time. Nothing is verified."""

    schedule: Schedule
    l2: L2
    #: Its nanoseconds, if a trial has measured them.
    time: float | None = None
    #: The recorded launch's, if it has been proved.
    footprint: Footprint | None = None
    #: Counting launches it once for each of its kernels, and far more slowly. It is left out if
    #: those launches would take more nanoseconds than this at their usual speed.
    most_counted_time: float = math.inf


@dataclass(frozen=True)
class Resources:
    """What a device knows of a kernel. The fields are those of ReplayResult."""

    device: str = ""
    reg_usage: int | None = None
    local_mem_usage: int | None = None
    const_mem_usage: int | None = None
    shared_mem_usage: int | None = None
    occupancy: float | None = None


@dataclass(frozen=True)
class Globals:
    """The variables of a variant, by their symbols."""

    #: For each that stands for one of the record's: that one's symbol, and its size.
    shared: dict[str, tuple[str, int]] = field(default_factory=dict)
    #: Those that keep another initialiser than the record's global has.
    edited: list[str] = field(default_factory=list)
    #: Those that the record lacks, and that start as zeros. Unlike tables, they are there to be
    #: written, even if each launch leaves them as it found them.
    scratch: list[str] = field(default_factory=list)
    #: A launch has changed one that the record lacks, or a launcher has kept memory.
    remembers: bool = False


@dataclass(frozen=True, kw_only=True)
class TrialReport:
    """What happened in a trial. The caller makes the user's ReplayResult from it."""

    #: None if every launch matched.
    failure: Finding | None = None
    #: One that may be why the launch has differed.
    race: Finding | None = None
    #: Its notes and warnings.
    remarks: tuple[Finding, ...] = ()
    #: A Python function's traceback.
    log: str = ""
    #: As in TrialError. The trial is to be run again, by a worker that knows of that step.
    step: str = ""
    executed: bool = False
    resources: Resources = field(default_factory=Resources)
    l2: L2 | None = None
    warm_ups: int = WARM_UPS
    times: tuple[int, ...] = ()
    baseline_times: tuple[int, ...] = ()
    #: These two are as in a ReplayResult.
    host_time: int | None = None
    step_times: tuple[int, ...] = ()
    #: None if no launch was compared with the record.
    differences: Differences | None = None
    #: The numbers of the regions that the recorded launch is known to write.
    written: tuple[int, ...] = ()
    nondeterminism: Nondeterminism | None = None
    mismatch: Mismatch | None = None
    actual: Actual | None = None
    counterexample: Counterexample | None = None
    #: As in Prepared.
    outputs: Pieces = NO_PIECES
    noop_verifies: bool = False
    poisoned_bytes: int = 0
    #: The outcomes of the checks that ran and did not fail, or that could not run.
    checks: dict[Check, Outcome] = field(default_factory=dict)
    globals: Globals = field(default_factory=Globals)
    domain: Domain | None = None
    admission: Admission | None = None
    #: As in a ReplayResult.
    unreached: list[str] | None = None


class AddressTakenError(Exception):
    """Something else lies at a recorded address. A fresh process has another layout."""


class StaleWorkerError(Exception):
    """What an earlier record left in the worker may affect this one, which needs a fresh worker."""
