"""Works out which launches a verified candidate may replace, from what it takes for granted.

A replay judges one launch. Another launch of the same code and shape has other arguments, and the
candidate is right for those only if it is given them, and was not made for the recorded ones.
"""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from mneme._support.dtypes import format_value, numpy_type
from mneme._support.extents import from_pairs, round_out, subtract
from mneme.replacement.model import (
    Between,
    Condition,
    Equals,
    MultipleOf,
    SameAs,
    Span,
    can_convert,
)
from mneme.trial.operands import Converted, Joined, Operand, Part
from mneme.variants.plan import Plan
from mneme.variants.values import Value

_TRITONS_ALIGNMENT = 16


def span_of(part: Part) -> Span:
    return Span(part.argument, part.offset, part.size)


def _part_of(value: Value) -> Part:
    assert isinstance(value.operand, Part)
    return value.operand


def _overlaps(one: Part, other: Part) -> bool:
    ends = one.offset + one.size, other.offset + other.size
    return one.argument == other.argument and max(one.offset, other.offset) < min(ends)


def _passed(operand: Operand, sizes: Sequence[int]) -> Iterator[Part]:
    """The bytes of the launch that reach the candidate through it."""
    match operand:
        case Part():
            yield operand
        case Converted(Part() as part, recorded, wanted) if can_convert(recorded, wanted):
            yield part
        case Joined(parts):  # What it leaves out is padding.
            numbers = {each.argument for each in parts if isinstance(each, Part)}
            yield from (Part(at, 0, sizes[at]) for at in numbers)


def _left_out(part: Part, passed: Sequence[Part]) -> list[Part]:
    taken = from_pairs((p.offset, p.offset + p.size) for p in passed if _overlaps(p, part))
    rest = subtract(from_pairs([(part.offset, part.offset + part.size)]), round_out(taken))
    return [Part(part.argument, start, stop - start) for start, stop in rest.tolist()]


def _as_recorded(value: Value, part: Part) -> Equals:
    whole = _part_of(value)
    data = value.data[part.offset - whole.offset :][: part.size]
    text = f"{value.name} is as recorded"
    if part != whole:
        text = f"{value.name}+{part.offset - whole.offset} is as recorded"
    elif value.dtype and value.number is not None:
        text = f"{value.name} is {format_value(value.number, value.dtype)}"
    return Equals(span_of(part), text, data.hex())


def _for_unused_pointer(value: Value, used: Sequence[Value]) -> Condition:
    """A kernel may do something else if a pointer is null, or if two are not the same."""
    span = span_of(_part_of(value))
    if not value.address:
        return Equals(span, f"{value.name} is null", value.data.hex())
    if twin := next((each for each in used if each.is_pointer and each.data == value.data), None):
        return SameAs(span, f"{value.name} is {twin.name}", span_of(_part_of(twin)))
    return Between(span, f"{value.name} is not null", 1, 2**64 - 1)


def _within_type(operand: Operand, fields: Sequence[Value]) -> Iterator[Between]:
    match operand:
        case Converted(Part() as part, recorded, wanted) if not wanted.is_float:
            old, new = np.iinfo(numpy_type(recorded)), np.iinfo(numpy_type(wanted))
            least, most = max(old.min, new.min), min(old.max, new.max)
            name = next(each.name for each in fields if _overlaps(_part_of(each), part))
            if (least, most) != (old.min, old.max):
                yield Between(span_of(part), f"{name} fits in {wanted}", least, most)


def conditions_of(
    plan: Plan,
    fields: Sequence[Value],
    sizes: Sequence[int],
    specialised: Collection[int],
    is_ignored: Callable[[Part], bool],
) -> tuple[Condition, ...]:
    """`fields` and `sizes` are those of the recorded arguments.

    `specialised` are the positions of those that are constants in the code. `is_ignored` says
    whether the recorded kernel does the same whatever a byte holds. It is asked about what may be
    an empty structure, whose one byte the program never sets.
    """
    reliance, whole = plan.reliance, [Part(at, 0, size) for at, size in enumerate(sizes)]
    operands = whole if plan.operands is None else plan.operands
    passed = [part for each in operands for part in _passed(each, sizes)]
    fixed = [whole[at] for at in specialised]
    fixed += [each for each in reliance.values if isinstance(each, Part)]
    used = [each for each in fields if not _left_out(_part_of(each), passed)]
    found: list[Condition] = [*reliance.conditions]
    for value in () if reliance.conditions else fields:
        part, is_declared = _part_of(value), value.dtype and not value.is_guessed
        is_float = is_declared and value.dtype and value.dtype.is_float
        unknown = _left_out(part, passed)
        if value.is_pointer and unknown:
            found.append(_for_unused_pointer(value, used))
        elif not value.is_pointer:
            if any(_overlaps(part, each) for each in fixed) or (reliance.integers and not is_float):
                unknown = [part]
            if unknown and not (part.size == 1 and not is_declared and is_ignored(part)):
                found += [_as_recorded(value, each) for each in unknown]
        is_whole_number = value.is_pointer or (value.dtype and not value.dtype.is_float)
        is_multiple = is_whole_number and value.address % _TRITONS_ALIGNMENT == 0
        if reliance.alignment and is_multiple and not unknown:
            text = f"{value.name} is a multiple of {_TRITONS_ALIGNMENT}"
            found.append(MultipleOf(span_of(part), text, _TRITONS_ALIGNMENT))
    found += [each for operand in operands for each in _within_type(operand, fields)]
    return tuple(dict.fromkeys(found))
