"""Works out which launches a verified candidate may replace.

A replay judges one launch. Another launch of the same code and shape is replaced only if it is like
that one in every respect that was not tried: in each scalar, in each pointer's alignment, and in
which arrays overlap.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mneme._support.dtypes import DType, format_value, numpy_type
from mneme._support.extents import from_pairs, round_out, subtract
from mneme.arguments.description import guessed_scalar
from mneme.judge.saving.experiments import Experiments
from mneme.judge.saving.free_scalars import Freedom, Scalar, find_freedom
from mneme.judge.saving.pointer_conditions import PointerLayout
from mneme.judge.saving.watched_globals import fixed_words, read_globals, used_pointers
from mneme.judge.session import Session
from mneme.judge.trials import Judged
from mneme.model.operands import Converted, Joined, Operand, Part
from mneme.planning.saved import span_of
from mneme.planning.values import Value
from mneme.replacement.model import Condition, Equals, FreeScalar, Watched, can_convert

#: A structure whose members are not known is tried in words of this size.
_WORD = 4


class Guard(NamedTuple):
    conditions: tuple[Condition, ...]
    free: tuple[FreeScalar, ...]
    watched: tuple[Watched, ...]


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


def _left_out(part: Part, taken: Sequence[Part]) -> list[Part]:
    inside = from_pairs((p.offset, p.offset + p.size) for p in taken if p.overlaps(part))
    rest = subtract(from_pairs([(part.offset, part.offset + part.size)]), round_out(inside))
    return [Part(part.argument, start, stop - start) for start, stop in rest.tolist()]


def _bounds(part: Part, operands: Sequence[Operand]) -> tuple[int, int] | None:
    """What fits in every integer type that the part is converted to."""
    limits = [
        np.iinfo(numpy_type(dtype))
        for each in operands
        if isinstance(each, Converted) and each.number == part and not each.wanted.is_float
        for dtype in (each.recorded, each.wanted)
        if not dtype.is_float
    ]
    if not limits:
        return None
    bounds = max(int(each.min) for each in limits), min(int(each.max) for each in limits)
    return None if bounds == (limits[0].min, limits[0].max) else bounds


def _words_of(value: Value) -> Iterator[Scalar]:
    whole, offset = value.part, 0
    while offset < whole.size:
        is_word = (whole.offset + offset) % _WORD == 0 and offset + _WORD <= whole.size
        data = value.data[offset:][: _WORD if is_word else 1]
        name, dtype = f"{value.name}+{offset}", guessed_scalar(data).dtype or DType.U8
        part = Part(whole.argument, whole.offset + offset, len(data))
        yield Scalar(name, part, dtype, data, is_opaque=True)
        offset += len(data)


def _scalars_in(value: Value, sizes: Sequence[int], operands: Sequence[Operand]) -> list[Scalar]:
    """Those that may be tried. A flag may not, and a null pointer would only cause a fault."""
    is_argument = 1 < value.part.size == sizes[value.part.argument]
    if value.is_bool or (value.is_null and (is_argument or value.is_pointer)):
        return []
    if value.dtype and (is_argument or not value.is_guessed):
        bounds = _bounds(value.part, operands)
        return [Scalar(value.name, value.part, value.dtype, value.data, bounds=bounds)]
    return list(_words_of(value))


def _as_recorded(value: Value, part: Part, reason: str | None) -> Equals:
    data = value.data[part.offset - value.part.offset :][: part.size]
    text = f"{value.name} is as recorded"
    if value.is_pointer and not value.address:
        text = f"{value.name} is null"
    elif part == value.part and value.dtype and value.number is not None:
        text = f"{value.name} is {format_value(value.number, value.dtype)}"
    return Equals(span_of(part), f"{text} ({reason})" if reason else text, data.hex())


def _scalar_conditions(values: Sequence[Value], freedom: Freedom) -> Iterator[Condition]:
    free = [each.part for each in (*freedom.tiers, *freedom.ignored)]
    reasons = {scalar.part: reason for scalar, reason in freedom.reasons.items()}
    for value in values:
        for part in _left_out(value.part, free):
            yield _as_recorded(value, part, reasons.get(part))
    yield from (scalar.between(tier.ends) for scalar, tier in freedom.tiers.items() if tier.ends)


def guard_of(
    session: Session, judged: Judged, specialised: Collection[int], constants: Collection[str]
) -> Guard:
    """For the candidate that the session has just verified. It runs both kernels many times more.

    `specialised` are the positions of the arguments that are constants in its code.
    `constants` are the symbols of the globals that no kernel can write.
    """
    assert judged.plan
    assert judged.trial
    recorded, plan, footprint = session.planner.recorded, judged.plan, session.footprint()
    sizes, experiments = recorded.sizes, Experiments(session, judged.trial)
    whole = [Part(at, 0, size) for at, size in enumerate(sizes)]
    given = plan.schedule.step.operands
    operands = whole if given is None else given
    passed = [part for each in operands for part in _passed(each, sizes)]
    built_in = [whole[at] for at in specialised]
    built_in += [each for each in plan.reliance.values if isinstance(each, Part)]

    read = dict(enumerate(read_globals(recorded.memory, footprint), len(sizes)))
    held = [
        pointer
        for at, found in read.items()
        for pointer in used_pointers(found, at, recorded.memory, Experiments(session, judged.trial))
    ]
    layout = PointerLayout(recorded.memory, footprint, [*recorded.fields, *held])
    of_pointers = list(layout.conditions(experiments))
    others = [each for each in recorded.fields if each not in layout.rows]
    scalars = [
        scalar
        for value in others
        for scalar in _scalars_in(value, sizes, operands)
        if not any(map(scalar.part.overlaps, built_in))
        and (scalar.is_opaque or not _left_out(scalar.part, passed))
    ]
    # Words of zeros come last, since they may be null pointers and cause faults.
    changing = session.record.launch.changes.arguments
    scalars.sort(
        key=lambda each: (
            each.is_opaque + (each.is_opaque and not each.number),
            each.part.argument not in changing,
        )
    )
    freedom = find_freedom(scalars, experiments)
    conditions = [*_scalar_conditions(others, freedom), *of_pointers]
    # Those of a saved replacement on its globals are found anew.
    conditions += [e for e in plan.reliance.conditions if max(e.arguments) < len(sizes)]
    on_globals = Experiments(session, judged.trial)
    for at, found in read.items():
        pointers = [each for each in layout.rows if each.part.argument == at]
        conditions += fixed_words(found, at, pointers, on_globals)
    free = tuple(FreeScalar(span_of(each.part), each.name) for each in freedom.tiers)
    named = sorted({at for each in conditions for at in each.arguments} & read.keys())
    watched = (
        Watched(at, read[at].symbol, read[at].data.size, read[at].symbol in constants)
        for at in named
    )
    return Guard(tuple(dict.fromkeys(conditions)), free, tuple(watched))
