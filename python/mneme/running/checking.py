"""`mneme run --check`: judges samples of the replaced launches against the original kernel.

A sample is a record of the original launch, whose epilogue is what the replacement left. So a plain
replay of it compares the two. Where they differ, the original's result becomes the epilogue, which
makes a true record on which the replacement fails.
"""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from mneme._support.text import counted
from mneme.arguments.memory import LaunchMemory
from mneme.errors import MnemeError, SnapshotError
from mneme.judge.comparison import compare_tables
from mneme.judge.directory import replay_request
from mneme.model.request import Request
from mneme.model.result import ReplayResult, outputs_of
from mneme.model.timing import Timing
from mneme.records.chunks import collect
from mneme.records.directory import Json, with_ranks, write_record
from mneme.records.model import (
    Instance,
    Kernel,
    json_of,
    launch_of,
    open_records,
    signature_of,
    snapshot_paths,
)
from mneme.replacement.rules import policy_for
from mneme.rules.policy import ComparePolicy
from mneme.running.instructions import Target
from mneme.snapshots.snapshot import load_snapshot, table_of, write_flipped


@dataclass(frozen=True)
class Disagreement:
    instance: Instance
    text: str
    #: The fields that make the instance a true record.
    corrections: Json


@dataclass
class Verdicts:
    """Of one target's samples."""

    agreed: int = 0
    disagreements: list[Disagreement] = field(default_factory=list)
    #: How many could not be judged, by the reason.
    unjudged: Counter[str] = field(default_factory=Counter)


def _disagreement(
    instance: Instance, result: ReplayResult, policy: ComparePolicy
) -> Disagreement | None:
    """For a mismatch. None if the replacement's result is within the original's tolerance."""

    def without_epilogue(text: str, why: str) -> Disagreement:
        incomplete = f"the replacement's result differed, and the original's {why}"
        return Disagreement(instance, text, {"Epilogue": None, "Incomplete": incomplete})

    actual, replaced = outputs_of(result).actual, instance.epilogue
    assert replaced
    if not actual.is_complete:
        return without_epilogue("much of its result differs", "has too many other bytes to keep")
    path = replaced.path.with_suffix(".original.mneme")
    try:
        write_flipped(replaced, instance.prologue, actual.tiles, actual.flips, path)
    except (SnapshotError, OSError) as error:
        return without_epilogue("its result differs", f"could not be stored: {error}")
    original = table_of(load_snapshot(path, instance.prologue))
    memory = LaunchMemory(signature_of(instance), table_of(instance.prologue), original)
    comparison = compare_tables(memory, table_of(replaced), policy)
    return (
        None
        if comparison.passed
        else Disagreement(instance, comparison.error, {"Epilogue": path.name})
    )


def _add_verdict(
    verdicts: Verdicts, instance: Instance, result: ReplayResult, policy: ComparePolicy
) -> None:
    is_noise, found = result.nondeterminism and result.nondeterminism.explains_mismatch, None
    if result.executed and launch_of(instance).fault:
        text = f"{instance.incomplete}, and the original kernel does not"
        found = Disagreement(instance, text, {})
    elif result.mismatch and not is_noise:
        found = _disagreement(instance, result, policy)
    elif not result.verified:
        verdicts.unjudged[instance.incomplete or result.error] += 1
        return
    verdicts.disagreements += [found] if found else []
    verdicts.agreed += not found


def judge(target: Target, instances: Sequence[Instance]) -> Verdicts:
    """An error leaves the remaining samples unjudged, and keeps the verdicts so far."""
    verdicts = Verdicts()
    try:
        policy = policy_for(target.kernel, target.cases)
        request = Request(policy=policy, timing=Timing(1))
        with closing(replay_request(request, instances)) as replays:
            for each in sorted(replays, key=lambda each: each.number):
                _add_verdict(verdicts, instances[each.number], each.result, policy)
    except (MnemeError, OSError) as error:
        done = verdicts.agreed + len(verdicts.disagreements) + verdicts.unjudged.total()
        verdicts.unjudged[str(error)] += len(instances) - done
    return verdicts


def _keep_of(kernel: Kernel, kept: Mapping[tuple[Path, str], Disagreement]) -> None:
    record = json_of(kernel)
    for instance in kernel.instances:
        stored = record["instances"].pop(instance.id)
        if found := kept.get((kernel.path, instance.id)):
            # The time was the replacement's.
            own = {
                key: value for key, value in stored.items() if key not in ("Sample", "Nanoseconds")
            }
            record["instances"][instance.id] = own | found.corrections
        for path in () if found else snapshot_paths(instance):
            path.unlink()
            path.with_suffix(".original.mneme").unlink(missing_ok=True)
    if record["instances"]:
        write_record(kernel.path, record)
    else:
        kernel.path.unlink()


def keep_only(directory: Path, disagreements: Sequence[Disagreement]) -> None:
    """Makes a directory of samples one of true records. Raises InputError and OSError."""
    kept = {(each.instance.kernel.path, each.instance.id): each for each in disagreements}
    for kernel in open_records(directory):
        _keep_of(kernel, kept)
    for each in with_ranks(directory):
        collect(each)


def describe(verdicts: Verdicts, target: Target, moved: Mapping[Path, Path]) -> Iterator[str]:
    """`moved` says where the JSON of each disagreement is now. It is empty if none was kept."""
    wrong, total = len(verdicts.disagreements), verdicts.agreed + len(verdicts.disagreements)
    if wrong:
        launches = counted(total, "checked launch")
        yield f"  CHECK FAILED: {wrong} of {launches} did not match the original kernel"
    elif total:
        yield f"  checked {counted(total, 'launch')}: all match the original kernel"
    for each in verdicts.disagreements:
        yield f"    launch {each.instance.launch_number}: {each.text}"
    for first in (each.instance for each in verdicts.disagreements[:1] if moved):
        words = [
            "-rdb",
            moved[first.kernel.path],
            "-rid",
            first.id,
            "--variant",
            target.replacement.name,
        ]
        yield f"    to reproduce it: mneme replay {shlex.join(map(str, words))}"
    for reason, count in verdicts.unjudged.most_common():
        yield f"  could not check {counted(count, 'launch')}: {reason}"
    if not total and not verdicts.unjudged:
        yield "  checked no launch"
