"""A record laid out on a device, and the trials that a worker runs on it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mneme import _core
from mneme._support import progress
from mneme._support.text import counted
from mneme.devices.interface import (
    Device,
    KernelError,
    Launch,
    LaunchRefusedError,
    Program,
    UnloadableError,
)
from mneme.errors import RecordError
from mneme.snapshots.comparison import BufferReport, check_belongs
from mneme.snapshots.snapshot import Bytes, load_snapshot
from mneme.trial.config import Shape
from mneme.trial.defaults import L2
from mneme.trial.heartbeat import Running, Watch, WorkerLostError
from mneme.trial.messages import Code, Finding, Findings, ReplayRequest, Trial
from mneme.trial.result import ReplayResult, Status
from mneme.trial.timing import Timing, speedup_of
from mneme.worker.checks import nondeterminism
from mneme.worker.checks.outputs import OutputSearch
from mneme.worker.checks.poison import TURNS
from mneme.worker.checks.unrecorded_memory import unseen_results
from mneme.worker.memory.state import ReplayState, Verdict
from mneme.worker.memory.variables import Variables

#: Of a variant, however few are timed, so that one that goes wrong after some calls is caught.
_LEAST_LAUNCHES = 12


class _BaselineError(Exception):
    """The recorded kernel failed beside a candidate."""


class _MismatchError(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


@dataclass
class _Runner:
    """One kernel's launches in one trial."""

    launch: Launch
    who: Running
    variables: Variables | None = None
    #: For each turn.
    poison: Sequence[_core.TilePlan] = ()
    launches: int = 0
    times: list[int] = field(default_factory=list)
    #: Each buffer's report with the largest error.
    worst: list[BufferReport] = field(default_factory=list)


def _open_device(request: ReplayRequest) -> Device:
    if request.vendor == "cuda":
        from mneme.devices.cuda.device import CudaDevice

        return CudaDevice(request)
    if request.vendor == "host":
        from mneme.devices.host import HostDevice

        return HostDevice(request)
    raise RecordError(f"{request.record}: its vendor, {request.vendor}, needs a newer Mneme")


def _misfit(program: Program, arguments: Sequence[Bytes]) -> str:
    """How its parameters differ from the record's arguments, if they do."""
    sizes, recorded = program.parameter_sizes, [argument.size for argument in arguments]
    if sizes is None or sizes == recorded:
        return ""
    if len(sizes) != len(recorded):
        return f"takes {counted(len(sizes), 'parameter')}, and the record has {len(recorded)}"
    at = next(at for at, size in enumerate(sizes) if size != recorded[at])
    return f"takes {sizes[at]} bytes as parameter {at + 1}, and the record has {recorded[at]}"


