"""The arrays of a launch, and the places that name them."""

import bisect
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

from mneme._support.text import shorten
from mneme.arguments.handles import find_handles
from mneme.arguments.pointers import Pointer, find_pointers
from mneme.binary.elf import is_compilers_own, source_name
from mneme.binary.signature.model import CType, Signature
from mneme.snapshots.context import KnownArray
from mneme.snapshots.table import BufferTable
from mneme.snapshots.textures import Texture

#: One place, or several.
Places: TypeAlias = str | Iterable[str] | None
#: A type's name for all arrays of unknown type, or `PLACE=TYPE`; several of those; or a mapping
#: from places to types.
DTypes: TypeAlias = str | Iterable[str] | Mapping[str, str] | None
#: A bound for all floats, or `TYPE=BOUND`; several of those; or a mapping from types to bounds.
Bounds: TypeAlias = float | str | Iterable[float | str] | Mapping[str, float] | None

_Meanings: TypeAlias = dict[str, list[tuple[int, int | None]]]


@dataclass(frozen=True)
class Array:
    """It runs from a known pointer, or from the start of a buffer, to the next of either."""

    row: int
    #: Offsets in that row of the table.
    start: int
    stop: int
    #: As recorded.
    address: int = field(compare=False)
    #: The most readable place that names it and nothing else. None if there is no such place.
    place: str | None = field(compare=False)
    #: Its place, or else a name for people.
    label: str = field(compare=False)
    #: The type of its elements. None if nothing declares it, or two declarations disagree.
    element: CType | None = field(compare=False)
    pointers: tuple[Pointer, ...] = field(compare=False)
    #: Set if it lies in a global.
    symbol: str | None = field(compare=False)
    #: That of a tensor which starts where it does, if the record knows one.
    shape: tuple[int, ...] | None = field(compare=False, default=None)

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def holds_structures(self) -> bool:
        """They may have integers among their floats."""
        element = self.element
        return bool(
            element and not element.dtype and not element.spelling.endswith(("void", "char"))
        )

    def element_name(self, index: int) -> str:
        is_plain = " " not in self.label and "+" not in self.label
        return f"{self.label}[{index}]" if is_plain else f"({self.label})[{index}]"


def normal_place(text: str) -> str:
    """A place as people type it, such as ` grid + 0x10`, in the form that Mneme lists."""
    if found := re.fullmatch(r"(.*?)\s*\+\s*(0[xX][0-9a-fA-F]{1,15}|[0-9]{1,18})", text.strip()):
        return f"{found[1]}+{int(found[2], 16 if 'x' in found[2].lower() else 10)}"
    return text.strip()


def _element_of(tensors: list[KnownArray], declared: CType | None) -> CType | None:
    """The type that all of the tensors have, unless the kernel declares more than bytes."""
    dtypes = {each.dtype for each in tensors}
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    # Triton's types, which are spelled as Mneme's are, do not tell signed from unsigned.
    is_unsigned = declared and dtype and dtype.replace("u", "i") == declared.spelling
    if dtype is None or (declared and declared.size > 1 and not is_unsigned):
        return declared
    return CType(("const " if declared and declared.is_const else "") + dtype, dtype.size, dtype)


