"""A variant as it was read for one trial, which is what the compilers get."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mneme._support import cache
from mneme._support.files import read_file
from mneme._support.text import encode

#: For a variant or a header. A compiled program is not read whole, and may be of any size.
LARGEST_VARIANT = 256 << 20


@dataclass(frozen=True)
class VariantFile:
    #: As the user gave it, for messages.
    path: str
    #: For a compiled program only its digest, since it is read as far as it is needed.
    contents: bytes
    #: Macros, include directories and flags, as NVRTC, nvcc, GCC and Clang all take them.
    options: list[str]
    #: The kernel's name, if the user gave one.
    kernel: str | None
    #: Of the contents, the options and the user's headers. Stored searches hold it.
    digest: str
    #: Whether the digest covers all that decides the compiled code.
    is_cacheable: bool
    #: It is C++, and no other text or binary.
    is_source: bool = False
    #: The user's headers that it may include, with their contents.
    headers: Sequence[tuple[Path, bytes]] = ()
    #: The macros, which `options` has too.
    defines: Mapping[str, object] = field(default_factory=dict)
    #: The options that the user gave, without the file's own directory.
    given_options: Sequence[str] = ()
    include_dirs: Sequence[Path] = ()
    #: What each parameter gets, if the user has said so.
    args: Sequence[str] | None = None
    #: The compile database that the user named, or else the one that was found.
    database: Path | None = None
    is_database_named: bool = False
    is_on_disk: bool = True
    #: Set if the variant is a Python object, and no file.
    function: Callable[..., object] | None = None
    #: It is given for several kernels, so only one of the recorded name will do.
    needs_namesake: bool = False
    #: It was given as FILE:NAME.
    is_named_in_path: bool = False

    @property
    def import_path(self) -> tuple[str, ...]:
        """Where Python looks for the modules that it imports."""
        return tuple(
            str(Path(each).absolute()) for each in map(str, (*self.include_dirs, *sys.path))
        )

    def with_line_marker(self) -> bytes:
        """The contents for a scratch copy, marked so that a compiler names the user's file."""
        name = re.sub(r'["\\\n]', "_", self.path)
        return encode(f'#line 1 "{name}"\n') + self.contents + b"\n"

    def with_flags(self, *flags: str) -> "VariantFile":
        """Its digest stays, so a key of the cache must hold the options too."""
        return replace(self, options=[*self.options, *(f for f in flags if f not in self.options)])


def as_utf8(text: bytes) -> bytes:
    """With no byte order mark."""
    if text.startswith((b"\xff\xfe", b"\xfe\xff")):
        return text.decode("utf-16", "replace").encode()
    return text.removeprefix(b"\xef\xbb\xbf")


def read_beside(file: VariantFile, path: Path) -> VariantFile:
    """Another source, to be compiled with a variant's options. Raises InputError."""
    contents = as_utf8(read_file(path))
    return replace(
        file,
        path=str(path),
        contents=contents,
        kernel=None,
        digest=cache.digest(contents),
        is_cacheable=file.is_cacheable and b"include" not in contents,
    )
