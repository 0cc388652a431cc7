"""`trim_records`: cuts records down to the memory that their kernels touch."""

import warnings
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from mneme._support import progress
from mneme._support.defaults import DEFAULT_TIMEOUT
from mneme._support.extents import subtract
from mneme.building.builder import Builder
from mneme.errors import InputError, MachineError, MnemeError
from mneme.judge.pool import WorkerPool
from mneme.judge.session import Session
from mneme.judge.supervisor import Supervisor, start_for
from mneme.model.failure import TrialError
from mneme.model.messages import Open, StaleWorkerError
from mneme.model.timing import check_seconds
from mneme.planning.planner import Planner
from mneme.records.chunks import chunks_of, collect, stored_size
from mneme.records.claims import reading
from mneme.records.directory import has_record
from mneme.records.launch import RecordedLaunch
from mneme.records.model import Instance, Kernel, launch_of, run_of, snapshot_paths
from mneme.records.replacing_snapshots import adopt_snapshots, new_snapshots
from mneme.records.selection import select_all
from mneme.rules.policy import ComparePolicy
from mneme.snapshots.snapshot import StrPath, load_snapshot, table_of, write_trimmed


@dataclass
class Trimming:
    """What became of the instances. They are as they were before, so open the records again."""

    trimmed: list[Instance] = field(default_factory=list)
    #: Those that had nothing to drop, or were trimmed before.
    minimal: list[Instance] = field(default_factory=list)
    #: Each with the reason why it could not be trimmed.
    left_alone: list[tuple[Instance, str]] = field(default_factory=list)
    #: The stored bytes of all of them together, without their code.
    bytes_before: int = 0
    bytes_after: int = 0


class _Job(NamedTuple):
    instance: Instance
    launch: RecordedLaunch


class _Trimmer:
    def __init__(self, timeout: float, builder: Builder) -> None:
        self._timeout, self._builder = timeout, builder

    def _session(self, supervisor: Supervisor, launch: RecordedLaunch) -> Session:
        policy = ComparePolicy()
        candidates = Planner(launch, policy, self._builder)
        return Session(
            supervisor, Open(launch, policy), self._timeout, candidates, keeps_actual=False
        )

    def _attempt(self, supervisor: Supervisor, job: _Job) -> bool:
        """Returns whether anything was dropped. Raises MnemeError, TrialError and OSError."""
        instance, session = job.instance, self._session(supervisor, job.launch)
        if unverified := session.why_unverified():
            raise InputError(unverified)
        needed, paths = session.needed(), new_snapshots(instance)
        assert instance.epilogue
        write_trimmed(instance.prologue, instance.epilogue, needed.kept, needed.overwritten, paths)
        old, new = table_of(instance.prologue), table_of(load_snapshot(paths[0]))
        dropped = subtract(old.buffer_extents, new.buffer_extents)
        if not dropped.size and chunks_of(paths).size >= chunks_of(snapshot_paths(instance)).size:
            return False
        launch = replace(
            job.launch,
            prologue=paths[0].absolute(),
            epilogue=paths[1].absolute(),
            context=replace(job.launch.context, trimmed=dropped),
        )
        if unverified := self._verify(supervisor, launch):
            raise InputError(f"without the memory that it was not seen to use, {unverified}")
        listed = [{"Address": hex(start), "Size": stop - start} for start, stop in dropped.tolist()]
        adopt_snapshots(instance, paths, {"Trimmed": listed})
        return True

    def _verify(self, supervisor: Supervisor, launch: RecordedLaunch) -> str:
        with suppress(StaleWorkerError):
            return self._session(supervisor, launch).why_unverified()
        return self._session(supervisor, launch).why_unverified()

    def trim(self, supervisor: Supervisor, job: _Job) -> tuple[Instance, bool | Exception]:
        try:
            with suppress(StaleWorkerError):  # The next worker is fresh, and so cannot raise this.
                return job.instance, self._attempt(supervisor, job)
            return job.instance, self._attempt(supervisor, job)
        except TrialError as error:
            return job.instance, InputError(f"its footprint was not found: {error.failure.message}")
        except (MnemeError, OSError) as error:
            if supervisor.start_error:  # No other record would fare better.
                raise
            return job.instance, error


def _sort_out(instances: list[Instance], done: Trimming) -> list[list[_Job]]:
    """Returns the jobs for each kind of device. The other instances go into `done`."""
    by_device: dict[tuple[str, str], list[_Job]] = {}
    for instance in instances:
        try:
            launch = launch_of(instance)
        except InputError as error:
            done.left_alone.append((instance, str(error)))
            continue
        if instance.is_trimmed:
            done.minimal.append(instance)
        elif not launch.code:
            done.left_alone.append((instance, "a record of LLNL's Mneme has no kernel to run"))
        elif launch.incomplete:
            done.left_alone.append((instance, f"it has no epilogue, since {launch.incomplete}"))
        else:
            device = launch.details.vendor, launch.details.architecture
            by_device.setdefault(device, []).append(_Job(instance, launch))
    return list(by_device.values())


def _trim_all(instances: list[Instance], timeout: float, done: Trimming) -> None:
    with closing(Builder()) as builder, progress.task("trimming") as advance:
        for jobs in _sort_out(instances, done):
            pool = WorkerPool(
                # A rebuilt kernel may touch less than the recorded one.
                start_for([job.launch for job in jobs], takes_any=False),
                _Trimmer(timeout, builder).trim,
                lambda answer: isinstance(answer[1], MachineError),
                builder.interrupt,
            )
            for number, (instance, outcome) in enumerate(pool.run(jobs, workers=1), 1):
                if isinstance(outcome, Exception):
                    done.left_alone.append((instance, str(outcome)))
                else:
                    (done.trimmed if outcome else done.minimal).append(instance)
                advance(number, len(jobs))


def trim_records(
    records: StrPath,
    *,
    kernel: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    run_id: str | None = None,
) -> Trimming:
    """Trims the instances of a directory or a JSON, as `mneme trim` does.

    With a `run_id`, it trims only those that have it as their "RunId".

    An instance is replaced only once its trimmed form has verified. Raises InputError for a bad
    argument or if no instance matches, and MachineError if this machine lacks the device.
    """

    def of_run(found: Iterable[Instance]) -> list[Instance]:
        return [each for each in found if run_id in (None, run_of(each)[1])]

    check_seconds("the timeout", timeout)
    with reading(Path(records)):
        chosen = select_all(Path(records), kernel, None)
        for error in chosen.unreadable.values():
            warnings.warn(f"{error}; it is left alone", stacklevel=2)
        instances = of_run(chosen.instances)
        done = Trimming(bytes_before=stored_size(p for e in instances for p in snapshot_paths(e)))
        _trim_all(instances, timeout, done)
    paths = {each.kernel.path for each in instances}
    for directory in sorted({path.parent for path in paths}):
        collect(directory)
    now = of_run(each for path in paths if has_record(path) for each in Kernel(path).instances)
    done.bytes_after = stored_size(path for each in now for path in snapshot_paths(each))
    return done