class Bench:
    def __init__(self, request: ReplayRequest, watch: Watch) -> None:
        self._request, self._watch = request, watch
        prologue = load_snapshot(request.prologue)
        epilogue = load_snapshot(request.epilogue, prologue) if request.epilogue else None
        if epilogue:
            check_belongs(epilogue, prologue)
        self._device = _open_device(request)
        self.ready = self._device.ready
        code = Code(request.code, request.kernel_name) if request.code else None
        self._state = state = ReplayState(self._device, code, prologue, epilogue, request.policy)
        if state.program and _misfit(state.program, state.arguments):
            raise RecordError(f"{prologue.path}: its arguments do not fit the kernel's parameters")
        self._variants: dict[Code, tuple[Program, Variables]] = {}
        self._poison: Sequence[_core.TilePlan] = ()
        self._poisoned_bytes = 0
        self._candidate_notes: list[str] = []
        self._unseen = None
        self._noop_verifies = self._candidate_noop_verifies = False
        if epilogue:
            self._unseen = unseen_results(request.hazards, self._device, (prologue, epilogue))
            state.restore(0)
            self._noop_verifies = self._candidate_noop_verifies = state.verify().passed

    def _recorded(self, shape: Shape, who: Running) -> _Runner:
        assert self._state.program
        return _Runner(self._state.program.bind(self._state.arguments, shape), who)

    def _launch(self, runner: _Runner, turn: int, l2: L2 = L2.WARM) -> int:
        self._state.restore(turn)
        if runner.poison:
            self._device.copy(runner.poison[turn])
        if runner.variables:
            runner.variables.take()
        if l2 == L2.COLD:
            self._device.empty_cache()
        with self._watch.running(runner.who):
            nanoseconds = runner.launch()
        if runner.variables:
            runner.variables.bring_back()
        return nanoseconds

    def _launch_and_verify(self, runner: _Runner, l2: L2 = L2.WARM, *, timed: bool = True) -> None:
        """Raises _MismatchError, _BaselineError and KernelError."""
        turn = runner.launches % len(TURNS)
        runner.launches += 1
        try:
            nanoseconds = self._launch(runner, turn, l2)
        except KernelError as error:
            raise _BaselineError(error) if runner.who is Running.BASELINE else error from None
        runner.times += [nanoseconds] if timed else []
        verdict = self._state.verify()
        if not verdict.passed:
            is_baseline = runner.who is Running.BASELINE
            raise _BaselineError(verdict.error) if is_baseline else _MismatchError(verdict)
        if verdict.buffers is not runner.worst:
            pairs = zip(runner.worst or verdict.buffers, verdict.buffers, strict=True)
            worst = [max(pair, key=lambda report: report.error) for pair in pairs]
            runner.worst = verdict.buffers if worst == verdict.buffers else worst

    def _measure(self, runners: list[_Runner], timing: Timing) -> None:
        """Two kernels take turns as ABBA, so that neither always follows the other."""
        with progress.task("launching") as advance:
            started = done = 0.0
            while done < 1:
                rounds = len(runners[0].times)
                if rounds == timing.warm_ups:
                    started = time.monotonic()
                for runner in runners[:: -1 if rounds % 2 else 1]:
                    if runner.variables:
                        runner.variables.reset_own()
                    self._launch_and_verify(runner, timing.l2)
                if rounds >= timing.warm_ups:
                    series = [runner.times[timing.warm_ups :] for runner in runners]
                    done = timing.progress(series, time.monotonic() - started)
                advance(min(done, 1), 1)

    def _check_repeated_calls(self, runner: _Runner, timing: Timing) -> None:
        """Makes up for few timed launches: a candidate must meet each poison.

        Here a variant's own variables keep their values, as they would in the program. In timed
        launches they are reset, so that remembering the answer earns nothing.
        """
        least, later = len(TURNS) if runner.poison else 0, timing.warm_ups + timing.least_samples
        if runner.variables:
            least, later = _LEAST_LAUNCHES, 0 if runner.variables.has_own else later
            runner.variables.reset_own()
        for _ in range(least - later):
            self._launch_and_verify(runner, timed=False)

    def _explain(self, runner: _Runner, mismatch: Verdict, result: ReplayResult) -> None:
        result.buffers, result.error = mismatch.buffers, mismatch.error
        turn = (runner.launches - 1) % len(TURNS)

        def relaunch() -> Verdict:
            # With the same poison: a kernel that reads it is not nondeterministic.
            self._launch(runner, turn)
            return self._state.verify()

        # Launches take turns with two poisons, so the one before last had the same inputs.
        passed_before = runner.launches > len(TURNS)
        if runner.variables and runner.launches > 1:
            result.error = f"in launch {runner.launches}, {result.error}"
        if self._unseen or (runner.variables and runner.variables.has_own):
            return
        found = nondeterminism.study(self._state, relaunch, mismatch, passed_before=passed_before)
        if found:
            result.nondeterminism = found
            launch = "in one launch, " * (result.error == mismatch.error)
            result.error = f"{nondeterminism.describe(found)}; {launch}{result.error}"

    def _judge(self, runners: list[_Runner], timing: Timing, result: ReplayResult) -> None:
        """The first is the subject. Raises _BaselineError and KernelError."""
        subject = runners[0]
        if self._request.incomplete:
            subject.times.append(self._launch(subject, 0))
            result.error = (
                "the kernel ran to its end, but the record has no epilogue to verify against: "
                f"{self._request.incomplete}"
            )
            return
        try:
            self._check_repeated_calls(subject, timing)
            self._measure(runners, timing)
            result.buffers = subject.worst
            result._conclude(Status.VERIFIED)
        except _MismatchError as error:
            self._explain(subject, error.verdict, result)
        if self._unseen:
            result._conclude(Status.INCONCLUSIVE, f"it cannot be verified: {self._unseen}")

    def _variant(self, code: Code) -> tuple[Program, Variables]:
        """Raises UnloadableError."""
        if code not in self._variants:
            with self._watch.running(Running.SUBJECT):  # A library has constructors.
                program = self._device.load_variant(code)
            if misfit := _misfit(program, self._state.arguments):
                raise UnloadableError(f"the variant's kernel {misfit}")
            self._variants[code] = program, Variables(self._device, self._state, program)
        return self._variants[code]

    def _describe(self, program: Program, trial: Trial) -> ReplayResult:
        result = program.describe(trial.shape)
        result.warm_ups = trial.timing.warm_ups
        result.l2 = trial.timing.l2 if self._request.vendor == "cuda" else None
        result.noop_verifies = self._noop_verifies
        if self._state.streams:
            result.notes.append(
                "copies of the record do not fit in memory, so it is read again for each launch"
            )
        if trial.is_candidate:
            result.noop_verifies = self._candidate_noop_verifies
            result.poisoned_bytes = self._poisoned_bytes
            result.notes += self._candidate_notes
        return result

    def run(self, trial: Trial) -> ReplayResult:
        """After a result that is `failed` or inconclusive, the worker may be unusable."""
        try:
            program, variables = self._variant(trial.code) if trial.code else (None, None)
        except UnloadableError as error:
            return ReplayResult._of(Status.INVALID_CONFIG, str(error))
        program = program or self._state.program
        assert program
        result = ReplayResult()
        runners: list[_Runner] = []
        try:
            launch = program.bind((variables or self._state).arguments, trial.shape)
            result = self._describe(program, trial)
            if variables and variables.has_own:
                result.notes.append("the variant's own globals are reset before each timed launch")
            runners.append(_Runner(launch, Running.SUBJECT, variables, times=result.exec_time))
            if trial.is_candidate and self._state.program:
                runners.append(self._recorded(self._request.shape, Running.BASELINE))
                for runner in runners:
                    runner.poison = self._poison
            self._judge(runners, trial.timing, result)
            result.executed = True
        except LaunchRefusedError as error:
            result._conclude(Status.INVALID_LAUNCH, str(error))
        except KernelError as error:
            result._conclude(Status.RUNTIME_ERROR, str(error))
        except _BaselineError as error:
            result._conclude(Status.INCONCLUSIVE, f"the recorded kernel itself fails: {error}")
        if result.verified and len(runners) > 1:
            result.baseline_time = runners[1].times
            result.speedup = speedup_of(*(each.times[result.warm_ups :] for each in runners[::-1]))
        return result

    def _find_outputs(self, known: Findings, tell: Callable[[Finding], None]) -> None:
        """Raises KernelError."""
        state, runner = self._state, self._recorded(self._request.shape, Running.BASELINE)
        assert state.program

        def launch() -> int:
            with self._watch.running(runner.who):
                return runner.launch()

        search = OutputSearch(self._device, state, launch, known, tell)
        constants = {each.symbol for each in state.program.variables if each.is_constant}
        mask = search.find(
            [move.new_address for at, move in state.moves.items() if at in constants]
        )
        self._poison, self._poisoned_bytes = search.plans(mask), search.size_of(mask)
        self._candidate_notes = [
            f"{label} is not poisoned, since the recorded kernel faults or hangs on other contents"
            for label in sorted(search.unexamined)
        ]

    def prepare(self, known: Findings, tell: Callable[[Finding], None]) -> str:
        """Returns why no candidate can be judged, or "". Raises WorkerLostError."""
        if self._state.program is None:
            self._candidate_notes = [
                "the record's own kernel cannot run here, so no output is poisoned and there is "
                "no speed-up"
            ]
        else:
            try:
                self._find_outputs(known, tell)
            except KernelError as error:
                raise WorkerLostError(str(error), Running.BASELINE) from None
        passes = []
        for turn in TURNS:
            self._state.restore(turn)
            if self._poison:
                self._device.copy(self._poison[turn])
            passes.append(self._state.verify().passed)
        self._candidate_noop_verifies = all(passes)
        return "doing nothing would pass too" if all(passes) else ""
