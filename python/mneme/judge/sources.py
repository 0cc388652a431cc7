"""The text of the source files that a kernel was compiled from.

A record may name any file. So one is read only if it is the record's own copy, or if its size and
its time of change are those that the compiler has noted.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from mneme._support.files import read_bounded, read_file
from mneme._support.text import decode
from mneme.building.reading import read_variant
from mneme.building.variant_file import LARGEST_VARIANT, as_utf8
from mneme.errors import InputError
from mneme.model.profile import Profile
from mneme.model.variant import Variant
from mneme.records.launch import RecordedLaunch
from mneme.records.model import Kernel


def _lines_of(text: bytes) -> list[str]:
    return [*map(decode, as_utf8(text).splitlines())]


def copied_lines(kernel: Kernel) -> list[str]:
    """Of the record's own copy. Raises InputError."""
    source = kernel.source
    if not (
        source
        and source.copy
        and source.copy.resolve().is_relative_to(kernel.path.parent.resolve())
    ):
        where = f"its source was {source}" if source else "its source is not known"
        raise InputError(f"{where}; `mneme record --copy-source` would keep a copy")
    return _lines_of(read_bounded(source.copy, LARGEST_VARIANT))


def _paths_in(profile: Profile) -> set[str]:
    return {own.line.path for each in profile.kernels for own in each.traffic or () if own.line}


def _unchanged_files(launch: RecordedLaunch) -> Iterator[str]:
    from mneme.binary.line_tables import LineTable  # Its ELF library is slow to import.

    steps = launch.sequence.all if launch.sequence else ()
    for code, symbol in {(launch.code, launch.kernel_name), *((e.code, e.symbol) for e in steps)}:
        if code:
            files = LineTable(read_file(code)).files_of(symbol)
            yield from (each.path for each in files if each.is_unchanged)


def sources_of(
    profile: Profile, kernel: Kernel, launch: RecordedLaunch, variant: Variant | None
) -> dict[str, list[str]]:
    """Those that have some of the profile's accesses, and are at hand, by their paths."""
    found, wanted = {}, _paths_in(profile)
    if wanted and variant:
        file = read_variant(variant)
        own = {str(path): text for path, text in file.headers}
        for path in wanted:
            is_given = PurePath(path).name == PurePath(file.path).name and variant.is_source
            if text := file.contents if is_given else own.get(path):
                found[path] = _lines_of(text)
    elif wanted:
        with suppress(InputError):
            if kernel.source and kernel.source.file in wanted:
                found[kernel.source.file] = copied_lines(kernel)
        with suppress(InputError):
            for path in wanted & {*_unchanged_files(launch)}:
                found[path] = _lines_of(read_bounded(Path(path), LARGEST_VARIANT))
    return found
