"""What a record can give to a variant's parameters: its arguments, their fields and its arrays."""

import ast
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mneme._support.dtypes import DType, format_value, number_in, numpy_type
from mneme.arguments.arrays import Array, normal_place
from mneme.arguments.description import guessed_scalar
from mneme.arguments.memory import LaunchMemory
from mneme.arguments.pointers import Pointer, parameters_of
from mneme.binary.signature.model import MOST_MEMBERS, POINTER_SIZE, CType
from mneme.binary.signature.triton import HIDDEN_PARAMETERS
from mneme.model.operands import AddressOf, Computed, Constant, Operand, Part
from mneme.records.launch import RecordedLaunch, load_memory
from mneme.records.sequence import ModuleTensor
from mneme.replacement.formula import Formula, Launched, Read, Span, applied
from mneme.replacement.model import Equals, can_convert
from mneme.rules.policy import ComparePolicy
from mneme.rules.resolution import typing_under
from mneme.snapshots.textures import Texture

_WORDS = {"true": 1, "false": 0}
_NULLS = ("null", "nullptr", "none")
#: A field whose size nothing gives is taken to have that of an `int` or a `float`.
_USUAL_SIZE = 4


@dataclass(frozen=True)
class Value:
    name: str
    operand: Operand
    data: bytes
    #: As it was declared, or else guessed. Empty for a number that the user gives.
    spelling: str = ""
    #: Set if it is one number.
    dtype: DType | None = None
    is_guessed: bool = False
    is_pointer: bool = False
    #: Where it points. None for a null pointer, and for one to memory that the record lacks.
    array: Array | None = None
    #: For scratch, the type of its elements.
    element: DType | None = None
    #: Set if it stands for a tensor of a module's call.
    tensor: ModuleTensor | None = None
    #: Set if it is the handle of one. Conditions also have pointers that stand for its texels.
    texture: Texture | None = None
    #: For a texture over linear memory, a pointer to that.
    texels: "Value | None" = None

    @property
    def number(self) -> int | float | None:
        return None if self.dtype is None else number_in(self.data, self.dtype)

    @property
    def formula(self) -> Formula:
        """For a number. It is fixed if the recorder could not read it from a launch."""
        assert self.dtype
        assert self.number is not None
        if isinstance(self.operand, Computed):
            return self.operand.formula
        if isinstance(self.operand, Part) and can_convert(self.dtype, DType.F64):
            return Read(span_of(self.operand), self.dtype)
        return self.number

    @property
    def part(self) -> Part:
        """For a value that is part of the recorded arguments."""
        assert isinstance(self.operand, Part)
        return self.operand

    @property
    def address(self) -> int:
        return int.from_bytes(self.data, "little")

    @property
    def is_null(self) -> bool:
        return self.data == bytes(POINTER_SIZE) and (self.is_pointer or self.is_guessed)

    @property
    def is_bool(self) -> bool:
        return self.spelling.removeprefix("const ") == "bool"

    def describe(self) -> str:
        if self.dtype and self.number is not None:
            return f"{self.spelling} {self.name} = {format_value(self.number, self.dtype)}"
        return f"{self.spelling} {self.name}" + (" = null" if self.is_null else "")


class Declared(NamedTuple):
    """A variant's parameter, as far as it is known. One of Python's has only a name."""

    name: str = ""
    type: CType | None = None
    size: int = 0

    def describe(self) -> str:
        size = f"{self.size} bytes" if self.size else ""
        spelling = self.type.spelling if self.type else size
        return f"{spelling} {self.name}".strip() or "?"


def null(name: str = "null") -> Value:
    return Value(name, Constant(data := bytes(POINTER_SIZE)), data, is_pointer=True)


def literal(text: str) -> Value | None:
    """A number or a null pointer, as C++ or Python spells it. None for any other text."""
    word = text.strip().lower()
    if word in _NULLS:
        return null(text)
    digits = re.sub(r"(?<=[\d.])[ul]+$" if "x" in word else r"(?<=[\d.])[ulf]+$", "", word)
    with suppress(ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError):
        number = _WORDS[word] if word in _WORDS else ast.literal_eval(digits)
        if isinstance(number, int | float):
            whole = DType.I64 if number < 2**63 else DType.U64
            dtype = DType.F64 if isinstance(number, float) else whole
            data = np.array(number, numpy_type(dtype)).tobytes()
            return Value(text, Constant(data), data, "bool" if word in _WORDS else "", dtype)
    return None


