"""Launches one kernel again and again from the prologue, and verifies each launch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mneme import _core
from mneme._support.defaults import L2
from mneme.devices.interface import Device, Launch
from mneme.snapshots.judge import NO_DIFFERENCES, Differences, worst_of
from mneme.trial.failure import TrialError
from mneme.trial.heartbeat import Heartbeat, Running
from mneme.worker.memory.state import TURNS, ReplayState
from mneme.worker.memory.variables import Variables
from mneme.worker.memory.verdict import Verdict


class MismatchError(Exception):
    """A launch differs from the record. The device still holds its result."""

    def __init__(self, verdict: Verdict, role: Running) -> None:
        self.verdict, self.role = verdict, role


@dataclass
class Launcher:
    """One kernel's launches in one trial."""

    device: Device
    state: ReplayState
    heartbeat: Heartbeat
    kernel: Launch
    role: Running
    #: Only a variant has them.
    variables: Variables | None = None
    #: A plan for each turn, or none.
    poison: Sequence[_core.TilePlan] = ()

    #: How many launches were verified, timed or not.
    launches: int = field(default=0, init=False)
    times: list[int] = field(default_factory=list, init=False)
    #: Each region's largest difference in any launch.
    worst: Differences = field(default_factory=NO_DIFFERENCES.copy, init=False)

    @property
    def last_turn(self) -> int:
        return (self.launches - 1) % len(TURNS)

    def launch(self, turn: int, l2: L2 = L2.WARM) -> int:
        """Returns the kernel's nanoseconds. Raises TrialError."""
        self.state.restore(turn)
        if self.poison:
            self.device.copy(self.poison[turn])
        if self.variables:
            self.variables.copy_in()
        if l2 == L2.COLD:
            self.device.empty_cache()
        try:
            with self.heartbeat.running(self.role):
                nanoseconds = self.kernel()
        except TrialError as error:
            is_baseline = self.role is Running.BASELINE
            raise TrialError(replace(error.failure, of_baseline=is_baseline)) from None
        if self.variables:
            self.variables.copy_back()
        return nanoseconds

    def launch_and_verify(self, l2: L2 = L2.WARM, *, timed: bool = True) -> Verdict:
        """Raises MismatchError and TrialError."""
        self.launches += 1
        nanoseconds = self.launch(self.last_turn, l2)
        self.times += [nanoseconds] if timed else []
        verdict = self.state.verify()
        if not verdict.passed:
            raise MismatchError(verdict, self.role)
        self.worst = worst_of(self.worst, verdict.differences)
        return verdict
