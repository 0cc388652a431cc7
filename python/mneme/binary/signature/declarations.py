"""Reads a kernel's parameters, and plain structures and globals, from its C++ source.

This is no compiler: it instantiates no template, and knows only the macros that stand for a type or
a qualifier. Whatever is declared twice, as under `#ifdef`, or in a way that it does not understand,
counts as unknown.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from mneme._support.text import decode
from mneme.binary.signature.model import POINTER_SIZE, CType, Member, array_of, structure
from mneme.binary.signature.spelling import split_list, type_of

_COMMENT_OR_TEXT = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|'(?:\\.|.)'""", re.S)
_DECLARATOR = re.compile(r"(.*[\s*&>])(\w+)\s*((?:\[[^\]]*\]\s*)*)", re.S)
_SPECIFIERS = re.compile(
    r"\[\[.*?\]\]|\b(?:static|extern|inline|constexpr|mutable|__device__|__constant__|__managed__)\b"
)
_NOT_A_NAME = re.compile(r"(?:const|volatile|__restrict|__restrict__|restrict)\Z")
#: What may give a structure another layout than its members alone would.
_SPECIAL_LAYOUT = re.compile(r"#|\(\s*\*|\b(?:virtual|union|struct\s*\{|alignas|__a\w+__)")


def without_comments(text: str) -> str:
    """Strings go too. Every line keeps its number."""
    return _COMMENT_OR_TEXT.sub(lambda found: "\n" * found[0].count("\n") or " ", text)


def _qualifier_macros(text: str) -> re.Pattern[str]:
    """Matches the macros that say nothing of a type's layout, such as KOKKOS_RESTRICT."""
    defined = re.findall(r"#[ \t]*define[ \t]+(\w+)\b(?!\()(.*)", text)
    names = {name for name, value in defined if not _SPECIFIERS.sub("", value).strip()}
    return re.compile(rf"\b(?:{'|'.join([r'[A-Z_]*RESTRICT', *names])})\b[ \t]*")


def closing(text: str, opening: int) -> int:
    """Where the bracket closes that opens at that place, or else the end of the text."""
    pair, depth = ("()" if text[opening] == "(" else "{}"), 0
    for bracket in re.compile(f"[{pair}]").finditer(text, opening):
        depth += 1 if bracket[0] == pair[0] else -1
        if depth == 0:
            return bracket.start()
    return len(text)


def _declared(declaration: str) -> tuple[str, str, list[str]]:
    """The type, the name and the sizes in square brackets. The name is empty if there is none."""
    text = _SPECIFIERS.sub("", re.split(r"[={]", declaration)[0]).strip()
    found = _DECLARATOR.fullmatch(text)
    if (
        not found
        or not type_of(found[1]).spelling.removeprefix("const").strip()
        or _NOT_A_NAME.match(found[2])
        or found[2] in ("int", "char", "short", "long", "float", "double")
    ):
        return text, "", []
    return found[1].strip(), found[2], re.findall(r"\[([^\]]*)\]", found[3])


def _alignment(ctype: CType) -> int:
    if ctype.members:
        return max(_alignment(member.type) for member in ctype.members)
    vector = re.search(r"([\w:]+[24]|[\w:]*[cC]omplex\S*?)(?:\[\d+\])*\Z", ctype.spelling)
    if vector and not ctype.pointee:
        return min(type_of(vector[1]).size, 16) or 1
    return ctype.dtype.size if ctype.dtype else POINTER_SIZE


def _data_members(body: str) -> Iterator[str]:
    """The declarations of a structure's body, without those that take no room in it."""
    while method := re.search(r"\)[^;{}()]*\{", body):
        body = f"{body[: method.start() + 1]};{body[closing(body, method.end() - 1) + 1 :]}"
    for statement in re.sub(r"\b(public|private|protected)\s*:", "", body).split(";"):
        takes_no_room = re.match(r"\s*(static|using|typedef|friend|template)\b|[^=]*\(", statement)
        if statement.strip() and not takes_no_room:
            first, *others = split_list(statement) or [""]
            yield first
            yield from (f"{_declared(first)[0].partition('*')[0]} {each}" for each in others)


