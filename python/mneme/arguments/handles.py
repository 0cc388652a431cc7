"""Finds the handles of a launch's textures and surfaces, and the places that name their texels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mneme.arguments.pointers import (
    LARGEST_SEARCHED_GLOBAL,
    SEARCHED_BEHIND_POINTER,
    Pointer,
    parameters_of,
)
from mneme.binary.elf import source_name
from mneme.binary.signature.model import POINTER_SIZE, CType, Signature
from mneme.snapshots.table import BufferTable
from mneme.snapshots.textures import Texture

_HANDLE_TYPE = re.compile(r"(?i)(tex|surf)\w*object|unsigned long long")
#: How likely a word is to be a handle. Of equal words, only the likeliest count.
_IN_MEMORY, _POSSIBLE, _LIKELY = range(3)


class _Holder(NamedTuple):
    """The last three are as in a Pointer."""

    handle: int
    likelihood: int
    places: tuple[str, ...]
    holder: int | str
    offset: int


def _holders_in(
    data: bytes,
    ctype: CType | None,
    names: Sequence[str],
    holder: int | str,
    handles: Mapping[int, Texture],
) -> Iterator[_Holder]:
    """`data` holds one or more values of that type."""
    words = np.frombuffer(data, np.int64, len(data) // POINTER_SIZE)
    for at in np.flatnonzero(np.isin(words, list(handles))).tolist():
        offset, declared = at * POINTER_SIZE, ctype
        places = list(names) if len(data) == POINTER_SIZE else [f"{e}+{offset}" for e in names]
        inner = offset % ctype.size if ctype and ctype.size else offset
        for member in ctype.members if ctype else ():
            if 0 <= inner - member.offset < member.type.size:
                declared = member.type
                if (member.offset, member.type.size) == (offset, POINTER_SIZE):
                    places = [*map(member.path_in, names), *places]
        if declared and (declared.pointee or declared.dtype not in (None, "u64", "i64")):
            continue
        if declared and declared.dtype:
            is_likely = bool(_HANDLE_TYPE.search(declared.spelling))
        else:
            is_likely = isinstance(holder, int) or len(data) == POINTER_SIZE
        likelihood = _LIKELY if is_likely else _POSSIBLE
        yield _Holder(int(words[at]), likelihood, tuple(places), holder, offset)


def _holders(
    signature: Signature,
    table: BufferTable,
    pointers: Sequence[Pointer],
    handles: Mapping[int, Texture],
) -> Iterator[_Holder]:
    for index, parameter in enumerate(parameters_of(signature, table.arguments)):
        names = list(dict.fromkeys([parameter.name, *parameter.aliases, f"arg{index}"]))
        yield from _holders_in(table.arguments[index], parameter.type, names, index, handles)
        for own in (each for each in pointers if each.places[0] == parameter.name):
            size = min(int(table.sizes[own.row]) - own.start, SEARCHED_BEHIND_POINTER)
            behind = table.read(own.row, own.start, size).tobytes()
            pointee = parameter.type and parameter.type.pointee
            for each in _holders_in(behind, pointee, names, index, handles):
                places = (f"{e}+0" if e in names else e for e in each.places)
                yield each._replace(likelihood=_IN_MEMORY, places=tuple(places))
    for row, symbol in table.names.items():
        if table.sizes[row] <= LARGEST_SEARCHED_GLOBAL:
            data = table.read(row, 0, int(table.sizes[row])).tobytes()
            names = list(dict.fromkeys([source_name(symbol), symbol]))
            yield from _holders_in(data, signature.globals.get(symbol), names, symbol, handles)


def find_handles(
    signature: Signature, table: BufferTable, pointers: Sequence[Pointer]
) -> list[Pointer]:
    """At least one for each texture and surface. It stands for a pointer to the texels.

    One that no argument or global holds `is_indirect`. Raises SnapshotError.
    """
    handles = {each.handle: each for each in table.context.textures}
    holders: dict[int, list[_Holder]] = {}
    for each in _holders(signature, table, pointers, handles) if handles else ():
        holders.setdefault(each.handle, []).append(each)
    found = []
    for handle, texture in handles.items():
        distances = texture.address - table.addresses
        rows = np.flatnonzero((distances >= 0) & (distances < table.sizes))
        own = holders.get(handle) or [_Holder(handle, _IN_MEMORY, (), "", 0)]
        best = max(each.likelihood for each in own)
        element = CType(dtype, dtype.size, dtype) if (dtype := texture.dtype) else None
        found += [
            Pointer(
                (*each.places, f"{texture.noun}{handle}"),
                each.holder,
                each.offset,
                is_indirect=best == _IN_MEMORY,
                type=CType(texture.noun, POINTER_SIZE, pointee=element),
                row=row,
                start=int(distances[row]),
                texture=texture,
            )
            for row in rows[:1].tolist()
            for each in own
            if each.likelihood == best
        ]
    return found
