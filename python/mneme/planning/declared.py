"""Reads the parameters of a compiled variant's kernel."""

import functools
from contextlib import suppress
from pathlib import Path

from mneme._support.text import encode
from mneme.binary.elf import MachineCode, demangle, unqualified_name
from mneme.binary.signature.declarations import SourceFile
from mneme.binary.signature.model import Parameter
from mneme.binary.signature.spelling import parameter_spellings, signature_of_name
from mneme.building.builder import Build
from mneme.building.variant_file import VariantFile
from mneme.planning.values import Declared


@functools.lru_cache(maxsize=16)
def machine_code_of(path: Path) -> MachineCode:
    """For a file of the cache, whose name is the digest of its contents."""
    return MachineCode(path.read_bytes())


def _first_line(code: Path, kernel: str) -> int:
    """Where the compiled kernel starts in its source, or 0."""
    from mneme.binary.line_tables import LineTable

    with suppress(Exception):  # pyelftools raises many kinds of error.
        table, machine = LineTable(code.read_bytes()), machine_code_of(code)
        is_cubin = kernel in machine.kernels
        if (
            lines := table.in_cubin(kernel)
            if is_cubin
            else table.in_library(machine.functions[kernel])
        ):
            return lines.first
    return 0


@functools.lru_cache(maxsize=16)
def _in_source(
    path: Path, contents: bytes, code: Path, symbol: str, hidden: int
) -> list[Parameter]:
    from mneme.binary.signature.discovery import parameters_in_source

    source = SourceFile(path, contents)
    # There may be overloads, or one in each branch of an #if.
    line = _first_line(code, symbol) if source.definitions(unqualified_name(symbol))[1:] else 0
    return parameters_in_source(source, symbol, line, hidden)


def _sources(build: Build, file: VariantFile, kernel: str) -> list[tuple[Path, bytes]]:
    """The files that may define the kernel, each with its contents."""
    from mneme.binary.signature.discovery import Module

    if file.is_source:
        return [(Path(file.path), file.contents), *file.headers]
    with suppress(Exception):  # pyelftools raises many kinds of error, and names are optional.
        module = Module(build.path.read_bytes())
        if module.line_table and (lines := module.line_table.in_cubin(kernel)):
            own = [each for each in module.files_of(kernel) if each.path == lines.file]
            if own[0].is_unchanged and not lines.file.endswith(".py"):
                return [(Path(lines.file), Path(lines.file).read_bytes())]
    return []


def declared_parameters(build: Build, file: VariantFile, hidden: int) -> list[Declared] | None:
    """Without the first `hidden`, which get no argument. None if not even their count is known."""
    kernel, code = build.kernel or build.symbol, machine_code_of(build.path)
    sizes = code.parameter_sizes(kernel) if kernel in code.kernels else None
    is_mangled = parameter_spellings(demangle(kernel)) is not None
    found = list(signature_of_name(demangle(kernel), hidden).parameters) if is_mangled else None
    name = encode(unqualified_name(kernel))
    for path, contents in _sources(build, file, kernel):
        with suppress(OSError, RecursionError):
            own = _in_source(path, contents, build.path, kernel, hidden) if name in contents else []
            if any(each.name for each in own):
                found = own
                break
    if sizes is None:
        sizes = None if found is None else [each.type.size if each.type else 0 for each in found]
    if sizes is None:
        return None
    if found is None or len(found) != len(sizes):
        return [Declared(size=size) for size in sizes]
    return [
        Declared(each.name, each.type if each.type and each.type.size in (0, size) else None, size)
        for each, size in zip(found, sizes, strict=True)
    ]
