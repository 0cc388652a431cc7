"""What trials must share to be ranked together. It is the same on every machine.

Stored searches and Optuna studies hold these digests, and resume only if they are equal. So the
texts that are digested are a stored format. They are spelled out here, where renaming a class or
adding a field cannot change them.
"""

import os
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path

from mneme._support import cache
from mneme._support.defaults import L2
from mneme._support.files import read_file
from mneme.building.reading import read_variant
from mneme.model.config import Config
from mneme.model.messages import Open
from mneme.model.variant import Variant
from mneme.records.launch import RecordedLaunch
from mneme.rules.policy import ComparePolicy
from mneme.tune.space import Space

_ENUMERATIONS = {"builtin": "DType", "threshold_kind": "ThresholdKind", "norm": "Norm"}


def _member(enumeration: str, member: StrEnum) -> str:
    return f"<{enumeration}.{member.upper()}: '{member}'>"


def _mapping(texts: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key!a}: {text}" for key, text in texts.items()) + "}"


def _fields(fields: Mapping[str, object]) -> str:
    return _mapping(
        {
            name: _member(_ENUMERATIONS[name], value) if isinstance(value, StrEnum) else repr(value)
            for name, value in fields.items()
        }
    )


def _policy(policy: ComparePolicy) -> str:
    tags = _mapping({tag: _fields(fields) for tag, fields in policy.tags.items()})
    addresses = _mapping(
        {
            key: f"_AddressEntry(address={entry.address}, length={entry.length}, "
            f"fields={_fields(entry.fields)})"
            for key, entry in policy.addresses.items()
        }
    )
    default = _fields(policy.default)
    text = f"ComparePolicy(path=None, default={default}, tags={tags}, addresses={addresses})"
    # A policy that has none of the following keeps the digest that it has always had.
    text += "".join(f" {entry.place!a}: {_fields(entry.fields)}" for entry in policy.places)
    text += "".join(f" {name} {value!r}" for name, value in sorted(policy.tolerance.items()))
    text += "".join(
        f" {own} {sorted(each.items())}" for own, each in sorted(policy.by_type.items())
    )
    text += " rounding" if policy.rounding else ""
    return text + (f" dtype {policy.unknown_type}" if policy.unknown_type else "")


def _end_of(snapshot: Path) -> bytes:
    """A snapshot's last bytes are its checksum or, in an inline one, its arguments."""
    with snapshot.open("rb") as file:
        file.seek(max(snapshot.stat().st_size - 4096, 0))
        return file.read()


def digest_of(variant: Variant | None) -> str:
    return read_variant(variant).digest if variant else ""


def _record(launch: RecordedLaunch) -> list[object]:
    grid, block, shared_mem = launch.shape
    shape = f"Shape(grid={grid}, block={block}, shared_mem={shared_mem})"
    ends = [_end_of(path) for path in (launch.prologue, launch.epilogue) if path]
    return [launch.record.name, shape.encode(), *ends]


def fingerprint(records: Sequence[Open], space: Space, l2: L2) -> dict[str, str]:
    start = [
        each for each in sorted(vars(space.start).items()) if each not in vars(Config()).items()
    ]
    plugins = [read_file(os.fspath(each)) for each in space.start.pass_plugins]
    start = [(name, plugins if name == "pass_plugins" else value) for name, value in start]
    return {
        "record": cache.digest(*(part for each in records for part in _record(each.launch))),
        "variant": digest_of(space.variant),
        "space": cache.digest(space.axes, _member("Keep", space.keep).encode(), *start),
        "compare policy": cache.digest(_policy(records[0].policy).encode()),
        "L2 state": l2,
    }


def study_fingerprint(parts: Mapping[str, str]) -> str:
    """One digest of all the parts of a fingerprint."""
    texts = {name: ascii(digest) for name, digest in parts.items()}
    texts["L2 state"] = _member("L2", L2(parts["L2 state"]))
    return cache.digest(_mapping(texts).encode())
