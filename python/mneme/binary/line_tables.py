"""Finds a kernel's source file and lines in the line table of its saved code."""

import bisect
import functools
import io
import operator
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.utils import struct_parse
from elftools.dwarf import constants as dw
from elftools.dwarf.structs import DWARFStructs
from elftools.elf.elffile import ELFFile

from mneme._support.text import decode
from mneme.binary.elf import demangle, has_lambda

#: ptxas's extended opcode. Its first operand is the caller's row, or 0 in the function's own
#: code. Its second is where .debug_str has the name of the inlined function.
_NVIDIA_INLINED_CALL = 0x90
#: DW_LNE_set_address has this many bytes before the address that a relocation points at.
_SET_ADDRESS_PREFIX = 3
#: Kernels in these namespaces only launch a functor of the user's.
_LIBRARY = re.compile(r"(?:void )?(?:Kokkos|RAJA|camp|thrust|cub|cuda|std|amrex)::")
_UNIT_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".C")
_SYSTEM_HEADER = re.compile(
    r"(?:cuda|nvidia|targets|usr).*/include/|/triton/language/|^sm_|^__nv|/mneme/Mneme\w+\.hpp"
)
_ADDRESS = operator.attrgetter("address")


class _Row(NamedTuple):
    #: The file's number.
    file: int
    line: int
    #: For inlined code, the offset of its function's name.
    inlined: int | None
    #: The offset in the kernel of the first instruction that it describes.
    address: int
    #: For inlined code, the number of the row that has the call, counted from 1.
    caller: int


@dataclass(frozen=True)
class LineRange:
    file: str
    first: int
    last: int


@dataclass(frozen=True)
class CompiledFile:
    """A source file that a kernel has code from."""

    path: str
    lines: frozenset[int]
    #: Its time of change in seconds, and its size, when it was compiled. Only nvcc stores them.
    stamp: tuple[int, int] | None

    @property
    def is_unchanged(self) -> bool | None:
        """Whether the file on the disk is the one that was compiled. None if that is not known."""
        with suppress(OSError):
            status = Path(self.path).stat()
            return self.stamp and self.stamp == (int(status.st_mtime), status.st_size)
        return None


def _file_entry(header: Any, file: int) -> Any:
    return header.file_entry[file - (header.version < 5)]


def _path_of(header: Any, file: int, directory: bytes) -> str:
    entry, counts_from = _file_entry(header, file), header.version < 5
    parts = [directory, entry.name]
    if entry.dir_index >= counts_from:
        parts.insert(1, header.include_directory[entry.dir_index - counts_from])
    return os.path.normpath(Path(*map(os.fsdecode, parts)))


def _line_range(header: Any, rows: list[tuple[int, int]], directory: bytes) -> LineRange | None:
    """`rows` has the file number and line of the function's own code, its entry first."""
    # Clang does not mark inlined code in a cubin, so a kernel may start in its header of threadIdx.
    rows = [
        (file, line)
        for file, line in rows
        if line > 0 and b"__clang_cuda_" not in _file_entry(header, file).name
    ]
    if not rows:
        return None
    file, first = rows[0]
    last = max(line for other, line in rows if other == file)
    return LineRange(_path_of(header, file, directory), first, last)


