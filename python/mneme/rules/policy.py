"""What a user asks of a comparison, by options or in a compare policy file."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from mneme._support.dtypes import DType, dtype_named
from mneme.arguments.arrays import Bounds, DTypes, Places
from mneme.errors import InputError
from mneme.snapshots.metadata import Norm, ThresholdKind
from mneme.snapshots.snapshot import StrPath

if TYPE_CHECKING:
    from mneme._support.yaml_file import Field

#: Some of a Rule's fields, by name. Here `unordered` is a boolean.
Fields: TypeAlias = dict[str, Any]

#: The two ways to bound an error. An entry uses one of them.
TOLERANCE_FIELDS = frozenset({"rtol", "atol"})
THRESHOLD_FIELDS = frozenset({"threshold", "threshold_kind", "norm"})

_FLOATS = [each for each in DType if each.is_float]
#: Each key of a file's entry, the field that it sets, and how its value is read.
_KEYS: dict[str, tuple[str, Any]] = {
    "DType": ("builtin", methodcaller("choice", DType)),
    "Threshold": ("threshold", methodcaller("non_negative_number")),
    "ThresholdKind": ("threshold_kind", methodcaller("choice", ThresholdKind)),
    "Norm": ("norm", methodcaller("choice", Norm)),
    "Rtol": ("rtol", methodcaller("non_negative_number")),
    "Atol": ("atol", methodcaller("non_negative_number")),
    "Ignore": ("ignored", methodcaller("boolean")),
    "Unordered": ("unordered", methodcaller("boolean")),
}


@dataclass(frozen=True)
class AddressEntry:
    address: int
    #: None: the buffer that starts at the address.
    length: int | None
    fields: Fields


@dataclass(frozen=True)
class PlaceEntry:
    place: str
    fields: Fields
    #: Where the user gave it, such as "--ignore tmp", for messages.
    origin: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True)
class ComparePolicy:
    """The empty policy keeps every recorded rule."""

    path: Path | None = None
    #: The thresholds of the file's Default.
    default: Fields = field(default_factory=dict)
    tags: dict[str, Fields] = field(default_factory=dict)
    addresses: dict[str, AddressEntry] = field(default_factory=dict)
    #: A later entry beats an earlier one.
    places: tuple[PlaceEntry, ...] = ()
    #: `rtol` and `atol` for all floats that the launch writes.
    tolerance: Fields = field(default_factory=dict)
    #: The type of the arrays that nothing declares or annotates.
    unknown_type: DType | None = None
    #: Whether an entry that matches nothing is an error.
    must_fit: bool = True
    #: For the floats of some types, these beat `tolerance`.
    by_type: dict[DType, Fields] = field(default_factory=dict)
    #: Written floats may differ within the recorded kernel's noise.
    rounding: bool = False

    @property
    def has_tolerance(self) -> bool:
        return bool(self.tolerance or self.by_type)

    def tolerance_for(self, *dtypes: DType) -> Fields:
        """For an array that may have any of these types: the least bounds that they have."""
        own = [self.tolerance | self.by_type.get(each, {}) for each in dtypes]
        names = sorted({name for each in own for name in each})
        return {name: min(each.get(name, 0.0) for each in own) for name in names}

    @classmethod
    def load(cls, path: StrPath | None, *, has_tolerance: bool = False) -> Self:
        """`has_tolerance` says that options will add one. Raises InputError."""
        if path is None:
            return cls()
        from mneme._support.yaml_file import read_yaml  # Few commands need to wait for PyYAML.

        root = read_yaml(Path(path))
        if root.is_empty:
            root.fail("is empty; give Default, Arguments, Tags or Addresses")
        sections = root.mapping(("Default", "Types", "Arguments", "Tags", "Addresses"))
        default = _read_fields(sections["Default"]) if "Default" in sections else {}
        if default.keys() & {"ignored", "unordered"}:
            sections["Default"].fail("cannot have Ignore or Unordered; put them under Arguments")
        tolerance = {name: default.pop(name) for name in sorted(TOLERANCE_FIELDS & set(default))}
        unknown_type = default.pop("builtin", None)
        if unknown_type and not (tolerance or has_tolerance or "Types" in sections):
            unknown_type = None
            warnings.warn(
                f"{path}: Default.DType is ignored without Rtol or Atol, since integers read as "
                "floats would all look equal; give the type under Arguments, Tags or Addresses",
                stacklevel=2,
            )

        def entries(section: str) -> Iterable[tuple[str, "Field"]]:
            return sections[section].mapping().items() if section in sections else ()

        return cls(
            Path(path),
            default,
            {tag: _read_fields(entry) for tag, entry in entries("Tags")},
            {key: _read_address(key, entry) for key, entry in entries("Addresses")},
            tuple(
                PlaceEntry(place, _read_fields(entry), f"{path}: Arguments.{place}")
                for place, entry in entries("Arguments")
            ),
            tolerance,
            unknown_type,
            by_type=dict(_read_type(name, entry) for name, entry in entries("Types")),
        )

    def with_places(self, entries: Iterable[PlaceEntry]) -> Self:
        return replace(self, places=(*self.places, *entries))


def entry_json(fields: Fields) -> dict[str, str | float]:
    """The fields as an entry of a file."""
    return {
        key: str(value) if isinstance(value := fields[name], str) else value
        for key, (name, _) in _KEYS.items()
        if name in fields
    }


def _read_fields(entry: "Field") -> Fields:
    fields = {_KEYS[key][0]: _KEYS[key][1](value) for key, value in entry.mapping(_KEYS).items()}
    if fields.keys() & TOLERANCE_FIELDS and fields.keys() & THRESHOLD_FIELDS:
        entry.fail("has Rtol or Atol beside Threshold, ThresholdKind or Norm; keep one kind")
    if any(math.isinf(fields.get(name, 0)) for name in TOLERANCE_FIELDS):
        entry.fail("has an infinite Rtol or Atol; for contents that do not matter, use Ignore")
    return fields


def _read_type(name: str, entry: "Field") -> tuple[DType, Fields]:
    if name.strip().lower() not in _FLOATS:
        entry.fail(f"is not one of {', '.join(_FLOATS)}")
    entry.mapping(("Rtol", "Atol"))
    return dtype_named(name), _read_fields(entry)


def _read_address(key: str, entry: "Field") -> AddressEntry:
    parts = re.fullmatch(
        r"(?:0x)?([0-9a-f]{1,16})(?:\s*\+\s*(0x[0-9a-f]{1,15}|[0-9]{1,18}))?", key.strip().lower()
    )
    if not parts:
        entry.fail("is not a hexadecimal address with an optional length, as in 0x7f00+4096")
    length = int(parts[2], 16 if "x" in parts[2] else 10) if parts[2] else None
    if length == 0:
        entry.fail("has a length of 0")
    return AddressEntry(int(parts[1], 16), length, _read_fields(entry))


def _bound(name: str, value: Any) -> float:
    try:
        if 0 <= float(value) < math.inf and not isinstance(value, bool):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise InputError(f"--{name} must be a finite number that is at least 0 (got {value!r})")


def _bounds(name: str, given: Bounds) -> Iterator[tuple[DType | None, float]]:
    """Each with the type that it is for, if it names one."""
    if isinstance(given, Mapping):
        given = [f"{dtype}={bound}" for dtype, bound in given.items()]
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    values: Any = [given] if is_one else given
    for each in () if given is None else values:
        dtype, equals, bound = each.rpartition("=") if isinstance(each, str) else ("", "", each)
        if equals and dtype.strip().lower() not in _FLOATS:
            raise InputError(f"--{name} {each}: the type must be one of {', '.join(_FLOATS)}")
        yield dtype_named(dtype) if equals else None, _bound(name, bound)


def _listed(given: Places) -> list[str]:
    return [given] if isinstance(given, str) else list(map(str, given or ()))


def policy_of(
    path: StrPath | ComparePolicy | None = None,
    rtol: Bounds = None,
    atol: Bounds = None,
    dtype: DTypes = None,
    ignore: Places = (),
    unordered: Places = (),
) -> ComparePolicy:
    """A file's policy together with the options, which beat it. Raises InputError."""
    given: dict[DType | None, Fields] = {}
    for name, bounds in (("atol", atol), ("rtol", rtol)):
        for own, bound in _bounds(name, bounds):
            given.setdefault(own, {})[name] = bound
    policy = (
        path
        if isinstance(path, ComparePolicy)
        else ComparePolicy.load(path, has_tolerance=bool(given))
    )
    unknown_type, entries = policy.unknown_type, []
    if isinstance(dtype, Mapping):
        dtype = [f"{place}={name}" for place, name in dtype.items()]
    for place, equals, name in (each.rpartition("=") for each in _listed(dtype)):
        named = dtype_named(name, "--dtype")
        if equals:
            entries.append(PlaceEntry(place, {"builtin": named}, f"--dtype {place}={name}"))
        else:
            unknown_type = named
    entries += [PlaceEntry(p, {"ignored": True}, f"--ignore {p}") for p in _listed(ignore)]
    entries += [PlaceEntry(p, {"unordered": True}, f"--unordered {p}") for p in _listed(unordered)]
    general = given.pop(None, {})
    by_type = {
        own: {k: v for k, v in policy.by_type.get(own, {}).items() if k not in general}
        | given.get(own, {})
        for own in _FLOATS
    }
    return replace(
        policy.with_places(entries),
        tolerance=policy.tolerance | general,
        unknown_type=unknown_type,
        by_type={own: fields for own, fields in by_type.items() if fields},
    )
