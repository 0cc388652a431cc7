"""The arrays of a launch, and the places that name them."""

import bisect
import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

from mneme._support.text import shorten
from mneme.arguments.pointers import Pointer, find_pointers
from mneme.binary.elf import is_compilers_own, source_name
from mneme.binary.signature.model import CType, Signature
from mneme.snapshots.table import BufferTable

#: One place, or several.
Places: TypeAlias = str | Iterable[str] | None
#: A type's name for all arrays of unknown type, or `PLACE=TYPE`; several of those; or a mapping
#: from places to types.
DTypes: TypeAlias = str | Iterable[str] | Mapping[str, str] | None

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

    @property
    def size(self) -> int:
        return self.stop - self.start


def normal_place(text: str) -> str:
    """A place as people type it, such as ` grid + 0x10`, in the form that Mneme lists."""
    if found := re.fullmatch(r"(.*?)\s*\+\s*(0[xX][0-9a-fA-F]{1,15}|[0-9]{1,18})", text.strip()):
        return f"{found[1]}+{int(found[2], 16 if 'x' in found[2].lower() else 10)}"
    return text.strip()


class Arrays:
    """Raises SnapshotError wherever it first needs the pointers."""

    def __init__(self, signature: Signature, before: BufferTable, table: BufferTable) -> None:
        """The pointers are those of `before`. The rows are numbered as in `table`."""
        self._signature, self._before, self._table = signature, before, table
        self._in_row: dict[int, list[Array]] = {}

    @cached_property
    def pointers(self) -> list[Pointer]:
        rows = self._before.counterparts_in(self._table)
        found = find_pointers(self._signature, self._before)
        return [replace(each, row=int(rows[each.row])) for each in found]

    @cached_property
    def _by_target(self) -> dict[int, dict[int, list[Pointer]]]:
        """By row, and then by the offset in it."""
        targets: dict[int, dict[int, list[Pointer]]] = {}
        for pointer in self.pointers:
            targets.setdefault(pointer.row, {}).setdefault(pointer.start, []).append(pointer)
        return targets

    @cached_property
    def _meanings(self) -> _Meanings:
        """The rows and offsets that each place names. An offset of None is all of the row.

        Where names collide, a pointer comes before a tag, and a tag before a global.
        """
        table = self._table
        tagged: _Meanings = {}
        for row, number in enumerate(table.rule_numbers.tolist() if len(table.rules) > 1 else []):
            if tag := table.rules[number].tag:
                tagged.setdefault(tag, []).append((row, None))
        meanings: _Meanings = {name: [(row, None)] for row, name in table.names.items()}
        meanings |= {source_name(name): rows for name, rows in meanings.items()}
        return (
            meanings
            | tagged
            | {name: [(p.row, p.start)] for p in reversed(self.pointers) for name in p.places}
        )

    def _array(self, row: int, start: int, stop: int) -> Array:
        whole, pointers = self._table[row], self._by_target.get(row, {}).get(start, [])
        own = whole.rule.tag or (whole.name and source_name(whole.name))
        names = [name for pointer in pointers for name in pointer.places]
        names = [name for name in names if self._meanings[name] == [(row, start)]]
        if own and stop - start == whole.size and self._meanings.get(own) == [(row, None)]:
            names.insert(0 if not names or re.match(r"arg\d|.*\+", names[0]) else 1, own)
        declared = [each.type.pointee for each in pointers if each.type and each.type.pointee]
        declared += filter(None, [self._signature.globals.get(whole.name or "")])
        known = [each for each in declared if each.size] or declared
        agree = len({each.dtype for each in known}) == 1
        element = min(known, key=lambda each: each.is_const) if agree else None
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

    def find(self, place: str) -> list[Array]:
        """Empty if it names nothing. A tag or a global may cover several arrays."""
        meaning = self._meanings.get(place) or self._meanings.get(normal_place(place), [])
        return [
            array
            for row, start in meaning
            for array in (self.in_row(row) if start is None else [self.at(row, start)])
        ]

    @property
    def places(self) -> list[str]:
        """One for each pointer, tag and global, without the compiler's own globals."""
        tags = [rule.tag for rule in self._table.rules if rule.tag]
        variables = [name for name in self._table.names.values() if not is_compilers_own(name)]
        pointers = [p.places[0] for p in self.pointers if not is_compilers_own(str(p.holder))]
        return list(dict.fromkeys([*pointers, *tags, *map(source_name, variables)]))


def unknown_place(what: str, places: list[str]) -> str:
    """The message for a place that matches nothing."""
    listed = f"the places are {shorten(', '.join(places), 600)}" if places else "there are none"
    return f"{what}: no array has that place; {listed}"
