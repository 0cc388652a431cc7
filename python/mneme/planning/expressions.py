"""Evaluates the expressions of `--grid` and `--block`."""

import ast
import re
from collections.abc import Callable, Mapping
from typing import TypeAlias

from mneme._support.text import decode, shorten
from mneme.binary.signature.declarations import without_comments
from mneme.errors import InputError, UnfitError
from mneme.model.config import Config, dimensions, parse_sizes, shape_under
from mneme.records.launch import Dimensions, Shape

#: A value is a number, or the text of another expression.
Names: TypeAlias = Mapping[str, object]

_DEFINITION = re.compile(
    r"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(.+)"
    r"|^(?:static )?const(?:expr)? [\w ]+ (\w+) *=([^;]+);",
    re.M,
)


def cdiv(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _divide(dividend: float, divisor: float) -> float:
    """As C++ does for the positive numbers that sizes are."""
    are_whole = isinstance(dividend, int) and isinstance(divisor, int)
    return dividend // divisor if are_whole else dividend / divisor


_FUNCTIONS: dict[str, Callable[..., object]] = {
    "cdiv": cdiv,
    "min": min,
    "max": max,
    "next_power_of_2": lambda number: 1 << (int(number) - 1).bit_length(),
}


def constants_in(source: bytes) -> dict[str, str]:
    """The macros and the constants at the margin that a C++ source defines exactly once."""
    found = _DEFINITION.findall(without_comments(decode(source)))
    pairs = [(macro or name, (text or value).strip()) for macro, text, name, value in found]
    names = [name for name, _ in pairs]
    return {name: text for name, text in pairs if names.count(name) == 1}


def _evaluate(node: ast.expr, names: Names, used: set[str]) -> object:
    import simpleeval

    def value_of(reference: ast.expr) -> object:
        if (name := ast.unparse(reference)) not in names:
            known = shorten(", ".join(names), 400) or "none"
            raise ValueError(f"no scalar argument or macro is named {name}; the names are {known}")
        used.add(name)
        if isinstance(value := names[name], str):
            text = re.sub(r"(?<=\d)[uUlL]+\b", "", value.strip())
            return _evaluate(ast.parse(text, mode="eval").body, names, used)
        return value

    evaluator = simpleeval.SimpleEval(functions=_FUNCTIONS)
    evaluator.operators[ast.Div] = _divide
    evaluator.nodes |= dict.fromkeys([ast.Name, ast.Attribute, ast.Subscript], value_of)
    try:
        return evaluator.eval("", ast.Expr(node))
    except simpleeval.FunctionNotDefined:
        raise ValueError(f"the functions are {', '.join(_FUNCTIONS)}") from None
    except simpleeval.InvalidExpression as error:
        raise ValueError(str(error)) from None


def evaluate_sizes(
    option: str, text: str, names: Names, used: set[str] | None = None
) -> Dimensions:
    """Adds the names that it uses to `used`. Raises UnfitError."""
    try:
        sizes = [
            _evaluate(each, names, set() if used is None else used)
            for each in parse_sizes(option, text)
        ]
        whole = (int(n) if isinstance(n, float) and n.is_integer() else n for n in sizes)
        return dimensions("a size", list(whole))  # type: ignore[arg-type]
    except RecursionError:
        raise UnfitError(f"{option} {text!r}: a macro is defined by itself") from None
    except (ArithmeticError, SyntaxError, TypeError, ValueError, InputError) as error:
        raise UnfitError(f"{option} {text!r}: {error}") from None


def shape_for(config: Config, usual: Shape, names: Callable[[], Names]) -> tuple[Shape, set[str]]:
    """Returns the shape, and the names that its expressions use. Raises UnfitError.

    What the configuration leaves open is as in `usual`. `names` is called only if there is an
    expression.
    """
    used: set[str] = set()
    grid, block, shared_mem = shape_under(config, usual)
    if isinstance(config.block, str):
        block = evaluate_sizes("--block", config.block, names(), used)
    if isinstance(config.grid, str):
        built_in = {
            f"{name}.{axis}": size
            for name, sizes in (("blockDim", block), ("gridDim", usual.grid))
            for axis, size in zip("xyz", sizes, strict=True)
        }
        grid = evaluate_sizes("--grid", config.grid, {**names(), **built_in}, used)
    return Shape(grid, block, shared_mem), used
