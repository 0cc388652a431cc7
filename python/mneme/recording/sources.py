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
from mneme.records.directory import Json, replacing, steps_in
from mneme.records.schema import validated


@functools.lru_cache(maxsize=1)  # The kernels of one module come together.
def _module_of(code: Path) -> Module:
    return Module(code.read_bytes())


def _find_lines(module: Module, details: Details, symbol: str) -> LineRange | None:
    return details.find_lines(module.line_table, symbol) if module.line_table else None


def _find_signature(
    module: Module, details: Details, kernel: Json, lines: LineRange | None, count: int
) -> Json:
    """The keys to add. There are none if the kernel's name says as much."""
    hidden = details.hidden_parameters
    found = module.signature(kernel["KernelName"], details.kernel_offset, lines, hidden, count)
    if found == signature_of_name(kernel["DemangledName"], hidden):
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


def _describe(path: Path, vendor: str, kernel: Json, launch: Json, count: int) -> Json:
    """The keys to add to a kernel's record, or to a sequence's step."""
    lines, added, symbol = None, {}, kernel["KernelName"]

    def parts() -> tuple[Module, Details]:
        module = _module_of(path.parent / kernel["Modules"][0])
        return module, validated(launch, DETAILS[vendor], str(path))

    with _optional("line table", kernel):
        lines = _find_lines(*parts(), symbol)
    with _optional("signature", kernel):
        added = _find_signature(*parts(), kernel, lines, count)
    with _optional("lambda", kernel):
        if lines and (table := parts()[0].line_table):
            lines = table.functor_in(symbol, lines) or lines
    if lines:
        added.update(SourceFile=lines.file, SourceLine=lines.first, SourceEndLine=lines.last)
    return added


def _key_of(step: Json) -> tuple[str, str]:
    return step["Modules"][0], step["KernelName"]


def add_sources(record: Json, added: Json) -> None:
    """`added` is what `find_sources` has given for the record."""
    for step in steps_in(record):
        step.update(added.get("Steps", {}).get(_key_of(step), {}))
    record.update({key: value for key, value in added.items() if key != "Steps"})


def find_sources(records: dict[Path, Json], *, to_copy: bool) -> dict[Path, Json]:
    """What to add to each record."""
    additions: dict[Path, Json] = {}
    without_lines = 0
    for path, record in sorted(records.items(), key=lambda each: each[1].get("Modules", [])):
        describe = functools.partial(_describe, path, record["Vendor"])
        if steps := {_key_of(each): each for each in steps_in(record)}:
            found = {
                key: describe(each, each["Launch"], each["ArgumentCount"] - 1)
                for key, each in sorted(steps.items())
            }
            additions[path] = {"Steps": found}
        else:
            launch = next(iter(record["instances"].values()))["Launch"]
            additions[path] = describe(record, launch, len(record["ArgNames"]))
            without_lines += "SourceFile" not in additions[path]
    if to_copy and without_lines:
        warnings.warn(
            f"--copy-source: no line table for {counted(without_lines, 'kernel')}; build with "
            "add_mneme(), or with -lineinfo (nvcc), -gline-tables-only (Clang) or -g1 (GCC)",
            stacklevel=2,
        )
    return additions
