"""Makes a cubin's kernels use memory of another module in place of their own variables.

Optimised code reads the address of a `__device__` variable from a slot in constant bank 4, which
the loader fills from a relocation. Filling the slot and dropping the relocation moves the variable.
"""

import io
import struct
from collections.abc import Mapping

from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection

from mneme.binary.elf import SECTION_SIZE_OFFSET, has_second_form

_SLOTS = ".nv.constant4"
#: The relocation that stores a whole address.
_R_CUDA_64 = 2


def link_variables(image: bytes, addresses: Mapping[str, int]) -> tuple[bytes, dict[str, int]]:
    """Returns the new image, and those of the symbols' addresses that it uses.

    A variable stays where it is if anything but a slot holds its address, as an initialiser or the
    instructions of a debug build may.
    """
    elf, linked = ELFFile(io.BytesIO(image)), dict(addresses)
    sections, slot_tables = list(elf.iter_sections()), []
    if has_second_form(each.name for each in sections):
        return image, {}
    for number, table in enumerate(sections):
        if not isinstance(table, RelocationSection):
            continue
        target, symbols = elf.get_section(table["sh_info"]), elf.get_section(table["sh_link"])
        if "debug" in target.name:
            continue
        entries = [
            (each, symbols.get_symbol(each["r_info_sym"])) for each in table.iter_relocations()
        ]
        for entry, symbol in entries:
            if symbol["st_info"]["type"] == "STT_SECTION":  # It may stand for any variable.
                return image, {}
            if target.name != _SLOTS or entry["r_info_type"] != _R_CUDA_64:
                linked.pop(symbol.name, None)
        if target.name == _SLOTS:
            slot_tables.append((number, table, target, entries))

    edited = bytearray(image)
    for number, table, slots, entries in slot_tables:
        kept, size = b"", table["sh_entsize"]
        for index, (entry, symbol) in enumerate(entries):
            if symbol.name in linked:
                slot = slots["sh_offset"] + entry["r_offset"]
                (stored,) = struct.unpack_from("<q", image, slot)
                addend = entry["r_addend"] if table.is_RELA() else stored
                struct.pack_into("<q", edited, slot, linked[symbol.name] + addend)
            else:
                kept += table.data()[index * size : (index + 1) * size]
        edited[table["sh_offset"] : table["sh_offset"] + len(kept)] = kept
        header = elf["e_shoff"] + number * elf["e_shentsize"]
        struct.pack_into("<Q", edited, header + SECTION_SIZE_OFFSET, len(kept))
    return bytes(edited), linked
