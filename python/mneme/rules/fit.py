"""Checks that each part of a policy means something for the launches that it is given for."""

import warnings
from collections.abc import Iterable

import numpy as np

from mneme.arguments.arrays import unknown_place
from mneme.arguments.memory import LaunchMemory
from mneme.errors import InputError, SnapshotError
from mneme.rules.policy import ComparePolicy
from mneme.rules.resolution import regions_of, rows_of


def _has_floats(policy: ComparePolicy, memory: LaunchMemory) -> bool:
    regions = regions_of(policy, memory)
    return bool(np.array([r.builtin.is_float for r in regions.rules])[regions.rule_numbers].any())


def check_fit(policy: ComparePolicy, launches: Iterable[LaunchMemory]) -> None:
    """Raises InputError for an entry that matches nothing in any of the launches.

    Without a launch there is nothing to check against, and nothing is raised.
    """
    tags, addresses, places = dict(policy.tags), dict(policy.addresses), list(policy.places)
    default_is_idle = bool(policy.default)
    known_places: dict[str, None] = {}
    is_checked = False
    has_entries = tags or addresses or places or default_is_idle
    for memory in launches if has_entries and policy.must_fit else ():
        is_checked = True
        for tag in filter(None, (rule.tag for rule in memory.table.rules)):
            tags.pop(tag, None)
        addresses = {k: e for k, e in addresses.items() if not rows_of(e, memory.table).size}
        try:
            if places := [entry for entry in places if not memory.arrays.find(entry.place)]:
                known_places |= dict.fromkeys(memory.arrays.places)
            default_is_idle = default_is_idle and not _has_floats(policy, memory)
        except SnapshotError:  # Its replay reports the damage, and the places may well be its own.
            places, default_is_idle = [], False
        if not (tags or addresses or places or default_is_idle):
            break
    if not is_checked:
        return
    if places:
        raise InputError(unknown_place(places[0].origin, list(known_places)))
    if unmatched := [f"Tags.{tag}" for tag in tags] + [f"Addresses.{key}" for key in addresses]:
        raise InputError(
            f"{policy.path}: {unmatched[0]} matches no buffer; `mneme inspect` lists the tags "
            "and addresses, and an address inside a buffer needs a length, as in 0x7f00+4096"
        )
    if default_is_idle:
        warnings.warn(
            f"{policy.path}: Default has no effect, since no buffer is annotated with a float "
            "type; use Rtol and Atol there, or give a DType under Arguments, Tags or Addresses",
            stacklevel=2,
        )
