"""The YAML file of `--filter-config`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias

from mneme._support.text import parse_count
from mneme._support.yaml_file import Field, read_yaml
from mneme.binary.names import check_pattern

Ranks: TypeAlias = list[int] | Literal["all"]
#: Each count's key, and its least value.
_COUNTS = {"skip": 0, "every": 1, "max_records": 0}


@dataclass(frozen=True)
class Counts:
    skip: int = 0
    every: int = 1
    max_records: int = 4


@dataclass(frozen=True)
class Override:
    pattern: str
    counts: Counts


@dataclass(frozen=True)
class Filter:
    defaults: Counts = Counts()
    overrides: list[Override] = field(default_factory=list)
    ranks: Ranks | None = None


def parse_ranks(text: str) -> Ranks:
    """Raises ValueError with the rule that `text` breaks."""
    if text.strip().lower() == "all":
        return "all"
    try:
        return [parse_count(rank) for rank in text.split(",")]
    except ValueError:
        raise ValueError(f"must be `all` or ranks such as 0,2 (got {text!r})") from None


def _read_counts(fields: dict[str, Field], inherited: Counts) -> Counts:
    given = {key: fields[key].count(least) for key, least in _COUNTS.items() if key in fields}
    return replace(inherited, **given)


def _read_ranks(ranks: Field) -> Ranks:
    if ranks.is_list:
        return [rank.count() for rank in ranks.items()]
    try:
        return parse_ranks(ranks.text())
    except ValueError as error:
        ranks.fail(str(error))


def _read_override(entry: Field, defaults: Counts) -> Override:
    if ranks := entry.mapping().get("ranks"):
        ranks.fail("is not allowed: ranks are chosen for all kernels, under recording.defaults")
    fields = entry.mapping(("match", *_COUNTS))
    match = fields["match"].mapping(("demangled_regex",)) if "match" in fields else {}
    if not match:
        entry.fail("needs match.demangled_regex")
    try:
        pattern = check_pattern(match["demangled_regex"].text())
    except ValueError as error:
        match["demangled_regex"].fail(str(error))
    return Override(pattern, _read_counts(fields, defaults))


def read_filter_file(path: Path) -> Filter:
    """Raises InputError with the file, line and key."""
    root = read_yaml(path)
    if "recording" not in root.mapping():
        root.fail("needs the top-level key `recording`")
    recording = root.mapping(("recording",))["recording"].mapping(("defaults", "kernel_overrides"))
    given = recording["defaults"].mapping((*_COUNTS, "ranks")) if "defaults" in recording else {}
    defaults = _read_counts(given, Counts())
    entries = recording["kernel_overrides"].items() if "kernel_overrides" in recording else []
    return Filter(
        defaults,
        [_read_override(entry, defaults) for entry in entries],
        _read_ranks(given["ranks"]) if "ranks" in given else None,
    )
