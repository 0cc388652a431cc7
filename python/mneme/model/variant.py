"""An edited kernel."""

import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TypeAlias

from mneme._support.compiler_flags import for_front_end
from mneme._support.files import read_file
from mneme.binary.fatbins import COMPILED_MAGICS
from mneme.errors import InputError
from mneme.model.kinds import KINDS, Language
from mneme.replacement.store import find_manifest
from mneme.snapshots.snapshot import StrPath

#: In place of a compile database, this keeps Mneme from looking for one.
_NO_DATABASE = "none"
#: Such as `edit.cu:passes`, `libfast.so.1:ns::call<4>` or `model.py::rmsnorm`.
_FILE_AND_NAME = re.compile(
    rf"(.*?(?:{'|'.join(map(re.escape, KINDS))})(?:\.\d+)*)::?\s*([^/]*?)\s*", re.I | re.S
)


@dataclass(frozen=True)
class Variant:
    """What runs in place of the recorded kernel. A file is read again for each run."""

    #: A source, `.ll`, `.bc`, `.ptx` or `.cubin` file; a rebuilt program, library, object or
    #: fatbin; `FILE:NAME` for a kernel, a launcher or a Python function; a Python function or
    #: Triton kernel itself; or a saved replacement.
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
    #: A place, an expression or scratch for each parameter, as a list or with commas between them.
    args: str | Sequence[str | int | float | None] | None = None
    #: The program's compile_commands.json or its directory, or "none" to use none.
    compile_commands: StrPath | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) and not callable(innermost(self.path)):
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
        if language is Language.PYTHON and (flags or named_database(self)):
            raise InputError(f"{self.name}: is Python, so it takes no compiler flags or commands")
        if not self.is_source and (
            self.defines or self.include_dirs or flags or named_database(self)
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
        own = innermost(self.path)
        return getattr(own, "__qualname__", None) or type(own).__name__

    @property
    def suffix(self) -> str:
        return Path(file_and_name(self)[0]).suffix.lower() if object_of(self) is None else ".py"

    @property
    def is_source(self) -> bool:
        return language_of(self) in (Language.CPP, Language.PYTHON)


#: What stands for a Variant wherever one is taken.
AnyVariant: TypeAlias = Variant | StrPath | Callable[..., object] | None


def object_of(variant: Variant) -> Callable[..., object] | None:
    """The function or the Triton kernel. None if the variant is a file."""
    return None if isinstance(variant.path, str | os.PathLike) else variant.path


def innermost(function: Callable[..., object]) -> Callable[..., object]:
    """Triton's decorators each keep what they wrap as `fn`."""
    while type(function).__module__.startswith("triton.") and hasattr(function, "fn"):
        function = function.fn
    return function


def file_and_name(variant: Variant) -> tuple[str, str | None]:
    """A function has no file, unless it is a Triton kernel."""
    if (given := object_of(variant)) is None:
        found = None if os.path.lexists(variant.name) else _FILE_AND_NAME.fullmatch(variant.name)
        return (found[1], found[2] or variant.kernel) if found else (variant.name, variant.kernel)
    if (own := innermost(given)) is given:
        return variant.name, None
    return inspect.getfile(own), own.__name__


def named_database(variant: Variant) -> Path | None:
    named = variant.compile_commands
    return None if named is None or os.fspath(named) == _NO_DATABASE else Path(named)


def language_of(variant: Variant) -> Language:
    """The suffix decides, or else the file's first bytes. Raises InputError."""
    if variant.source is None and not object_of(variant) and find_manifest(Path(variant.name)):
        return Language.SAVED
    if variant.suffix in KINDS:
        return KINDS[variant.suffix].language
    path = Path(file_and_name(variant)[0])
    is_readable = variant.source is None and (os.path.isfile(path) or not variant.suffix)  # noqa: PTH113
    if is_readable and read_file(path, max(map(len, COMPILED_MAGICS))).startswith(COMPILED_MAGICS):
        return Language.PROGRAM
    if named_database(variant):
        return Language.CPP
    raise InputError(
        f"{path}: a variant must end in one of {', '.join(KINDS)}, or be a compiled program"
    )
