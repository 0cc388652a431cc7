"""An edited kernel."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from mneme._support import cache
from mneme._support.text import encode
from mneme.errors import InputError
from mneme.snapshots.snapshot import StrPath

HOST_SUFFIXES = (".cpp", ".cc", ".cxx")
CUDA_SUFFIXES = (".cu", ".cuh")
_SUFFIXES = (*CUDA_SUFFIXES, ".ptx", ".cubin", *HOST_SUFFIXES)

_INCLUDE = re.compile(rb'#\s*(?:include\w*|embed)\s*(?:"([^"\n]+)"|<([^>\n]+)>)?')
#: Compiler flags that cannot make it read a file that `#include` lines do not lead to.
_PLAIN_FLAG = re.compile(
    r"-(?:[DUW]|O\d|g|G$|m[a-z]|-?std=|-?use_fast_math|-?(?:fmad|ftz|prec-\w+|maxrregcount)="
    r"|-?lineinfo|-?restrict|f(?:no-)?(?:fast-math|fp-contract|unroll|openmp|tree-))"
)


@dataclass(frozen=True)
class Variant:
    """A file to run in place of the recorded kernel. It is read again for each run."""

    #: Its suffix says what it is: `.cu`, `.ptx`, `.cubin`, or `.cpp` on the host vendor.
    path: StrPath
    _: KW_ONLY
    #: The contents, for a file that is not on the disk.
    source: str | bytes | None = field(default=None, repr=False)
    defines: Mapping[str, object] = field(default_factory=dict)
    include_dirs: Sequence[StrPath] = ()
    #: Further words for the compiler, such as `--use_fast_math`.
    flags: Sequence[str] = ()
    #: Its name, where that is not the recorded kernel's.
    kernel: str | None = None

    def __post_init__(self) -> None:
        if self.suffix not in _SUFFIXES:
            raise InputError(f"{self.path}: a variant must end in one of {', '.join(_SUFFIXES)}")
        for name in ("include_dirs", "flags"):
            if isinstance(getattr(self, name), str | os.PathLike):
                raise InputError(f"{name} must be a list (got {getattr(self, name)!r})")
        for name in self.defines:
            if not re.fullmatch(r"[A-Za-z_]\w*(\(.*\))?", name):
                raise InputError(f"{name!r} is not the name of a macro")
        if not self.is_source and (self.defines or self.include_dirs or self.flags):
            raise InputError(
                f"{self.path}: is already compiled, so it takes no macros, include directories or "
                "compiler flags"
            )

    @property
    def suffix(self) -> str:
        return Path(self.path).suffix.lower()

    @property
    def is_source(self) -> bool:
        return self.suffix in (*CUDA_SUFFIXES, *HOST_SUFFIXES)

    @property
    def _directories(self) -> list[Path]:
        return [each.absolute() for each in (Path(self.path).parent, *map(Path, self.include_dirs))]

    def _read(self) -> bytes:
        """Text comes as UTF-8 with no byte order mark. Raises InputError."""
        if isinstance(self.source, str):
            data = encode(self.source)
        else:
            try:
                data = Path(self.path).read_bytes() if self.source is None else self.source
            except OSError as error:
                raise InputError(f"{self.path}: cannot be read: {error.strerror}") from None
        if data.startswith((b"\xff\xfe", b"\xfe\xff")):
            return data.decode("utf-16", "replace").encode()
        return data.removeprefix(b"\xef\xbb\xbf")

    def _options(self) -> list[str]:
        """As NVRTC, nvcc, GCC and Clang all take them."""
        values = {k: int(v) if isinstance(v, bool) else v for k, v in self.defines.items()}
        return [
            *(f"-D{name}={value}" for name, value in values.items()),
            *(f"-I{directory}" for directory in self._directories),
            *self.flags,
        ]

    def _headers(self, text: bytes) -> Iterator[tuple[Path, bytes] | None]:
        """Every file of the user's that it may include, and None for a name that is computed."""
        waiting = [(Path(self.path).parent, text)]
        seen = set()
        while waiting:
            beside, text = waiting.pop()
            for quoted, angled in _INCLUDE.findall(text.replace(b"\\\n", b"")):
                if not quoted + angled:
                    yield None
                for directory in (beside, *self._directories):
                    path = directory / os.fsdecode(quoted + angled).replace("\0", "")
                    if os.path.isfile(path) and path.resolve() not in seen:  # noqa: PTH113
                        seen.add(path.resolve())
                        waiting.append((path.parent, path.read_bytes()))
                        yield path, waiting[-1][1]

    def _digest(self, text: bytes) -> tuple[str, bool]:
        """Also says whether it covers all that decides the code, so that a cache may trust it."""
        headers = list(self._headers(text)) if self.is_source else []
        parts = [part for header in headers if header for part in (header[0].name, header[1])]
        is_whole = (
            all(headers)
            and not any(b"__has_include" in part for part in (text, *parts[1::2]))
            and all(map(_PLAIN_FLAG.match, self.flags))
            and not any(map(os.environ.get, ("CPATH", "CPLUS_INCLUDE_PATH")))
        )
        options = sorted(self.defines.items()), list(self.flags), self.kernel, self.suffix
        return cache.digest(text, options, *parts), is_whole
