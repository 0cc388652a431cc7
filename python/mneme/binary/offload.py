"""Finds the device code in an object that a recent Clang has compiled with -fgpu-rdc.

Such an object holds no fatbin. It has one of LLVM's "offload binaries" for each architecture, one
behind the other. Each is an image with a table of strings; see `llvm-offload-binary`'s manual.
"""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from mneme.binary.fatbins import ELF_MAGIC, Entry, Form

#: The `form` of an entry that -foffload-lto has left as LLVM's bitcode.
BITCODE = -1

_MAGIC = b"\x10\xff\x10\xad"
#: The version, the whole size and the offset of the entries. From version 2 on, their number.
_HEADER = struct.Struct("<4xIQQQ")
#: The image's kind; the offset and number of the strings; the offset and size of the image.
_ENTRY = struct.Struct("<H6xQQQQ")
#: The offsets of a key and of its value.
_STRING = struct.Struct("<QQ")
_BITCODE_KIND = 2
_ARCHITECTURE = re.compile(rb"sm_(\d{2,3})(a?)f?\0")


def _architecture(binary: bytes, strings: int, count: int) -> re.Match[bytes] | None:
    for key, value in _STRING.iter_unpack(binary[strings : strings + count * _STRING.size]):
        if binary.startswith(b"arch\0", key):
            return _ARCHITECTURE.match(binary[value : value + 16])
    return None


def _entries_of_one(file: bytes | mmap.mmap, start: int) -> tuple[list[Entry], int]:
    """Those for NVIDIA's GPUs, and where it ends. Other data may start like an offload binary."""
    with suppress(struct.error):
        version, size, first, count = _HEADER.unpack_from(file, start)
        if version in (1, 2) and _HEADER.size <= size <= len(file) - start:
            binary, entries = file[start : start + size], []
            table = binary[first : first + _ENTRY.size * (count if version == 2 else 1)]
            for kind, strings, string_count, offset, length in _ENTRY.iter_unpack(table):
                found = _architecture(binary, strings, string_count)
                is_cubin = binary.startswith(ELF_MAGIC, offset)
                if found and 0 < offset <= size - length and (is_cubin or kind == _BITCODE_KIND):
                    form = Form.CUBIN if is_cubin else BITCODE
                    places = start, start + offset, start + offset + length
                    entries.append(Entry(form, int(found[1]), bool(found[2]), *places))
            return entries, start + size
    return [], start + 1


def offloaded_in(file: bytes | mmap.mmap) -> Iterator[list[Entry]]:
    """The entries of each source file, as `fatbins_in` gives them."""
    unit: dict[tuple[int, bool], Entry] = {}
    end = 0
    while (start := file.find(_MAGIC, end)) >= 0:
        entries, stop = _entries_of_one(file, start)
        found = {(each.architecture, each.is_specific): each for each in entries}
        # `ld -r` leaves no gap between files, but there an architecture comes again.
        if unit and (start != end or found.keys() & unit.keys()):
            yield list(unit.values())
            unit = {}
        unit, end = unit | found, stop
    if unit:
        yield list(unit.values())
