"""Turns a candidate's operands into a saved replacement's arguments, and plans a trial of those."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mneme._support.files import read_file
from mneme.binary.elf import MachineCode
from mneme.building.builder import stored
from mneme.building.kernel_choice import missing_kernel
from mneme.building.variant_file import VariantFile
from mneme.errors import UnfitError
from mneme.model.operands import AddressOf, Constant, Converted, Joined, Operand, Part, Supplies
from mneme.model.schedule import Code, Schedule
from mneme.planning.plan import Context, Plan, Reliance
from mneme.replacement.model import Address, Case, Copied, Fixed, Number, Piece, Span, can_convert
from mneme.replacement.store import open_replacement


def span_of(part: Part) -> Span:
    return Span(part.argument, part.offset, part.size)


def pieces_of(operand: Operand, arguments: list[bytes], names: Mapping[int, str]) -> list[Piece]:
    """`names` are the symbols of the record's globals, by their rows. Raises UnfitError."""
    match operand:
        case Part():
            return [Copied(span_of(operand))]
        case Joined(parts):
            return [piece for each in parts for piece in pieces_of(each, arguments, names)]
        case Converted(Part() as part, recorded, wanted) if can_convert(recorded, wanted):
            return [Number(span_of(part), recorded, wanted)]
        case Converted() | Constant():
            views = [np.frombuffer(each, np.uint8) for each in arguments]
            return [
                Fixed(operand.value(Supplies(views, np.empty(0, np.int64), int)).tobytes().hex())
            ]
        case AddressOf(row, offset) if row in names:
            return [Address(names[row], offset)]
        case AddressOf():
            raise UnfitError(
                "--args gives it an array that is neither an argument nor a global, and a launch "
                "does not show where that is; pass the argument that leads to it"
            )
    raise UnfitError("it needs scratch memory from Triton, which the program does not allocate")


def _operand_of(pieces: tuple[Piece, ...], rows: Mapping[str, int]) -> Operand:
    def plain(piece: Copied | Fixed | Number) -> Part | Constant:
        if isinstance(piece, Fixed):
            return Constant(bytes.fromhex(piece.value))
        return Part(piece.span.argument, piece.span.offset, piece.span.size)

    match pieces:
        case (Address(variable, offset),) if variable in rows:
            return AddressOf(rows[variable], offset)
        case (Number() as number,):
            return Converted(plain(number), number.recorded, number.wanted)
    parts = tuple(plain(each) for each in pieces if isinstance(each, Copied | Fixed))
    if not parts or len(parts) < len(pieces):
        raise UnfitError("the replacement's arguments do not fit the record")
    return parts[0] if len(parts) == 1 else Joined(parts)


def _fitting(cases: list[Case], context: Context, rows: Mapping[str, int], name: str) -> Case:
    """The case that `mneme run` would take for the recorded launch."""
    launch, memory = context.launch, context.recorded.memory
    image = read_file(launch.code) if launch.code else b""
    digest, sizes = MachineCode(image).digest_of_code(launch.kernel_name), context.recorded.sizes
    cases = [
        c for c in cases if (c.original.digest, [*c.original.argument_sizes]) == (digest, sizes)
    ]
    problem = "was verified against other code than the record has"
    if cases:
        problem = "was verified for another grid, block or shared memory than the record has"
    for case in (each for each in cases if each.original.launch.shape == launch.shape):
        arguments = dict(enumerate(memory.table.arguments))
        for each in case.original.watched:
            if each.name not in rows or memory.table.sizes[rows[each.name]] != each.size:
                raise UnfitError(f"{name}: the record lacks the global {each.name}")
            arguments[each.argument] = memory.read_before(rows[each.name], 0, each.size).tobytes()
        if not (unmet := [c.text for c in case.original.conditions if not c.holds(arguments)]):
            return case
        problem = f"was verified only where {unmet[0]}"
    raise UnfitError(f"{name}: {problem}")


def plan_saved(context: Context, file: VariantFile) -> Plan:
    """Raises UnfitError and InputError."""
    replacement, kernel = open_replacement(Path(file.path)), context.launch.kernel_name
    if not (cases := [c for c in replacement.manifest.cases if c.original.kernel == kernel]):
        missing = missing_kernel(file, kernel)
        raise missing if file.needs_namesake else UnfitError(str(missing))
    rows = {name: row for row, name in context.recorded.memory.table.names.items()}
    case, code, operands = _fitting(cases, context, rows, file.path), None, None
    if case.code:
        code = Code(stored(replacement.code_of(case)), case.code.symbol, case.code.invoker)
    if case.arguments is not None:
        operands = tuple(_operand_of(each, rows) for each in case.arguments)
    schedule = Schedule.of(code, case.launch.shape, operands)
    return Plan(schedule, reliance=Reliance(conditions=case.original.conditions))