class Arrays:
    """Raises SnapshotError wherever it first needs the pointers."""

    def __init__(self, signature: Signature, before: BufferTable, table: BufferTable) -> None:
        """The pointers are those of `before`. The rows are numbered as in `table`."""
        self._signature, self._before, self._table = signature, before, table
        self._in_row: dict[int, list[Array]] = {}
        #: Gives further names of pointers. It is asked only for a place that is not known.
        self.other_names: Callable[[], Mapping[str, Pointer]] = dict

    @cached_property
    def targets(self) -> list[Pointer]:
        """The pointers, and then the handles of the textures and surfaces."""
        rows = self._before.counterparts_in(self._table)
        found = find_pointers(self._signature, self._before)
        found += find_handles(self._signature, self._before, found)
        return [replace(each, row=int(rows[each.row])) for each in found]

    @cached_property
    def pointers(self) -> list[Pointer]:
        return [each for each in self.targets if not each.texture]

    @cached_property
    def handles(self) -> list[Pointer]:
        return self.targets[len(self.pointers) :]

    @cached_property
    def first_handles(self) -> dict[Texture, Pointer]:
        """One for each texture and surface."""
        firsts: dict[Texture, Pointer] = {}
        for each in self.handles:
            assert each.texture
            firsts.setdefault(each.texture, each)
        return firsts

    @cached_property
    def _by_target(self) -> dict[int, dict[int, list[Pointer]]]:
        """By row, and then by the offset in it."""
        targets: dict[int, dict[int, list[Pointer]]] = {}
        for pointer in self.targets:
            targets.setdefault(pointer.row, {}).setdefault(pointer.start, []).append(pointer)
        return targets

    @cached_property
    def _views(self) -> _Meanings:
        """Where pointers lead into each named view."""
        named = [each for each in self._table.context.arrays if each.name]
        targets = sorted(
            (int(self._table.addresses[row]) + start, row, start)
            for row, starts in (self._by_target.items() if named else ())
            for start in starts
        )
        views: _Meanings = {}
        for view in named:
            ends = (
                bisect.bisect_left(targets, (at,))
                for at in (view.address, view.address + view.size)
            )
            for _, row, start in targets[slice(*ends)]:
                views.setdefault(view.name, []).append((row, start))
        return views

    @cached_property
    def _sequels(self) -> dict[int, tuple[int, int]]:
        """`mneme trim` may cut an array into several buffers. For the row of each but the first,
        this has the row and the offset at which the array starts.
        """
        table, heads = self._table, dict[int, tuple[int, int]]()
        holes = set(map(tuple, table.context.trimmed.tolist()))
        for row in range(1, table.first_global if holes else 0):
            hole = int(table.addresses[row - 1] + table.sizes[row - 1]), int(table.addresses[row])
            if hole in holes and 0 not in self._by_target.get(row, {}):
                if starts := self._by_target.get(row - 1):
                    heads[row] = row - 1, max(starts)
                elif row - 1 in heads:
                    heads[row] = heads[row - 1]
        return heads

    @cached_property
    def _meanings(self) -> _Meanings:
        """The rows and offsets that each place names. An offset of None is all of the row.

        Where names collide, a pointer comes before a tag, a tag before a global, and a global
        before a view.
        """
        table = self._table
        tagged: _Meanings = {}
        for row, number in enumerate(table.rule_numbers.tolist() if len(table.rules) > 1 else []):
            if tag := table.rules[number].tag:
                tagged.setdefault(tag, []).append((row, None))
        meanings: _Meanings = {name: [(row, None)] for row, name in table.names.items()}
        meanings |= {source_name(name): rows for name, rows in meanings.items()}
        return (
            self._views
            | meanings
            | tagged
            | {name: [(p.row, p.start)] for p in reversed(self.targets) for name in p.places}
        )

    def _tensors_in(self, address: int, size: int) -> list[KnownArray]:
        """Empty unless one of them covers all of those bytes."""
        found = [
            each
            for each in self._table.context.arrays
            if each.shape is not None and address - each.size < each.address < address + size
        ]
        covers = (e.address <= address and address + size <= e.address + e.size for e in found)
        return found if any(covers) else []

    def _sequel(self, row: int, stop: int) -> Array:
        head, address = self.at(*self._sequels[row]), self._table[row].address
        label = f"{head.label} + {address - head.address}"
        return Array(row, 0, stop, address, None, label, head.element, (), None)

    def _array(self, row: int, start: int, stop: int) -> Array:
        if not start and row in self._sequels:
            return self._sequel(row, stop)
        whole, pointers = self._table[row], self._by_target.get(row, {}).get(start, [])
        own = whole.rule.tag or (whole.name and source_name(whole.name))
        names = [name for pointer in pointers for name in pointer.places]
        names = [name for name in names if self._meanings[name] == [(row, start)]]
        if not (own and stop - start == whole.size and self._meanings.get(own) == [(row, None)]):
            own = next((n for n in self._views if self._meanings[n] == [(row, start)]), None)
        if own:
            names.insert(0 if not names or re.search(r"\barg\d|\+", names[0]) else 1, own)
        declared = [each.type.pointee for each in pointers if each.type and each.type.pointee]
        maps = [each.tensor_map.dtype for each in pointers if each.tensor_map]
        # Libraries also copy floats as integers of their size.
        declared += [CType(each, each.size, each) for each in maps if each.is_float]
        declared += filter(None, [self._signature.globals.get(whole.name or "")])
        known = [each for each in declared if each.size] or declared
        agree = len({each.dtype for each in known}) == 1
        element = min(known, key=lambda each: each.is_const) if agree else None
        tensors = self._tensors_in(whole.address + start, stop - start)
        element = _element_of(tensors, element)
        shapes = [each.shape or () for each in tensors if each.address == whole.address + start]
        label = names[0] if names else whole.label + (f" + {start}" if start else "")
        place = names[0] if names else None
        return Array(
            row,
            start,
            stop,
            whole.address + start,
            place,
            label,
            element,
            tuple(pointers),
            whole.name,
            max(shapes, key=math.prod, default=None),
        )

    def in_row(self, row: int) -> list[Array]:
        """They cover the row, in order."""
        if row not in self._in_row:
            cuts = sorted({0, *self._by_target.get(row, {}), int(self._table.sizes[row])})
            self._in_row[row] = [self._array(row, *ends) for ends in itertools.pairwise(cuts)]
        return self._in_row[row]

    def at(self, row: int, offset: int) -> Array:
        arrays = self.in_row(row)
        return arrays[bisect.bisect_right(arrays, offset, key=lambda each: each.start) - 1]

    def find(self, place: str, *, with_sequels: bool = True) -> list[Array]:
        """Empty if it names nothing. A tag or a global may cover several arrays, and so may a
        pointer whose array has been trimmed in the middle.
        """
        meaning = self._meanings.get(place) or self._meanings.get(normal_place(place), [])
        if not meaning and (pointer := self.other_names().get(place.strip())):
            meaning = [(pointer.row, pointer.start)]
        if with_sequels:
            meaning = meaning + [(row, 0) for row, head in self._sequels.items() if head in meaning]
        return [
            array
            for row, start in meaning
            for array in (self.in_row(row) if start is None else [self.at(row, start)])
        ]

    @property
    def places(self) -> list[str]:
        """One for each pointer, handle, view, tag and global, without the compiler's globals."""
        tags = [rule.tag for rule in self._table.rules if rule.tag]
        variables = [name for name in self._table.names.values() if not is_compilers_own(name)]
        pointers = [p.places[0] for p in self.targets if not is_compilers_own(str(p.holder))]
        return list(dict.fromkeys([*pointers, *self._views, *tags, *map(source_name, variables)]))


def unknown_place(what: str, places: list[str]) -> str:
    """The message for a place that matches nothing."""
    listed = f"the places are {shorten(', '.join(places), 600)}" if places else "there are none"
    return f"{what}: no array has that place; {listed}"
