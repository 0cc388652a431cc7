"""Shortens demangled names, which templates make thousands of characters long."""

import re

from mneme._support.text import shorten

#: Words that say nothing once the parameters are gone: the return type, a lambda's number, and
#: const.
_CLUTTER = re.compile(r"^void |(?:::)?\{lambda#\d+\}| const\b")
#: Namespaces, recognised by their lower-case names. An enclosing class or function is kept, since
#: it often says the most.
_NAMESPACES = re.compile(r"\b(?:(?:[a-z_][a-z0-9_]{0,15}|(?:CUB|THRUST)_\w+)::)+(?=\w)")
#: A template argument that is a number or a built-in type.
_PLAIN_ARGUMENT = re.compile(
    r"(?<=[<,]) ?(?:-?\d+\w*|true|false|(?:\b(?:unsigned|signed|long|short|int|char|bool|float"
    r"|double|void|BFloat16|Half) ?)+\**)(?=[,>])"
)
#: Parameters, and the types before the values of enumerations.
_INNERMOST_PARENTHESES = re.compile(r"\([^()]*\)")
#: In a mangled symbol, each name follows its length. The first alternatives skip the other things
#: that hold digits: literals, substitutions and lambdas.
_MANGLED_NUMBER = re.compile(r"L[a-z]n?\d+E|[STA][0-9A-Z]*_|Ul\w*?E\d*_|(\d{1,4})")


def _without_parentheses(name: str) -> str:
    while (shorter := _INNERMOST_PARENTHESES.sub("", name)) != name:
        name = shorter
    return name


def _without_inner_plain_arguments(name: str) -> str:
    def keep_outermost(found: re.Match[str]) -> str:
        depth = name.count("<", 0, found.start()) - name.count(">", 0, found.start())
        return found[0] if depth == 1 else ""

    shorter = _PLAIN_ARGUMENT.sub(keep_outermost, name)
    return re.sub(r"(?<=<),+ ?|,+(?=[,>])", "", shorter).replace("<>", "")


def _cut_below(name: str, deepest: int) -> str:
    """Leaves out the template arguments that are nested more deeply."""
    kept = []
    depth = 0
    for char in name:
        depth -= char == ">"
        if depth <= deepest:
            kept.append(char)
        depth += char == "<"
    return "".join(kept)


def _outline(symbol: str) -> str:
    """The names in a symbol, for one that the C++ runtime finds too long to demangle."""
    names = []
    at = 0
    while found := _MANGLED_NUMBER.search(symbol, at):
        at = found.end() + int(found[1] or 0)
        names.append(symbol[found.end() : at])
    return " ".join(dict.fromkeys(filter(None, names))) or symbol


def short_name(name: str, width: int = 100) -> str:
    """Drops what says least first: parameters, namespaces, then inner template arguments."""
    if len(name) <= width:
        return name
    if name.startswith("_Z"):
        return shorten(_outline(name), width)
    name = name.replace("(anonymous namespace)::", "").replace("::operator()", "")
    name = _CLUTTER.sub("", _without_parentheses(name)).replace(" >", ">")
    if len(name) > width:
        name = _NAMESPACES.sub("", name)
    if len(name) > width:
        name = _without_inner_plain_arguments(name)
    for deepest in (4, 3, 2, 1):
        if len(name) > width:
            name = _cut_below(name, deepest)
    return shorten(name, width)
