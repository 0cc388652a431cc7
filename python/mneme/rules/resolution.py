"""Works out, from a policy and a launch's arrays, the rule of every byte.

Each part of the policy that reaches a buffer is a *layer*: some fields of a rule, for a span of the
buffer. A later layer beats an earlier one, and all of them beat the recorded rule.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mneme._support.dtypes import DType
from mneme._support.extents import Ints
from mneme.arguments.arrays import Array
from mneme.arguments.memory import LaunchMemory, Typing
from mneme.rules.policy import (
    THRESHOLD_FIELDS,
    TOLERANCE_FIELDS,
    AddressEntry,
    ComparePolicy,
    Fields,
)
from mneme.snapshots.metadata import Metadata
from mneme.snapshots.pieces import Pieces
from mneme.snapshots.regions import Regions
from mneme.snapshots.rule import with_fields
from mneme.snapshots.table import BufferTable
from mneme.snapshots.tiles import TILE_SIZE

_EXACT: Fields = {"threshold": 0.0, "threshold_kind": "absolute", "norm": "none"}
#: Under Tags and Addresses, only these fields make an entry use an array's own type.
_NEED_A_TYPE = TOLERANCE_FIELDS | {"unordered"}


@dataclass(frozen=True)
class _Layer:
    #: Offsets in the buffer.
    span: range
    #: Beside a Rule's, these may be `item_size`, and `is_unsure` if the type is too weak a guess.
    fields: Fields
    #: The offset from which the elements count, if the fields give their type.
    origin: int = 0
    #: Whether it names an array, or needs an array's type for another reason.
    needs_type: bool = False


def rows_of(entry: AddressEntry, table: BufferTable) -> Ints:
    """The buffers that start at the entry's address, or that its length reaches into."""
    starts = table.addresses[: table.first_global].view(np.uint64)
    matches = starts == np.uint64(entry.address)
    if entry.length is not None:
        stops = starts + table.sizes[: table.first_global].view(np.uint64)
        end = np.uint64(min(entry.address + entry.length, 2**64 - 1))
        matches |= (starts < end) & (stops > np.uint64(entry.address)) & (starts < stops)
    return np.flatnonzero(matches)


def typing_under(policy: ComparePolicy, memory: LaunchMemory, array: Array) -> Typing:
    """The type that the policy gives the array by its place or by default, or else its own.

    Types under Tags and Addresses are not consulted.
    """
    named = [
        entry.fields["builtin"]
        for entry in policy.places
        if "builtin" in entry.fields and array in memory.arrays.find(entry.place)
    ]
    if named:
        return memory.typing_as(array, named[-1])
    if policy.unknown_type and memory.known_type(array) is None:
        return memory.typing_as(array, policy.unknown_type, is_for_all=True)
    return memory.typing(array)


def _item_size(array: Array, typing: Typing) -> int:
    """A structure moves as a whole. Where the size is in doubt, the larger one is the stricter."""
    size = typing.dtype.size if typing.is_sure else max(typing.dtype.size, 4)
    declared = array.element.size if array.element else 0
    return declared if 0 < declared <= TILE_SIZE and declared % size == 0 else size


def _merged(layers: list[_Layer]) -> Fields:
    """A tolerance replaces a threshold of an earlier layer, and a threshold a tolerance."""
    fields: Fields = {}
    for layer in layers:
        for one, other in itertools.permutations((TOLERANCE_FIELDS, THRESHOLD_FIELDS)):
            if layer.fields.keys() & one:
                fields = {name: value for name, value in fields.items() if name not in other}
        fields |= layer.fields
    return fields


