"""Says what to change in the source, to get what the winner of a search got."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mneme._support.dtypes import elements_of, format_value
from mneme._support.text import format_dimensions
from mneme.arguments.description import Argument, format_argument
from mneme.model.config import Config, shape_under
from mneme.model.pipeline import DEFAULT_PIPELINE
from mneme.planning.scalars import Scalars
from mneme.planning.values import Declared
from mneme.records.shape import Shape
from mneme.report.sentences import describe, describe_checks
from mneme.tune.knobs import Writer
from mneme.tune.results import Outcome
from mneme.tune.space import Point, Space


@dataclass(frozen=True)
class Terms:
    """How the kernel's author would speak of it."""

    arguments: list[Argument]
    scalars: Scalars
    writer: Writer = Writer.CUDA
    #: As in Plan.
    parameters: Mapping[int, Declared] = field(default_factory=dict)
    #: The winner's, if it is known.
    shape: Shape | None = None
    #: If so, the grid of one instance is no advice.
    has_several_instances: bool = False


def _constant(terms: Terms, at: int, value: bytes) -> str:
    argument, declared = terms.arguments[at], terms.parameters.get(at, Declared())
    name = declared.name or argument.name
    if not argument.guessed and not isinstance(argument.value, bytes | tuple):
        return f"{name} = {format_argument(argument)}"
    if (dtype := declared.type and declared.type.dtype) and dtype.size == len(value):
        number = elements_of(np.frombuffer(value, np.uint8), dtype)[0].item()
        return f"{name} = {format_value(number, dtype)}"
    return f"{name} = {int.from_bytes(value, 'little'):#x}"


def _dim3(sizes: tuple[int, ...]) -> str:
    listed = format_dimensions(sizes).replace("x", ", ")
    return listed if sizes[1:] == (1, 1) else f"dim3({listed})"


def _grid_text(config: Config, shape: Shape) -> str:
    """The user's own expression, if the grid is one."""
    if not isinstance(config.grid, str) or "gridDim" in config.grid:
        return _dim3(shape.grid)
    text = config.grid.removesuffix(", 1, 1")
    for axis, size in zip("xyz", shape.block, strict=True):  # Host code has no blockDim.
        text = text.replace(f"blockDim.{axis}", str(size))
    return text if shape.grid[1:] == (1, 1) else f"dim3({text})"


def _launch(point: Point, shape: Shape, space: Space, terms: Terms) -> Iterator[str]:
    config = space.config(point)
    shared = f", {shape.shared_mem}" if shape.shared_mem else ""
    if shape != space.recorded:
        yield f"Launch it with <<<{_grid_text(config, shape)}, {_dim3(shape.block)}{shared}>>>."
    is_relative = not space.start.grid and not space.replaces_grid(point)
    if terms.has_several_instances and is_relative and shape.grid != space.recorded.grid:
        yield f"That grid replaces {_dim3(space.recorded.grid)}; scale the other grids alike."
    if config.launch_bounds or config.max_threads or config.min_blocks:
        blocks = f", {config.min_blocks}" if config.min_blocks else ""
        yield f"Declare it with __launch_bounds__({config.max_threads or shape.threads}{blocks})."
    if config.max_registers:
        yield f"Declare it with __maxnreg__({config.max_registers}), and no __launch_bounds__."


def _policy(point: Point, shape: Shape, space: Space, terms: Terms) -> Iterator[str]:
    """Kokkos and RAJA launch the kernel, and take the block from a policy."""
    config = space.config(point)
    is_bounded = config.launch_bounds or config.max_threads or config.min_blocks
    if shape.block != space.recorded.block or is_bounded:
        if terms.writer is Writer.RAJA:
            form = "_explicit" if config.min_blocks else ""
            blocks = f", {config.min_blocks}" if config.min_blocks else ""
            yield f"Use the policy RAJA::cuda_exec{form}<{shape.threads}{blocks}>."
        else:
            bounds, block = (
                f"{shape.threads}, {config.min_blocks or 1}",
                format_dimensions(shape.block),
            )
            yield (
                f"Add Kokkos::LaunchBounds<{bounds}> to its policy. Kokkos may still choose a "
                f"smaller block than {block}; a team size or a tile sets the block exactly."
            )
    if isinstance(config.grid, str):
        yield f"It was tuned on a grid of {_grid_text(config, shape)}, which the library chooses."
    if config.max_registers:
        yield f"Compile its file with -maxrregcount={config.max_registers}."


def _as_call(
    winner: Outcome, config: Config, shape: Shape, space: Space, terms: Terms
) -> Iterator[str]:
    variant = space.variant_at(winner.params)
    assert variant
    listed = ", ".join(f"{name}={value}" for name, value in variant.defines.items())
    call = f"{variant.name} with {listed}" if listed else variant.name
    if terms.writer is Writer.FUNCTION:
        yield f"Call {call}."
        return
    yield f"Launch {call}."
    if shape.grid != space.recorded.grid:
        grids = _grid_text(config, shape), _dim3(space.recorded.grid)
        new, old = (each.removeprefix("dim3") for each in grids)
        yield f"Its grid is then {new}, where the recorded one is {old}."


def _changes(winner: Outcome, space: Space, terms: Terms) -> Iterator[str]:
    config, scalars = space.config(winner.params), terms.scalars
    shape = terms.shape or shape_under(config, space.recorded)
    if terms.writer in (Writer.TRITON, Writer.FUNCTION):
        yield from _as_call(winner, config, shape, space, terms)
        return
    if space.variant:
        yield f"Use the kernel of {space.variant.name}."
    yield from (f"#define {name} {winner.params[name]}" for name in space.macros)
    yield from (_launch if terms.writer is Writer.CUDA else _policy)(
        winner.params, shape, space, terms
    )
    if config.names_pipeline:
        plugins = (f" -load-pass-plugin={shlex.quote(str(each))}" for each in config.pass_plugins)
        passes = shlex.quote(config.passes or DEFAULT_PIPELINE)
        yield f"Optimise its IR with opt{''.join(plugins)} -passes={passes}."
    if config.opt_level is not None:
        yield f"Compile it with -Xptxas -O{config.opt_level}."
    if config.specialize and scalars.steady:
        values = (_constant(terms, at, value) for at, value in scalars.steady.items())
        yield f"Make constants of its parameters {', '.join(values)}."
        yield from [f"Warning: {describe(scalars.doubt)}."] if scalars.doubt else []
    if config.specialize_dims:
        yield (
            f"Make constants of blockDim = {_dim3(shape.block)} and gridDim = {_dim3(shape.grid)}."
        )


def advice(winner: Outcome, space: Space, terms: Terms, evidence: Sequence[str]) -> list[str]:
    """`evidence` are sentences on how else the winner was verified."""
    measured = winner.result["speedup"]
    changes = list(_changes(winner, space, terms))
    if not changes or (measured and measured["verdict"] != "faster"):
        return ["Change nothing: no trial is clearly faster than the recorded launch."]
    checks = winner.result["checks"]
    warnings = [f"Warning: {each}." for each in winner.result["warnings"]]
    why = [f"Now {each}." for each in filter(None, [winner.result.get("explanation")])]
    return [*changes, *why, f"Its checks: {describe_checks(checks)}.", *evidence, *warnings]
