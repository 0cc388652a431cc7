"""Says what to change in the source, to get what the winner of a search got."""

import struct
from collections.abc import Iterator, Mapping

from mneme._support.text import format_dimensions
from mneme.trial.config import shape_under
from mneme.tune.results import Outcome
from mneme.tune.space import Space


def _parameter_types(name: str) -> list[str]:
    """From a demangled name. Empty for an `extern "C"` kernel."""
    types, depth, end = [], 0, name.rfind(")")
    for at in range(end, -1, -1):
        depth += (name[at] in ")>") - (name[at] in "(<")
        if depth == 0 or (depth == 1 and name[at] == ","):
            types.append(name[at + 1 : end].strip())
            end = at
        if depth == 0:
            break
    return types[::-1]


def _literal(value: bytes, kind: str) -> str:
    if (kind, len(value)) in (("float", 4), ("double", 8)):
        return f"{struct.unpack(kind[0], value)[0]:.{9 if kind == 'float' else 17}g}"
    if kind.endswith(("int", "long", "short", "char", "bool")):
        return str(int.from_bytes(value, "little", signed="unsigned" not in kind))
    return hex(int.from_bytes(value, "little"))


def _dim3(sizes: tuple[int, ...]) -> str:
    return (
        str(sizes[0])
        if sizes[1:] == (1, 1)
        else f"dim3({format_dimensions(sizes)})".replace("x", ", ")
    )


def _changes(
    winner: Outcome, space: Space, kernel: str, scalars: Mapping[int, bytes]
) -> Iterator[str]:
    config = space.config(winner.params)
    shape = shape_under(config, space.recorded)
    if space.variant:
        yield f"Use the kernel of {space.variant.path}."
    yield from (f"#define {name} {winner.params[name]}" for name in space.macros)
    if shape != space.recorded:
        shared = f", {shape.shared_mem}" if shape.shared_mem else ""
        yield f"Launch it with <<<{_dim3(shape.grid)}, {_dim3(shape.block)}{shared}>>>."
    if config.launch_bounds:
        blocks = f", {config.min_blocks}" if config.min_blocks else ""
        yield f"Declare it with __launch_bounds__({shape.threads}{blocks})."
    if config.max_registers:
        yield f"Declare it with __maxnreg__({config.max_registers}), and no __launch_bounds__."
    if config.specialize and scalars:
        types = dict(enumerate(_parameter_types(kernel)))
        values = (
            f"{at + 1} = {_literal(value, types.get(at, ''))}" for at, value in scalars.items()
        )
        yield f"Make constants of its parameters {', '.join(values)}."
    if config.specialize_dims:
        yield (
            f"Make constants of blockDim = {_dim3(shape.block)} and gridDim = {_dim3(shape.grid)}."
        )


def advice(winner: Outcome, space: Space, kernel: str, scalars: Mapping[int, bytes]) -> list[str]:
    """`kernel` is the demangled name, and `scalars` are what specialisation fixes."""
    measured = winner.result["speedup"]
    changes = list(_changes(winner, space, kernel, scalars))
    if not changes or (measured and measured["verdict"] != "faster"):
        return ["Change nothing: no trial is clearly faster than the recorded launch."]
    return changes
