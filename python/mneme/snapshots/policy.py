"""Compare policies: files that change the recorded rules without recording again."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mneme._support.extents import Ints
from mneme._support.yaml_file import Field, read_yaml
from mneme.errors import InputError
from mneme.snapshots.metadata import DType, Metadata, Norm, ThresholdKind
from mneme.snapshots.pieces import Pieces
from mneme.snapshots.regions import Region, Regions
from mneme.snapshots.snapshot import StrPath
from mneme.snapshots.table import BufferTable

#: Some of Metadata's fields, by name.
_Fields: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class _AddressEntry:
    address: int
    #: None: the buffer that starts at the address.
    length: int | None
    fields: _Fields

    def within(self, buffer: Region) -> range:
        """The addresses of `buffer` that the entry covers."""
        end = buffer.address + buffer.size
        if self.length is None:
            return range(buffer.address, end if self.address == buffer.address else 0)
        return range(max(self.address, buffer.address), min(self.address + self.length, end))

    def rows_in(self, table: BufferTable) -> Ints:
        """The buffers that start at the entry's address, or that its length reaches into."""
        starts = table.addresses[: table.first_global].view(np.uint64)
        matches = starts == np.uint64(self.address)
        if self.length is not None:
            stops = starts + table.sizes[: table.first_global].view(np.uint64)
            end = np.uint64(min(self.address + self.length, 2**64 - 1))
            matches |= (starts < end) & (stops > np.uint64(self.address)) & (starts < stops)
        return np.flatnonzero(matches)


