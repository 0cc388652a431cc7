"""Turns a candidate's operands into a saved replacement's arguments, and plans a trial of those."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from mneme._support.files import read_file
from mneme.binary.elf import MachineCode
from mneme.building.builder import stored
from mneme.building.kernel_choice import missing_kernel
from mneme.building.variant_file import VariantFile
from mneme.errors import UnfitError
from mneme.model.domain import Premises, Promise
from mneme.model.operands import (
    AddressOf,
    Computed,
    Constant,
    Converted,
    Joined,
    Operand,
    Part,
    Scratch,
    Supplies,
)
from mneme.model.schedule import Code, Schedule
from mneme.planning.assumptions import Assumptions
from mneme.planning.expressions import naming_faults, shape_from
from mneme.planning.plan import Context, Plan
from mneme.planning.values import span_of
from mneme.records.launch import RecordedLaunch
from mneme.records.shape import Shape
from mneme.replacement.formula import Arguments, components_of, is_constant, value_of
from mneme.replacement.model import (
    Address,
    Allocated,
    Apart,
    Case,
    ChainStep,
    Copied,
    Fixed,
    Number,
    Piece,
    Pinned,
    Texels,
    Worked,
    can_convert,
)
from mneme.replacement.store import open_replacement


def chain_of(launch: RecordedLaunch) -> tuple[ChainStep, ...]:
    """What its steps must be in the program. Empty unless it is a sequence. Raises InputError."""
    steps = []
    for each in launch.sequence.all if launch.sequence else ():
        step = ChainStep(each.kind, each.end - each.arguments.start)
        if each.details:
            grouping = each.details.cluster, each.details.is_cooperative
            digest = digest_of(launch.of_step(each))
            step = ChainStep(step.kind, step.argument_count, each.symbol, digest, *grouping)
        steps.append(step)
    return tuple(steps)


def digest_of(launch: RecordedLaunch) -> str:
    """That of its kernel's code, or one for all steps of a sequence. Raises InputError."""
    if launch.sequence:
        return hashlib.sha256(msgspec.json.encode(chain_of(launch))).hexdigest()[:16]
    image = read_file(launch.code) if launch.code else b""
    return MachineCode(image).digest_of_code(launch.kernel_name)


def pieces_of(
    operand: Operand, arguments: list[bytes], shape: Shape, names: Mapping[int, str]
) -> list[Piece]:
    """`names` are the symbols of the record's globals, by their rows. Raises UnfitError."""
    match operand:
        case Part():
            return [Copied(span_of(operand))]
        case Joined(parts):
            return [piece for each in parts for piece in pieces_of(each, arguments, shape, names)]
        case Converted(Part() as part, recorded, wanted) if can_convert(recorded, wanted):
            return [Number(span_of(part), recorded, wanted)]
        case Converted() | Constant():
            views = [np.frombuffer(each, np.uint8) for each in arguments]
            supplies = Supplies(views, np.empty(0, np.int64), shape, lambda *_: 0)
            return [Fixed(operand.value(supplies).tobytes().hex())]
        case Computed(formula, dtype):
            return [Worked(formula, dtype)]
        case Scratch(size, is_zeroed):
            return [Allocated(size, is_zeroed)]
        case AddressOf(handle=Part() as handle):
            return [Texels(span_of(handle))]
        case AddressOf(row, offset) if row in names:
            return [Address(names[row], offset)]
    raise UnfitError(
        "--args gives it an array that is neither an argument nor a global, and a launch does not "
        "show where that is; pass the argument that leads to it"
    )


def _operand_of(pieces: tuple[Piece, ...], context: Context, rows: Mapping[str, int]) -> Operand:
    def plain(piece: Copied | Fixed | Number) -> Part | Constant:
        if isinstance(piece, Fixed):
            return Constant(bytes.fromhex(piece.value))
        return Part(piece.span.argument, piece.span.offset, piece.span.size)

    match pieces:
        case (Address(variable, offset),) if variable in rows:
            return AddressOf(rows[variable], offset)
        case (Texels(span),):
            for each in context.recorded.fields:
                if each.texels and span_of(each.part) == span:
                    return each.texels.operand
        case (Worked(formula, wanted),):
            return Computed(formula, wanted)
        case (Allocated(size, is_zeroed),):
            return Scratch(size, is_zeroed)
        case (Number() as number,):
            return Converted(plain(number), number.recorded, number.wanted)
    parts = tuple(plain(each) for each in pieces if isinstance(each, Copied | Fixed))
    if not parts or len(parts) < len(pieces):
        raise UnfitError("the replacement's arguments do not fit the record")
    return parts[0] if len(parts) == 1 else Joined(parts)