def _cubin_rows(stream: io.BytesIO, header: Any, structs: Any) -> Iterator[_Row]:
    """Decodes one sequence.

    pyelftools would drop the opcode that marks inlined code.
    """

    def unsigned(source: io.BytesIO = stream) -> int:
        return int(struct_parse(structs.Dwarf_uleb128(""), source))

    file, line, inlined, address, caller = 1, 1, None, 0, 0
    step = header.minimum_instruction_length
    while True:
        opcode = stream.read(1)[0]
        if opcode >= header.opcode_base:
            line += header.line_base + (opcode - header.opcode_base) % header.line_range
            address += step * ((opcode - header.opcode_base) // header.line_range)
        elif opcode == 0:
            extended = stream.read(unsigned())
            if extended[0] == dw.DW_LNE_end_sequence:
                return
            if extended[0] == _NVIDIA_INLINED_CALL:
                operands = io.BytesIO(extended[1:])
                inlined = unsigned(operands) if (caller := unsigned(operands)) else None
        elif opcode == dw.DW_LNS_advance_line:
            line += struct_parse(structs.Dwarf_sleb128(""), stream)
        elif opcode == dw.DW_LNS_set_file:
            file = unsigned()
        elif opcode == dw.DW_LNS_fixed_advance_pc:
            address += int.from_bytes(stream.read(2), "little")
        elif opcode == dw.DW_LNS_advance_pc:
            address += step * unsigned()
        elif opcode == dw.DW_LNS_const_add_pc:
            address += step * ((255 - header.opcode_base) // header.line_range)
        else:
            for _ in range(header.standard_opcode_lengths[opcode - 1]):
                unsigned()
        if opcode >= header.opcode_base or opcode == dw.DW_LNS_copy:
            yield _Row(file, line, inlined, address, caller)


class LineTable:
    """Raises whatever pyelftools does for a table that it cannot read."""

    def __init__(self, code: bytes) -> None:
        self._elf = ELFFile(io.BytesIO(code))
        symbols = self._elf.get_section_by_name(".symtab")
        self._symbols = list(symbols.iter_symbols()) if symbols else []

    def _rows_of(self, kernel: str) -> tuple[Any, list[_Row]]:
        """Every function starts at address 0, so only a relocation links one to its rows."""
        table = self._elf.get_section_by_name(".debug_line")
        sections = map(self._elf.get_section_by_name, (".rela.debug_line", ".rel.debug_line"))
        offsets = [
            relocation["r_offset"]
            for section in sections
            if section
            for relocation in section.iter_relocations()
            if self._symbols[relocation["r_info_sym"]].name == kernel
        ]
        if not table or not offsets:
            return None, []
        stream = io.BytesIO(table.data())
        structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
        unit_end = 0
        while unit_end <= min(offsets):  # Linked device code has a unit for each of its files.
            header = struct_parse(structs.Dwarf_lineprog_header, stream, unit_end)
            unit_end += structs.initial_length_field_size() + header.unit_length
        stream.seek(min(offsets) - _SET_ADDRESS_PREFIX)
        return header, list(_cubin_rows(stream, header, structs))

    def in_cubin(self, kernel: str) -> LineRange | None:
        header, rows = self._rows_of(kernel)
        return _line_range(
            header, [(file, line) for file, line, inlined, *_ in rows if inlined is None], b""
        )

    def lines_at(self, kernel: str, offsets: Iterable[int]) -> dict[int, tuple[str, int]]:
        """The file and line of each of a cubin's instructions. Empty without a line table.

        Code from a library's header, such as `atomicAdd`, gets the line that calls it.
        """
        header, rows = self._rows_of(kernel)
        paths = {each.file: _path_of(header, each.file, b"") for each in rows}
        resolved: list[_Row] = []
        for each in rows:
            if _SYSTEM_HEADER.search(paths[each.file]) and 0 < each.caller <= len(resolved):
                call = resolved[each.caller - 1]
                resolved.append(_Row(call.file, call.line, call.inlined, each.address, 0))
            else:
                resolved.append(each)
        own = [e for e in resolved if e.line and not _SYSTEM_HEADER.search(paths[e.file])]
        found = (
            (at, own[max(bisect.bisect_right(own, at, key=_ADDRESS) - 1, 0)])
            for at in offsets
            if own
        )
        return {at: (paths[row.file], row.line) for at, row in found}

    def functor_in(self, kernel: str, own: LineRange) -> LineRange | None:
        """The lambda or functor that a cubin's kernel only launches, if it is in another file than
        `own`, the kernel's lines.
        """
        name = demangle(kernel)
        if not has_lambda(kernel) and not _LIBRARY.match(name):
            return None
        header, rows = self._rows_of(kernel)
        section = self._elf.get_section_by_name(".debug_str")
        strings = section.data() if section else b""

        @functools.cache
        def is_functor(offset: int) -> bool:
            function = demangle(decode(strings[offset:].partition(b"\0")[0]))
            owner = function.rpartition("::operator()")[0]
            owner = owner.removeprefix("void ").removeprefix("auto ")
            return bool(owner) and not _LIBRARY.match(owner) and owner in name

        if any(inlined is not None for _, _, inlined, *_ in rows):
            chosen = [row for row in rows if row[2] is not None and is_functor(row[2])]
        else:  # Clang does not mark inlined code.
            chosen = [row for row in rows if _path_of(header, row[0], b"").endswith(_UNIT_SUFFIXES)]
        lines = sorted((file, line) for file, line, *_ in chosen if file == chosen[0][0])
        found = _line_range(header, lines, b"")
        return found if found and found.file != own.file else None

    def files_of(self, kernel: str) -> list[CompiledFile]:
        """Of a cubin's kernel, and of all that is inlined into it."""
        header, rows = self._rows_of(kernel)
        files = []
        for number in sorted({file for file, *_ in rows}):
            entry = _file_entry(header, number)
            lines = frozenset(line for file, line, *_ in rows if file == number)
            stamp = (entry.mtime, entry.length) if entry.mtime else None
            files.append(CompiledFile(_path_of(header, number, b""), lines, stamp))
        return files

    @functools.cached_property
    def _sizes(self) -> dict[int, int]:
        """Of what starts at each address."""
        return dict(sorted((each["st_value"], each["st_size"]) for each in self._symbols))

    @functools.cached_property
    def _units(self) -> list["_Unit"]:
        dwarf = self._elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        return [_Unit(dwarf, each) for each in dwarf.iter_CUs()]

    def in_library(self, offset: int) -> LineRange | None:
        function = range(offset, offset + self._sizes.get(offset, 0))
        return next(filter(None, (each.lines_of(function) for each in self._units)), None)

    def statements_in_library(self, offset: int) -> dict[int, tuple[str, int]]:
        """The file and line at each address where a function's code comes to one of the user's."""
        function = range(offset, offset + self._sizes.get(offset, 0))
        units = self._units if self._elf.has_section(".debug_info") else []
        return dict(each for unit in units for each in unit.statements_in(function))


class _Unit:
    """One source file of a library. It is parsed once, however many kernels it has."""

    def __init__(self, dwarf: Any, unit: Any) -> None:
        self._dwarf, self._unit = dwarf, unit

    @functools.cached_property
    def _program(self) -> Any:
        return self._dwarf.line_program_for_CU(self._unit)

    @functools.cached_property
    def _states(self) -> list[Any]:
        """By their addresses."""
        states = (entry.state for entry in self._program.get_entries()) if self._program else ()
        return sorted((each for each in states if each and not each.end_sequence), key=_ADDRESS)

    @functools.cached_property
    def _calls(self) -> list[tuple[Any, list[range]]]:
        return list(_inlined_calls(self._dwarf, self._unit, self._unit.get_top_DIE()))

    def _states_in(self, function: range) -> list[Any]:
        ends = (function.start, function.stop)
        first, end = (bisect.bisect_left(self._states, each, key=_ADDRESS) for each in ends)
        return self._states[first:end]

    def statements_in(self, function: range) -> Iterator[tuple[int, tuple[str, int]]]:
        for each in self._states_in(function):
            path = _path_of(self._program.header, each.file, b"")
            if each.line and not _SYSTEM_HEADER.search(path):
                yield each.address, (path, each.line)

    def lines_of(self, function: range) -> LineRange | None:
        if not (states := self._states_in(function)):
            return None
        calls = [
            (die, spans)
            for die, spans in self._calls
            if any(span.start in function for span in spans)
        ]
        inlined = [span for _, spans in calls for span in spans]
        # Of several rows at one address, only the last describes the instruction there.
        last_rows = {state.address: state for state in states}.values()
        own = [s for s in last_rows if not any(s.address in span for span in inlined)]
        rows = [(state.file, state.line) for state in [states[0], *own]]
        rows += [
            (die.attributes["DW_AT_call_file"].value, die.attributes["DW_AT_call_line"].value)
            for die, _ in calls
        ]
        directory = self._unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
        return _line_range(self._program.header, rows, directory.value if directory else b"")


def _inlined_calls(dwarf: Any, unit: Any, parent: Any) -> Iterator[tuple[Any, list[range]]]:
    """The outermost inlined calls below `parent`, and their addresses."""
    for die in parent.iter_children():
        if die.tag == "DW_TAG_inlined_subroutine":
            yield die, list(_addresses(dwarf, unit, die))
        else:
            yield from _inlined_calls(dwarf, unit, die)


def _addresses(dwarf: Any, unit: Any, die: Any) -> Iterator[range]:
    low, high, ranges = map(die.attributes.get, ("DW_AT_low_pc", "DW_AT_high_pc", "DW_AT_ranges"))
    if low and high:
        yield range(low.value, high.value + (0 if "addr" in high.form else low.value))
    elif ranges:
        unit_start = unit.get_top_DIE().attributes.get("DW_AT_low_pc")
        base = unit_start.value if unit_start else 0
        for entry in dwarf.range_lists().get_range_list_at_offset(ranges.value, unit):
            if hasattr(entry, "base_address"):
                base = entry.base_address
            else:
                start = 0 if entry.is_absolute else base
                yield range(start + entry.begin_offset, start + entry.end_offset)
