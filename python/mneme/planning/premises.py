"""Works out what a planned candidate may take for granted, and how strictly it is judged."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mneme._support.dtypes import numpy_type
from mneme.model.domain import Premises, Promise, Stance
from mneme.model.kinds import Language
from mneme.model.operands import Converted, Joined, Operand, Part, parts_in
from mneme.model.request import Request
from mneme.model.schedule import Code, EditedSteps
from mneme.model.variant import language_of
from mneme.planning.assumptions import Assumptions
from mneme.planning.plan import Plan
from mneme.planning.values import RecordedValues, Value, span_of
from mneme.records.launch import RecordedLaunch
from mneme.replacement.formula import AS_LAUNCHED, is_constant
from mneme.replacement.model import Aligned, Between, Condition, MultipleOf, can_convert

#: Triton compiles a kernel anew for arguments that are multiples of this.
TRITON_MULTIPLE = 16


def multiples_among(values: Sequence[Value]) -> Iterator[Condition]:
    """What a Triton kernel that was compiled for these values may rely on."""
    for each in values:
        if not isinstance(each.operand, Part) or each.address % TRITON_MULTIPLE:
            continue
        span, name = span_of(each.part), each.name
        if each.is_pointer and each.address:
            text = f"{name} is aligned to {TRITON_MULTIPLE} bytes"
            yield Aligned(span, text, name, TRITON_MULTIPLE)
        elif each.dtype and not each.dtype.is_float:
            yield MultipleOf(span, f"{name} % {TRITON_MULTIPLE} == 0", TRITON_MULTIPLE)


def _of_conversions(operands: Sequence[Operand], recorded: RecordedValues) -> Iterator[Condition]:
    """A number must fit its new type. One that `mneme run` cannot convert keeps its value."""
    for each in operands:
        if not isinstance(each, Converted) or not isinstance(part := each.number, Part):
            continue
        if not can_convert(each.recorded, each.wanted):
            yield recorded.as_recorded(part)
        elif not each.wanted.is_float:
            own, wanted = (np.iinfo(numpy_type(dtype)) for dtype in (each.recorded, each.wanted))
            ends = max(int(own.min), int(wanted.min)), min(int(own.max), int(wanted.max))
            if ends != (own.min, own.max):
                yield Between(span_of(part), f"{recorded.name_of(part)} fits {each.wanted}", *ends)


def _has_recorded_parameters(operands: Sequence[Operand] | None, recorded: RecordedValues) -> bool:
    if operands is None:
        return True
    # A structure whose members are reordered lacks only its padding.
    taken = {
        part.argument
        for each in operands
        for part in parts_in(each)
        if isinstance(each, Joined) or part.size == recorded.sizes[part.argument]
    }
    return all(each.part.argument in taken for each in recorded.written_by_author)


def _has_recorded_launch(plan: Plan, request: Request, launch: RecordedLaunch) -> bool:
    """Or one that the user has made depend on the arguments."""
    step = plan.schedule.step
    if isinstance(request.config.grid, str):
        return not all(map(is_constant, step.formulas[:3]))
    is_triton = isinstance(step.code, Code) and step.code.has_automatic_barriers
    return step.formulas[:3] == AS_LAUNCHED[:3] and (
        is_triton or step.shape.block == launch.shape.block
    )


def _stance(
    plan: Plan, request: Request, launch: RecordedLaunch, recorded: RecordedValues
) -> Stance:
    step = plan.schedule.step
    language = request.variant and language_of(request.variant)
    if step.chooses_launches or language is Language.SAVED:
        return Stance.NARROWS
    if launch.sequence and not isinstance(step.code, EditedSteps):
        return Stance.NARROWS
    if plan.is_general and launch.is_of_triton:  # If that is specialised too, it is no judge.
        return Stance.NARROWS
    if not (
        _has_recorded_parameters(step.operands, recorded)
        and _has_recorded_launch(plan, request, launch)
    ):
        return Stance.NARROWS
    is_gate = request.needs_namesake or request.fail_slower is not None
    is_gate = (is_gate or language is Language.PROGRAM) and not request.checks.is_for_saving
    return Stance.KEEPS_ALL if is_gate else Stance.REFUSES


def premises_of(
    plan: Plan,
    request: Request,
    launch: RecordedLaunch,
    recorded: RecordedValues,
    specialised: Iterable[int],
) -> Premises:
    """`specialised` are the positions of arguments that are constants in its code.

    Raises UnfitError.
    """
    conditions = [*plan.premises.conditions]
    conditions += _of_conversions(plan.schedule.step.operands or (), recorded)
    conditions += [recorded.as_recorded(recorded.arguments[at].part) for at in specialised]
    if launch.is_of_triton and not plan.is_general:  # Its code may be right for no other values.
        conditions += multiples_among(recorded.written_by_author)
    promises = [*plan.premises.promises]
    if texts := request.checks.assumptions:
        reader = Assumptions(recorded, plan.names() or recorded.formulas(), plan.places)
        for text in texts:
            found = reader.read(text, may_be_foreign=request.needs_namesake)
            promises += [each for each in found if isinstance(each, Promise)]
            conditions += [each for each in found if not isinstance(each, Promise)]
    stance = _stance(plan, request, launch, recorded)
    return Premises(tuple(dict.fromkeys(conditions)), tuple(dict.fromkeys(promises)), stance)
