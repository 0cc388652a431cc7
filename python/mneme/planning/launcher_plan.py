"""Plans the trial of a launcher."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from mneme._support.dtypes import DType, numpy_type
from mneme._support.text import encode
from mneme.binary.elf import demangle, source_name, unqualified_name
from mneme.binary.signature.declarations import SourceFile
from mneme.binary.signature.model import POINTER_SIZE, CType, Parameter, pointer_to
from mneme.binary.signature.spelling import parameter_spellings, split_list, type_of
from mneme.building.builder import Build
from mneme.building.launchers import ENTRY, device_variables
from mneme.building.variant_file import VariantFile
from mneme.errors import UnfitError
from mneme.model.config import Config
from mneme.model.finding import Finding, Hint, Note
from mneme.model.schedule import Code, Schedule
from mneme.planning.declared import machine_code_of
from mneme.planning.expressions import macros_of
from mneme.planning.given import given_value
from mneme.planning.matching import match, operands_for
from mneme.planning.plan import Context, Plan, as_fallback, hints_on_maps, remarks_on_match
from mneme.planning.values import Declared, Value
from mneme.replacement.formula import components_of
from mneme.replacement.model import can_convert

#: MnemeLauncher.hpp makes a function of this name, in which a size of 0 marks what it supplies.
_SIGNATURE = re.compile(r"mneme::launcher::Signature<(.*?) ?>::call<")
_PARAMETER = re.compile(r"mneme::launcher::Parameter<(.*), (\d+)ul>")
#: In `--args` it stands for the stream, for a function whose parameters cannot be read.
_STREAM = "stream"
_VOID_POINTER = pointer_to(CType("void"))


def _of_source(build: Build, file: VariantFile) -> list[Declared]:
    """Raises UnfitError."""
    assert file.kernel
    symbols = (
        each for each in machine_code_of(build.path).functions if "8launcher9Signature" in each
    )
    if not (found := next(filter(None, (_SIGNATURE.search(demangle(e)) for e in symbols)), None)):
        raise UnfitError("the launcher was stripped of its symbols; change its flags")
    listed = [each for each in map(_PARAMETER.fullmatch, split_list(found[1])) if each]
    name, source = unqualified_name(file.kernel), SourceFile(Path(file.path), file.contents)
    headers = (SourceFile(*each) for each in file.headers if encode(name) in each[1])
    written = next(filter(None, (each.parameters(name, 0) for each in (source, *headers))), [])
    names = [each for each, _ in written] if len(written) == len(listed) else [""] * len(listed)
    parameters = []
    for own, each in zip(names, listed, strict=True):
        ctype, size = type_of(each[1], source.lookup), int(each[2])
        parameters += (
            [Declared(own, ctype if ctype.size in (0, size) else None, size)] if size else []
        )
    return parameters


def _of_library(build: Build) -> list[Parameter] | None:
    """None if neither its debug information nor its symbol has them."""
    from mneme.binary.signature.dwarf import DebugInfo  # Its ELF library is slow to import.

    image, address = build.path.read_bytes(), machine_code_of(build.path).functions[build.symbol]
    with suppress(Exception):  # pyelftools raises many kinds of error.
        if b".debug_info\0" in image and (
            found := DebugInfo(image).parameters(build.symbol, address)
        ):
            return found
    spellings = parameter_spellings(demangle(build.symbol))
    return None if spellings is None else [Parameter(type=type_of(each)) for each in spellings]


def _type_for(value: Value) -> CType:
    """That which a parameter of unknown type is taken to have."""
    if value.is_pointer or not value.dtype:
        return _VOID_POINTER if len(value.data) == POINTER_SIZE else CType(value.spelling)
    dtype = DType.F32 if value.dtype.is_float and value.name.lower().endswith("f") else value.dtype
    return CType(dtype, dtype.size, dtype)


def _guessed(context: Context, file: VariantFile) -> list[Parameter]:
    """They are taken to be like what they get, and then a stream. A C function ignores one more."""
    recorded, stream = context.recorded, Parameter(type=type_of("CUstream_st*"))
    if file.args is None:
        return [*(Parameter(type=_type_for(each)) for each in recorded.written_by_author), stream]
    values = (
        None if each == _STREAM else given_value(each, 0, recorded, dict) for each in file.args
    )
    own = [
        stream if text == _STREAM else Parameter(type=_type_for(value) if value else _VOID_POINTER)
        for text, value in zip(file.args, values, strict=True)
    ]
    return own if stream in own else [*own, stream]


def _letter(parameter: Parameter, what: str) -> str:
    """As cpp/launcher/PlainCall.hpp has it. Raises UnfitError."""
    ctype = parameter.type
    if ctype and re.search(r"\b(CUstream_st ?\*|cudaStream_t|CUstream)$", ctype.spelling):
        return "s"
    if ctype and ctype.pointee:
        return "Q"
    if (
        ctype
        and ctype.dtype
        and ctype.dtype.size == ctype.size
        and can_convert(ctype.dtype, ctype.dtype)
    ):
        return numpy_type(ctype.dtype).char.replace("l", "q").replace("L", "Q")
    raise UnfitError(
        f"{what} takes {ctype.spelling if ctype else 'a structure'}, and a launcher that is "
        "already compiled can take only numbers, pointers and a stream; give its source"
    )


def _own_globals(context: Context, build: Build) -> Iterator[Finding]:
    recorded = {*map(source_name, context.recorded.memory.table.names.values())}
    own = map(source_name, device_variables(build.path, context.architecture))
    if shared := sorted(recorded.intersection(own)):
        yield Hint.OWN_COPY_OF_GLOBAL(globals=shared)


def plan_launcher(context: Context, file: VariantFile, build: Build) -> Plan:
    """Raises UnfitError."""
    what, args, letters = f"{file.path}:{file.kernel}", file.args, ""
    if context.config != Config():
        raise UnfitError(f"{what} launches its own kernels, so it takes no grid, block or limits")
    if build.symbol == ENTRY:
        parameters = _of_source(build, file)
    else:
        every = found if (found := _of_library(build)) is not None else _guessed(context, file)
        letters = "".join(_letter(each, what) for each in every) or "v"
        taken = (each for each, letter in zip(every, letters, strict=False) if letter != "s")
        parameters = [Declared(e.name, e.type, e.type.size if e.type else 0) for e in taken]
    if args is not None and len(args) > len(parameters):
        args = [each for each in args if each != _STREAM]
    code, shape = Code(build.path, build.symbol, letters, is_launcher=True), context.launch.shape
    macros = partial(macros_of, file)

    def plan_with(values: Sequence[Value]) -> Plan:
        return Plan(
            Schedule.of(code, shape, operands_for(parameters, values), components_of(shape)),
            build.log,
            remarks=(*build.notes, *hints_on_maps(values, context.recorded)),
            likely_causes=lambda: _own_globals(context, build),
            names=lambda: {**macros(), **context.scalars(parameters, values)},
            places={each.name: value.name for each, value in zip(parameters, values, strict=True)},
        )

    matched = match(parameters, args, context.recorded, macros)
    is_other = matched.by_position not in (None, matched.values)
    fallback = as_fallback(plan_with(matched.by_position or []), matched) if is_other else None
    # The program never calls it, so the order of its parameters is no cause for a warning.
    notes = [Note.MATCHED_BY_NAME(**each.data) for each in remarks_on_match(matched)]
    return replace(plan_with(matched.values), fallback=fallback).with_remarks(*notes)
