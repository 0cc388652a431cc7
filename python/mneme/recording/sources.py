"""Finds each kernel's source lines and signature for its record, once the program has ended."""

import functools
import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from mneme._support.text import counted, shorten
from mneme.binary.line_tables import LineRange
from mneme.binary.signature.discovery import Module
from mneme.binary.signature.spelling import signature_of_name
from mneme.records.details import DETAILS, Details
from mneme.records.directory import Json, replacing
from mneme.records.schema import validated


@functools.lru_cache(maxsize=1)  # The kernels of one module come together.
def _module_of(code: Path) -> Module:
    return Module(code.read_bytes())


def _details_of(path: Path, record: Json) -> Details:
    launch = next(iter(record["instances"].values()))["Launch"]
    return validated(launch, DETAILS[record["Vendor"]], str(path))


def _find_lines(path: Path, record: Json) -> LineRange | None:
    table = _module_of(path.parent / record["Modules"][0]).line_table
    return _details_of(path, record).find_lines(table, record["KernelName"]) if table else None


def _users_lines(path: Path, record: Json, own: LineRange) -> LineRange:
    table = _module_of(path.parent / record["Modules"][0]).line_table
    return (table and table.functor_in(record["KernelName"], own)) or own


def _find_signature(path: Path, record: Json, lines: LineRange | None) -> Json:
    """The keys to add. There are none if the kernel's name says as much."""
    details, count = _details_of(path, record), len(record["ArgNames"])
    module, hidden = _module_of(path.parent / record["Modules"][0]), details.hidden_parameters
    found = module.signature(record["KernelName"], details.kernel_offset, lines, hidden, count)
    if found == signature_of_name(record["DemangledName"], hidden):
        return {}
    names = [each.name for each in found.parameters]
    names = names if len(names) == count else [""] * count
    return {
        "ArgNames": [name or f"arg{at}" for at, name in enumerate(names)],
        "Signature": msgspec.to_builtins(found),
    }


@contextmanager
def _optional(what: str, record: Json) -> Iterator[None]:
    try:
        yield
    # pyelftools raises many kinds of error, and the record is whole without what it would give.
    except Exception as error:
        name = shorten(record["DemangledName"])
        warnings.warn(f"the {what} of {name} cannot be read: {error!r}", stacklevel=2)


def copy_source(source: Path, directory: Path) -> Json:
    """Returns the key to add, if any. The caller holds the directory's lock."""
    try:
        text = source.read_bytes()
    except OSError as error:
        warnings.warn(f"--copy-source: {source} cannot be read: {error.strerror}", stacklevel=2)
        return {}
    place = Path("mneme-sources", hashlib.sha256(text).hexdigest()[:16], source.name)
    if not (directory / place).exists():
        with replacing(directory / place) as scratch:
            scratch.write_bytes(text)
    return {"SourceCopy": str(place)}


def find_sources(records: dict[Path, Json], *, to_copy: bool) -> dict[Path, Json]:
    """The keys to add to each record."""
    additions, without_lines = {}, 0
    for path in sorted(records, key=lambda path: records[path]["Modules"]):
        lines, added = None, {}
        with _optional("line table", records[path]):
            lines = _find_lines(path, records[path])
        with _optional("signature", records[path]):
            added = _find_signature(path, records[path], lines)
        with _optional("lambda", records[path]):
            lines = lines and _users_lines(path, records[path], lines)
        if lines:
            added.update(SourceFile=lines.file, SourceLine=lines.first, SourceEndLine=lines.last)
        without_lines += lines is None
        additions[path] = added
    if to_copy and without_lines:
        warnings.warn(
            f"--copy-source: no line table for {counted(without_lines, 'kernel')}; build with "
            "add_mneme(), or with -lineinfo (nvcc), -gline-tables-only (Clang) or -g1 (GCC)",
            stacklevel=2,
        )
    return additions
