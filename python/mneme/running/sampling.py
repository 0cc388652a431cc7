"""Chooses which of the captured launches `mneme run --check` judges.

The first launch of each new set of scalars comes first, since that is where a replacement meets
something that it was not verified on. The other samples are spread over the run.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mneme._support.text import counted
from mneme.records.model import Instance, json_of, open_records


@dataclass(frozen=True)
class Sample:
    instance: Instance
    target: int
    #: Its place among the replaced launches of its process, above 0 and at most 1.
    position: float
    #: The number of the case that replaced it, and the bits of each of that case's free scalars.
    scalars: tuple[int, ...]


def samples_in(directory: Path, tallies: Mapping[str, list[dict[str, Any]]]) -> Iterator[Sample]:
    """`tallies` has those of each process, by its name. Raises InputError."""
    for kernel in open_records(directory):
        stored = json_of(kernel)["instances"]
        for instance in kernel.instances:
            mark = stored[instance.id]["Sample"]
            target, number = mark["Replacement"], mark["Number"] + 1
            own = tallies.get(mark["Process"])
            total = max(number, own[target]["replaced"] if own else 0)
            yield Sample(instance, target, number / total, tuple(mark["Scalars"]))


def _spread(samples: Sequence[Sample], count: int) -> list[Sample]:
    """The nearest to the ends of `count` equal parts of the run."""
    chosen, left = list[Sample](), list(samples)
    for part in range(count, max(count - len(left), 0), -1):
        chosen.append(min(left, key=lambda each: abs(each.position - part / count)))
        left.remove(chosen[-1])
    return chosen


def _first_of_rare_values(firsts: Sequence[Sample], count: int) -> list[Sample]:
    """With a step counter every launch has a new set, so other scalars' values matter more."""
    by_scalar: dict[tuple[int, int], dict[int, Sample]] = {}
    for sample in firsts:
        for at, value in enumerate(sample.scalars):
            by_scalar.setdefault((sample.scalars[0], at), {}).setdefault(value, sample)
    rare = (each.values() for each in by_scalar.values() if len(each) <= count)
    return list(dict.fromkeys(sample for each in rare for sample in each))


def choose(samples: Sequence[Sample], count: int) -> list[Sample]:
    """`count` of them, and any that did not end. They are in the order of the run."""
    whole = sorted((e for e in samples if not e.instance.incomplete), key=lambda e: e.position)
    earliest = {each.scalars: each for each in reversed(whole)}
    firsts = [each for each in whole if earliest[each.scalars] is each]
    chosen = list[Sample]()
    for group in (_first_of_rare_values(firsts, count), firsts, whole):
        chosen += _spread([each for each in group if each not in chosen], count - len(chosen))
    chosen += [each for each in samples if each.instance.incomplete]
    return sorted(chosen, key=lambda each: each.position)


def describe_uncovered(
    samples: Sequence[Sample], chosen: Sequence[Sample], tallies: Sequence[dict[str, Any]]
) -> Iterator[str]:
    """`tallies` has the target's tally in each process."""
    launches = sum(each["replaced"] for each in tallies) - len(chosen)
    known = [len({each.scalars for each in samples}), *(each["scalar_sets"] for each in tallies)]
    if sets := max(known) - len({each.scalars for each in chosen}):
        yield (
            f"  did not check {counted(launches, 'launch')}, among them at least "
            f"{counted(sets, 'other set')} of scalars; a larger --check covers more"
        )
    elif launches > 0:
        yield f"  did not check {counted(launches, 'launch')} with the scalars of a checked one"
