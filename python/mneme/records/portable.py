"""The code of a record from which its kernel can be compiled again: LLVM IR and PTX.

Both lie inside the cubin, so they are read from there and are not stored a second time. The modules
of a record of LLNL's Mneme are bitcode themselves.
"""

import functools
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mneme._support import cache
from mneme._support.text import encode
from mneme.binary.bitcode import BITCODE_MAGIC
from mneme.binary.elf import MachineCode

NEEDS_VARIANT = (
    "comes from LLNL's Mneme, and its bitcode is missing or lacks the kernel, so replay needs the "
    "kernel as a --variant"
)


class PortableCode(NamedTuple):
    #: One module for each source file. Empty unless one of them has the kernel.
    bitcode: tuple[bytes, ...] = ()
    #: As in MachineCode.
    debug_ptx: bytes = b""


@functools.lru_cache(maxsize=32)
def _read(stamp: tuple[str, int, int]) -> PortableCode:
    data = Path(stamp[0]).read_bytes()
    if data.startswith(BITCODE_MAGIC):
        return PortableCode((data,))
    code = MachineCode(data)
    return PortableCode(code.bitcode, code.debug_ptx)


def with_kernel(bitcode: Iterable[bytes], kernel: str) -> tuple[bytes, ...]:
    """Those that name the kernel come first. Empty if none does.

    Bitcode has its symbols as plain text. When modules are linked, the first keeps the names of its
    static variables.
    """
    name = encode(kernel)
    ordered = sorted(bitcode, key=lambda module: name not in module)
    return tuple(ordered) if ordered and name in ordered[0] else ()


def portable_code(modules: Iterable[Path], kernel: str) -> PortableCode:
    """A file that cannot be read holds none."""
    found = []
    for path in modules:
        with suppress(OSError):
            found += [_read(cache.stamp(path))] if path.is_file() else []
    return PortableCode(
        with_kernel((module for each in found for module in each.bitcode), kernel),
        found[0].debug_ptx if found else b"",
    )
