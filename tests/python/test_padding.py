"""The margin after a cubin's constant variables."""

import io

import pytest
from elftools.elf.elffile import ELFFile

from mneme.binary.padding import MARGIN_SIZE, Margin, pad_constants
from support import GPU_PROGRAMS, run, tool


def cubin(directory, architecture, table_size):
    path, source = directory / "table.cubin", GPU_PROGRAMS / "constant_table.cu"
    flags = [f"-arch=sm_{architecture}", f"-DTABLE_SIZE={table_size}"]
    run(tool("nvcc"), "-cubin", *flags, source, "-o", path)
    return path.read_bytes()


@pytest.mark.parametrize("architecture", [75, 90])
def test_the_margin_is_laid_out_as_nvcc_lays_out_a_longer_table(tmp_path, architecture):
    padded, margin = pad_constants(cubin(tmp_path, architecture, 4))
    assert margin == Margin("weights", 16, 16)
    expected = cubin(tmp_path, architecture, 4 + MARGIN_SIZE // 4)
    symbols = ELFFile(io.BytesIO(expected)).get_section_by_name(".symtab")
    start, end = symbols["sh_offset"], symbols["sh_offset"] + symbols["sh_size"]
    assert padded[:start] + padded[end:] == expected[:start] + expected[end:]


def test_a_full_bank_gets_no_margin(tmp_path):
    image = cubin(tmp_path, 90, 16_300)
    assert pad_constants(image) == (image, None)