def _arguments_for(case: Case, context: Context, rows: Mapping[str, int], name: str) -> Arguments:
    """The recorded ones, with the globals and textures that the case watches. Raises UnfitError."""
    memory, arguments = context.recorded.memory, dict(context.recorded.launched.arguments)
    for each in case.original.watched:
        if each.name not in rows or memory.table.sizes[rows[each.name]] != each.size:
            raise UnfitError(f"{name}: the record lacks the global {each.name}")
        arguments[each.argument] = memory.read_before(rows[each.name], 0, each.size).tobytes()
    textures = {each.handle: each.as_watched for each in context.launch.context.textures}
    for watched in case.original.textures:
        handle = int(value_of(watched.handle, arguments, context.launch.shape))
        arguments[watched.argument] = textures.get(handle, bytes(watched.size))
    return arguments


def _fitting(cases: list[Case], context: Context, rows: Mapping[str, int], name: str) -> Case:
    """The case that `mneme run` would take for the recorded launch.

    If there is none, it is the last one that this record might show to be right.
    """
    shape, digest, sizes = context.launch.shape, digest_of(context.launch), context.recorded.sizes
    problem, possible = "was verified against other code than the record has", None
    for case in cases:
        original = case.original
        if (original.digest, [*original.argument_sizes]) != (digest, sizes):
            continue
        arguments, takes_shape = _arguments_for(case, context, rows, name), original.takes(shape)
        unmet = [each for each in original.conditions if not each.holds(arguments, shape)]
        if takes_shape and not unmet:
            return case
        if case.premises is not None:
            unmet = [each for each in case.premises if not each.holds(arguments, shape)]
        is_launcher = case.code and case.code.is_launcher
        has_one_grid = all(map(is_constant, case.formulas[:3])) and not is_launcher
        if not takes_shape and (case.premises is None or has_one_grid):
            problem = "was verified for another grid, block or shared memory than the record has"
        elif unmet:
            problem = f"was verified only where {unmet[0].text}"
        else:
            possible = case
    if not possible:
        raise UnfitError(f"{name}: {problem}")
    return possible


def plan_saved(context: Context, file: VariantFile) -> Plan:
    """Raises UnfitError and InputError."""
    replacement, kernel = open_replacement(Path(file.path)), context.launch.name
    if not (cases := [c for c in replacement.manifest.cases if c.original.kernel == kernel]):
        missing = missing_kernel(file, kernel)
        raise missing if file.needs_namesake else UnfitError(str(missing))
    rows = {name: row for row, name in context.recorded.memory.table.names.items()}
    case, code, operands = _fitting(cases, context, rows, file.path), None, None
    if own := case.code:
        path = stored(replacement.code_of(case))
        code = Code(path, own.symbol, own.invoker, own.clusters, is_launcher=own.is_launcher)
    if case.arguments is not None:
        operands = tuple(_operand_of(each, context, rows) for each in case.arguments)
    formulas = case.formulas or components_of(case.launch.shape)
    formulas = components_of(context.launch.shape) if code and code.is_launcher else formulas
    with naming_faults("its launch", file.path):
        shape = shape_from(formulas, *context.recorded.launched)
    reader = Assumptions(context.recorded, {}, {})
    said = (found for text in case.original.assumptions for found in reader.read(text))
    conditions = case.original.conditions if case.premises is None else case.premises
    # Those on globals, and the arrays' extents, are found anew.
    count = len(context.recorded.sizes)
    kept = (
        e
        for e in conditions
        if max(e.arguments, default=0) < count and not isinstance(e, Apart | Pinned)
    )
    premises = Premises(tuple(kept), tuple(each for each in said if isinstance(each, Promise)))
    return Plan(Schedule.of(code, shape, operands, formulas), premises=premises)
