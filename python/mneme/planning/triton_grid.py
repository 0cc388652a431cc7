"""Works out the grid that a Triton kernel needs, when its constants are not the recorded ones.

The grid is computed by the program, which is not replayed. But a kernel shows what it expects:
`tl.program_id(0) * BLOCK` says that each program covers BLOCK elements of something. A wrong grid
cannot verify, so this only spares the user a `--grid`.
"""

import ast
import itertools
import math
from collections.abc import Iterator, Mapping

from mneme.binary.signature.triton_constants import is_constexpr, parameters_of
from mneme.records.shape import Dimensions
from mneme.replacement.formula import COMPONENTS, cdiv


def _is_call(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name


def _axis_of(node: ast.expr, variables: Mapping[str, int]) -> int | None:
    """If the expression is a program's number, the axis that it counts along."""
    match node:
        case ast.Name(name):
            return variables.get(name)
        case ast.Call(args=args, keywords=keywords) if _is_call(node, "program_id"):
            axis = next(iter([*args, *(each.value for each in keywords)]), None)
            return {"0": 0, "1": 1, "2": 2}.get(ast.unparse(axis)) if axis else None
        case ast.Call(ast.Attribute(inner, "to")) | ast.BinOp(inner, ast.Add()):
            return _axis_of(inner, variables)
    return None


def _tiles(kernel: ast.FunctionDef, constants: Mapping[str, int]) -> dict[int, str]:
    """For each axis, the constant by which the program's number is multiplied."""
    variables: dict[str, int] = {}
    tiles: dict[int, str] = {}
    nodes = [each for each in ast.walk(kernel) if isinstance(each, ast.Assign | ast.BinOp)]
    for node in sorted(nodes, key=lambda each: each.lineno):
        match node:
            case ast.Assign([ast.Name(name)], value):
                if (axis := _axis_of(value, variables)) is not None:
                    variables[name] = axis
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, value in zip(targets, values, strict=False):
                    if (axis := _axis_of(value, variables)) is not None:
                        variables[ast.unparse(target)] = axis
            case ast.BinOp(left, ast.Mult(), right):
                for number, size in ((left, right), (right, left)):
                    axis = _axis_of(number, variables)
                    if axis is not None and ast.unparse(size) in constants:
                        tiles.setdefault(axis, ast.unparse(size))
    return tiles


def _extents(kernel: ast.FunctionDef) -> set[str]:
    """The names that give a tensor's size, as in `tl.arange(0, BLOCK)`. No stride does."""
    calls = [each for each in ast.walk(kernel) if isinstance(each, ast.Call)]
    sizes = [size for each in calls if _is_call(each, "arange") for size in each.args]
    sizes += [k.value for each in calls for k in each.keywords if k.arg == "block_shape"]
    sizes += [size for each in calls if _is_call(each, "range") for size in each.args[1:2]]
    return {node.id for each in sizes for node in ast.walk(each) if isinstance(node, ast.Name)}


def _bounds(kernel: ast.FunctionDef, numbers: Mapping[str, int]) -> list[str]:
    """The arguments that an index is compared with, as in `offsets < n`."""
    found = (each for each in ast.walk(kernel) if isinstance(each, ast.Compare))
    names = {ast.unparse(each.comparators[0]) for each in found if isinstance(each.ops[0], ast.Lt)}
    return sorted(names & numbers.keys())


def _tile_counts(kernel: ast.FunctionDef) -> Iterator[tuple[str, str]]:
    """The operands of each `tl.cdiv(M, BLOCK_M)` that is not the length of a loop."""
    loops = {n for f in ast.walk(kernel) if isinstance(f, ast.For) for n in ast.walk(f.iter)}
    for node in ast.walk(kernel):
        match node:
            case ast.Call(args=[size, tile]) if _is_call(node, "cdiv") and node not in loops:
                yield ast.unparse(size), ast.unparse(tile)


def triton_grid(
    kernel: ast.FunctionDef,
    recorded: Dimensions,
    numbers: Mapping[str, int],
    old: Mapping[str, int],
    new: Mapping[str, int],
) -> list[str]:
    """An expression for each axis, in which `gridDim` counts the programs of the program's launch.

    `numbers` are its arguments, and `old` and `new` its constants. All are above 0.
    """
    # Triton also makes a constant of any argument that is 1.
    declared = {each.arg for each in parameters_of(kernel) if is_constexpr(each)}
    possible = _extents(kernel) | {name for name in old if "stride" not in name.lower()}
    sizes = {name: value for name, value in new.items() if name in declared & possible}
    grid, tiles, bounds = list(COMPONENTS[:3]), _tiles(kernel, sizes), _bounds(kernel, numbers)
    for axis, name in tiles.items():
        if name in old and old[name] != new[name]:
            fitting = [each for each in bounds if cdiv(numbers[each], old[name]) == recorded[axis]]
            size = f"max({', '.join(fitting)}, 1)" if fitting else f"{grid[axis]} * {old[name]}"
            grid[axis] = f"cdiv({size}, {new[name]})"
        elif not old and len(tiles) == len({numbers[each] for each in bounds}) == 1:
            grid[axis] = f"cdiv(max({', '.join(bounds)}, 1), {new[name]})"
    counts = {(n, t) for n, t in _tile_counts(kernel) if n in numbers and t in old and t in new}
    # A matrix product mostly numbers all of its tiles along one axis.
    for pairs in itertools.combinations(sorted(counts), 2) if 0 not in tiles else ():
        if math.prod(cdiv(numbers[n], old[t]) for n, t in pairs) == recorded[0]:
            grid[0] = " * ".join(f"cdiv({n}, {new[t]})" for n, t in pairs)
            break
    return grid
