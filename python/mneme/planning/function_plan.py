"""Plans the trial of a Python function."""

import ast
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from inspect import Parameter
from pathlib import Path

from mneme._support.dtypes import DType
from mneme._support.user_code import python_value, summary_of
from mneme.building.variant_file import VariantFile
from mneme.errors import UnfitError
from mneme.model.config import Config
from mneme.model.finding import Note
from mneme.model.operands import Scratch
from mneme.model.schedule import Function, Passed, Schedule
from mneme.planning.matching import match
from mneme.planning.plan import Context, Plan, as_fallback, remarks_on_match
from mneme.planning.python_source import PythonSource, find_source
from mneme.planning.triton_plan import TritonPlanner
from mneme.planning.values import Declared, RecordedValues, Value
from mneme.replacement.formula import value_of

#: What is assumed of a function whose definition cannot be seen.
_ANYTHING = [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("more", Parameter.VAR_KEYWORD)]


def _as_written(listed: ast.arguments) -> list[Parameter]:
    """A default only shows that there is one."""
    positional = [*listed.posonlyargs, *listed.args]
    defaults = [None] * (len(positional) - len(listed.defaults)) + listed.defaults
    groups = (
        (listed.posonlyargs, Parameter.POSITIONAL_ONLY),
        (listed.args, Parameter.POSITIONAL_OR_KEYWORD),
        ([listed.vararg], Parameter.VAR_POSITIONAL),
        (listed.kwonlyargs, Parameter.KEYWORD_ONLY),
        ([listed.kwarg], Parameter.VAR_KEYWORD),
    )
    given = dict(zip(positional + listed.kwonlyargs, defaults + listed.kw_defaults, strict=True))
    return [
        Parameter(each.arg, kind, default=given.get(each) or Parameter.empty)
        for group, kind in groups
        for each in filter(None, group)
    ]


def _parameters(file: VariantFile, source: PythonSource | None) -> list[Parameter]:
    if source:
        return _as_written(source.definition.args) if source.definition else _ANYTHING
    with suppress(TypeError, ValueError):
        assert file.function
        return list(inspect.signature(file.function).parameters.values())
    return _ANYTHING


def _pickled(function: Callable[..., object], name: str) -> bytes:
    """By value, so that the worker runs the function as it is now, and imports no script."""
    import cloudpickle

    module = sys.modules.get(getattr(function, "__module__", ""))
    is_own = inspect.isfunction(function) and "-packages/" not in function.__code__.co_filename
    is_new = module and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    try:
        if is_own and is_new:
            cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps(function))
    except Exception as error:  # Any object may refuse, with any error.
        raise UnfitError(
            f"{name} cannot be sent to the process that replays: {summary_of(error)}; put it in a "
            "file, and give FILE.py:NAME"
        ) from None
    finally:
        if is_own and is_new:
            cloudpickle.unregister_pickle_by_value(module)


def _passed(keyword: str, value: Value, recorded: RecordedValues) -> Passed:
    if isinstance(value.operand, Scratch) and value.element:
        size = value_of(value.operand.size, *recorded.launched)
        return Passed(keyword, value.element, True, int(size) // value.element.size)
    if not value.array:
        return Passed(keyword, value.dtype, value.is_pointer, is_bool=value.is_bool)
    if (tensor := value.tensor) and tensor.dtype:
        layout = tensor.shape, tensor.strides
        return Passed(keyword, tensor.dtype, True, tensor.span, tensor.is_bool, layout)
    dtype, element = recorded.element_type(value.array), value.array.element
    is_bool = bool(element and element.spelling.endswith("bool")) and dtype is DType.U8
    return Passed(keyword, dtype, True, value.array.size // dtype.size, is_bool)


def _to_be_given(
    parameters: list[Parameter], file: VariantFile, recorded: RecordedValues
) -> list[Parameter]:
    """Those that get a value from the record. Others keep their defaults, or have a macro."""
    is_variadic = any(each.kind is Parameter.VAR_POSITIONAL for each in parameters)
    named = [
        each
        for each in parameters
        if each.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        and each.name not in file.defines
    ]
    offered = [e for e in recorded.written_by_author if not (e.tensor and e.tensor.is_output)]
    count = len(offered if file.args is None else file.args)
    if is_variadic:
        first = [each for each in named if each.kind is not Parameter.KEYWORD_ONLY]
        rest = (Parameter(f"_{n}", Parameter.POSITIONAL_ONLY) for n in range(len(first), count))
        return [*first, *rest]
    required = [each for each in named if each.default is Parameter.empty]
    if file.args is not None or not all(recorded.namesake(each.name) for each in required):
        return named[:count] if len(required) < count <= len(named) else required
    return [each for each in named if each in required or recorded.namesake(each.name)]


def plan_function(context: Context, file: VariantFile, source: PythonSource | None) -> Plan:
    """`source` is None if the variant is an object. Raises UnfitError."""
    recorded, parameters = context.recorded, _parameters(file, source)
    name = f"{file.path}:{source.name}" if source else file.path
    if context.config != Config():
        raise UnfitError(f"{name} launches its own kernels, so it takes no grid, block or limits")
    if not any(each.kind is Parameter.VAR_KEYWORD for each in parameters):
        for unknown in sorted({*file.defines} - {each.name for each in parameters}):
            raise UnfitError(f"{name} has no parameter {unknown}")
    given = _to_be_given(parameters, file, recorded)
    found = match(
        [Declared(each.name) for each in given], file.args, recorded, lambda: file.defines
    )
    # After a parameter that is left out, the others can only be passed by their names.
    keywords = [
        each.name
        if each.kind is Parameter.KEYWORD_ONLY
        or (each.kind is Parameter.POSITIONAL_OR_KEYWORD and parameters.index(each) != at)
        else ""
        for at, each in enumerate(given)
    ]
    if source:
        origin: tuple[str, str, str] | bytes = (
            str(Path(file.path).absolute()),
            source.text,
            source.name,
        )
    else:
        assert file.function
        origin = _pickled(file.function, name)
    macros = {k: python_value(v) if isinstance(v, str) else v for k, v in file.defines.items()}

    def plan_with(values: list[Value]) -> Plan:
        passed = tuple(_passed(*pair, recorded) for pair in zip(keywords, values, strict=True))
        outputs = [each for each in recorded.tensors if each.tensor and each.tensor.is_output]
        passed += tuple(_passed("", each, recorded) for each in outputs)
        operands = tuple(each.operand for each in (*values, *outputs))
        function = Function(origin, file.import_path, passed, macros, len(outputs))
        own = {each.name: value for each, value in zip(given, values, strict=True)}
        return Plan(
            Schedule.of(function, context.launch.shape, operands),
            names=lambda: {**macros, **recorded.formulas(own)},
            places={name: each.name for name, each in own.items()},
        )

    fallback = as_fallback(plan_with(found.by_position), found) if found.by_position else None
    # The program never calls a function, so the order of its parameters is no cause for a warning.
    notes = [Note.MATCHED_BY_NAME(**each.data) for each in remarks_on_match(found)]
    return replace(plan_with(found.values), fallback=fallback).with_remarks(*notes)


def is_triton(file: VariantFile, recorded: str) -> bool:
    """`recorded` is the recorded kernel's name. Raises CompileError and UnfitError."""
    return not file.function and find_source(file, recorded).is_triton


def plan_python(context: Context, file: VariantFile) -> Plan:
    """Raises as `Planner.plan` does."""
    source = None if file.function else find_source(file, context.launch.kernel_name)
    if source and source.is_triton:
        return TritonPlanner(context, file, source).plan()
    return plan_function(context, file, source)