def _rule_of(recorded: Metadata, default: Fields, layers: list[_Layer]) -> Metadata:
    fields = _merged(layers)
    if fields.pop("ignored", False):
        return with_fields(Metadata(tag=recorded.tag), ignored=True)
    is_unordered, item_size = fields.pop("unordered", False), fields.pop("item_size", 1)
    if fields.pop("is_unsure", False):  # A bound on the error in a wrong type would mean nothing.
        fields = {}
    dtype = fields.get("builtin", recorded.builtin)
    tolerance = {name: fields.pop(name) for name in TOLERANCE_FIELDS & set(fields)}
    if not dtype.is_float:
        fields.pop("guessed", None)
    elif any(tolerance.values()):
        fields |= _EXACT | {"threshold": 1.0, "rtol": 0.0, "atol": 0.0} | tolerance
    else:
        fields = (_EXACT if tolerance else default) | fields
    unordered = item_size + -item_size % dtype.size if is_unordered else 0
    return with_fields(recorded, **fields, unordered=unordered)


class _Resolver:
    def __init__(self, policy: ComparePolicy, memory: LaunchMemory) -> None:
        self._policy, self._memory, self._table = policy, memory, memory.table
        #: By row. The tags' layers are not among them.
        self._layers: dict[int, list[_Layer]] = {}
        for place in policy.places:
            for array in memory.arrays.find(place.place):
                span = range(array.start, array.stop)
                layer = _Layer(span, place.fields, array.start, needs_type=True)
                self._layers.setdefault(array.row, []).append(layer)
        # An entry with a length beats one for the whole buffer.
        for entry in sorted(policy.addresses.values(), key=lambda each: each.length is not None):
            for row in rows_of(entry, self._table).tolist():
                buffer = self._table[row]
                start = entry.address - buffer.address
                span = range(max(start, 0), min(start + (entry.length or buffer.size), buffer.size))
                self._layers.setdefault(row, []).append(self._given(span, entry.fields, start))

        for row in self._table.rows_in(self._table.context.freed).tolist():
            whole = range(int(self._table.sizes[row]))
            self._layers.setdefault(row, []).append(_Layer(whole, {"ignored": True}))

    @staticmethod
    def _given(span: range, fields: Fields, origin: int) -> _Layer:
        """For an entry under Tags or Addresses."""
        doubts = "guessed", "either_half", "is_unsure"
        certain = dict.fromkeys(doubts, False) if "builtin" in fields else {}
        return _Layer(span, fields | certain, origin, bool(fields.keys() & _NEED_A_TYPE))

    def _tag_layers(self, recorded: Metadata, size: int) -> list[_Layer]:
        fields = self._policy.tags.get(recorded.tag or "") if recorded.tag else None
        return [self._given(range(size), fields, 0)] if fields else []

    def whole_rule(self, recorded: Metadata) -> Metadata:
        """For a row that is not among `special_rows`."""
        return _rule_of(recorded, self._policy.default, self._tag_layers(recorded, 0))

    def special_rows(self) -> set[int]:
        """Those that may be cut into several regions, or whose rule depends on their arrays."""
        rows = set(self._layers)
        typed = [
            number
            for number, rule in enumerate(self._table.rules)
            if any(layer.needs_type for layer in self._tag_layers(rule, 0))
        ]
        if typed:
            rows.update(np.flatnonzero(np.isin(self._table.rule_numbers, typed)).tolist())
        if self._policy.has_tolerance or self._policy.unknown_type:
            rows.update(self._memory.rows_maybe_written)
        return rows

    def _array_layers(self, array: Array, given: list[_Layer]) -> Iterator[_Layer]:
        """Its type and the general tolerance, which lie below the `given` layers that reach it."""
        policy, memory, whole = self._policy, self._memory, range(array.start, array.stop)
        is_named = any(layer.needs_type for layer in given)
        is_annotated = self._table[array.row].rule.builtin is not DType.U8
        # An array that needs no rule gets no layer. A layer would cut the buffer into parts, and
        # each part would get the whole of an l1 or l2 threshold.
        if not is_named and (
            (is_annotated and not policy.has_tolerance) or not memory.written(array)
        ):
            return
        typing = typing_under(policy, memory, array)
        sizes = [layer.fields["builtin"].size for layer in given if "builtin" in layer.fields]
        written = memory.written(array, max([typing.dtype.size, *sizes]))
        written = range(array.start + written.start, array.start + written.stop)
        if is_annotated or any(layer.fields.get("unordered") for layer in given):
            written = written and whole
        is_float = typing.dtype.is_float and typing.is_sure
        if is_named or is_float:
            fields = {
                "builtin": typing.dtype,
                "guessed": typing.is_guessed,
                "either_half": typing.either_half,
                "is_unsure": not typing.is_sure,
                "item_size": _item_size(array, typing),
            }
            yield _Layer(whole if is_named else written, fields, array.start)
        named = [layer.fields["builtin"] for layer in given if "builtin" in layer.fields]
        tolerance = policy.tolerance_for(*named or typing.possible_types)
        if written and tolerance and (is_float or sizes):
            yield _Layer(written, tolerance)
        if written and any(layer.fields.keys() & TOLERANCE_FIELDS for layer in given):
            # Beyond what the launch writes, an allocator may have put arrays of other types.
            yield _Layer(range(whole.start, written.start), {"guessed": True})
            yield _Layer(range(written.stop, whole.stop), {"guessed": True})

    def split(self, row: int) -> Iterator[tuple[range, Metadata, str | None]]:
        """The regions of one row: their offsets, their rules and their places."""
        buffer, policy = self._table[row], self._policy
        given = self._tag_layers(buffer.rule, buffer.size) + self._layers.get(row, [])
        uses_arrays = (
            policy.has_tolerance or policy.unknown_type or any(e.needs_type for e in given)
        )
        layers: list[_Layer] = []
        for array in self._memory.arrays.in_row(row) if uses_arrays else ():
            own = [e for e in given if e.span.start < array.stop and array.start < e.span.stop]
            layers += self._array_layers(array, own)
        layers = [layer for layer in (*layers, *given) if layer.span]
        cuts = {0, buffer.size, *(end for e in layers for end in (e.span.start, e.span.stop))}
        for begin, end in itertools.pairwise(sorted(cuts)):
            own = [layer for layer in layers if begin in layer.span]
            rule = _rule_of(buffer.rule, policy.default, own)
            origin = next((e.origin for e in reversed(own) if "builtin" in e.fields), 0)
            # A region's elements count from its start, so the rest of a cut element stays exact.
            aligned = min(begin + (origin - begin) % rule.builtin.size, end)
            place = self._memory.arrays.at(row, begin).place if uses_arrays and own else None
            if begin < aligned:
                yield range(begin, aligned), Metadata(tag=rule.tag), None
            if aligned < end:
                yield range(aligned, end), rule, place


