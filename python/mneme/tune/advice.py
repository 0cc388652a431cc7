"""Says what to change in the source, to get what the winner of a search got."""

from collections.abc import Iterator, Sequence

from mneme._support.text import format_dimensions
from mneme.arguments.description import Argument, format_argument
from mneme.trial.checks import describe_checks
from mneme.trial.config import shape_under
from mneme.tune.results import Outcome
from mneme.tune.space import Space
from mneme.variants.scalars import Scalars


def _constant(argument: Argument, value: bytes) -> str:
    if argument.guessed or isinstance(argument.value, bytes | tuple):
        return f"{argument.name} = {int.from_bytes(value, 'little'):#x}"
    return f"{argument.name} = {format_argument(argument)}"


def _dim3(sizes: tuple[int, ...]) -> str:
    return (
        str(sizes[0])
        if sizes[1:] == (1, 1)
        else f"dim3({format_dimensions(sizes)})".replace("x", ", ")
    )


def _changes(
    winner: Outcome, space: Space, arguments: list[Argument], scalars: Scalars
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
    if config.specialize and scalars.steady:
        values = (_constant(arguments[at], value) for at, value in scalars.steady.items())
        yield f"Make constants of its parameters {', '.join(values)}."
        yield from [f"Warning: {scalars.doubt}."] if scalars.doubt else []
    if config.specialize_dims:
        yield (
            f"Make constants of blockDim = {_dim3(shape.block)} and gridDim = {_dim3(shape.grid)}."
        )


def advice(
    winner: Outcome,
    space: Space,
    arguments: list[Argument],
    scalars: Scalars,
    evidence: Sequence[str],
) -> list[str]:
    """`evidence` are sentences on how else the winner was verified."""
    measured = winner.result["speedup"]
    changes = list(_changes(winner, space, arguments, scalars))
    if not changes or (measured and measured["verdict"] != "faster"):
        return ["Change nothing: no trial is clearly faster than the recorded launch."]
    checks = winner.result["checks"]
    warnings = [f"Warning: {each}." for each in winner.result["warnings"]]
    return [*changes, f"Its checks: {describe_checks(checks)}.", *evidence, *warnings]
