"""Reads parameters and globals from the DWARF of a cubin (`nvcc -G`) or a library (`-g`)."""

import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from elftools.dwarf import constants as dw
from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.elf.elffile import ELFFile

from mneme._support.dtypes import DType
from mneme._support.text import decode
from mneme.binary.elf import demangle
from mneme.binary.signature.model import CType, Member, Parameter, array_of, as_const, structure
from mneme.binary.signature.spelling import number_type, pointer_to_storage

_STRUCTURES = ("DW_TAG_structure_type", "DW_TAG_class_type")
_ALIASES = ("DW_TAG_typedef", "DW_TAG_volatile_type", "DW_TAG_restrict_type")
#: nvcc names a lambda's type by its symbol.
_CLOSURE = re.compile(r"_ZZ.*EUl\w*E\d*_")
#: An entry that defines something may leave its name and type to the entry that declares it.
_DECLARATIONS = ("DW_AT_abstract_origin", "DW_AT_specification")


class Capture(NamedTuple):
    name: str
    #: In the parameter.
    offset: int
    size: int
    alignment: int


class Closure(NamedTuple):
    """A lambda's captures, which are a kernel's parameter or a part of one."""

    parameter: int
    #: nvcc ends those of a `__host__ __device__` lambda with a pointer that has no name.
    captures: tuple[Capture, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.captures if each.name)


def _holder(die: Any, attribute: str) -> Any:
    """The entry itself or its declaration, whichever has the attribute. None if neither has."""
    while attribute not in die.attributes:
        link = next((each for each in _DECLARATIONS if each in die.attributes), None)
        if link is None:
            return None
        die = die.get_DIE_from_attribute(link)
    return die


def _value(die: Any, attribute: str, default: Any = None) -> Any:
    holder = _holder(die, attribute)
    return holder.attributes[attribute].value if holder else default


def _name(die: Any) -> str:
    return decode(_value(die, "DW_AT_name", b""))


def _target(die: Any) -> Any:
    holder = _holder(die, "DW_AT_type")
    return holder and holder.get_DIE_from_attribute("DW_AT_type")


def _offset(member: Any) -> int | None:
    location = _value(member, "DW_AT_data_member_location")
    if not isinstance(location, list):
        return None if location is None or "DW_AT_bit_size" in member.attributes else int(location)
    first, *more = DWARFExprParser(member.cu.structs).parse_expr(location)
    is_plain = first.op_name == "DW_OP_plus_uconst" and not more
    return int(first.args[0]) if is_plain and "DW_AT_bit_size" not in member.attributes else None


def _parts(structure: Any) -> Iterator[tuple[str, int, Any]]:
    """The name, the offset and the type's entry of each member and base class."""
    for child in structure.iter_children():
        is_part = child.tag in ("DW_TAG_member", "DW_TAG_inheritance")
        if is_part and (offset := _offset(child)) is not None:
            # nvcc makes a base class a member `__b_BASE`, and GCC puts `__` before a capture.
            name = "" if _name(child).startswith("__b_") else _name(child).removeprefix("__")
            yield name, offset, _target(child)


def _members(die: Any, pointers: int) -> Iterator[Member]:
    return (Member(name, offset, _type(part, pointers)) for name, offset, part in _parts(die))


def _alignment(die: Any) -> int:
    while die.tag in (*_ALIASES, "DW_TAG_const_type", "DW_TAG_array_type"):
        die = _target(die)
    if die.tag not in (*_STRUCTURES, "DW_TAG_union_type"):
        return _type(die, 2).size or 1
    # nvcc does not state that CUDA's vectors are aligned to their size.
    vector = number_type(_name(die))
    least = min(vector.size, 16) if vector and vector.size % 3 else 1
    return max([_value(die, "DW_AT_alignment", least), *(_alignment(p) for *_, p in _parts(die))])


def _closures(die: Any, start: int) -> Iterator[tuple[Capture, ...]]:
    """Those in a value of this type, and not those that other closures have captured."""
    while die and die.tag in (*_ALIASES, "DW_TAG_const_type"):
        die = _target(die)
    if die and die.tag in _STRUCTURES and _CLOSURE.fullmatch(_name(die)):
        yield tuple(
            Capture(name, start + offset, _type(part, 2).size, _alignment(part))
            for name, offset, part in _parts(die)
        )
    elif die and die.tag in _STRUCTURES:
        for _, offset, part in _parts(die):
            yield from _closures(part, start + offset)


