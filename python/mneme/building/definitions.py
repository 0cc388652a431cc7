"""Tells kernels from host functions, and templates from others, by a C++ variant's text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mneme._support.text import decode, encode
from mneme.binary.signature.declarations import closing, without_comments
from mneme.building.variant_file import VariantFile

_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.M)
_MACRO = re.compile(rb"#\s*define\s+(\w+).*\b(?:__global__|Index)\b")
_NAME_AND_BRACKET = r"\b({})\s*(?:<[^<>;(]*>\s*)?\("
_BODY = re.compile(r"\)[\s\w]*(?:->[^;{]*)?\{")
#: Macros from headers that are not read, such as CUTLASS_GLOBAL, go by their names.
_KERNEL_MARK = r"__global__|__launch_bounds__|[A-Z_]*(?:GLOBAL|KERNEL)[A-Z_]*"


class Definition(NamedTuple):
    name: str
    is_kernel: bool
    #: Such as "template <int TILE>". Empty if it is no template.
    template: str


def _definitions(file: VariantFile, name: str, clue: str) -> Iterator[Definition]:
    """`name` is a pattern. A library's headers are many, so only those with the clue are read."""
    macros = (
        m for text in (file.contents, *dict(file.headers).values()) for m in _MACRO.findall(text)
    )
    mark = re.compile(rf"\b(?:{'|'.join([_KERNEL_MARK, *map(decode, macros)])})\b")
    texts = file.contents, *(text for _, text in file.headers if encode(clue) in text)
    text = _DIRECTIVE.sub(";", without_comments("\n".join(map(decode, texts))))
    for found in re.finditer(_NAME_AND_BRACKET.format(name), text):
        end = closing(text, found.end() - 1)
        if not _BODY.match(text, end):
            continue
        before = text[max(text.rfind(each, 0, found.start()) for each in ";{}") + 1 : found.start()]
        first = text[found.end() : end].partition(",")[0]
        is_kernel = (
            mark.search(before) or mark.match(first.strip()) or re.search(r"\bIndex\b", first)
        )
        template = re.search(r"\btemplate\s*<\s*[^>\s].*>", before, re.S)
        yield Definition(
            found[1], bool(is_kernel), " ".join(template[0].split()) if template else ""
        )


def definitions_of(file: VariantFile, name: str) -> list[Definition]:
    """The name may have namespaces and a template's arguments."""
    bare = name.partition("<")[0].rpartition("::")[2].strip()
    return list(_definitions(file, re.escape(bare), bare)) if bare else []


def kernels_of(file: VariantFile) -> list[Definition]:
    """One for each name."""
    found = (each for each in _definitions(file, r"[A-Za-z]\w*", "__global__") if each.is_kernel)
    return list({each.name: each for each in reversed(list(found))}.values())


def names_launcher(file: VariantFile) -> bool:
    """Whether the user has named a host function of a source."""
    found = definitions_of(file, file.kernel) if file.kernel and file.is_source else []
    return bool(found) and not any(each.is_kernel for each in found)
