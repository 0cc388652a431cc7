"""Proposes the `--args` that a variant with other parameters is likely to need."""

import math
import re
from collections.abc import Callable, Iterator, Sequence

from mneme._support.text import likeness
from mneme.binary.signature.model import POINTER_SIZE
from mneme.model.operands import Constant
from mneme.planning.values import Declared, RecordedValues, Value, literal

_OUTPUT = re.compile(r"out|dst|dest|res|^(d_|g_)?[cyo](_ptr|data)?$|odata", re.I)
#: A parameter of unknown type is taken for a number if it has such a name.
_NUMBER = re.compile(
    r"(?i:stride|size|len|num|count|dim|cols|rows|elem|eps|alpha|beta|scale|seed|offset)"
    r"|^(?i:n_|ld.$|[mnkdh]$)"
)
_WORKSPACE = re.compile(r"work|scratch|partial|te?mp", re.I)
_COUNT = re.compile(r"^n$|num|size|count|len|elem|total", re.I)
#: Names that are less alike than this say nothing.
_LEAST_LIKENESS = 0.5


def _is_pointer(parameter: Declared, recorded: RecordedValues) -> bool:
    if parameter.type:
        return bool(parameter.type.pointee)
    if namesake := recorded.namesake(parameter.name):
        return namesake.is_pointer
    is_named_so = "ptr" in parameter.name.lower() or not _NUMBER.search(parameter.name)
    return is_named_so and parameter.size in (0, POINTER_SIZE)


def _offers(recorded: RecordedValues) -> list[Value]:
    """In the order of the arguments, with one for each array."""
    if recorded.tensors:
        last = f"{recorded.tensors[0].name}.shape[-1]"
        plain = (each for name, each in recorded.named.items() if "." not in name or name == last)
        return [
            *recorded.tensors,
            *(e for e in plain if e.dtype and isinstance(e.operand, Constant)),
        ]
    if gemm := recorded.memory.gemm:
        return [recorded.named[name] for name in (*gemm.pointers, *gemm.sizes)]
    fields = [each for each in recorded.fields if not (each.is_pointer and recorded.maps_in(each))]
    own = [each for each in fields if each.array or (each.dtype and not each.is_null)]
    bases = (each.places[0] for each in recorded.memory.arrays.pointers if each.tensor_map)
    of_maps = [*filter(None, map(recorded.find, bases))]
    of_maps += [each for name, each in recorded.named.items() if ".dims[" in name]
    wholes = [each for each in recorded.arguments if each not in recorded.fields or not each.dtype]
    every = [*of_maps, *own, *(each for each in wholes if not each.is_pointer)]
    distinct = {each.array or each.operand: each for each in reversed(every)}
    return sorted(distinct.values(), key=every.index)


def _likeness(own: str, place: str) -> float:
    """`A` is like `tensorMapA.base`, and `x_ptr` like `params.x`."""
    own, other = (
        e.removesuffix(".base").rpartition(".")[2].removesuffix("_ptr") for e in (own, place)
    )
    is_ending = own[:1].isupper() and other.endswith(own)
    return max(likeness(own, other), _LEAST_LIKENESS * is_ending)


def _score(parameter: Declared, value: Value, recorded: RecordedValues) -> float:
    name = _likeness(parameter.name, value.name)
    score = 4 * name if name >= _LEAST_LIKENESS else 0
    pointee = parameter.type and parameter.type.pointee
    if not value.array:
        dtype = parameter.type and parameter.type.dtype
        is_other_kind = dtype and value.dtype and dtype.is_float != value.dtype.is_float
        return -math.inf if is_other_kind and not score else score
    is_written = bool(recorded.memory.written(value.array))
    if pointee and pointee.is_const:
        score += -3 if is_written else 2
    else:
        score += 2 * (is_written == bool(_OUTPUT.search(parameter.name))) + (
            is_written and bool(pointee)
        )
    if pointee and pointee.dtype:
        score += 2 if pointee.dtype == recorded.element_type(value.array) else -2
    return score - 4 * bool(_WORKSPACE.search(parameter.name) and not name >= _LEAST_LIKENESS)


def _counts(recorded: RecordedValues, arrays: Sequence[Value]) -> Iterator[int]:
    """What the arrays' sizes suggest for parameters that no scalar is left for."""
    found = sorted((each.array for each in arrays if each.array), key=lambda each: -each.size)
    for array in found[:1]:
        yield from array.shape or [array.size // recorded.element_type(array).size]


def likely_args(
    parameters: Sequence[Declared],
    recorded: RecordedValues,
    can_take: Callable[[Declared, Value], object],
) -> list[str]:
    """One for each parameter, with a word in capitals for what only the user can know.

    Empty if nothing fits at all.
    """
    offers, chosen = _offers(recorded), dict[int, Value]()
    pairs = [
        (-_score(parameter, value, recorded), at, number)
        for at, parameter in enumerate(parameters)
        for number, value in enumerate(offers)
        if _is_pointer(parameter, recorded) == value.is_pointer and can_take(parameter, value)
    ]
    for loss, at, number in sorted(pairs):
        if at not in chosen and offers[number] not in chosen.values() and loss < math.inf:
            chosen[at] = offers[number]
    left = [each for at, each in enumerate(parameters) if at not in chosen]
    counts = list(_counts(recorded, list(chosen.values())))
    if sum(not _is_pointer(each, recorded) for each in left) == 1:
        counts = [math.prod(counts)] if counts else []

    def invented(parameter: Declared) -> str:
        if _is_pointer(parameter, recorded):
            is_input = parameter.type and parameter.type.pointee and parameter.type.pointee.is_const
            return "null" if is_input else "scratch(BYTES)"
        if counts and (len(counts) > 1 or _COUNT.search(parameter.name)):
            count = literal(str(counts[0]))
            dtype = parameter.type and parameter.type.dtype
            if count and can_take(parameter, count) and not (dtype and dtype.is_float):
                return str(counts.pop(0))
        return parameter.name.upper() or "VALUE"

    names = [chosen[at].name if at in chosen else invented(p) for at, p in enumerate(parameters)]
    return names if chosen else []
