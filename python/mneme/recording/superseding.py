"""Lets a run's whole instances replace those that earlier runs recorded under the same id."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from mneme.records.directory import Json
from mneme.records.journal import id_of


@dataclass(frozen=True)
class Run:
    id: str
    #: In seconds since 1970. Its claim on the directory is older than this.
    started: float
    #: The ids of the runs that were recording into the directory when it started.
    under_way: frozenset[str]

    def has(self, instance: object) -> bool:
        return isinstance(instance, dict) and instance.get("RunId") == self.id

    def overlaps_that_of(self, instance: Json) -> bool:
        started = instance.get("RunStarted")
        is_later = isinstance(started, float) and self.started <= started <= time.time() + 1
        return is_later or str(instance.get("RunId")) in self.under_way


@dataclass
class Superseded:
    #: The instances that were taken out of the record, and those that took their places.
    old: list[Json] = field(default_factory=list)
    new: list[Json] = field(default_factory=list)
    #: How many instances of overlapping runs stay beside this run's.
    kept: int = 0


def snapshot_names(instances: Iterable[Json]) -> list[str]:
    names = (instance.get(role) for instance in instances for role in ("Prologue", "Epilogue"))
    return [name for name in names if isinstance(name, str)]


def replace_earlier_instances(record: Json, run: Run) -> Superseded:
    """Changes `record`, and no file."""
    instances, done = record["instances"], Superseded()
    rivals = defaultdict(list)
    for key, instance in instances.items():
        if isinstance(instance, dict) and not run.has(instance):
            rivals[id_of(key, instance)].append(key)
    for key in [key for key, each in instances.items() if run.has(each) and each.get("Epilogue")]:
        wanted = id_of(key, instance := instances[key])
        # A launch that a hunt has kept for its NaN and a good one never replace each other.
        is_hunted = "NonFinite" in instance
        others = [k for k in rivals.pop(wanted, []) if ("NonFinite" in instances[k]) == is_hunted]
        earlier = [each for each in others if not run.overlaps_that_of(instances[each])]
        done.old += [instances.pop(each) for each in earlier]
        done.new += [instance] if earlier else []
        done.kept += len(others) - len(earlier)
        if instance.pop("Replaces", None) and wanted in instances:
            instance["StandsBeside"] = wanted
        elif wanted not in instances:
            instances[wanted] = instances.pop(key)
    return done
