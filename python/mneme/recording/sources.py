"""Adds each kernel's source file and lines to its record, once the program has ended."""

import functools
import hashlib
import warnings
from pathlib import Path

from mneme._support.text import counted, shorten
from mneme.binary.line_tables import LineRange, LineTable
from mneme.records.details import DETAILS, Details
from mneme.records.directory import Json, locked, read_record, replacing, write_record
from mneme.records.schema import validated


@functools.lru_cache(maxsize=1)  # The kernels of one module come together.
def _table_of(code: Path) -> LineTable | None:
    image = code.read_bytes()
    return LineTable(image) if b".debug_line\0" in image else None


def _find_lines(path: Path, record: Json) -> LineRange | None:
    try:
        table = _table_of(path.parent / record["Modules"][0])
        if table is None:
            return None
        launch = next(iter(record["instances"].values()))["Launch"]
        details: Details = validated(launch, DETAILS[record["Vendor"]], str(path))
        return details.find_lines(table, record["KernelName"])
    # pyelftools raises many kinds of error, and the record is whole without its lines.
    except Exception as error:
        name = shorten(record["DemangledName"])
        warnings.warn(f"the line table of {name} cannot be read: {error!r}", stacklevel=2)
        return None


def _copy(source: Path, directory: Path) -> str | None:
    try:
        text = source.read_bytes()
    except OSError as error:
        warnings.warn(f"--copy-source: {source} cannot be read: {error.strerror}", stacklevel=2)
        return None
    place = Path("mneme-sources", hashlib.sha256(text).hexdigest()[:16], source.name)
    if not (directory / place).exists():
        with replacing(directory / place) as scratch:
            scratch.write_bytes(text)
    return str(place)


def add_sources(records: dict[Path, Json], copy_source: bool) -> None:
    without_lines = 0
    for path in sorted(records, key=lambda path: records[path]["Modules"]):
        lines = _find_lines(path, records[path])
        if lines is None:
            without_lines += 1
            continue
        with locked(path.parent):
            if not path.exists():  # Another command has moved or cleaned it.
                continue
            record = read_record(path)
            record.update(SourceFile=lines.file, SourceLine=lines.first, SourceEndLine=lines.last)
            if copy_source and (copy := _copy(Path(lines.file), path.parent)):
                record["SourceCopy"] = copy
            write_record(path, record)
    if copy_source and without_lines:
        warnings.warn(
            f"--copy-source: no line table for {counted(without_lines, 'kernel')}; build with "
            "add_mneme(), or with -lineinfo (nvcc), -gline-tables-only (Clang) or -g1 (GCC)",
            stacklevel=2,
        )
