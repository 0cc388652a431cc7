"""Reads from the source which variables a kernel's lambdas capture, and in which order.

A lambda captures the variables of its capture list, and then the others as its body first uses
them. Only a build with -G records that. Other builds record at most the lines of the lambda, so
its text is read. The result may list a variable that is not captured.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from mneme._support.text import decode
from mneme.binary.line_tables import CompiledFile
from mneme.binary.signature.declarations import closing, without_comments

#: A capture list or a macro that stands for one, up to the bracket of the parameters.
_START = re.compile(r"(?:\[([^\[\]]+)\](?<!\]\])|\b\w*LAMBDA\b)[\w\s]*\(")
_UP_TO_BODY = re.compile(r"\)[\w\s:<>*&-]*\{")
#: A name that is neither a member, nor a part of a qualified name.
_NAME = re.compile(r"(?<![\w.])(?<!->)(?<!::)[A-Za-z_]\w*\b(?!\s*::)")
#: A name that follows a type, or that follows a comma in the same way as a second variable does.
_DECLARED = re.compile(r"(?:\w\s+|[>*&,\[]\s*)([A-Za-z_]\w*)\s*(?=[=,;:(){\[\]])")
#: A declaration in a lambda's body. An expression such as `a * b` must not pass for one.
_LOCAL = re.compile(
    r"(?:[;{}]|\bfor\s*\()\s*(?!return\b|else\b|do\b)(?:[\w:]+(?:<[^;=]*>)?[\s*&]+)+(\w+)\s*"
    r"(?=[=;:({\[,])"
)
_NOT_VARIABLES = re.compile(r"\b(?:constexpr|using|typedef|static)\b[^;{]*;|#.*")
_KEYWORDS = {"if", "for", "while", "switch", "return", "sizeof", "true", "false", "nullptr"}


def _variables_before(text: str, start: int) -> set[str]:
    """Those that the enclosing function may have declared. A brace at the margin ends the last."""
    scope = _NOT_VARIABLES.sub("", text[text.rfind("\n}", 0, start) + 1 : start])
    return set(_DECLARED.findall(scope)) - _KEYWORDS


def _captures(text: str, lines: frozenset[int]) -> Iterator[tuple[str, ...]]:
    """Of each outermost lambda that has one of the lines."""
    at = 0
    while found := _START.search(text, at):
        at, end_of_parameters = found.end(), closing(text, found.end() - 1)
        if not (opening := _UP_TO_BODY.match(text, end_of_parameters)):
            continue
        end = closing(text, opening.end() - 1)
        first, last = (text.count("\n", 0, each) + 1 for each in (found.start(), end))
        is_on_host = "&" in (found[1] or "") or not any(first <= each <= last for each in lines)
        if is_on_host:
            continue
        body, listed = text[opening.end() - 1 : end], _NAME.findall(found[1] or "")
        own = {*_NAME.findall(text[at:end_of_parameters]), *_LOCAL.findall(body)}
        outer = _variables_before(text, found.start()) - own
        yield tuple(dict.fromkeys([*listed, *(n for n in _NAME.findall(body) if n in outer)]))
        at = end


def captures_in(files: Iterable[CompiledFile]) -> tuple[tuple[str, ...], ...]:
    """A file that cannot be read is left out."""
    found: list[tuple[str, ...]] = []
    for file in files:
        with suppress(OSError):
            if (path := Path(file.path)).is_file():
                found += _captures(without_comments(decode(path.read_bytes())), file.lines)
    return tuple(sorted(found))
