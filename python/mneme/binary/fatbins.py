"""Finds the device code inside an executable, a library, an object, an archive or a fatbin.

All of them hold fatbins as they are, so those are found by their first bytes. NVIDIA does not
document a fatbin's entries; a test holds this to what nvcc writes.
"""

import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

ELF_MAGIC, FATBIN_MAGIC = b"\x7fELF", b"\x50\xed\x55\xba"
#: How a compiled file starts. The last is an archive.
COMPILED_MAGICS = (ELF_MAGIC, FATBIN_MAGIC, b"!<arch>\n")

#: The magic number, the version and the header's size. The size of the entries follows.
_START = FATBIN_MAGIC + struct.pack("<HH", 1, 16)
_HEADER_SIZE = 16
#: An entry's form, the sizes of its header and of its payload, its architecture and its flags.
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")
_IS_SPECIFIC = 1 << 20


class Form(IntEnum):
    PTX = 1
    CUBIN = 2
    #: What link-time optimisation starts from.
    LTO_IR = 8


@dataclass(frozen=True)
class Entry:
    form: int
    #: Such as 90.
    architecture: int
    #: It runs only on exactly that architecture, as code for sm_90a does.
    is_specific: bool
    #: Where in the file its header starts, where its payload starts, and where that ends.
    start: int
    payload: int
    stop: int

    def runs_on(self, architecture: int) -> bool:
        if self.is_specific or self.architecture > architecture:
            return self.architecture == architecture
        return self.form != Form.CUBIN or self.architecture // 10 == architecture // 10

    def alone(self, file: bytes | mmap.mmap) -> bytes:
        """A fatbin that holds only this entry."""
        return _START + struct.pack("<Q", self.stop - self.start) + file[self.start : self.stop]


def _entries_of_one(file: bytes | mmap.mmap, at: int, end: int) -> list[Entry]:
    """Empty unless they fill the fatbin exactly, since other data may start like a fatbin."""
    entries = []
    while at + _ENTRY.size <= end <= len(file):
        form, header_size, size, architecture, flags = _ENTRY.unpack_from(file, at)
        if header_size < _ENTRY.size:
            break
        payload, is_specific = at + header_size, bool(flags & _IS_SPECIFIC)
        entries.append(Entry(form, architecture, is_specific, at, payload, payload + size))
        at = entries[-1].stop
    return entries if at == end else []


def fatbins_in(file: bytes | mmap.mmap) -> Iterator[list[Entry]]:
    """The entries of each. They are forms of the same code."""
    at = 0
    while (start := file.find(_START, at)) >= 0:
        first = start + _HEADER_SIZE
        size = int.from_bytes(file[start + len(_START) : first], "little")
        entries = _entries_of_one(file, first, first + size)
        yield entries
        at = entries[-1].stop if entries else start + 1


def best_of(entries: list[Entry], form: Form, architecture: int) -> Entry | None:
    """The one that the driver would choose."""
    usable = (each for each in entries if each.form == form and each.runs_on(architecture))
    return max(usable, key=lambda each: (each.architecture, each.is_specific), default=None)