class SourceFile:
    def __init__(self, path: Path, contents: bytes | None = None) -> None:
        """It also reads the headers that the file includes from beside it. Raises OSError."""
        own = decode(path.read_bytes() if contents is None else contents).removeprefix("\ufeff")
        names = set(re.findall(r'#\s*include\s*"([^"\n\0]+)"', own))
        headers = [decode(p.read_bytes()) for name in names if (p := path.parent / name).is_file()]
        texts = list(map(without_comments, [own, *headers]))
        qualifiers = _qualifier_macros("\n".join(texts))
        texts = [qualifiers.sub("", each) for each in texts]
        self._own, self._all = texts[0], "\n".join(texts)
        self._types: dict[str, CType | None] = {}

    def definitions(self, function: str) -> list[tuple[int, int, str]]:
        """The first and last line of each one's parameters, and their text."""
        text, definitions = self._own, []
        for found in re.finditer(rf"\b{re.escape(function)}\s*(?:<[^<>;(]*>\s*)?\(", text):
            end = closing(text, found.end() - 1)
            if re.compile(r"\)[\s\w]*\{").match(text, end):
                first, last = (text.count("\n", 0, at) + 1 for at in (found.start(), end))
                definitions.append((first, last, text[found.end() : end]))
        return definitions

    def parameters(self, function: str, line: int) -> list[tuple[str, str]] | None:
        """The name and type of each parameter, in the function's definition nearest to the line."""
        distances = [
            (max(first - line, line - last, 0), text)
            for first, last, text in self.definitions(function)
        ]
        if not distances or "#" in (listed := min(distances)[1]):
            return None
        declared = map(_declared, split_list(listed))
        return [(name, spelling + ("*" if sizes else "")) for spelling, name, sizes in declared]

    def defines(self, name: str) -> bool:
        """Whether the file itself, and not a header, defines such a function or device variable."""
        variable = rf"^(?!.*extern).*__(?:device|constant)__[^;(]*\b{re.escape(name)}\s*[\[=;{{]"
        return self.parameters(name, 0) is not None or bool(re.search(variable, self._own, re.M))

    def global_type(self, name: str) -> CType | None:
        """For an array, the type of its elements."""
        start = r"^(?:(?=\w)|[ \t]+(?=__device__|__constant__|__managed__))"
        pattern = rf"{start}([\w:<>, \t*]+[ \t*]{re.escape(name)}\s*(?:\[[^\]]*\]\s*)*)[=;{{]"
        spellings = {_declared(each)[0] for each in re.findall(pattern, self._all, re.M)}
        return type_of(spellings.pop(), self.lookup) if len(spellings) == 1 else None

    def lookup(self, spelling: str) -> CType | None:
        """The type that an alias or a plain structure stands for."""
        name = spelling.rpartition("::")[2]
        if name not in self._types and re.fullmatch(r"\w+", name) and "<" not in spelling:
            self._types[name] = None  # A structure may point to its own kind.
            self._types[name] = self._structure(name) or self._alias(name)
        return self._types.get(name)

    def _alias(self, name: str) -> CType | None:
        pattern = rf"\btypedef\s+([^;{{}}]+[\s*]){name}\s*;|\busing\s+{name}\s*=([^;]+);"
        pattern += rf"|#[ \t]*define[ \t]+{name}[ \t]+(.+)"
        meanings = re.findall(pattern, self._all)
        is_parameter = re.search(rf"[<,]\s*(?:typename|class)\s+{name}\b", self._all)
        if len(meanings) != 1 or is_parameter:
            return None
        return type_of("".join(meanings[0]), self.lookup)

    def _structure(self, name: str) -> CType | None:
        found = list(re.finditer(rf"\b(?:struct|class)\s+{name}\s*\{{", self._all))
        if len(found) != 1 or re.search(r"#\s*pragma\s+pack", self._all):
            return None
        body = self._all[found[0].end() : (end := closing(self._all, found[0].end() - 1))]
        if _SPECIAL_LAYOUT.search(body) or re.compile(r"\}\s*__").match(self._all, end):
            return None
        members, size = [], 0
        for spelling, member, sizes in map(_declared, _data_members(body)):
            ctype = type_of(spelling, self.lookup)
            is_plain = ctype.pointee or ctype.members or ctype.dtype
            if not member or not is_plain or not all(each.strip().isdecimal() for each in sizes):
                return None
            for count in reversed(sizes):
                ctype = array_of(ctype, int(count))
            size += -size % _alignment(ctype)
            members.append(Member(member, size, ctype))
            size += ctype.size
        alignment = max((_alignment(member.type) for member in members), default=1)
        return structure(name, size + -size % alignment, members) if members else None
