"""Pointing a cubin's variables at other memory."""

import io
import struct

import pytest
from elftools.elf.elffile import ELFFile

from mneme.binary.linking import link_variables
from support import GPU_PROGRAMS, run, tool

ADDRESSES = {"input": 0x7F00_0000_0000, "output": 0x7F00_0020_0000}


def cubin(directory, *flags):
    path = directory / "globals.cubin"
    run(tool("nvcc"), "-cubin", *flags, GPU_PROGRAMS / "large_globals.cu", "-o", path)
    return path.read_bytes()


def slots_of(image):
    """What each slot holds, or the symbol whose address the loader will put there."""
    elf = ELFFile(io.BytesIO(image))
    data = elf.get_section_by_name(".nv.constant4").data()
    slots = [value for (value,) in struct.iter_unpack("<q", data)]
    for table in elf.iter_sections():
        if table.name in (".rel.nv.constant4", ".rela.nv.constant4"):
            symbols = elf.get_section(table["sh_link"])
            for entry in table.iter_relocations():
                slots[entry["r_offset"] // 8] = symbols.get_symbol(entry["r_info_sym"]).name
    return slots


@pytest.mark.parametrize("architecture", [75, 90])
def test_only_the_slots_of_the_given_variables_change(tmp_path, architecture):
    image = cubin(tmp_path, f"-arch=sm_{architecture}", "-lineinfo")
    edited, linked = link_variables(image, ADDRESSES)
    assert linked == ADDRESSES
    assert {"input", "output", "gain"} <= set(slots_of(image))
    assert slots_of(edited) == [ADDRESSES.get(each, each) for each in slots_of(image)]


@pytest.mark.parametrize(("flag", "expected"), [("-DPOINTER", {"output"}), ("-G", set())])
def test_a_variable_stays_if_its_address_is_kept_elsewhere(tmp_path, flag, expected):
    image = cubin(tmp_path, "-arch=sm_90", flag)
    edited, linked = link_variables(image, ADDRESSES)
    assert (set(linked), edited == image) == (expected, not expected)
