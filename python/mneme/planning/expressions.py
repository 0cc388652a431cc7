"""Turns the expressions of `--grid`, `--args`, `--assume` and their like into formulas."""

import ast
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from mneme._support.dtypes import numpy_type
from mneme._support.text import decode, shorten
from mneme.binary.signature.declarations import without_comments
from mneme.building.variant_file import VariantFile
from mneme.errors import InputError, UnfitError
from mneme.model.config import Config, dimensions, parse_expression, parse_sizes, whole_number
from mneme.records.shape import Shape
from mneme.replacement.formula import (
    COMPONENTS,
    OPERATIONS,
    Apply,
    Arguments,
    Formula,
    Launched,
    OfLaunch,
    Read,
    applied,
    components_of,
    nodes_in,
    shape_of_components,
    value_of,
)

#: A value is a formula, or the text of another expression.
Names: TypeAlias = Mapping[str, object]

_DEFINITION = re.compile(
    r"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(.+)"
    r"|^(?:static )?const(?:expr)? [\w ]+ (\w+) *=([^;]+);",
    re.M,
)
_FUNCTIONS = "cdiv", "min", "max", "abs", "next_power_of_2"
#: A stored formula must nest less deeply than a stored JSON may.
_DEEPEST = 24
_SAME_OPERATIONS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Eq: "==",
}


class UnknownNameError(ValueError):
    pass


def constants_in(source: bytes) -> dict[str, str]:
    """The macros and the constants at the margin that a C++ source defines exactly once."""
    found = _DEFINITION.findall(without_comments(decode(source)))
    pairs = [(macro or name, (text or value).strip()) for macro, text, name, value in found]
    names = [name for name, _ in pairs]
    return {name: text for name, text in pairs if names.count(name) == 1}


def constants_of(file: VariantFile) -> dict[str, str]:
    """As `constants_in`, for a variant and its headers."""
    texts = [*(text for _, text in file.headers), file.contents] if file.is_source else []
    return {name: value for text in texts for name, value in constants_in(text).items()}


def macros_of(file: VariantFile) -> Names:
    """Its constants, and the macros that the user gives."""
    return {**constants_of(file), **file.defines}


def is_float(formula: Formula) -> bool:
    return any(
        isinstance(each, float) or (isinstance(each, Read) and each.dtype.is_float)
        for each in nodes_in(formula)
    )


def _like(number: Formula, other: Formula) -> Formula:
    """`scale == 0.1` is meant to hold for the float that is nearest to 0.1."""
    if isinstance(number, float) and isinstance(other, Read) and other.dtype.is_float:
        return float(numpy_type(other.dtype).type(number)) if abs(number) < 1e38 else number
    return number


def _binary(operator: ast.AST, left: Formula, right: Formula) -> Formula:
    if isinstance(operator, ast.cmpop):
        left, right = _like(left, right), _like(right, left)
    match operator:
        case ast.Div():  # As C++ does for the positive numbers that sizes are.
            return applied("/" if is_float(left) or is_float(right) else "//", left, right)
        case ast.LShift():
            return applied("*", left, applied("**", 2, right))
        case ast.RShift():
            return applied("//", left, applied("**", 2, right))
        case ast.BitXor():
            return applied("-", applied("|", left, right), applied("&", left, right))
        case ast.Gt():
            return applied("<", right, left)
        case ast.GtE():
            return applied("<=", right, left)
        case ast.NotEq():
            return applied("==", applied("==", left, right), 0)
        case _ if type(operator) in _SAME_OPERATIONS:
            return applied(_SAME_OPERATIONS[type(operator)], left, right)
    raise ValueError(f"the operator {type(operator).__name__} is not supported")


def _call(name: str, operands: Sequence[Formula]) -> Formula:
    if name not in _FUNCTIONS:
        raise ValueError(f"the functions are {', '.join(_FUNCTIONS)}")
    if name in ("min", "max") and operands[1:]:
        return functools.reduce(functools.partial(applied, name), operands)
    if len(operands) != (count := OPERATIONS[name][1] if name in OPERATIONS else 1):
        raise ValueError(f"{name} takes {count} arguments")
    if name == "abs":
        return applied("max", operands[0], applied("-", 0, operands[0]))
    return applied(name, *operands)


def _both(one: Formula, other: Formula) -> Formula:
    return applied("if", one, other, 0)


def _named(name: str, names: Names) -> Formula:
    if name not in names:
        known = shorten(", ".join(each for each in names if each not in COMPONENTS), 400) or "none"
        raise UnknownNameError(
            f"no scalar argument or macro is named {name}; the names are {known}"
        )
    if isinstance(value := names[name], str):
        return _formula(parse_expression(re.sub(r"(?<=\d)[uUlL]+\b", "", value)), names)
    if not isinstance(value, int | float | Read | OfLaunch | Apply):
        raise ValueError(f"{name} is no number")
    return int(value) if isinstance(value, bool) else value