class RecordedValues:
    """It reads the record when it is first asked, and may then raise InputError."""

    def __init__(
        self, launch: RecordedLaunch, policy: ComparePolicy, memory: LaunchMemory | None = None
    ) -> None:
        """`memory` spares it reading the record again."""
        self._launch, self._policy, self._memory = launch, policy, memory

    @cached_property
    def memory(self) -> LaunchMemory:
        return self._memory or load_memory(self._launch)

    @cached_property
    def launched(self) -> Launched:
        return Launched(dict(enumerate(self.memory.table.arguments)), self._launch.shape)

    @cached_property
    def sizes(self) -> list[int]:
        return list(map(len, self.memory.table.arguments))

    @cached_property
    def _pointers(self) -> dict[tuple[int | str, int], Array]:
        """What those in the arguments point to, by their argument and their offset in it."""
        arrays = self.memory.arrays
        own = (each for each in arrays.pointers if not each.is_indirect)
        return {(each.holder, each.offset): arrays.at(each.row, each.start) for each in own}

    @cached_property
    def _handles(self) -> dict[tuple[int | str, int], Pointer]:
        """Those in the arguments, by the same keys."""
        own = (each for each in self.memory.arrays.handles if not each.is_indirect)
        return {(each.holder, each.offset): each for each in own}

    def _handle(self, name: str, part: Part, data: bytes) -> Value:
        target, texels = self._handles[part.argument, part.offset], None
        assert target.texture
        if not target.texture.is_in_array:
            array = self.memory.arrays.at(target.row, target.start)
            operand = AddressOf(target.row, target.start, part)
            address = target.texture.as_watched[:POINTER_SIZE]
            texels = Value(f"{name}.data", operand, address, "void*", is_pointer=True, array=array)
        noun = target.texture.noun
        return Value(name, part, data, noun, DType.U64, texture=target.texture, texels=texels)

    def _part(self, name: str, part: Part, ctype: CType | None) -> Value:
        data = self.memory.table.arguments[part.argument][part.offset :][: part.size]
        if len(data) == POINTER_SIZE and (part.argument, part.offset) in self._handles:
            return self._handle(name, part, data)
        array = self._pointers.get((part.argument, part.offset))
        if len(data) == POINTER_SIZE and (array or (ctype and ctype.pointee)):
            spelling = ctype.spelling if ctype else "void*"
            return Value(name, part, data, spelling, is_pointer=True, array=array)
        known = ctype or guessed_scalar(data)
        is_number = known.dtype and known.dtype.size == len(data) and not known.members
        return Value(
            name, part, data, known.spelling, known.dtype if is_number else None, not ctype
        )

    @cached_property
    def arguments(self) -> list[Value]:
        parameters = parameters_of(self._launch.signature, self.memory.table.arguments)
        leaders = self._launch.sequence.leaders if self._launch.sequence else {}
        return [
            self._part(each.name, Part(leaders.get(at, at), 0, size), each.type)
            for at, (each, size) in enumerate(zip(parameters, self.sizes, strict=True))
        ]

    @cached_property
    def written_by_author(self) -> list[Value]:
        """The arguments without those that Triton adds. Of a sequence, its distinct values."""
        own = [each for each in self.arguments if not each.name.endswith(HIDDEN_PARAMETERS)]
        if not (sequence := self._launch.sequence):
            return own
        own = [each for each in own if each.part.argument not in sequence.implied]
        distinct = {each.array or each.operand: each for each in reversed(own)}
        return self.tensors or sorted(distinct.values(), key=own.index)

    @property
    def in_order(self) -> list[Value] | None:
        """What parameters get if their names say nothing. A sequence has no such order."""
        return (self.tensors or None) if self._launch.sequence else self.arguments

    def _tensor(self, tensor: ModuleTensor) -> Value | None:
        """An output is most surely in an argument of a late step, and an input in an early one."""
        own = [
            (at, offset)
            for (at, offset), array in self._pointers.items()
            if isinstance(at, int) and array.address == tensor.address
        ]
        if own:
            part = Part(*own[-1 if tensor.is_output else 0], POINTER_SIZE)
            found = self._part(tensor.names[0], part, None)
        elif arrays := self.memory.arrays.find(tensor.names[0]):
            operand = AddressOf(arrays[0].row, arrays[0].start + tensor.address - arrays[0].address)
            data = tensor.address.to_bytes(POINTER_SIZE, "little")
            found = Value(tensor.names[0], operand, data, is_pointer=True, array=arrays[0])
        else:
            return None
        return replace(found, spelling=f"{tensor.dtype}{list(tensor.shape)}", tensor=tensor)

    @cached_property
    def tensors(self) -> list[Value]:
        """The inputs, the parameters and the outputs of a module's call that its steps use."""
        own = self._launch.sequence.tensors if self._launch.sequence else ()
        return list(filter(None, map(self._tensor, own)))

    def _of_module(self) -> Iterator[Value]:
        """Its numbers are constants, so the domain keeps all that they depend on as recorded."""
        numbers = dict(self._launch.sequence.numbers) if self._launch.sequence else {}
        for value, tensor in ((each, each.tensor) for each in self.tensors if each.tensor):
            for name in tensor.names:
                yield replace(value, name=name)
                numbers[f"{name}.numel"] = math.prod(tensor.shape)
                for what, sizes in (("shape", tensor.shape), ("strides", tensor.strides)):
                    for at in range(-len(sizes), len(sizes)):
                        numbers[f"{name}.{what}[{at}]"] = sizes[at]
        for name, number in numbers.items():
            if found := literal(repr(number)):
                yield replace(found, name=name)

    @cached_property
    def named(self) -> dict[str, Value]:
        """The arguments, their known fields, and the numbers that Triton has compiled in."""
        constants = {name: literal(text) for name, text in self._launch.signature.constants.items()}
        found = {name: replace(each, name=name) for name, each in constants.items() if each}
        parameters = parameters_of(self._launch.signature, self.memory.table.arguments)
        for at, (value, parameter) in enumerate(zip(self.arguments, parameters, strict=True)):
            for name in (f"arg{at}", *parameter.aliases, value.name):
                found[name] = value
                for member in parameter.type.members if parameter.type else ():
                    path = member.path_in(name)
                    if 0 < member.type.size <= len(value.data) - member.offset:
                        part = Part(at, member.offset, member.type.size)
                        found[path] = self._part(path, part, member.type)
        found |= {f"{name}.data": each.texels for name, each in found.items() if each.texels}
        decoded = (
            each for pointer in self.memory.arrays.pointers for each in self._of_map(pointer)
        )
        found |= {e.name: e for e in (*decoded, *self._of_gemm()) if e.name not in found}
        return found | {e.name: e for e in self._of_module() if e.tensor or e.name not in found}

    def _pointer(self, name: str, pointer: Pointer) -> Value:
        """For one that lies in an argument."""
        assert isinstance(pointer.holder, int)
        return self._part(name, Part(pointer.holder, pointer.offset, POINTER_SIZE), None)

    def _of_map(self, pointer: Pointer) -> Iterator[Value]:
        """The array, the sizes and the strides of a tensor map. One in memory keeps its numbers."""
        if not (found := pointer.tensor_map):
            return
        is_argument = isinstance(pointer.holder, int) and not pointer.is_indirect
        yield from [self._pointer(pointer.places[0], pointer)] if is_argument else []
        for name, number, field in found.numbers():
            operand: Operand = Constant(data := np.int64(number).tobytes())
            if is_argument and field:
                assert isinstance(pointer.holder, int)
                word = Read(Span(pointer.holder, pointer.offset + field.offset, 4), DType.U32)
                formula = applied("+", applied("*", word, field.factor), field.addend)
                operand = Computed(formula, DType.I64)
            yield Value(pointer.map_name + name, operand, data, "long", DType.I64)

    def _of_gemm(self) -> Iterator[Value]:
        if gemm := self.memory.gemm:
            yield from (self._pointer(name, each) for name, each in gemm.pointers.items())
            for name, size in gemm.sizes.items():
                data = np.int32(size).tobytes()
                yield Value(name, Constant(data), data, "int", DType.I32)

    def _fields_of(self, value: Value, ctype: CType | None) -> Iterator[Value]:
        part, members = value.part, ctype.members if ctype else ()
        if 0 < len(members) < MOST_MEMBERS and all(each.type.size for each in members):
            for each in members:
                name = each.path_in(value.name)
                inner = self._part(
                    name, Part(part.argument, each.offset, each.type.size), each.type
                )
                yield from self._fields_of(inner, None)
            return
        within = range(part.offset, part.offset + part.size - POINTER_SIZE + 1)
        words = *self._pointers, *self._handles
        starts = [at for holder, at in words if holder == part.argument and at in within]
        if value.is_pointer or value.texture or not starts:
            yield value
            return
        bases = {each.offset: each.places[0] for each in self.maps_in(value)}
        matrices = self.memory.gemm.pointers.items() if self.memory.gemm else ()
        bases |= {each.offset: name for name, each in matrices if each.holder == part.argument}
        ends = (at + POINTER_SIZE for at in starts)
        for start, stop in itertools.pairwise(
            sorted({part.offset, part.offset + part.size, *starts, *ends})
        ):
            name = bases.get(start, f"{value.name}+{start - part.offset}")
            yield self._part(name, Part(part.argument, start, stop - start), None)

    @cached_property
    def fields(self) -> list[Value]:
        """The arguments, with structures cut into their members and pointers as far as known.

        They cover all bytes but those that are known to be padding, or that a sequence implies.
        """
        parameters = parameters_of(self._launch.signature, self.memory.table.arguments)
        implied = self._launch.sequence.implied if self._launch.sequence else ()
        return [
            each
            for at, (value, parameter) in enumerate(zip(self.arguments, parameters, strict=True))
            if at not in implied
            for each in self._fields_of(value, parameter.type)
        ]

    def formulas(self, others: Mapping[str, Value] | None = None) -> dict[str, Formula]:
        """The scalars by their names. `others` are further values, by the variant's names."""
        named = {**self.named, **(others or {})}.items()
        return {name: each.formula for name, each in named if each.number is not None}

    def name_of(self, part: Part) -> str:
        names = (each.name for each in reversed(self.named.values()) if each.operand == part)
        return next(names, f"{self.arguments[part.argument].name}+{part.offset}")

    def as_recorded(self, part: Part) -> Equals:
        """The condition that those bytes of the arguments keep their values."""
        span, name = span_of(part), self.name_of(part)
        text, value = f"{name} is as recorded", self.named.get(name)
        if value and value.is_null:
            text = f"{name} is null"
        elif value and value.dtype and value.number is not None:
            text = f"{name} is {format_value(value.number, value.dtype)}"
        return Equals(span, text, span.of(self.launched.arguments).hex())

    def _at_offset(self, place: str, size: int) -> Value | None:
        name, plus, digits = place.rpartition("+")
        whole = self.named.get(name) if plus and digits.isdecimal() else None
        if not whole or whole.is_pointer or not isinstance(part := whole.operand, Part):
            return None
        offset = part.offset + int(digits)
        for each in self.named.values():
            is_known = (each.dtype or each.is_pointer) and not each.is_guessed
            if is_known and each.operand == Part(part.argument, offset, len(each.data)):
                return each
        is_word = any((part.argument, offset) in each for each in (self._pointers, self._handles))
        size = POINTER_SIZE if is_word else size or _USUAL_SIZE
        fits = int(digits) + size <= part.size
        return self._part(place, Part(part.argument, offset, size), None) if fits else None

    def find(self, place: str, size: int = 0) -> Value | None:
        """`size` is that of the parameter which is to get it, if that is known."""
        place = normal_place(place)
        if found := self.named.get(place) or self._at_offset(place, size):
            return found
        if not self.memory.arrays.find(place):
            return None
        array, size = self.memory.locate(place)
        data, whole = array.address.to_bytes(POINTER_SIZE, "little"), array.start + size
        operand = AddressOf(array.row, array.start)
        return Value(place, operand, data, "void*", None, False, True, replace(array, stop=whole))

    def namesake(self, name: str) -> Value | None:
        """What has a parameter's name: an argument, in any case, or else a single field."""
        if name in self.named:
            return self.named[name]
        for key in (str.lower, lambda place: place.rpartition(".")[2].lower()):
            alike = {v.operand: v for k, v in self.named.items() if key(k) == name.lower()}
            if len(alike) == 1:
                return alike.popitem()[1]
        return None

    @property
    def places(self) -> list[str]:
        scalars = [each.name for each in self.named.values() if each.dtype]
        gemm = self.memory.gemm
        arrays = [*gemm.pointers] if gemm else self.memory.arrays.places
        names = [*(each.name for each in self.arguments), *scalars, *arrays]
        if self._launch.sequence:
            scalars = [name for name in scalars if "[-" not in name and "arg" not in name]
            names = [*(each.name for each in self.written_by_author), *scalars]
        return list(dict.fromkeys(names))

    def places_in(self, argument: Value) -> list[str]:
        """Those of the pointers in a structure."""
        holder = argument.operand.argument if isinstance(argument.operand, Part) else None
        own = (each for each in self.memory.arrays.pointers if each.holder == holder)
        if gemm := self.memory.gemm:
            return [name for name, each in gemm.pointers.items() if each.holder == holder]
        return [] if argument.is_pointer else [each.places[0] for each in own]

    def maps_in(self, value: Value) -> list[Pointer]:
        """The bases of the tensor maps that it is, holds or points to."""
        if not isinstance(part := value.operand, Part):
            return []
        return [
            each
            for each in self.memory.arrays.pointers
            if each.tensor_map and each.holder == part.argument
            if each.is_indirect
            or (not value.is_pointer and 0 <= each.offset - part.offset < part.size - POINTER_SIZE)
        ]

    def element_type(self, array: Array) -> DType:
        """As the user's rules give it, or the declaration, or else the values."""
        return typing_under(self._policy, self.memory, array).dtype


def span_of(part: Part) -> Span:
    return Span(part.argument, part.offset, part.size)
