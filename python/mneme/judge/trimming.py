"""`trim_records`: cuts records down to the memory that their kernels touch."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from mneme._support import progress
from mneme._support.defaults import DEFAULT_TIMEOUT
from mneme._support.extents import subtract
from mneme.errors import InputError, MnemeError
from mneme.judge.engine import Engine, Job
from mneme.judge.session import Session
from mneme.model.finding import Failure, TrialError
from mneme.model.messages import Narrow, Needed, Open
from mneme.model.request import Request
from mneme.model.timing import check_seconds
from mneme.records.chunks import chunks_of, collect, stored_size
from mneme.records.claims import reading
from mneme.records.directory import has_record
from mneme.records.model import Instance, Kernel, launch_of, run_of, snapshot_paths
from mneme.records.replacing_snapshots import adopt_snapshots, new_snapshots
from mneme.records.selection import select_all
from mneme.report.sentences import describe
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


def _drop_unneeded(engine: Engine, session: Session, job: Job) -> bool:
    """Returns whether anything was dropped. Raises MnemeError, TrialError and OSError."""
    instance, launch = job.instance, job.record.launch
    if unverified := session.why_unverified():
        raise InputError(describe(*unverified))
    needed: Needed = session.experiment(Narrow)
    paths = new_snapshots(instance)
    assert instance.epilogue
    write_trimmed(instance.prologue, instance.epilogue, needed.kept, needed.overwritten, paths)
    old, new = table_of(instance.prologue), table_of(load_snapshot(paths[0]))
    dropped = subtract(old.buffer_extents, new.buffer_extents)
    if not dropped.size and chunks_of(paths).size >= chunks_of(snapshot_paths(instance)).size:
        return False
    trimmed = replace(
        launch,
        prologue=paths[0].absolute(),
        epilogue=paths[1].absolute(),
        context=replace(launch.context, trimmed=dropped),
    )
    proof = replace(job, record=replace(job.record, launch=trimmed))
    if unverified := engine.first.serve(proof, Session.why_unverified):
        raise InputError(f"without the memory that it was not seen to use, {describe(*unverified)}")
    listed = [{"Address": hex(start), "Size": stop - start} for start, stop in dropped.tolist()]
    adopt_snapshots(instance, paths, {"Trimmed": listed})
    return True


def _trim(engine: Engine, session: Session, job: Job) -> bool:
    """Raises MnemeError."""
    try:
        return _drop_unneeded(engine, session, job)
    except TrialError as error:
        raise InputError(describe(Failure.NO_FOOTPRINT(cause=[error.failure]))) from None
    except OSError as error:
        raise InputError(str(error)) from None


def _jobs_of(instances: list[Instance], request: Request, done: Trimming) -> Iterator[Job]:
    """The instances that need no job go into `done`."""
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
            yield Job(instance, Open(launch, request.policy), request)


def _trim_all(instances: list[Instance], timeout: float, done: Trimming) -> None:
    request = Request(timeout=timeout, workers=1, keeps_outputs=False)
    jobs = list(_jobs_of(instances, request, done))
    # A rebuilt kernel may touch less than the recorded one.
    with Engine(request, takes_any=False) as engine, progress.task("trimming") as advance:
        for number, (job, outcome) in enumerate(engine.map(partial(_trim, engine), jobs), 1):
            if error := engine.first.supervisors[0].start_error:  # No other would fare better.
                raise error
            if isinstance(outcome, MnemeError):
                done.left_alone.append((job.instance, str(outcome)))
            else:
                (done.trimmed if outcome else done.minimal).append(job.instance)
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
