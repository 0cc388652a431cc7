"""Adds a margin after a cubin's `__constant__` variables, so that there is something to poison.

A read past the end of a constant bank gives zero, which often leaves a result as it should be. In
the program, another variable may lie there.
"""

import io
import struct
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from mneme.binary.elf import SECTION_SIZE_OFFSET, has_second_form, is_compilers_own

#: A multiple of every section's alignment, so that the sections after the margin stay aligned.
MARGIN_SIZE = 1024

_BANK = ".nv.constant3"
_LARGEST_BANK = 64 << 10
# Where the headers of the file, of a section and of a segment have these fields.
_E_PHOFF, _E_SHOFF = 32, 40
_SH_OFFSET = 24
_P_OFFSET, _P_FILESZ, _P_MEMSZ = 8, 32, 40


class Margin(NamedTuple):
    #: The program's last variable in the bank, and its size.
    symbol: str
    size: int
    #: From the start of that variable to the start of the margin.
    distance: int


def pad_constants(image: bytes) -> tuple[bytes, Margin | None]:
    """Returns the new image and its margin of zeros, or the same image if it cannot have one."""
    elf = ELFFile(io.BytesIO(image))
    sections = list(elf.iter_sections())
    names = [each.name for each in sections]
    if _BANK not in names or has_second_form(names):
        return image, None
    bank_number = names.index(_BANK)
    start, size = sections[bank_number]["sh_offset"], sections[bank_number]["sh_size"]
    variables = [
        each
        for each in elf.get_section_by_name(".symtab").iter_symbols()
        if each["st_shndx"] == bank_number and each["st_size"] and not is_compilers_own(each.name)
    ]
    if not variables or size + MARGIN_SIZE > _LARGEST_BANK:
        return image, None

    end = start + size
    tables = {_E_PHOFF: elf["e_phoff"], _E_SHOFF: elf["e_shoff"]}
    growing = [at for at, offset in tables.items() if offset >= end]
    growing.append(elf["e_shoff"] + bank_number * elf["e_shentsize"] + SECTION_SIZE_OFFSET)
    for number, section in enumerate(sections):
        if section["sh_offset"] >= end:
            growing.append(elf["e_shoff"] + number * elf["e_shentsize"] + _SH_OFFSET)
    for number, segment in enumerate(elf.iter_segments()):
        header = elf["e_phoff"] + number * elf["e_phentsize"]
        if segment["p_offset"] >= end:
            growing.append(header + _P_OFFSET)
        elif segment["p_offset"] + segment["p_filesz"] >= end:
            growing += [header + _P_FILESZ, header + _P_MEMSZ]
    edited = bytearray(image)
    for at in growing:
        struct.pack_into("<Q", edited, at, struct.unpack_from("<Q", image, at)[0] + MARGIN_SIZE)
    edited[end:end] = bytes(MARGIN_SIZE)
    last = max(variables, key=lambda each: each["st_value"])
    return bytes(edited), Margin(last.name, last["st_size"], size - last["st_value"])
