"""Finds a launch's pointers, in its arguments and globals, and the places that name them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mneme.arguments import tensor_maps
from mneme.arguments.tensor_maps import TensorMap
from mneme.binary.elf import source_name
from mneme.binary.signature.model import POINTER_SIZE, CType, Member, Parameter, Signature
from mneme.snapshots.table import BufferTable
from mneme.snapshots.textures import Texture

#: Constant memory is no larger than this. A larger global is taken for an array of data.
LARGEST_SEARCHED_GLOBAL = 64 << 10
#: A parameter may point to a structure, or to a table, with pointers in this many first bytes.
SEARCHED_BEHIND_POINTER = 4096


@dataclass(frozen=True)
class Pointer:
    #: The places that name it. The most readable is first.
    places: tuple[str, ...]
    #: The number of the parameter or the symbol of the global that holds it, and where in that.
    holder: int | str
    offset: int
    #: Whether it lies in the memory that the parameter points to, and not in the parameter itself.
    is_indirect: bool
    #: None if nothing declares it.
    type: CType | None
    #: Where it points: a row of the table, and an offset in that row.
    row: int
    start: int
    #: Set if it is the base of one.
    tensor_map: TensorMap | None = None
    #: Set if it is the handle of one, and so only stands for a pointer.
    texture: Texture | None = None

    @property
    def map_name(self) -> str:
        return self.places[0].removesuffix(".base")


def parameters_of(signature: Signature, arguments: Sequence[bytes]) -> list[Parameter]:
    """One for each argument, with a name. A type that does not fit its argument is dropped."""
    known = signature.parameters
    known = known if len(known) == len(arguments) else (Parameter(),) * len(arguments)
    names = [each.name for each in known]
    parameters = []
    for index, (each, value) in enumerate(zip(known, arguments, strict=True)):
        # `arg2` always means the third parameter.
        is_usable = names.count(each.name) == 1 and not each.name.removeprefix("arg").isdecimal()
        fits = each.type is not None and each.type.size in (0, len(value))
        name = each.name if each.name and is_usable else f"arg{index}"
        parameters.append(Parameter(name, each.type if fits else None, each.aliases))
    return parameters


def _may_hold_pointers(ctype: CType | None) -> bool:
    """A 64-bit integer may be an address."""
    return ctype is None or ctype.dtype is None or ctype.dtype in ("u64", "i64")


def is_tensor_map(ctype: CType | None) -> bool:
    return bool(
        ctype and re.search(r"\b(CUtensorMap(_st)?|TmaDescriptor|nvTmaDesc)$", ctype.spelling)
    )


def _map_at(
    data: bytes, offset: int, ctype: CType | None, member: Member | None, room: int
) -> TensorMap | None:
    """`data` is of that type, and has that member at the offset. Its array has `room` bytes."""
    if offset % tensor_maps.ALIGNMENT:
        return None
    is_declared = is_tensor_map(member.type if member else None) or (
        is_tensor_map(ctype) and not offset
    )
    return tensor_maps.decode_map(data[offset:], room, is_declared=is_declared)


class _Search:
    def __init__(self, table: BufferTable) -> None:
        self._aliases, self._rows = table.aliases, np.flatnonzero(table.sizes)
        self._rows = self._rows[np.argsort(table.addresses.view(np.uint64)[self._rows])]
        self._starts = table.addresses.view(np.uint64)[self._rows]
        self._sizes = table.sizes.view(np.uint64)[self._rows]

    def pointers_in(
        self,
        data: bytes,
        ctype: CType | None,
        names: Sequence[str],
        holder: int | str,
        *,
        is_indirect: bool = False,
    ) -> Iterator[Pointer]:
        """`data` holds one or more values of that type."""
        if not self._rows.size or not _may_hold_pointers(ctype):
            return
        given = np.frombuffer(data, np.int64, len(data) // POINTER_SIZE)
        words = self._aliases.resolve(given).view(np.uint64)
        owners = np.searchsorted(self._starts, words, side="right") - 1
        starts = words - self._starts[owners]
        members = {each.offset: each for each in ctype.members} if ctype else {}
        maps = 0
        for at in np.flatnonzero((owners >= 0) & (starts < self._sizes[owners])).tolist():
            offset = at * POINTER_SIZE
            places, declared = [f"{name}+{offset}" for name in names], None
            if member := members.get(offset):
                places, declared = [*map(member.path_in, names), *places], member.type
            elif ctype and ctype.pointee:
                declared = ctype
            if isinstance(holder, int) and len(data) == POINTER_SIZE and not is_indirect:
                places = [*places, *names] if member else list(names)
            if not _may_hold_pointers(declared):
                continue
            row, start = int(self._rows[owners[at]]), int(starts[at])
            declared = declared if declared and declared.pointee else None
            room = int(self._sizes[owners[at]]) - start
            decoded = None if declared else _map_at(data, offset, ctype, member, room)
            if decoded:
                is_whole = is_tensor_map(ctype) or len(data) == tensor_maps.SIZE
                stems = [n + ("" if is_whole and not offset else f".map{maps}") for n in names]
                if member and not is_whole:
                    stems = [re.sub(r"\.opaque$", "", member.path_in(name)) for name in names]
                places, maps = [*(f"{each}.base" for each in stems), *places], maps + 1
            yield Pointer(tuple(places), holder, offset, is_indirect, declared, row, start, decoded)


def find_pointers(signature: Signature, table: BufferTable) -> list[Pointer]:
    """The words that point into the snapshot's buffers and globals. Raises SnapshotError."""
    search, found = _Search(table), []
    for index, parameter in enumerate(parameters_of(signature, table.arguments)):
        names = list(dict.fromkeys([parameter.name, *parameter.aliases, f"arg{index}"]))
        value = table.arguments[index]
        own = list(search.pointers_in(value, parameter.type, names, index))
        found += own
        pointee = parameter.type and parameter.type.pointee
        holds_numbers = pointee and pointee.dtype and not is_tensor_map(pointee)
        if own and own[0].places[0] == parameter.name and not holds_numbers:
            size = min(int(table.sizes[own[0].row]) - own[0].start, SEARCHED_BEHIND_POINTER)
            behind = table.read(own[0].row, own[0].start, size).tobytes()
            found += search.pointers_in(behind, pointee, names, index, is_indirect=True)
    for row, symbol in table.names.items():
        if POINTER_SIZE <= table.sizes[row] <= LARGEST_SEARCHED_GLOBAL:
            data = table.read(row, 0, int(table.sizes[row])).tobytes()
            names = list(dict.fromkeys([source_name(symbol), symbol]))
            found += search.pointers_in(data, signature.globals.get(symbol), names, symbol)
    return found
