"""An edited kernel."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from mneme._support import cache
from mneme._support.text import encode
from mneme.errors import InputError
from mneme.snapshots.snapshot import StrPath
from mneme.variants.includes import headers_of, may_read_other_files
from mneme.variants.kinds import KINDS
from mneme.variants.variant_file import VariantFile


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
        if self.suffix not in KINDS:
            raise InputError(f"{self.path}: a variant must end in one of {', '.join(KINDS)}")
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
        return KINDS[self.suffix].is_source


def _contents_of(variant: Variant) -> bytes:
    """Text comes as UTF-8 with no byte order mark."""
    if isinstance(variant.source, str):
        data = encode(variant.source)
    else:
        try:
            data = Path(variant.path).read_bytes() if variant.source is None else variant.source
        except OSError as error:
            raise InputError(f"{variant.path}: cannot be read: {error.strerror}") from None
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(b"\xef\xbb\xbf")


def read_variant(variant: Variant) -> VariantFile:
    """Raises InputError."""
    contents, beside = _contents_of(variant), Path(variant.path).parent
    directories = [each.absolute() for each in (beside, *map(Path, variant.include_dirs))]
    headers = list(headers_of(contents, beside, directories)) if variant.is_source else []
    found = [header for header in headers if header]
    # Stored searches hold this digest, so what goes into it must not change.
    settings = sorted(variant.defines.items()), list(variant.flags), variant.kernel, variant.suffix
    parts = [part for path, text in found for part in (path.name, text)]
    values = {k: int(v) if isinstance(v, bool) else v for k, v in variant.defines.items()}
    return VariantFile(
        path=os.fspath(variant.path),
        contents=contents,
        options=[
            *(f"-D{name}={value}" for name, value in values.items()),
            *(f"-I{directory}" for directory in directories),
            *variant.flags,
        ],
        kernel=variant.kernel,
        digest=cache.digest(contents, settings, *parts),
        is_cacheable=all(headers)
        and not may_read_other_files([contents, *(text for _, text in found)], variant.flags),
    )
