"""Turns the addresses in an instance's JSON into the tables that replay works with."""

import numpy as np

from mneme._support.dtypes import DType
from mneme._support.extents import Extents, extents_of, from_pairs
from mneme.records.schema import AliasFields, Allocation, ExtentFields, InstanceFields
from mneme.records.sequence import Steps
from mneme.snapshots.aliases import NO_ALIASES, Aliases
from mneme.snapshots.context import Context, KnownArray


def aliases_of(listed: list[AliasFields] | None) -> Aliases:
    if not listed:
        return NO_ALIASES
    rows = sorted((int(each.address, 16), each.size, int(each.original, 16)) for each in listed)
    starts, sizes, originals = np.array(rows, np.int64).T
    return Aliases(extents_of(starts, sizes), originals)


def _extents_in(listed: list[ExtentFields] | None) -> Extents:
    starts = ((int(each.address, 16), each.size) for each in listed or [])
    return from_pairs(sorted((start, start + size) for start, size in starts))


def context_of(stored: InstanceFields, sequence: Steps | None) -> Context:
    types = {str(each): each for each in DType}
    arrays = [
        KnownArray(int(each.address, 16), each.size, each.name, types.get(each.dtype), each.shape)
        for each in stored.arrays or []
    ]
    for each in sequence.tensors if sequence else ():
        arrays.append(KnownArray(each.address, each.size, "", each.dtype, each.shape))
        size = each.span * each.dtype.size if each.dtype else 1
        arrays += [KnownArray(each.address, size, name) for name in each.names]
    trimmed, freed = _extents_in(stored.trimmed), _extents_in(stored.freed)
    return Context(tuple(arrays), trimmed, freed, stored.textures)


def extents_by_kind(allocations: list[Allocation]) -> dict[str, Extents]:
    pairs: dict[str, list[tuple[int, int]]] = {}
    for each in allocations:
        start = int(each.address, 16)
        pairs.setdefault(each.kind, []).append((start, start + each.size))
    return {kind: from_pairs(found) for kind, found in pairs.items()}
