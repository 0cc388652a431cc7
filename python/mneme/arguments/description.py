"""A launch's arguments and globals as users see them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from mneme._support.dtypes import DType, elements_of, format_value
from mneme._support.text import shorten
from mneme.arguments.arrays import Array
from mneme.arguments.memory import LaunchMemory
from mneme.arguments.pointers import Pointer, parameters_of
from mneme.binary.elf import is_compilers_own, source_name
from mneme.binary.signature.model import POINTER_SIZE, CType

#: A pointer's value is its address, a vector's is a tuple, and a structure's is its bytes.
Value: TypeAlias = bool | int | float | tuple[int | float, ...] | bytes

#: A value of more bytes than this, such as an array in a structure, is kept as raw bytes.
_LARGEST_VALUE = 64
_GUESSED_SCALARS = {
    1: [("char", DType.I8)],
    2: [("short", DType.I16)],
    4: [("float", DType.F32), ("int", DType.I32)],
    8: [("double", DType.F64), ("long", DType.I64)],
}


@dataclass(frozen=True)
class ArrayInfo:
    """The array that a pointer leads to, or that a global is."""

    address: int
    #: In bytes.
    size: int
    dtype: DType
    #: Whether that type comes from the values, and not from a declaration or an annotation.
    guessed: bool
    #: Whether the launch changed it. None if the record has no epilogue.
    written: bool | None
    #: From the first element that it changed to the last.
    written_elements: range
    #: The shape of a tensor that starts there, if the program's Python had one.
    shape: tuple[int, ...] | None = None
    #: The name of the Kokkos view that it is.
    view: str | None = None

    @property
    def count(self) -> int:
        return self.size // self.dtype.size


@dataclass(frozen=True)
class Argument:
    """A parameter with its value. Fields of structures, and globals, have this form too."""

    #: Counted from 0. A field has that of its parameter, and a global has None.
    index: int | None
    #: If it has an array, this is a place.
    name: str
    type: str
    value: Value
    #: Whether the type comes from the value, and not from a declaration.
    guessed: bool = False
    array: ArrayInfo | None = None
    #: Of a structure, or of one that it points to: the known members, and any other pointers.
    fields: list["Argument"] = field(default_factory=list)
    #: The type of the numbers in `value`. None for a pointer or a structure.
    dtype: DType | None = None


def _array_info(memory: LaunchMemory, array: Array, size: int) -> ArrayInfo:
    """`size` is more than the array's for a global that pointers cut into several."""
    typing, element = memory.typing(array), memory.typing(array).dtype.size
    parts = [each for each in memory.arrays.in_row(array.row) if array.start <= each.start]
    ends = [
        each.start - array.start + end
        for each in parts
        if each.start < array.start + size and (changed := memory.changed(each))
        for end in (changed.start, changed.stop)
    ]
    elements = range(min(ends, default=0) // element, -(-max(ends, default=0) // element))
    written = None if memory.after is None else bool(ends)
    views = (e.name for e in memory.table.context.arrays if 0 <= array.address - e.address < e.size)
    view = next(filter(None, views), None)
    return ArrayInfo(
        array.address, size, typing.dtype, typing.is_guessed, written, elements, array.shape, view
    )


def guessed_scalar(data: bytes) -> CType:
    """Prefers a float unless it would be tiny or huge, as the bits of an integer are."""
    for spelling, dtype in _GUESSED_SCALARS.get(len(data), []):
        value = abs(float(elements_of(np.frombuffer(data, np.uint8), dtype)[0]))
        if not dtype.is_float or 1e-30 < value < 1e30:
            return CType(spelling, len(data), dtype)
    return CType("struct")


def _argument(
    memory: LaunchMemory,
    index: int | None,
    name: str,
    ctype: CType | None,
    data: bytes,
    pointer: Pointer | None,
    fields: list[Argument],
) -> Argument:
    if pointer or (ctype and ctype.pointee):
        array = memory.arrays.at(pointer.row, pointer.start) if pointer else None
        info = _array_info(memory, array, array.size) if array else None
        spelling = ctype.spelling if ctype else "void*"
        address = int.from_bytes(data, "little")
        return Argument(index, name, spelling, address, ctype is None, info, fields)
    guessed = ctype is None
    ctype = ctype or (CType("struct") if fields else guessed_scalar(data))
    if ctype.dtype is None or ctype.members or not 0 < len(data) <= _LARGEST_VALUE:
        return Argument(index, name, ctype.spelling, data, guessed, None, fields)
    numbers = elements_of(np.frombuffer(data, np.uint8), ctype.dtype).tolist()
    value = numbers[0] if len(numbers) == 1 else tuple(numbers)
    value = bool(value) if ctype.spelling.removeprefix("const ") == "bool" else value
    return Argument(index, name, ctype.spelling, value, guessed, None, fields, ctype.dtype)


def _of_map(index: int | None, base: Pointer) -> Iterator[Argument]:
    if found := base.tensor_map:
        for ending, number, _ in found.numbers():
            yield Argument(index, base.map_name + ending, "long", number, dtype=DType.I64)
        for ending, value in ((".box", found.box), (".swizzle", (found.swizzle,))):
            own = value if value[1:] else value[0]
            yield Argument(index, base.map_name + ending, "int", own, dtype=DType.I32)


def describe_gemm(memory: LaunchMemory) -> list[Argument]:
    """Its matrices and its sizes. Empty unless it is a library's GEMM."""
    if not (gemm := memory.gemm):
        return []
    described = []
    for name, each in gemm.pointers.items():
        address = memory.arrays.at(each.row, each.start).address.to_bytes(POINTER_SIZE, "little")
        described.append(_argument(memory, int(each.holder), name, None, address, each, []))
    return described + [Argument(None, k, "int", v, dtype=DType.I32) for k, v in gemm.sizes.items()]


def _fields(
    memory: LaunchMemory,
    index: int | None,
    name: str,
    ctype: CType | None,
    data: bytes,
    pointers: list[Pointer],
) -> Iterator[Argument]:
    """`pointers` are those in `data`, which may be empty if only they are of interest."""
    members = {each.offset: each for each in ctype.members} if ctype and data else {}
    by_offset = {each.offset: each for each in pointers}
    for offset in sorted({*members, *by_offset}):
        if pointer := by_offset.get(offset):
            address = memory.arrays.at(pointer.row, pointer.start).address
            value = address.to_bytes(POINTER_SIZE, "little")
            yield _argument(memory, index, pointer.places[0], pointer.type, value, pointer, [])
            yield from _of_map(index, pointer)
        elif (member := members[offset]).type.size and offset + member.type.size <= len(data):
            path = member.path_in(name)
            yield _argument(
                memory, index, path, member.type, data[offset:][: member.type.size], None, []
            )


def describe_arguments(memory: LaunchMemory) -> list[Argument]:
    values, described = memory.table.arguments, []
    for index, parameter in enumerate(parameters_of(memory.signature, values)):
        name, ctype = parameter.name, parameter.type
        pointers = [each for each in memory.arrays.pointers if each.holder == index]
        own = pointers.pop(0) if pointers and pointers[0].places[0] == name else None
        fields = list(_fields(memory, index, name, ctype, b"" if own else values[index], pointers))
        described.append(_argument(memory, index, name, ctype, values[index], own, fields))
        for each in (e for e in memory.arrays.handles if e.holder == index and name in e.places):
            described[-1] = replace(described[-1], array=_texels(memory, each))
    return described


def _texels(memory: LaunchMemory, handle: Pointer) -> ArrayInfo:
    array = memory.arrays.at(handle.row, handle.start)
    return _array_info(memory, array, array.size)


def describe_textures(memory: LaunchMemory) -> list[Argument]:
    """One for each texture and surface. Its type is a description, and its value the handle."""
    return [
        Argument(
            None,
            each.places[0],
            f"{texture.noun}: {texture.describe()}",
            texture.handle,
            array=_texels(memory, each),
            dtype=DType.U64,
        )
        for texture, each in memory.arrays.first_handles.items()
    ]


def describe_globals(memory: LaunchMemory) -> list[Argument]:
    """Their values are those before the launch. The compiler's own are left out unless written."""
    described = []
    for row, symbol in memory.table.names.items():
        size, arrays = int(memory.table.sizes[row]), memory.arrays.in_row(row)
        if not size or (is_compilers_own(symbol) and not any(map(memory.changed, arrays))):
            continue
        name, ctype = source_name(symbol), memory.signature.globals.get(symbol)
        is_single = ctype is not None and ctype.size == size
        data = memory.read_before(row, 0, size).tobytes() if is_single else b""
        pointers = [each for each in memory.arrays.pointers if each.holder == symbol]
        fields = list(_fields(memory, None, name, ctype, data, pointers))
        info = _array_info(memory, arrays[0], size)
        holder = "void*" if size == POINTER_SIZE else "struct"
        spelling = ctype.spelling if ctype else holder if pointers else info.dtype
        is_single |= ctype is None and bool(pointers)
        spelling += (
            ""
            if is_single
            else f"[{size // (ctype.size if ctype and ctype.size else info.dtype.size)}]"
        )
        described.append(Argument(None, name, spelling, info.address, ctype is None, info, fields))
    return described


def format_argument(argument: Argument) -> str:
    """Its own value, without its array or its fields."""
    value, dtype = argument.value, argument.dtype
    if isinstance(value, bytes):
        # An empty class takes one byte, whose contents mean nothing.
        return shorten(value.hex(" "), 50) if len(value) > 1 else "1 B"
    if isinstance(value, bool):
        return str(value).lower()
    if dtype is None:
        return hex(value) if isinstance(value, int) and value else "null"
    if isinstance(value, tuple):
        return "{" + ", ".join(format_value(each, dtype) for each in value) + "}"
    return format_value(value, dtype)