def _formula(node: ast.expr, names: Names) -> Formula:
    def each_of(*nodes: ast.expr) -> list[Formula]:
        return [_formula(each, names) for each in nodes]

    match node:
        case ast.Constant(int() as number):
            return int(number)
        case ast.Constant(float() as real):
            return real
        case ast.Name() | ast.Attribute() | ast.Subscript():
            return _named(ast.unparse(node), names)
        case ast.BinOp(left, operator, right):
            return _binary(operator, *each_of(left, right))
        case ast.UnaryOp(ast.Not(), operand):
            return applied("==", *each_of(operand), 0)
        case ast.UnaryOp(ast.Invert(), operand):
            return applied("-", -1, *each_of(operand))
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return applied("-" if isinstance(sign, ast.USub) else "+", 0, *each_of(operand))
        case ast.Compare(left, operators, others):
            pairs = zip(operators, itertools.pairwise(each_of(left, *others)), strict=True)
            return functools.reduce(_both, (_binary(each, *pair) for each, pair in pairs))
        case ast.BoolOp(ast.And(), values):
            return functools.reduce(_both, each_of(*values))
        case ast.BoolOp(_, values):
            return functools.reduce(lambda a, b: applied("if", a, a, b), each_of(*values))
        case ast.IfExp(test, then, otherwise):
            return applied("if", *each_of(test, then, otherwise))
        case ast.Call(function, operands, []):
            name = ast.unparse(function)
            return _call(name, each_of(*operands) if name in _FUNCTIONS else [])
    raise ValueError(f"{shorten(ast.unparse(node))} is no number")


def _depth_of(formula: Formula) -> int:
    return 1 + max(map(_depth_of, formula.operands)) if isinstance(formula, Apply) else 0


def formula_of(node: ast.expr, names: Names) -> Formula:
    """Call it within `naming_faults`."""
    formula = _formula(node, names)
    if _depth_of(formula) > _DEEPEST:
        raise ValueError("it is nested too deeply")
    if not all(math.isfinite(each) for each in nodes_in(formula) if isinstance(each, int | float)):
        raise ValueError("its numbers must be finite")
    return formula


@contextmanager
def naming_faults(option: str, text: str) -> Iterator[None]:
    """Raises UnfitError in place of whatever is wrong with the option's expression."""
    try:
        yield
    except RecursionError:
        raise UnfitError(f"{option} {text!r}: a macro is defined by itself") from None
    except (ArithmeticError, SyntaxError, TypeError, ValueError, InputError) as error:
        raise UnfitError(f"{option} {text!r}: {error}") from None


def sizes_for(formulas: Sequence[Formula], arguments: Arguments, shape: Shape) -> list[int]:
    """Of a grid or a block. Raises ArithmeticError, ValueError and InputError."""
    sizes = (value_of(each, arguments, shape) for each in formulas)
    whole = [int(each) if float(each).is_integer() else each for each in sizes]
    return list(dimensions("a size", whole))  # type: ignore[arg-type]


def shape_from(formulas: Sequence[Formula], arguments: Arguments, shape: Shape) -> Shape:
    """`shape` is the program's. Raises as `sizes_for` does."""
    grid, block = (sizes_for(formulas[at : at + 3], arguments, shape) for at in (0, 3))
    shared_mem = whole_number("shared_mem", int(value_of(formulas[-1], arguments, shape)), 0)
    return shape_of_components([*grid, *block, shared_mem])


def size_formulas(option: str, text: str, names: Names, recorded: Launched) -> list[Formula]:
    """One for each axis. Raises UnfitError, also if they give the recorded launch no size."""
    with naming_faults(option, text):
        formulas = [formula_of(each, names) for each in parse_sizes(option, text)]
        sizes_for(formulas, *recorded)
    return [*formulas, 1, 1][:3]


def formulas_for(
    config: Config, usual: Sequence[Formula], names: Callable[[], Names], recorded: Launched
) -> tuple[Formula, ...]:
    """For each component of a candidate's shape. Raises UnfitError.

    What the configuration leaves open is as in `usual`. `names` is called only if there is an
    expression.
    """
    formulas = list(usual)
    for option, given, axes in (
        ("--block", config.block, slice(3, 6)),
        ("--grid", config.grid, slice(0, 3)),
    ):
        if isinstance(given, str):
            built_in = dict(zip(COMPONENTS[:-1], formulas, strict=False))
            formulas[axes] = size_formulas(option, given, {**names(), **built_in}, recorded)
        elif given is not None:
            formulas[axes] = dimensions("a size", given)
    if isinstance(text := config.shared_mem, str):
        with naming_faults("--shared-mem", text):
            known = {**names(), **dict(zip(COMPONENTS, formulas, strict=True))}
            formulas[-1] = formula_of(parse_expression(text), known)
            size = value_of(formulas[-1], *recorded)
            whole_number("its value", int(size) if size == int(size) else size, 0)
    elif text is not None:
        formulas[-1] = text
    if config.specialize_dims:
        formulas[:6] = components_of(shape_from(formulas, *recorded))[:6]
    return tuple(formulas)
