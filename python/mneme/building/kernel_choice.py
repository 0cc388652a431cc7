"""Finds the kernel in a variant that stands for the recorded one."""

import re
from collections.abc import Sequence

from mneme._support.text import nearest_first, shorten
from mneme.binary.elf import function_name, source_name, unqualified_name
from mneme.binary.names import short_name
from mneme.building.definitions import kernels_of
from mneme.building.templates import template_arguments
from mneme.building.variant_file import VariantFile
from mneme.errors import MissingKernelError, UnfitError


def name_of(file: VariantFile | None) -> str:
    """For messages. Without a variant, it is the record's PTX that is built."""
    return file.path if file else "the record's PTX"


def _plain(name: str) -> str:
    """As a user and a compiler would both spell it: `k<32, true>` is `k<32u, (bool)1>`."""
    name = re.sub(r"\([\w :]+\)(?=-?\d)|(?<=\d)[uUlL]+\b", "", name)
    return re.sub(r"\b(true|false)\b", lambda word: str(int(word[0] == "true")), name).replace(
        " ", ""
    )


def _named(kernels: Sequence[str], file: VariantFile, recorded: str) -> list[str]:
    """Of a template without arguments, the recorded instance comes before all others."""
    assert file.kernel
    name, bracket, rest = file.kernel.partition("<")
    rest = re.sub(r"\w+", lambda word: str(file.defines.get(word[0], word[0])), rest)

    def spelt(spelling: str) -> list[str]:
        return [k for k in kernels if _plain(spelling) in (k, _plain(function_name(k)))]

    if bracket:
        return spelt(name + bracket + rest)
    return (
        spelt(name)
        or spelt(name + template_arguments(function_name(recorded)))
        or [k for k in kernels if function_name(k).startswith(f"{name.strip()}<")]
    )


def namesakes(kernels: Sequence[str], recorded: str, file: VariantFile | None) -> list[str]:
    """Those with the name that the user gives, or else those most like the recorded one's."""
    if file and file.kernel:
        return _named(kernels, file, recorded)
    for name in (str, source_name, function_name):
        if same := [k for k in kernels if name(k) == name(recorded)]:
            return same
    return []


def missing_kernel(file: VariantFile, recorded: str) -> MissingKernelError:
    return MissingKernelError(
        f"{file.path} has no kernel named {short_name(function_name(recorded))}"
    )


def choose_kernel(kernels: Sequence[str], recorded: str, file: VariantFile | None) -> str:
    """`kernels`, `recorded` and the result are symbols. Raises UnfitError."""
    wanted = file.kernel if file else None
    found = namesakes(kernels, recorded, file)
    if not found and file and file.needs_namesake:
        raise missing_kernel(file, recorded)
    found = found or (list(kernels) if file and not wanted else [])
    if len(found) > 1 and len({*map(unqualified_name, found)}) == 1:
        own = template_arguments(function_name(recorded))
        found = [k for k in found if template_arguments(function_name(k)) == own] or found
    if len(found) == 1:
        return found[0]
    if not kernels and file and (templates := [e.name for e in kernels_of(file) if e.template]):
        listed = shorten(", ".join(nearest_first(unqualified_name(recorded), templates)), 400)
        raise UnfitError(
            f"{file.path} has only templates; choose one with --variant-kernel: {listed}"
        )
    if not kernels:
        raise UnfitError(f"{name_of(file)} defines no kernel")
    names, name = list(map(function_name, found or kernels)), wanted or function_name(recorded)
    names = nearest_first(name, names if len(set(names)) == len(names) else found or kernels)
    name = shorten(name, 200)
    raise UnfitError(
        f"{name_of(file)} has no single kernel named {name}; choose one with --variant-kernel: "
        + shorten(", ".join(names), 400)
    )
