"""Reads a variant, with its headers, for one trial."""

import functools
import hashlib
import linecache
from pathlib import Path

from mneme._support import cache
from mneme._support.files import read_bounded, read_file
from mneme._support.text import encode, split_outside_brackets
from mneme.building.compile_database import find_database
from mneme.building.includes import headers_of, may_read_other_files
from mneme.building.variant_file import LARGEST_VARIANT, VariantFile, as_utf8
from mneme.errors import InputError
from mneme.model.kinds import Language
from mneme.model.variant import (
    Variant,
    file_and_name,
    innermost,
    language_of,
    named_database,
    object_of,
)
from mneme.replacement.store import find_manifest


@functools.lru_cache(maxsize=8)
def _digest_of_program(stamp: tuple[str, int, int]) -> bytes:
    with Path(stamp[0]).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _contents_of(variant: Variant, language: Language, path: str) -> bytes:
    """Text comes as UTF-8 with no byte order mark. Only its digest stands for a program."""
    if language is Language.SAVED:
        return read_file(find_manifest(Path(path)) or path)
    if language is Language.PROGRAM:
        if variant.source is not None:
            raise InputError(f"{path}: a compiled program must be on the disk")
        read_file(path, 0)
        return _digest_of_program(cache.stamp(Path(path)))
    if (given := object_of(variant)) is not None:
        is_kernel = innermost(given) is not given
        linecache.checkcache(path)  # It also holds the cells of a notebook.
        return encode("".join(linecache.getlines(path))) if is_kernel else b""
    source = variant.source
    data = read_bounded(path, LARGEST_VARIANT) if source is None else source
    return as_utf8(encode(data) if isinstance(data, str) else data)


def _args_of(variant: Variant) -> list[str] | None:
    if not isinstance(text := variant.args, str):
        return None if variant.args is None else list(map(str, variant.args))
    return [each.strip() for each in split_outside_brackets(text)] if text.strip() else []


def read_variant(variant: Variant) -> VariantFile:
    """Raises InputError."""
    language, (path, kernel), args = (
        language_of(variant),
        file_and_name(variant),
        _args_of(variant),
    )
    contents, beside = _contents_of(variant, language, path), Path(path).parent
    directories = [each.absolute() for each in (beside, *map(Path, variant.include_dirs))]
    is_cpp, is_on_disk = language is Language.CPP, variant.source is None
    headers = list(headers_of(contents, beside, directories)) if is_cpp else []
    found = [header for header in headers if header]
    # Stored searches hold this digest, so what goes into it must not change.
    settings = sorted(variant.defines.items()), list(variant.flags), kernel, variant.suffix
    parts: list[object] = [part for header, text in found for part in (header.name, text)]
    function = None if contents else object_of(variant)
    parts += [each for each in (args, function and variant.name) if each is not None]
    values = {k: int(v) if isinstance(v, bool) else v for k, v in variant.defines.items()}
    macros = [f"-D{name}={value}" for name, value in values.items()]
    macros += ["-D__HIP_PLATFORM_NVIDIA__"] if variant.suffix == ".hip" else []
    own, *includes = (f"-I{directory}" for directory in directories)
    may_find = is_cpp and is_on_disk and variant.compile_commands is None
    return VariantFile(
        path=path,
        contents=contents,
        options=[*macros, own, *includes, *variant.flags],
        kernel=kernel,
        digest=cache.digest(contents, settings, *parts),
        is_cacheable=all(headers)
        and not may_read_other_files([contents, *(text for _, text in found)], variant.flags),
        is_source=is_cpp,
        headers=found,
        defines=variant.defines,
        given_options=[*macros, *includes, *variant.flags],
        include_dirs=directories[1:],
        args=args,
        database=find_database(Path(path)) if may_find else named_database(variant),
        is_database_named=not may_find,
        is_on_disk=is_on_disk,
        function=function,
        is_named_in_path=kernel is not None and path != variant.name,
    )
