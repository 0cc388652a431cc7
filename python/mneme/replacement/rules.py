"""The rules that a replacement was verified under, in a form that outlives its records."""

import sys
from collections.abc import Iterable, Iterator

from msgspec.structs import asdict

from mneme.arguments.memory import LaunchMemory
from mneme.replacement.model import Case, RuleFields, Rules
from mneme.rules.policy import ComparePolicy, Fields, PlaceEntry
from mneme.rules.resolution import rows_of


def _stored(fields: Fields) -> RuleFields:
    """JSON has no infinity, which a threshold may be."""
    finite: Fields = {
        k: min(v, sys.float_info.max) for k, v in fields.items() if isinstance(v, float)
    }
    return RuleFields(**fields | finite)


def _fields(stored: RuleFields) -> Fields:
    return {name: value for name, value in asdict(stored).items() if value is not None}


def places_for_addresses(policy: ComparePolicy, memory: LaunchMemory) -> Iterator[PlaceEntry]:
    """Another run has other addresses. So an entry passes to the named arrays that it reaches."""
    for entry in policy.addresses.values():
        for row in rows_of(entry, memory.table).tolist():
            end = entry.address + (entry.length or memory.table[row].size)
            for array in memory.arrays.in_row(row):
                if array.place and entry.address <= array.address < end:
                    yield PlaceEntry(array.place, entry.fields)


def rules_of(policy: ComparePolicy) -> Rules:
    """Leaves out the entries that name an address, since another run has other addresses."""
    return Rules(
        _stored(policy.default),
        {tag: _stored(fields) for tag, fields in policy.tags.items()},
        tuple(dict.fromkeys((each.place, _stored(each.fields)) for each in policy.places)),
        _stored(policy.tolerance),
        policy.unknown_type,
        {dtype: _stored(fields) for dtype, fields in policy.by_type.items()},
        policy.rounding,
    )


def _policy_from(rules: Rules) -> ComparePolicy:
    """Other launches may lack some of its places and tags."""
    return ComparePolicy(
        default=_fields(rules.default),
        tags={tag: _fields(stored) for tag, stored in rules.tags.items()},
        places=tuple(PlaceEntry(place, _fields(stored)) for place, stored in rules.places),
        tolerance=_fields(rules.tolerance),
        unknown_type=rules.unknown_type,
        must_fit=False,
        by_type={dtype: _fields(stored) for dtype, stored in rules.by_type.items()},
        rounding=rules.rounding,
    )


def policy_for(kernel: str, cases: Iterable[Case]) -> ComparePolicy:
    """The rules that the kernel of this symbol was last saved with."""
    own = (_policy_from(each.rules) for each in cases if each.original.kernel == kernel)
    return next(own, ComparePolicy())
