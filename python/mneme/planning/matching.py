"""Decides which recorded value each of a variant's parameters gets."""

import itertools
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mneme._support.dtypes import DType, numpy_type
from mneme._support.text import CONTINUATION, counted, printable, shorten
from mneme.arguments.pointers import is_tensor_map
from mneme.binary.names import short_name
from mneme.binary.signature.model import POINTER_SIZE
from mneme.binary.signature.triton import HIDDEN_PARAMETERS
from mneme.errors import UnfitError
from mneme.model.operands import Computed, Constant, Converted, Operand, size_misfit
from mneme.planning.expressions import Names
from mneme.planning.given import given_value
from mneme.planning.proposal import likely_args
from mneme.planning.values import Declared, RecordedValues, Value
from mneme.replacement.model import can_convert

_COLUMN_WIDTH = 60


class Match(NamedTuple):
    #: One for each parameter.
    values: list[Value]
    #: Whether names decided it.
    is_by_name: bool = False
    #: Set if the order fits too, and gives another match.
    by_position: list[Value] | None = None


def _number_type(parameter: Declared, value: Value) -> DType | None:
    """That of the parameter, or else the value's in the parameter's size."""
    if (ctype := parameter.type) and (ctype.pointee or ctype.members or ctype.dtype):
        return ctype.dtype if ctype.dtype and ctype.dtype.size == ctype.size else None
    name = f"{value.dtype[0]}{8 * parameter.size}" if value.dtype else ""
    return DType(name) if name in list(DType) else None


def _converted(value: Value, wanted: DType) -> Operand | None:
    """None if the type cannot hold the number."""
    assert value.dtype
    assert value.number is not None
    if not wanted.is_float:
        limits = np.iinfo(numpy_type(wanted))
        if value.dtype.is_float or not limits.min <= value.number <= limits.max:
            return None
    if isinstance(value.operand, Computed):
        return Computed(value.operand.formula, wanted) if can_convert(value.dtype, wanted) else None
    return Converted(value.operand, value.dtype, wanted)


def operand_for(parameter: Declared, value: Value) -> Operand | None:
    """Converts a number, as a call in C++ would. None if the parameter cannot take the value."""
    is_same_size = parameter.size in (0, len(value.data))
    if parameter.type and parameter.type.pointee:
        if value.texture:
            return value.texels.operand if value.texels else None
        if value.number == 0 and not value.spelling and isinstance(value.operand, Constant):
            return Constant(bytes(POINTER_SIZE))
        is_address = value.is_pointer or value.is_guessed or not value.dtype
        return value.operand if is_same_size and is_address else None
    wanted = _number_type(parameter, value)
    if value.is_pointer and wanted and wanted.is_float:
        return None
    if (
        not wanted
        or not value.dtype
        or wanted == value.dtype
        or (value.is_guessed and is_same_size)
    ):
        return value.operand if is_same_size else None
    return _converted(value, wanted)


def operands_for(parameters: Sequence[Declared], values: Sequence[Value]) -> tuple[Operand, ...]:
    """For values that `match` has given."""
    return tuple(operand_for(p, v) or v.operand for p, v in zip(parameters, values, strict=True))


def misfit(problem: str, parameters: Sequence[Declared], recorded: RecordedValues) -> UnfitError:
    """With both signatures, side by side."""

    def describe(value: Value) -> str:
        places = ", ".join(recorded.places_in(value))
        whole = short_name(value.describe(), _COLUMN_WIDTH)
        if not whole.endswith(value.describe()[-len(value.name) :]):
            whole = f"{short_name(value.spelling, _COLUMN_WIDTH // 2)} {value.name}"
        return whole + (f", with {shorten(places, _COLUMN_WIDTH)}" if places else "")

    columns = (
        ["Recorded", *map(describe, recorded.written_by_author)],
        ["Variant", *(short_name(each.describe(), _COLUMN_WIDTH) for each in parameters)],
    )
    width, rows = max(map(len, columns[0])), itertools.zip_longest(*columns, fillvalue="")
    lines = (
        printable(f"{number if number >= 0 else '':>2}  {left:{width}}  {right}".rstrip())
        for number, (left, right) in enumerate(rows, -1)
    )
    return UnfitError(CONTINUATION.join([problem, *lines]))


