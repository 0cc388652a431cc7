"""Keeps a worker warm for one record, and replaces it when a kernel has ended it."""

import time
from dataclasses import replace
from typing import Any

from mneme.errors import MachineError
from mneme.replay import output_cache as findings
from mneme.replay.likely_causes import with_causes
from mneme.replay.supervisor import Worker
from mneme.trial.config import Config
from mneme.trial.heartbeat import Running, WorkerLostError
from mneme.trial.messages import Code, Finding, Findings, Prepare, Ready, ReplayRequest, Trial
from mneme.trial.result import ReplayResult, Status
from mneme.trial.timing import Timing, check_seconds
from mneme.variants.builder import Build
from mneme.variants.candidates import Candidates
from mneme.variants.tools import CompileError, UnfitError
from mneme.variants.variant import Variant

#: A worker unloads nothing, so it is replaced when it holds this many variants.
_MOST_VARIANTS = 256
#: Seconds. A search for outputs that takes less is not worth a file.
_SLOW_SEARCH = 0.2


def patience_for(result: ReplayResult) -> float:
    """Seconds after which a launch that is like this verified one counts as hung."""
    return max(2.0, 100 * max(result.exec_time) / 1e9)


class Session:
    """For one thread at a time. Its worker starts at once."""

    def __init__(
        self,
        request: ReplayRequest,
        timeout: float,
        candidates: Candidates,
        known: Findings | None = None,
    ) -> None:
        check_seconds("the timeout", timeout)
        self._request, self._candidates = request, candidates
        #: Seconds for one launch.
        self.timeout = timeout
        self.findings: Findings = dict(known or {})
        self._baseline: ReplayResult | None = None
        #: Why no candidate can be judged. None until that is known.
        self._refusal: str | None = None
        self._ready: Ready | None = None
        self._killed = False
        self._worker: Worker | None = None
        self._start()

    def _start(self) -> Worker:
        if self._killed:
            raise WorkerLostError("the replay was interrupted", Running.NOTHING)
        if self._worker is None:
            self._is_prepared = False
            self._loaded: set[Code | None] = set()
            self._worker = Worker(self._request, self._note)
        return self._worker

    def _note(self, finding: Finding) -> None:
        self.findings[finding.step] = finding.mask

    def close(self, *, gently: bool = True) -> None:
        """A later trial starts another worker."""
        worker, self._worker = self._worker, None
        if worker:
            worker.close(gently=gently)

    def kill(self) -> None:
        """Any thread may call it, to end a trial that is under way and refuse further ones."""
        self._killed = True
        if worker := self._worker:
            worker.kill()

    def _ask(self, job: Prepare | Trial | None) -> Any:
        """None asks whether it is ready. Raises InputError, MachineError and WorkerLostError."""
        try:
            worker = self._start()
            return worker.ask(job, self._timeout_of(job)) if job else worker.ready(self.timeout)
        except BaseException:  # After Ctrl-C too, its next answer would be to the wrong question.
            self.close(gently=False)
            raise

    def _timeout_of(self, job: Prepare | Trial) -> float:
        if isinstance(job, Prepare) and self._baseline:  # Scrambled inputs may make it hang.
            return min(self.timeout, patience_for(self._baseline))
        return self.timeout

    @property
    def ready(self) -> Ready:
        """Raises InputError and MachineError."""
        try:
            self._ready = self._ready or self._ask(None)
        except WorkerLostError as error:
            raise MachineError(error.message) from None
        return self._ready

    def _attempt(self, trial: Trial) -> ReplayResult:
        try:
            result: ReplayResult = self._ask(trial)
        except WorkerLostError as error:
            text = error.message + "; see --timeout" * ("did not end" in error.message)
            if error.running is Running.BASELINE:
                text = f"the recorded kernel itself fails: {text}"
                return ReplayResult._of(Status.INCONCLUSIVE, text)
            return ReplayResult._of(Status.RUNTIME_ERROR, text)
        self._loaded.add(trial.code)
        spoilt = result.status in (Status.RUNTIME_ERROR, Status.INCONCLUSIVE)
        if spoilt or len(self._loaded) > _MOST_VARIANTS:
            self.close(gently=not result.failed)
        return result

    def replay(self, timing: Timing) -> ReplayResult:
        """The recorded launch as it was. Raises InputError and MachineError."""
        return with_causes(self._attempt(Trial(self._request.shape, timing)), self._request)

    def _prepare(self) -> str:
        """Raises WorkerLostError."""
        if not self.findings:
            self.findings = findings.recall(self._request)
        started, recalled = time.monotonic(), len(self.findings)
        while True:
            steps = len(self.findings)
            try:
                refusal: str = self._ask(Prepare(self.findings))
                break
            except WorkerLostError:
                if len(self.findings) == steps or self._killed:
                    raise
        if len(self.findings) > recalled and time.monotonic() - started > _SLOW_SEARCH:
            findings.remember(self._request, self.findings)
        self._is_prepared = True
        return refusal

    def refusal(self) -> str:
        """Why no candidate can be judged, or "". Raises InputError and MachineError."""
        if self._refusal is None and self._request.incomplete:
            self._refusal = f"the record has no epilogue, since {self._request.incomplete}"
        if self._refusal is None and self._request.code:
            self._baseline = self._baseline or self.replay(Timing(1, warm_ups=1))
            if not self._baseline.verified:
                self._refusal = f"the recorded kernel itself fails: {self._baseline.error}"
        if not self._refusal and not (self._worker and self._is_prepared):
            try:
                self._refusal = self._prepare()
            except WorkerLostError as error:
                return f"the search for the kernel's outputs failed: {error.message}"
        return self._refusal or ""

    def build(self, variant: Variant | None, config: Config) -> Build | ReplayResult | None:
        """A result says why there is nothing to run. Once `ready` is known, any thread may call it.

        Raises InputError and MachineError.
        """
        try:
            self._candidates.check(variant, config)
            architecture = self._request.details.get("Architecture") or self.ready.architecture
            return self._candidates.build(variant, config, str(architecture))
        except UnfitError as error:
            return ReplayResult._of(Status.INVALID_CONFIG, str(error))
        except CompileError as error:
            result = ReplayResult._of(Status.COMPILE_ERROR, error.message)
            return replace(result, compile_log=error.log)

    def judge(self, build: Build | None, config: Config, timing: Timing) -> ReplayResult:
        """Runs a candidate. Raises InputError and MachineError."""
        code = Code(build.path, build.symbol) if build else None
        trial = Trial(config._applied_to(self._request.shape), timing, code, is_candidate=True)
        if refusal := self.refusal():
            # It still runs, since whether it faults may be just what the user wants to know.
            result = self._attempt(replace(trial, is_candidate=False))
            if result.status not in (Status.INVALID_CONFIG, Status.INVALID_LAUNCH):
                outcome = result.error or "matches the record"
                result._conclude(Status.INCONCLUSIVE, f"{refusal}; of this trial: {outcome}")
        else:
            result = self._attempt(trial)
        if build:
            result.spill_bytes, result.compile_log = build.spills, build.log
        return result

    def run(self, variant: Variant | None, config: Config, timing: Timing) -> ReplayResult:
        """Raises InputError and MachineError."""
        build = self.build(variant, config)
        if isinstance(build, ReplayResult):
            return build
        if build is None and config == Config():
            return self.replay(timing)
        return self.judge(build, config, timing)
