"""The options that change a launch or its compilation, which `replay` and `tune` share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from typer import Option

import mneme
from mneme.cli import output
from mneme.errors import InputError


def _axis(kind: str, axis: str) -> Any:
    names = f"-{kind[0]}id{axis}", f"--{kind}-dim-{axis}"
    return Option(*names, min=1, metavar="N", help=f"The {kind}'s size in {axis}.")


Grid: TypeAlias = Annotated[
    str | None,
    Option(
        "--grid", metavar="EXPR", help="Up to three expressions, such as 'cdiv(n, TILE), rows'."
    ),
]
Block: TypeAlias = Annotated[str | None, Option("--block", metavar="EXPR", help="As --grid.")]
GridX: TypeAlias = Annotated[int | None, _axis("grid", "x")]
GridY: TypeAlias = Annotated[int | None, _axis("grid", "y")]
GridZ: TypeAlias = Annotated[int | None, _axis("grid", "z")]
BlockX: TypeAlias = Annotated[int | None, _axis("block", "x")]
BlockY: TypeAlias = Annotated[int | None, _axis("block", "y")]
BlockZ: TypeAlias = Annotated[int | None, _axis("block", "z")]
SharedMem: TypeAlias = Annotated[
    int | None, Option("-shem", "--shared-mem", metavar="BYTES", help="Dynamic shared memory.")
]
CodegenOpt: TypeAlias = Annotated[
    int | None, Option("-co", "--codegen-opt", min=0, max=3, help="The level of ptxas, and of llc.")
]
LaunchBounds: TypeAlias = Annotated[
    bool | None,
    Option(
        "--set-launch-bounds/--no-set-launch-bounds",
        "-slb",
        help="Compile for the block's size.",
        show_default=False,
    ),
]
MaxThreads: TypeAlias = Annotated[
    int | None, Option(metavar="N", help="Launch bounds: the most threads of a block.")
]
MinBlocks: TypeAlias = Annotated[
    int | None,
    Option(
        "--min-blocks",
        metavar="N",
        help="Launch bounds: the fewest blocks on a multiprocessor.",
    ),
]
MaxRegisters: TypeAlias = Annotated[int | None, Option(metavar="N", help="For each thread.")]
Specialize: TypeAlias = Annotated[bool, Option(help="Make constants of scalar arguments.")]
SpecializeDims: TypeAlias = Annotated[
    bool,
    Option(
        "--specialize-dims/--no-specialize-dims",
        "-sdims",
        help="Make constants of the grid's and block's sizes.",
    ),
]

_Sizes: TypeAlias = tuple[str | None, int | None, int | None, int | None]


def _sizes(given: _Sizes, recorded: Sequence[int]) -> str | list[int] | None:
    expression, *axes = given
    sizes = [int(new or old) for old, new in zip(recorded, axes, strict=True)]
    return sizes if any(axes) else expression


def configs_of(
    grid: _Sizes,
    block: _Sizes,
    shared_mem: int | None,
    codegen_opt: int | None,
    launch_bounds: bool | None,
    max_threads: int | None,
    min_blocks: int | None,
    max_registers: int | None,
    specialize: bool,
    specialize_dims: bool,
    pass_plugins: list[Path] | None,
) -> Callable[["mneme.Instance"], "mneme.Config"]:
    """`grid` and `block` each have the expression, and then the sizes in x, y and z."""
    for name, (expression, *axes) in (("grid", grid), ("block", block)):
        if expression is not None and any(axes):
            raise InputError(f"give either --{name}, or --{name}-dim-x and its like")
    if launch_bounds is False and (max_threads or min_blocks):
        output.warn("--no-set-launch-bounds leaves the bounds that were given unused")
        max_threads = min_blocks = None
    common = mneme.Config(
        grid=grid[0],
        block=block[0],
        shared_mem=shared_mem,
        opt_level=codegen_opt,
        launch_bounds=bool(launch_bounds),
        max_threads=max_threads or None,  # 0 is no bound.
        min_blocks=min_blocks or None,
        max_registers=max_registers,
        specialize=specialize,
        specialize_dims=specialize_dims,
        pass_plugins=pass_plugins or (),
    )
    return lambda instance: replace(
        common, grid=_sizes(grid, instance.grid), block=_sizes(block, instance.block)
    )