@dataclass(frozen=True)
class ComparePolicy:
    """The empty policy keeps every recorded rule."""

    path: Path | None = None
    default: _Fields = field(default_factory=dict)
    tags: dict[str, _Fields] = field(default_factory=dict)
    addresses: dict[str, _AddressEntry] = field(default_factory=dict)

    @classmethod
    def load(cls, path: StrPath | None) -> Self:
        if path is None:
            return cls()
        root = read_yaml(Path(path))
        if root.is_empty:
            root.fail("is empty; give Default, Tags or Addresses")
        sections = root.mapping(("Default", "Tags", "Addresses"))
        default = _read_fields(sections["Default"]) if "Default" in sections else {}
        if default.pop("builtin", None):
            warnings.warn(
                f"{path}: Default.DType is ignored, since integers read as floats would all look "
                "equal; give the type under Tags or Addresses",
                stacklevel=2,
            )
        tags = sections["Tags"].mapping() if "Tags" in sections else {}
        addresses = sections["Addresses"].mapping() if "Addresses" in sections else {}
        return cls(
            Path(path),
            default,
            {tag: _read_fields(entry) for tag, entry in tags.items()},
            {key: _read_address(key, entry) for key, entry in addresses.items()},
        )

    def check_against(self, snapshots: Iterable[BufferTable]) -> None:
        """Raises InputError for an entry that matches no buffer of any of the snapshots.

        Without a snapshot there is nothing to check against, and nothing is raised.
        """
        tags, addresses = dict(self.tags), dict(self.addresses)
        has_floats = is_checked = False
        for table in snapshots:
            is_checked = True
            for tag in filter(None, (rule.tag for rule in table.rules)):
                tags.pop(tag, None)
            addresses = {k: e for k, e in addresses.items() if not e.rows_in(table).size}
            if self.default and not has_floats:
                regions = self.regions_of(table)
                is_float = np.array([rule.builtin.is_float for rule in regions.rules])
                has_floats = bool(is_float[regions.rule_numbers].any())
        unmatched = [f"Tags.{tag}" for tag in tags] + [f"Addresses.{key}" for key in addresses]
        if is_checked and unmatched:
            raise InputError(
                f"{self.path}: {unmatched[0]} matches no buffer; `mneme inspect` lists the tags "
                "and addresses, and an address inside a buffer needs a length, as in 0x7f00+4096"
            )
        if is_checked and self.default and not has_floats:
            warnings.warn(
                f"{self.path}: Default has no effect, since no buffer is known to hold floats; "
                "give a DType under Tags or Addresses",
                stacklevel=2,
            )

    def _rule_for(self, recorded: Metadata, by_address: _Fields) -> Metadata:
        fields = (self.tags.get(recorded.tag, {}) if recorded.tag else {}) | by_address
        rule = replace(recorded, **fields)
        return replace(rule, **(self.default | fields)) if rule.builtin.is_float else rule

    def _split(self, buffer: Region, entries: list[_AddressEntry]) -> Iterator[Region]:
        """Cuts a buffer wherever one of the entries starts or ends."""
        # An entry with a length beats one for the whole buffer, and a later one an earlier.
        entries = sorted(
            (entry for entry in entries if entry.within(buffer)),
            key=lambda entry: entry.length is not None,
        )
        cuts = {buffer.address, buffer.address + buffer.size}
        for entry in entries:
            cuts |= {entry.within(buffer).start, entry.within(buffer).stop}

        for begin, end in itertools.pairwise(sorted(cuts)):
            fields: _Fields = {}
            origin = buffer.address
            for entry in entries:
                if begin in entry.within(buffer):
                    fields |= entry.fields
                    origin = entry.address if "builtin" in entry.fields else origin
            rule = self._rule_for(buffer.rule, fields)
            # A region's elements count from its start, so the rest of a cut element stays exact.
            aligned = min(begin + (origin - begin) % rule.builtin.size, end)
            if begin < aligned:
                yield Region(begin, aligned - begin, Metadata(tag=rule.tag))
            if aligned < end:
                yield Region(aligned, end - aligned, rule)

    def regions_of(self, table: BufferTable, chosen: NDArray[np.bool_] | bool = True) -> Regions:
        """Covers the buffers and globals of a snapshot, or the rows of it that are `chosen`."""
        rules = [self._rule_for(rule, {}) for rule in table.rules]
        is_whole = (table.sizes > 0) & chosen
        entries_by_row: dict[int, list[_AddressEntry]] = {}
        for entry in self.addresses.values():
            rows = entry.rows_in(table)
            for row in rows[is_whole[rows]].tolist():
                entries_by_row.setdefault(row, []).append(entry)
        parts = []
        for row, entries in entries_by_row.items():
            is_whole[row] = False
            for part in self._split(buffer := table[row], entries):
                parts.append((row, part.address - buffer.address, part.size, len(rules)))
                rules.append(part.rule)

        rows = np.flatnonzero(is_whole)
        wholes = np.stack([rows, np.zeros_like(rows), table.sizes[rows], table.rule_numbers[rows]])
        columns = np.concatenate([wholes, np.array(parts, np.int64).reshape(-1, 4).T], axis=1)
        owners, offsets, sizes, rule_numbers = columns[:, np.argsort(columns[0], kind="stable")]
        pieces = Pieces(owners, offsets, sizes)
        return Regions(pieces, pieces.addresses(table.addresses), rule_numbers, rules, table.names)


def _read_fields(entry: Field) -> _Fields:
    fields: _Fields = {}
    for key, value in entry.mapping(("DType", "Threshold", "ThresholdKind", "Norm")).items():
        if key == "DType":
            fields["builtin"] = value.choice(DType)
        elif key == "Threshold":
            fields["threshold"] = value.non_negative_number()
        elif key == "ThresholdKind":
            fields["threshold_kind"] = value.choice(ThresholdKind)
        else:
            fields["norm"] = value.choice(Norm)
    return fields


def _read_address(key: str, entry: Field) -> _AddressEntry:
    parts = re.fullmatch(
        r"(?:0x)?([0-9a-f]{1,16})(?:\s*\+\s*(0x[0-9a-f]{1,15}|[0-9]{1,18}))?", key.strip().lower()
    )
    if not parts:
        entry.fail("is not a hexadecimal address with an optional length, as in 0x7f00+4096")
    length = int(parts[2], 16 if "x" in parts[2] else 10) if parts[2] else None
    if length == 0:
        entry.fail("has a length of 0")
    return _AddressEntry(int(parts[1], 16), length, _read_fields(entry))
