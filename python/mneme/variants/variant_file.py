"""A variant as it was read for one trial, which is what the compilers get."""

import re
from dataclasses import dataclass

from mneme._support.text import encode


@dataclass(frozen=True)
class VariantFile:
    #: As the user gave it, for messages.
    path: str
    contents: bytes
    #: Macros, include directories and flags, as NVRTC, nvcc, GCC and Clang all take them.
    options: list[str]
    #: The kernel's name, if the user gave one.
    kernel: str | None
    #: Of the contents, the options and the user's headers. Stored searches hold it.
    digest: str
    #: Whether the digest covers all that decides the compiled code.
    is_cacheable: bool

    def with_line_marker(self) -> bytes:
        """The contents for a scratch copy, marked so that a compiler names the user's file."""
        name = re.sub(r'["\\\n]', "_", self.path)
        return encode(f'#line 1 "{name}"\n') + self.contents + b"\n"