def _length(subrange: Any) -> int:
    count, last = _value(subrange, "DW_AT_count"), _value(subrange, "DW_AT_upper_bound")
    return count if isinstance(count, int) else last + 1 if isinstance(last, int) else 0


def _type(die: Any, pointers: int = 0) -> CType:
    """`pointers` counts those that were followed to get here.

    Behind more than two of them a structure's members are left out, since it may point to itself.
    """
    if die is None:
        return CType("void")
    name, size = demangle(_name(die)), _value(die, "DW_AT_byte_size", 0)
    if die.tag in ("DW_TAG_pointer_type", "DW_TAG_reference_type"):
        return pointer_to_storage(_type(_target(die), pointers + 1))
    if die.tag == "DW_TAG_const_type":
        return as_const(_type(_target(die), pointers))
    if die.tag == "DW_TAG_array_type":
        array = _type(_target(die), pointers)
        for subrange in reversed(list(die.iter_children())):
            array = array_of(array, _length(subrange))
        return array
    if die.tag in _ALIASES:
        return _type(_target(die), pointers)
    if (number := number_type(name)) and number.size == size:
        return number
    if die.tag == "DW_TAG_enumeration_type" and size in (1, 2, 4, 8):
        return CType(name, size, DType(f"i{8 * size}"))
    if _value(die, "DW_AT_encoding") == dw.DW_ATE_complex_float and size in (8, 16):
        return CType(name, size, DType(f"f{4 * size}"))
    if die.tag not in _STRUCTURES or pointers > 2:
        return CType(name, size)
    whole = structure(name or "struct", size, list(_members(die, pointers)))
    return whole if pointers < 2 else CType(whole.spelling, size, whole.dtype)


def _definitions(parent: Any) -> Iterator[Any]:
    for die in parent.iter_children():
        if die.tag == "DW_TAG_namespace":
            yield from _definitions(die) if _name(die) not in ("std", "__gnu_cxx") else ()
        elif die.tag in ("DW_TAG_subprogram", "DW_TAG_variable"):
            yield from () if "DW_AT_declaration" in die.attributes else (die,)


def _formal_parameters(parent: Any) -> Iterator[Any]:
    for die in parent.iter_children():
        if die.tag == "DW_TAG_GNU_formal_parameter_pack":
            yield from _formal_parameters(die)
        elif die.tag == "DW_TAG_formal_parameter":
            yield die


class DebugInfo:
    """Raises whatever pyelftools does for DWARF that it cannot read."""

    def __init__(self, code: bytes) -> None:
        elf = ELFFile(io.BytesIO(code))
        dwarf = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        self._by_symbol: dict[str, Any] = {}
        self._by_address: dict[int, Any] = {}
        for die in (each for unit in dwarf.iter_CUs() for each in _definitions(unit.get_top_DIE())):
            symbol = _value(die, "DW_AT_linkage_name") or _value(die, "DW_AT_MIPS_linkage_name")
            self._by_symbol.setdefault(decode(symbol) if symbol else _name(die), die)
            self._by_address[_value(die, "DW_AT_low_pc", -1)] = die

    def _parameters(self, symbol: str, address: int | None) -> list[Any]:
        """GCC gives a private function no symbol here, so that is found by its address."""
        die = self._by_symbol.get(symbol) or (address and self._by_address.get(address))
        if not die:
            return []
        # An optimised copy of a function may list fewer parameters, or list them in another order.
        if "DW_AT_abstract_origin" in die.attributes:
            die = die.get_DIE_from_attribute("DW_AT_abstract_origin")
        return list(_formal_parameters(die))

    def parameters(self, symbol: str, address: int | None) -> list[Parameter]:
        found = self._parameters(symbol, address)
        return [Parameter(_name(each), _type(_target(each))) for each in found]

    def closures(self, symbol: str) -> list[Closure]:
        return [
            Closure(number, captures)
            for number, parameter in enumerate(self._parameters(symbol, None))
            for captures in _closures(_target(parameter), 0)
        ]

    def global_type(self, symbol: str) -> CType | None:
        """For an array, the type of its elements."""
        die = self._by_symbol.get(symbol)
        target = _target(die) if die else None
        while target and target.tag == "DW_TAG_array_type":
            target = _target(target)
        return _type(target) if target else None