def _as_listed(
    parameters: Sequence[Declared],
    args: Sequence[str],
    recorded: RecordedValues,
    names: Callable[[], Names],
) -> list[Value]:
    if len(args) != len(parameters):
        taken = counted(len(parameters), "parameter")
        raise misfit(
            f"--args gives {len(args)}, and the variant takes {taken}", parameters, recorded
        )
    values = []
    for at, (parameter, text) in enumerate(zip(parameters, args, strict=True)):
        if not (value := given_value(text, parameter.size, recorded, names)):
            places = shorten(", ".join(recorded.places), 600)
            problem = f"--args: {text!r} is neither a number nor a place; the places are {places}"
            raise misfit(problem, parameters, recorded)
        if not operand_for(parameter, value):
            problem = f"--args: parameter {at}, {parameter.describe()}, cannot take {text}"
            raise misfit(problem, parameters, recorded)
        values.append(value)
    return values


def _in_order(parameters: Sequence[Declared], recorded: RecordedValues) -> list[Value] | None:
    """The arguments that Triton adds may be left over, also in a record that does not name them."""
    if (offered := recorded.in_order) is None:
        return None
    values, rest = offered[: len(parameters)], offered[len(parameters) :]
    may_be_hidden = len(rest) <= len(HIDDEN_PARAMETERS) and all(
        each.name in HIDDEN_PARAMETERS or (each.is_null and each.is_guessed) for each in rest
    )
    for at, (parameter, value) in enumerate(zip(parameters, values, strict=False)):
        if value.texture and parameter.type and parameter.type.pointee:
            if not value.texels:
                return None
            values[at] = value.texels
    sizes = [each.size for each in parameters], [len(each.data) for each in values]
    return values if (may_be_hidden or recorded.tensors) and not size_misfit(*sizes) else None


def _is_other_number(parameter: Declared, value: Value) -> bool:
    """Whether the value's bytes would mean another number to the parameter."""
    wanted = _number_type(parameter, value)
    if not wanted or not value.dtype or value.is_guessed:
        return False
    return wanted != value.dtype and (wanted.is_float or value.dtype.is_float)


def _is_map(parameter: Declared) -> bool:
    return bool(parameter.type and is_tensor_map(parameter.type.pointee or parameter.type))


def match(
    parameters: Sequence[Declared],
    args: Sequence[str] | None,
    recorded: RecordedValues,
    names: Callable[[], Names] = dict,
) -> Match:
    """`names` gives the variant's macros, for expressions. Raises UnfitError."""
    if args is not None:
        return Match(_as_listed(parameters, args, recorded, names))
    in_order = _in_order(parameters, recorded)
    namesakes = [recorded.namesake(each.name) if each.name else None for each in parameters]
    fitting = [v for p, v in zip(parameters, namesakes, strict=True) if v and operand_for(p, v)]
    is_whole = len({id(each) for each in fitting}) == len(parameters)
    if is_whole and (fitting != in_order or any(map(_is_other_number, parameters, fitting))):
        return Match(fitting, is_by_name=True, by_position=None if recorded.tensors else in_order)
    if in_order is not None:
        return Match(in_order)
    sizes = [each.size for each in parameters], [len(v.data) for v in recorded.written_by_author]
    problem = f"the variant {size_misfit(*sizes)}"
    if recorded.in_order is not recorded.arguments:
        problem = "the variant's parameters are matched with the sequence's by their names"
    if lacking := [p.name for p, v in zip(parameters, namesakes, strict=True) if p.name and not v]:
        problem += f"; no recorded argument is named {' or '.join(lacking)}"
    remedy = "say what each parameter gets with --args, such as --args arg1,arg0,1024"
    if any(
        value.texture and not operand_for(parameter, value)
        for parameter, value in zip(parameters, recorded.arguments, strict=False)
    ):
        problem = "the variant takes a pointer in place of a texture or a surface"
        remedy = "no pointer leads to the texels of a CUDA array, so take the handle"
    elif any(_is_map(each) for each in parameters) and not any(
        map(recorded.maps_in, recorded.arguments)
    ):
        remedy = "it needs a tensor map, so give a launcher that encodes one, as FILE:NAME"
    elif likely := likely_args(parameters, recorded, operand_for):
        remedy = (
            f"say what each parameter gets, perhaps with --args {shlex.quote(','.join(likely))}"
        )
    raise misfit(f"{problem}; {remedy}", parameters, recorded)
