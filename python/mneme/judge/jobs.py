"""Replays each of many instances, with one warm worker for each device."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from mneme.building.builder import Builder
from mneme.errors import MnemeError
from mneme.judge.passes import run_at_level, run_with_options
from mneme.judge.pool import WorkerPool
from mneme.judge.results import result_of_error
from mneme.judge.session import Session
from mneme.judge.supervisor import Supervisor, start_for
from mneme.model.checks import Checks
from mneme.model.config import Config
from mneme.model.messages import Open, StaleWorkerError
from mneme.model.replayed import Replayed
from mneme.model.result import Status
from mneme.model.timing import Timing
from mneme.model.variant import Variant
from mneme.planning.candidacy import has_ptx
from mneme.planning.planner import Planner
from mneme.records.launch import RecordedLaunch
from mneme.records.model import Instance
from mneme.rules.policy import ComparePolicy

if TYPE_CHECKING:
    from mneme.judge.saving.drafts import Drafts

Replays: TypeAlias = Generator[Replayed, None, None]


@dataclass(frozen=True)
class Job:
    number: int
    instance: Instance
    launch: RecordedLaunch
    config: Config
    policy: ComparePolicy
    #: As `run_at_level` takes it.
    level: int | None = None
    output_ll: Path | None = None


def _is_unchanged(session: Session) -> bool:
    from mneme.planning.sameness import is_unchanged

    last = session.last
    return bool(last and not last.globals.edited and is_unchanged(last.plan, session.record.launch))


@dataclass(frozen=True, kw_only=True)
class JobRunner:
    """What all jobs of one call share."""

    variant: Variant | None
    bisect: bool
    #: For the recorded launch as it was, and for a candidate.
    plain_timing: Timing
    timing: Timing
    checks: Checks
    timeout: float
    builder: Builder
    #: The variant is given for several kernels.
    is_for_several: bool
    spares_unchanged: bool
    fail_slower: float | None
    #: Gets the candidates that are verified.
    drafts: "Drafts | None"

    def failure(
        self,
        number: int,
        record: Path,
        instance: Instance | None,
        config: Config,
        error: MnemeError,
    ) -> Replayed:
        return Replayed(
            number=number,
            record=record,
            instance=instance,
            variant=self.variant,
            config=config,
            result=result_of_error(error),
            error=error,
        )

    def _attempt(self, supervisor: Supervisor, job: Job) -> Replayed:
        if supervisor.start_error:  # Another worker would only find the device missing again.
            raise supervisor.start_error.with_traceback(None)
        candidates = Planner(
            job.launch, job.policy, self.builder, needs_namesake=self.is_for_several
        )
        session = Session(supervisor, Open(job.launch, job.policy), self.timeout, candidates)
        timing = self.timing if self.variant or job.config != Config() else self.plain_timing
        config, result, note = run_at_level(
            lambda config: run_with_options(
                session,
                self.variant,
                config,
                timing,
                self.checks,
                spares_unchanged=self.spares_unchanged,
                output_ll=job.output_ll,
                bisect=self.bisect,
            ),
            job.config,
            job.level,
            has_variant=self.variant is not None,
            has_ptx=has_ptx(job.launch, self.variant),
        )
        is_same = bool(self.variant) and not result.failed and _is_unchanged(session)
        if (
            self.drafts
            and result.verified
            and session.last
            and not (is_same and self.is_for_several)
        ):
            self.drafts.add(session, job.instance, self.variant, config)
        return Replayed(
            number=job.number,
            record=job.launch.record,
            instance=job.instance,
            variant=self.variant,
            config=config,
            result=result,
            note=note,
            is_unchanged=is_same,
            fail_slower=self.fail_slower,
            library=session.last.plan.library if session.last else None,
        )

    def replay(self, supervisor: Supervisor, job: Job) -> Replayed:
        try:
            try:
                return self._attempt(supervisor, job)
            except StaleWorkerError:  # The next worker is fresh, and so cannot raise this.
                return self._attempt(supervisor, job)
        except MnemeError as error:
            return self.failure(job.number, job.launch.record, job.instance, job.config, error)

    def replay_all(self, jobs: list[Job], workers: int | None) -> Replays:
        by_device: dict[tuple[str, str], list[Job]] = {}
        for job in jobs:
            details = job.launch.details
            by_device.setdefault((details.vendor, details.architecture), []).append(job)
        with closing(self.builder):
            for group in by_device.values():
                pool = WorkerPool(
                    start_for([job.launch for job in group]),
                    self.replay,
                    lambda each: each.result.status is Status.MACHINE_ERROR,
                    self.builder.interrupt,
                )
                yield from pool.run(group, workers)
