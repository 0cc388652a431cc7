"""Plans the trial of a Triton kernel."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial, reduce
from pathlib import Path

from mneme._support.dtypes import DType
from mneme.binary.elf import MachineCode
from mneme.binary.signature.model import POINTER_SIZE, CType
from mneme.binary.signature.triton import triton_constants
from mneme.binary.signature.triton_constants import (
    OPTIONS,
    constants_of_launches,
    is_constexpr,
    parameters_of,
)
from mneme.building.builder import stored
from mneme.building.tools import CompileError
from mneme.building.triton_job import Argument, Compiled, Failed, Job
from mneme.building.variant_file import VariantFile
from mneme.errors import MachineError, UnfitError
from mneme.model.config import parse_expression
from mneme.model.domain import Premises
from mneme.model.finding import Hint, Note
from mneme.model.operands import Constant, Operand, Scratch
from mneme.model.profile import WARP_SIZE
from mneme.model.schedule import Code, Schedule
from mneme.planning.autotune import autotune_configs
from mneme.planning.expressions import Names, formula_of, shape_from, size_formulas, sizes_for
from mneme.planning.matching import match, misfit, operand_for
from mneme.planning.plan import Context, Plan, remarks_on_match
from mneme.planning.premises import multiples_among
from mneme.planning.python_source import PythonSource, inductors_metadata, only_kernel
from mneme.planning.triton_grid import triton_grid
from mneme.planning.values import Declared, Value
from mneme.records.shape import Shape
from mneme.replacement.formula import AS_LAUNCHED, COMPONENTS, Formula, applied, value_of
from mneme.replacement.model import MultipleOf

#: Triton's names of the types, where they differ from Mneme's.
_TYPES = {
    DType.F16: "fp16",
    DType.F32: "fp32",
    DType.F64: "fp64",
    DType.F8E4M3: "fp8e4nv",
    DType.F8E5M2: "fp8e5",
}
_DTYPES = {_TYPES.get(each, str(each)): each for each in DType} | {"i1": DType.U8, "u1": DType.U8}


def _positive(values: Mapping[str, object]) -> dict[str, int]:
    return {k: int(str(v)) for k, v in values.items() if re.fullmatch(r"[1-9]\d{0,18}", str(v))}


class TritonPlanner:
    """Its methods raise as `Planner.plan` does."""

    def __init__(self, context: Context, file: VariantFile, source: PythonSource) -> None:
        assert source.definition
        self._context, self._file, self._source = context, file, source
        self._kernel, self._launch = source.definition, context.launch
        self._name = f"{file.path}:{source.name}"
        self._inductors = inductors_metadata(self._kernel)

    @cached_property
    def _recorded(self) -> dict[str, str]:
        """The recorded kernel's constants. Triton's cache may have those that a record lacks."""
        launch = self._launch
        if launch.signature.constants or not launch.code or launch.sequence:
            return launch.signature.constants
        with suppress(OSError, ValueError):
            return triton_constants(
                launch.kernel_name, launch.code.read_bytes(), launch.source_file
            )
        return {}

    def _usual(self) -> dict[str, str]:
        """The later of these beats the earlier, and the kernel's heuristics and -D beat all."""
        launch, inductors = self._launch, self._inductors
        warps = launch.shape.threads // WARP_SIZE
        of_inductor = {"debug": True, "sanitize_overflow": False, **inductors.get("constants", {})}
        usual = {
            **({"num_warps": str(warps)} if launch.is_of_triton else {}),
            **{name: repr(value) for name, value in of_inductor.items() if inductors},
            **self._recorded,
            **{name: repr(value) for name, value in inductors.items() if name in OPTIONS},
            **constants_of_launches(self._source.module, self._kernel),
        }
        known = {*usual, *self._file.defines}
        if all(each.arg in known for each in parameters_of(self._kernel) if is_constexpr(each)):
            return usual
        with suppress(CompileError):  # Triton then names the constant that it lacks.
            for first in autotune_configs(self._context.builder, self._file, self._source)[:1]:
                return usual | first if first.keys() - known - {*OPTIONS} else usual
        return usual

    def _setting(self, value: object) -> str:
        """A constant of -D, as Python text. It may be an expression of the recorded scalars."""
        if not isinstance(value, str):
            return repr(value).replace("triton.language", "tl")
        recorded = self._context.recorded
        with suppress(ArithmeticError, SyntaxError, TypeError, ValueError, RecursionError):
            node = parse_expression(value)
            if not isinstance(node, ast.Constant):
                return repr(value_of(formula_of(node, recorded.formulas()), *recorded.launched))
        return value

    def _parameters(self) -> list[Declared]:
        """Those that get a value from the record, or from --args."""
        args, every = self._file.args, parameters_of(self._kernel)
        if args is not None and len(args) == len(every):
            return [Declared(each.arg) for each in every]
        # The launch has no argument that Triton has made a constant, because it was 1 or None.
        constant = {*self._recorded, *self._inductors.get("constants", {})} if args is None else {}
        own = [each for each in every if not is_constexpr(each)]
        return [Declared(p.arg) for p in own if p.arg not in (*constant, *self._file.defines)]

    def _argument(self, value: Value) -> Argument | None:
        if value.array:
            dtype, element = self._context.recorded.element_type(value.array), value.array.element
            is_bool = element and element.spelling.endswith("bool") and dtype is DType.U8
            return Argument("*u1" if is_bool else f"*{_TYPES.get(dtype, dtype)}", value.address)
        if value.element:
            return Argument(f"*{_TYPES.get(value.element, value.element)}", value.address)
        if value.is_pointer:
            return Argument("*u8", value.address or None)
        if value.dtype is None or (number := value.number) is None:
            return None
        if value.is_bool:
            return Argument("u1", number)
        if value.spelling:
            return Argument(_TYPES.get(value.dtype, value.dtype), number)
        whole = "i32" if abs(number) < 2**31 else value.dtype
        return Argument("fp32" if value.dtype.is_float else whole, number)

    def _compile(
        self, parameters: Sequence[Declared], values: Sequence[Value], *, is_general: bool
    ) -> Compiled:
        file, context = self._file, self._context
        sizes = f"{context.config.grid} {context.config.block}"
        names = {each.arg for each in parameters_of(self._kernel)}
        given = {
            name: self._setting(value)
            for name, value in file.defines.items()
            if name in names or name in OPTIONS or not re.search(rf"\b{re.escape(name)}\b", sizes)
        }
        constexprs = {each.arg for each in parameters_of(self._kernel) if is_constexpr(each)}
        arguments = {}
        for parameter, value in zip(parameters, values, strict=True):
            if not (argument := self._argument(value)):
                problem = f"{parameter.name} would get {value.name}, which is a structure"
                remedy = "give it one of the fields with --args"
                raise misfit(f"{problem}; {remedy}", parameters, context.recorded)
            if parameter.name in constexprs:
                given.setdefault(parameter.name, repr(argument.value))
            else:
                arguments[parameter.name] = argument
        path = Path(file.path).absolute()
        job = Job(
            str(path),
            self._source.text,
            only_kernel(self._source),
            [str(path.parent), *file.import_path],
            self._source.name,
            int(re.sub(r"\D", "", context.architecture)),
            arguments,
            given,
            self._usual(),
            self._inductors,
            is_general,
        )
        answer: Compiled | Failed = context.builder.triton.ask(self._name, job)
        if isinstance(answer, Compiled):
            return answer
        if answer.lacks_triton:
            raise MachineError(answer.message)
        if answer.is_unfit:
            raise UnfitError(f"{self._name}: {answer.message}")
        raise CompileError(f"{self._name} {answer.message}", answer.log)

    def _shape(
        self, compiled: Compiled, scalars: Mapping[str, Formula], names: Names, *, may_guess: bool
    ) -> tuple[Shape, tuple[Formula, ...]]:
        """As `Context.shape_for`. A grid counts programs, and each may be several blocks."""
        metadata, launched = compiled.metadata, self._context.recorded.launched
        old = _positive({k: v for k, v in self._recorded.items() if k not in OPTIONS})
        programs = list(AS_LAUNCHED[:3])
        if (blocks_each := _positive(self._recorded).get("num_ctas", 1)) > 1:
            programs[0] = applied("cdiv", programs[0], blocks_each)
        x, y, z = sizes_for(programs, *launched)
        values = {name: value_of(each, *launched) for name, each in scalars.items()}
        numbers, new = _positive(values | compiled.constants), _positive(compiled.constants)
        guess = ", ".join(
            triton_grid(self._kernel, (x, y, z), numbers, old, new) if may_guess else COMPONENTS[:3]
        )
        known = {**names, **dict(zip(COMPONENTS, programs, strict=False))}
        block = metadata["num_warps"] * WARP_SIZE, 1, 1
        usual = *size_formulas("its grid", guess, known, launched), *block, metadata["shared"]
        shape, formulas = self._context.shape_for(usual, lambda: names)
        if shape.block != block:
            raise UnfitError(f"{self._name}: Triton chooses its block; use -D num_warps=N")
        if metadata["num_ctas"] > 1:
            formulas = applied("*", formulas[0], metadata["num_ctas"]), *formulas[1:]
        return shape_from(formulas, *launched), formulas

    def _operands(self, compiled: Compiled, values: Mapping[str, Value]) -> Iterator[Operand]:
        for name, own in compiled.parameters.items():
            value, dtype = values[name], _DTYPES.get(own)
            ctype = CType(own, dtype.size, dtype) if dtype else None
            declared = Declared(name, ctype, ctype.size if ctype else POINTER_SIZE)
            if not (operand := operand_for(declared, value)):
                raise UnfitError(f"{self._name}: {name} is {own}, and cannot take {value.name}")
            yield operand

    def _plan_with(
        self, parameters: Sequence[Declared], values: Sequence[Value], *, is_general: bool = False
    ) -> Plan:
        """If a guessed grid fails, the recorded one is tried too."""
        compiled = self._compile(parameters, values, is_general=is_general)
        plan = partial(self._plan_of, compiled, parameters, values, is_general=is_general)
        guessed = plan(may_guess=True)
        # With a recorded constant that has changed, there is no doubt that the grid must too.
        if any(self._recorded.get(k, v) != v for k, v in compiled.constants.items()):
            return guessed
        recorded = plan(may_guess=False)
        is_same = guessed.schedule == recorded.schedule
        return guessed if is_same else replace(guessed, fallback=recorded)

    def _plan_of(
        self,
        compiled: Compiled,
        parameters: Sequence[Declared],
        values: Sequence[Value],
        *,
        is_general: bool,
        may_guess: bool,
    ) -> Plan:
        metadata, own = (
            compiled.metadata,
            {p.name: v for p, v in zip(parameters, values, strict=True)},
        )
        scalars = self._context.scalars(parameters, values)
        names = {**self._file.defines, **scalars, **compiled.constants, **metadata}
        shape, formulas = self._shape(compiled, scalars, names, may_guess=may_guess)
        operands = list(self._operands(compiled, own))
        nothing, size = Constant(bytes(POINTER_SIZE)), metadata["global_scratch_size"]
        whole = reduce(partial(applied, "*"), formulas[:3], size)
        hidden: list[Operand] = [Scratch(whole) if size else nothing]
        count = MachineCode(compiled.cubin).count_parameters(metadata["name"])
        operands = [*operands, *hidden, *[nothing] * count][:count]
        code = Code(
            stored(compiled.cubin),
            metadata["name"],
            clusters=metadata["num_ctas"],
            has_automatic_barriers=not compiled.is_gluon,
        )
        shown = compiled.constants | {name: metadata[name] for name in ("num_warps", "num_stages")}
        remarks = [Note.TRITON_CONSTANTS(constants=shown)]
        is_as_recorded = all(self._recorded.get(k) == v for k, v in compiled.constants.items())
        if self._context.config.grid is None and not (is_as_recorded and self._recorded):
            remarks.append(Hint.GUESSED_GRID(grid=shape.grid))
        multiples = tuple(multiples_among([own[name] for name in compiled.multiples]))
        could_be_general = any(isinstance(each, MultipleOf) for each in multiples)
        general = partial(self._plan_with, parameters, values, is_general=True)
        return Plan(
            Schedule.of(code, shape, tuple(operands), formulas),
            remarks=tuple(remarks),
            premises=Premises(multiples),
            names=lambda: names,
            places={name: each.name for name, each in own.items()},
            general=general if could_be_general else None,
            is_general=is_general,
        )

    def plan(self) -> Plan:
        parameters = self._parameters()
        found = match(
            parameters, self._file.args, self._context.recorded, lambda: self._file.defines
        )
        return self._plan_with(parameters, found.values).with_remarks(*remarks_on_match(found))