def regions_of(
    policy: ComparePolicy, memory: LaunchMemory, chosen: NDArray[np.bool_] | bool = True
) -> Regions:
    """Covers a launch's buffers and globals, or the rows of its table that are `chosen`."""
    table, resolver = memory.table, _Resolver(policy, memory)
    rules = list(map(resolver.whole_rule, table.rules))
    numbers: dict[Metadata, int] = {}
    is_whole = (table.sizes > 0) & chosen
    parts = []
    places: dict[tuple[int, int], str] = {}
    for row in sorted(row for row in resolver.special_rows() if is_whole[row]):
        is_whole[row] = False
        for span, rule, place in resolver.split(row):
            number = len(rules) + numbers.setdefault(rule, len(numbers))
            parts.append((row, span.start, len(span), number))
            places |= {(row, span.start): place} if place else {}

    rows = np.flatnonzero(is_whole)
    wholes = np.stack([rows, np.zeros_like(rows), table.sizes[rows], table.rule_numbers[rows]])
    columns = np.concatenate([wholes, np.array(parts, np.int64).reshape(-1, 4).T], axis=1)
    owners, offsets, sizes, rule_numbers = columns[:, np.argsort(columns[0], kind="stable")]
    pieces = Pieces(owners, offsets, sizes)
    addresses = pieces.addresses(table.addresses)
    return Regions(pieces, addresses, rule_numbers, [*rules, *numbers], table.names, places)
