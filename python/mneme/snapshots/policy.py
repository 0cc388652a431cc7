"""Compare policies: files that change the recorded rules without recording again."""

import itertools
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

from mneme._support.yaml_file import Field, read_yaml
from mneme.errors import InputError
from mneme.snapshots.metadata import DType, Metadata, Norm, ThresholdKind
from mneme.snapshots.snapshot import Buffer, Snapshot, StrPath

#: Some of Metadata's fields, by name.
_Fields: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Region:
    """Bytes of a snapshot that are judged together, by one rule."""

    address: int
    size: int
    rule: Metadata
    #: A global's name. None for other buffers.
    name: str | None = None

    @property
    def label(self) -> str:
        if self.name is not None:
            return f"global {self.name}"
        tag = f"'{self.rule.tag}' " if self.rule.tag else ""
        return f"buffer {tag}at {self.address:#x}"

    def within(self, buffer: Buffer) -> range:
        """Its offsets in the buffer that it is part of."""
        return range(buffer.size)[self.address - buffer.address :][: self.size]


@dataclass(frozen=True)
class _AddressEntry:
    address: int
    #: None: the buffer that starts at the address.
    length: int | None
    fields: _Fields

    def within(self, buffer: Buffer) -> range:
        """The addresses of `buffer` that the entry covers."""
        end = buffer.address + buffer.size
        if self.length is None:
            return range(buffer.address, end if self.address == buffer.address else 0)
        return range(max(self.address, buffer.address), min(self.address + self.length, end))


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

    def check_against(self, snapshots: Iterable[Snapshot]) -> None:
        """Raises InputError for an entry that matches no buffer of any of the snapshots."""
        buffers = [buffer for snapshot in snapshots for buffer in snapshot.buffers]
        tags = {buffer.metadata.tag for buffer in buffers}
        unmatched = [f"Tags.{tag}" for tag in self.tags if tag not in tags] + [
            f"Addresses.{key}"
            for key, entry in self.addresses.items()
            if not any(entry.address == each.address or entry.within(each) for each in buffers)
        ]
        if unmatched:
            raise InputError(
                f"{self.path}: {unmatched[0]} matches no buffer; `mneme inspect` lists the tags "
                "and addresses, and an address inside a buffer needs a length, as in 0x7f00+4096"
            )
        if self.default and not any(
            region.rule.builtin.is_float for buffer in buffers for region in self.regions_of(buffer)
        ):
            warnings.warn(
                f"{self.path}: Default has no effect, since no buffer is known to hold floats; "
                "give a DType under Tags or Addresses",
                stacklevel=2,
            )

    def regions_of(self, buffer: Buffer) -> list[Region]:
        """Covers a buffer or a global."""
        if buffer.name is not None:
            return [Region(buffer.address, buffer.size, Metadata(), buffer.name)]
        # An entry with a length beats one for the whole buffer, and a later one an earlier.
        entries = sorted(
            (entry for entry in self.addresses.values() if entry.within(buffer)),
            key=lambda entry: entry.length is not None,
        )
        cuts = {buffer.address, buffer.address + buffer.size}
        for entry in entries:
            cuts |= {entry.within(buffer).start, entry.within(buffer).stop}

        regions = []
        for begin, end in itertools.pairwise(sorted(cuts)):
            fields = dict(self.tags.get(buffer.metadata.tag or "", {}))
            origin = buffer.address
            for entry in entries:
                if begin in entry.within(buffer):
                    fields |= entry.fields
                    origin = entry.address if "builtin" in entry.fields else origin
            rule = replace(buffer.metadata, **fields)
            if rule.builtin.is_float:
                rule = replace(rule, **(self.default | fields))
            # A region's elements count from its start, so the rest of a cut element stays exact.
            aligned = min(begin + (origin - begin) % rule.builtin.size, end)
            if begin < aligned:
                regions.append(Region(begin, aligned - begin, Metadata(tag=rule.tag)))
            if aligned < end:
                regions.append(Region(aligned, end - aligned, rule))
        return regions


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
