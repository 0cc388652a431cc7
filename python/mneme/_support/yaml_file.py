"""Reads the YAML and JSON files that people write, with the file, line and key in every error.

Values are taken from their text, not by YAML 1.1's rules, under which `010` is eight, `1e-6` is a
string and `no` is false.
"""

import codecs
import difflib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NoReturn, TypeVar

import yaml

from mneme._support.text import format_size, parse_count
from mneme.errors import InputError

_Choice = TypeVar("_Choice", bound=StrEnum)
_MOST_BYTES = 4 << 20
_DEEPEST = 100
_TOO_DEEP = f"is nested too deeply; the limit is {_DEEPEST} levels"
#: The most values in a file, counted with every alias written out.
_MOST_VALUES = 1_000_000
_LIKELY_CAUSES = {
    "a no-break space where a plain one is needed": "\u00a0",
    "a // comment, where comments start with #": r"^[ \t]*//",
}


@dataclass(frozen=True)
class Field:
    """One value of a file. Each reader raises InputError unless the value has its form."""

    file: Path
    key: str
    line: int
    node: yaml.Node

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"{self.file}: line {self.line}: {self.key or 'the file'} {problem}")

    @property
    def is_empty(self) -> bool:
        return self.node.tag == "tag:yaml.org,2002:null"

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    def mapping(self, allowed: Collection[str] | None = None) -> dict[str, "Field"]:
        """An empty value is an empty mapping."""
        fields = self._entries()
        for name, field in fields.items():
            if allowed is not None and name not in allowed:
                close = difflib.get_close_matches(name, allowed, n=1)
                hint = f"did you mean {close[0]}?" if close else f"use {', '.join(allowed)}"
                field.fail(f"is not a known key here; {hint}")
        return fields

    def _entries(self) -> dict[str, "Field"]:
        if self.is_empty:
            return {}
        if not isinstance(self.node, yaml.MappingNode):
            self.fail("must be a mapping of `key: value` lines")
        own: dict[str, Field] = {}
        sources: list[dict[str, Field]] = []
        for key, value in self.node.value:
            line = key.start_mark.line + 1
            if key.tag == "tag:yaml.org,2002:merge":
                for node in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    sources.append(Field(self.file, self.key, line, node)._entries())
                continue
            name = Field(self.file, f"a key of {self.key or 'the file'}", line, key).text()
            field = Field(self.file, f"{self.key}.{name}" if self.key else name, line, value)
            if name in own:
                field.fail(f"is repeated; it is also on line {own[name].line}")
            own[name] = field
        return {name: field for each in [*reversed(sources), own] for name, field in each.items()}

    def items(self) -> list["Field"]:
        """An empty value is an empty list."""
        if self.is_empty:
            return []
        if not self.is_list:
            self.fail("must be a list")
        return [
            Field(self.file, f"{self.key}[{index}]", node.start_mark.line + 1, node)
            for index, node in enumerate(self.node.value)
        ]

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            self.fail("must be a single value; put quotes around one that starts with [ or {")
        if self.is_empty and self.node.value in ("", "~"):
            self.fail("has no value")
        try:  # JSON escapes a character beyond U+FFFF as two halves.
            return str(self.node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            self.fail("holds half of a surrogate pair")

    def count(self, least: int = 0) -> int:
        try:
            return parse_count(self.text(), least)
        except ValueError as error:
            self.fail(str(error))

    def non_negative_number(self) -> float:
        text = self.text().strip()
        if not re.fullmatch(r"\+?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|\.?inf)", text.lower()):
            self.fail(f"must be a number that is at least 0, such as 1e-6 (got {text!r})")
        return float(text.lower().replace(".inf", "inf"))

    def boolean(self) -> bool:
        text = self.text().strip().lower()
        if text not in yaml.SafeLoader.bool_values:
            self.fail(f"must be true or false (got {self.text()!r})")
        return yaml.SafeLoader.bool_values[text]

    def choice(self, choices: type[_Choice]) -> _Choice:
        try:
            return choices(self.text().lower())
        except ValueError:
            self.fail(f"must be one of {', '.join(choices)} (got {self.text()!r})")


def _decode(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if len(raw) > _MOST_BYTES:
        raise InputError(f"{path}: is larger than {format_size(_MOST_BYTES)}, which is the limit")
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in raw[:2]:
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line}: is not UTF-8 or UTF-16; save it as UTF-8") from None


def _without_harmless_tabs(text: str) -> str:
    """PyYAML refuses tabs that JSON allows, and those that YAML allows after a line's content."""
    try:
        json.loads(text)
    except ValueError:
        return re.sub(r"[ \t]+(?=\r?$)", "", text, flags=re.MULTILINE)
    return text.replace("\t", " ")


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    problem = " ".join(filter(None, (error.context, error.problem)))
    if "'\\t'" in problem:
        return "a tab is used where YAML needs spaces"
    if "unknown escape" in problem:
        return f"{error.problem}; double the backslash, or use single quotes"
    for cause, pattern in _LIKELY_CAUSES.items():
        if found := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            problem += f"; line {line} has {cause}"
    return f"is not valid YAML: {problem}"


def _check_limits(path: Path, root: yaml.Node) -> None:
    """Follows aliases, since a few lines of those can stand for billions of values."""
    waiting, values = [(root, 0)], 1
    while waiting:
        node, depth = waiting.pop()
        children = [] if isinstance(node, yaml.ScalarNode) else node.value
        if isinstance(node, yaml.MappingNode):
            children = [each for pair in children for each in pair]
        where = f"{path}: line {node.start_mark.line + 1}"
        if depth > _DEEPEST:
            raise InputError(f"{where}: merges itself, holds itself or {_TOO_DEEP}")
        if (values := values + len(children)) > _MOST_VALUES:
            raise InputError(f"{path}: has more than {_MOST_VALUES:,} values, with its aliases")
        waiting += [(child, depth + 1) for child in children]


def read_yaml(path: Path) -> Field:
    """The file's one document."""
    text = _decode(path)
    try:
        node = yaml.compose(_without_harmless_tabs(text), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}: line {line}: {_explain(error, text)}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: is not a text file: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None
    if node:
        _check_limits(path, node)
    return Field(path, "", 1, node or yaml.ScalarNode("tag:yaml.org,2002:null", ""))
