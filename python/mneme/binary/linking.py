"""Makes a cubin's kernels use memory of another module in place of their own variables.

Optimised code reads the address of a `__device__` variable from a slot in constant bank 4, which
the loader fills from a relocation. Filling the slot and dropping the relocation moves the variable.
Relocatable and debug builds have the two halves of the address in instructions instead.
"""

import io
import struct
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection

from mneme.binary.elf import SECTION_SIZE_OFFSET, has_second_form

_SLOTS = ".nv.constant4"
#: The relocation that stores a whole address.
_R_CUDA_64 = 2
#: For each type of relocation: how far from its offset it writes, and which bytes of the address.
#: After R_CUDA_64 come R_CUDA_G64, R_CUDA_ABS32_LO_32 and R_CUDA_ABS32_HI_32.
_FIELDS = {_R_CUDA_64: (0, 0, 8), 4: (0, 0, 8), 56: (4, 0, 4), 57: (4, 4, 4)}


class Patch(NamedTuple):
    """Puts `size` bytes of a variable's address plus `addend`, from `first` on, into a cubin."""

    position: int
    addend: int
    first: int
    size: int


def _opened(
    image: bytes, wanted: Collection[str], can_patch: Callable[[str, int], bool]
) -> tuple[bytes, dict[str, list[Patch]]]:
    """`can_patch` gets the name of the section that a relocation writes to, and its type."""
    elf, patches = ELFFile(io.BytesIO(image)), {name: list[Patch]() for name in wanted}
    sections, tables = list(elf.iter_sections()), []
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
            if not can_patch(target.name, entry["r_info_type"]):
                patches.pop(symbol.name, None)
        tables.append((number, table, target, entries))

    edited = bytearray(image)
    for number, table, target, entries in tables:
        kept, length, data = b"", table["sh_entsize"], table.data()
        for index, (entry, symbol) in enumerate(entries):
            if symbol.name in patches:
                distance, first, size = _FIELDS[entry["r_info_type"]]
                position = target["sh_offset"] + entry["r_offset"] + distance
                (stored,) = struct.unpack_from("<q" if size == 8 else "<i", image, position)
                addend = entry["r_addend"] if table.is_RELA() else stored << 8 * first
                patches[symbol.name].append(Patch(position, addend % 2**64, first, size))
            else:
                kept += data[index * length : (index + 1) * length]
        edited[table["sh_offset"] : table["sh_offset"] + len(kept)] = kept
        header = elf["e_shoff"] + number * elf["e_shentsize"]
        struct.pack_into("<Q", edited, header + SECTION_SIZE_OFFSET, len(kept))
    return bytes(edited), patches


def open_addresses(image: bytes, symbols: Collection[str]) -> tuple[bytes, dict[str, list[Patch]]]:
    """Returns an image in which the loader leaves the addresses of these variables to patches.

    A variable for which that cannot be done stays where it is, and has no list of patches.
    """
    return _opened(image, symbols, lambda _, kind: kind in _FIELDS)


def link_variables(image: bytes, addresses: Mapping[str, int]) -> tuple[bytes, dict[str, int]]:
    """Returns the new image, and those of the symbols' addresses that it uses.

    A variable stays where it is if anything but a slot holds its address, as an initialiser or the
    instructions of a debug build may.
    """
    image, patches = _opened(image, addresses, lambda *entry: entry == (_SLOTS, _R_CUDA_64))
    edited = bytearray(image)
    for symbol, own in patches.items():
        for each in own:
            struct.pack_into("<Q", edited, each.position, (addresses[symbol] + each.addend) % 2**64)
    return bytes(edited), {symbol: addresses[symbol] for symbol in patches}
