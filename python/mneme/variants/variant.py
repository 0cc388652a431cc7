"""An edited kernel."""

import functools
import hashlib
import inspect
import linecache
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TypeAlias

from mneme._support import cache
from mneme._support.text import encode
from mneme.binary.fatbins import COMPILED_MAGICS
from mneme.errors import InputError
from mneme.replacement.store import find_manifest
from mneme.snapshots.snapshot import StrPath
from mneme.variants.compile_database import find_database
from mneme.variants.flags import for_front_end
from mneme.variants.includes import headers_of, may_read_other_files
from mneme.variants.kinds import KINDS, Language
from mneme.variants.variant_file import (
    LARGEST_VARIANT,
    VariantFile,
    as_utf8,
    read_bounded,
    read_file,
)

#: In place of a compile database, this keeps Mneme from looking for one.
_NO_DATABASE = "none"


@dataclass(frozen=True)
class Variant:
    """What runs in place of the recorded kernel. A file is read again for each run."""

    #: A source, `.ll`, `.bc`, `.ptx` or `.cubin` file; a rebuilt program, library, object or
    #: fatbin; `FILE.py:NAME`; a Python function or Triton kernel itself; or a saved replacement.
    path: StrPath | Callable[..., object]
    _: KW_ONLY
    #: The contents, for a file that is not on the disk.
    source: str | bytes | None = field(default=None, repr=False)
    #: Macros; a Triton kernel's constants and options; or a function's keyword arguments.
    defines: Mapping[str, object] = field(default_factory=dict)
    include_dirs: Sequence[StrPath] = ()
    #: Further words for the compiler, such as `--use_fast_math`.
    flags: Sequence[str] = ()
    #: Its name, where that is not the recorded kernel's.
    kernel: str | None = None
    #: A place or a number for each parameter, as a list or with commas between them.
    args: str | Sequence[str | int | float | None] | None = None
    #: The program's compile_commands.json or its directory, or "none" to use none.
    compile_commands: StrPath | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) and not callable(_innermost(self.path)):
            raise InputError(f"a variant is a path or a function (got {self.path!r})")
        language = language_of(self)
        for name in ("include_dirs", "flags"):
            if isinstance(getattr(self, name), str | os.PathLike):
                raise InputError(f"{name} must be a list (got {getattr(self, name)!r})")
        for name in self.defines:
            if not re.fullmatch(r"[A-Za-z_]\w*(\(.*\))?", name):
                raise InputError(f"{name!r} is not the name of a macro")
        is_for_ptxas = language in (Language.PTX, Language.IR)
        flags = for_front_end(self.flags) if is_for_ptxas else self.flags
        if language is Language.PYTHON and (flags or _named_database(self)):
            raise InputError(f"{self.name}: is Python, so it takes no compiler flags or commands")
        if not self.is_source and (
            self.defines or self.include_dirs or flags or _named_database(self)
        ):
            raise InputError(
                f"{self.name}: is already compiled, so it takes no macros, include directories or "
                "compiler flags"
            )

    @property
    def name(self) -> str:
        """The path, or the function's name."""
        if isinstance(self.path, str | os.PathLike):
            return os.fspath(self.path)
        own = _innermost(self.path)
        return getattr(own, "__qualname__", None) or type(own).__name__

    @property
    def suffix(self) -> str:
        return Path(_file_and_name(self)[0]).suffix.lower() if _object_of(self) is None else ".py"

    @property
    def is_source(self) -> bool:
        return language_of(self) in (Language.CPP, Language.PYTHON)


#: What stands for a Variant wherever one is taken.
AnyVariant: TypeAlias = Variant | StrPath | Callable[..., object] | None


def _object_of(variant: Variant) -> Callable[..., object] | None:
    """The function or the Triton kernel. None if the variant is a file."""
    return None if isinstance(variant.path, str | os.PathLike) else variant.path


def _innermost(function: Callable[..., object]) -> Callable[..., object]:
    """Triton's decorators each keep what they wrap as `fn`."""
    while type(function).__module__.startswith("triton.") and hasattr(function, "fn"):
        function = function.fn
    return function


def _file_and_name(variant: Variant) -> tuple[str, str | None]:
    """A function has no file, unless it is a Triton kernel."""
    if (given := _object_of(variant)) is None:
        found = re.fullmatch(r"(.*\.py)::?\s*(\w*)\s*", variant.name, re.I | re.S)
        return (found[1], found[2] or variant.kernel) if found else (variant.name, variant.kernel)
    if (own := _innermost(given)) is given:
        return variant.name, None
    return inspect.getfile(own), own.__name__


def _named_database(variant: Variant) -> Path | None:
    named = variant.compile_commands
    return None if named is None or os.fspath(named) == _NO_DATABASE else Path(named)


def language_of(variant: Variant) -> Language:
    """The suffix decides, or else the file's first bytes. Raises InputError."""
    if variant.source is None and not _object_of(variant) and find_manifest(Path(variant.name)):
        return Language.SAVED
    if variant.suffix in KINDS:
        return KINDS[variant.suffix].language
    path = Path(variant.name)
    is_readable = variant.source is None and (os.path.isfile(path) or not variant.suffix)  # noqa: PTH113
    if is_readable and read_file(path, max(map(len, COMPILED_MAGICS))).startswith(COMPILED_MAGICS):
        return Language.PROGRAM
    if _named_database(variant):
        return Language.CPP
    raise InputError(
        f"{path}: a variant must end in one of {', '.join(KINDS)}, or be a compiled program"
    )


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
    if (given := _object_of(variant)) is not None:
        is_kernel = _innermost(given) is not given
        linecache.checkcache(path)  # It also holds the cells of a notebook.
        return encode("".join(linecache.getlines(path))) if is_kernel else b""
    source = variant.source
    data = read_bounded(path, LARGEST_VARIANT) if source is None else source
    return as_utf8(encode(data) if isinstance(data, str) else data)


def _args_of(variant: Variant) -> list[str] | None:
    if isinstance(variant.args, str):
        return [each.strip() for each in variant.args.split(",")] if variant.args.strip() else []
    return None if variant.args is None else list(map(str, variant.args))


def read_variant(variant: Variant) -> VariantFile:
    """Raises InputError."""
    language, (path, kernel), args = (
        language_of(variant),
        _file_and_name(variant),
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
    function = None if contents else _object_of(variant)
    parts += [each for each in (args, function and variant.name) if each is not None]
    values = {k: int(v) if isinstance(v, bool) else v for k, v in variant.defines.items()}
    macros = [f"-D{name}={value}" for name, value in values.items()]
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
        database=find_database(Path(path)) if may_find else _named_database(variant),
        is_database_named=not may_find,
        is_on_disk=is_on_disk,
        function=function,
    )
