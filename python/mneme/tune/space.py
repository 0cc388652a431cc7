"""What a search may vary, and the trial that each choice stands for."""

import ast
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from mneme._support.text import format_dimensions, split_outside_brackets
from mneme.errors import InputError
from mneme.model.config import Config, dimensions, parse_sizes, ptx_settings, shape_under
from mneme.model.variant import Variant
from mneme.records.shape import Dimensions, Shape
from mneme.replacement.formula import cdiv
from mneme.tune.choices import AUTOTUNE, Keep, Knob

#: A value for each axis of a space.
Point: TypeAlias = dict[str, str]
#: For each axis of a block, the axis of the grid that it continues. None if it continues none, as
#: when a block's threads share one row.
Coverage: TypeAlias = tuple[int | None, ...]

_LINEAR_BLOCKS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
_MOST_THREADS, _MOST_DEPTH = 1024, 64
#: Launch bounds and register limits share one axis, since ptxas heeds only one of them at a time.
_LIMITS: dict[Knob, dict[str, dict[str, Any]]] = {
    Knob.BOUNDS: {"bounds": {"launch_bounds": True}}
    | {f"bounds, {n} blocks": {"launch_bounds": True, "min_blocks": n} for n in (2, 4, 8)},
    Knob.REGISTERS: {f"{n} registers": {"max_registers": n} for n in (24, 32, 48, 64, 128)},
}
_NO_LIMITS: dict[str, Any] = {"launch_bounds": False} | dict.fromkeys(
    ("max_threads", "min_blocks", "max_registers")
)
_MOST_COUNTS = 4
_SAME_GRID = "*1"
_GRID_FACTORS = ("/16", "/8", "/4", "/2", "*2", "*4", "*8", "*16", "*32", "*64", "*128")
_BLOCKS_PER_MULTIPROCESSOR = (1, 2, 4, 8)


def parse_block(text: str) -> Dimensions:
    try:
        return dimensions("a block size", [int(size) for size in text.lower().split("x")])
    except ValueError:
        raise InputError(f"{text!r} is not a block size, such as 128 or 32x8") from None


def runs_along_y(recorded: Shape) -> bool:
    """Whether a block's y continues the grid's x, as in the launches of Kokkos's RangePolicy."""
    (x, y, z), grid = recorded.block, recorded.grid
    return x == z == 1 and y > 1 and grid[0] > 1 and grid[1] == 1


def _usual_blocks(recorded: Shape) -> list[Dimensions]:
    """The blocks to try. They extend only in the axes that the recorded launch uses."""
    if recorded.block[1:] == (1, 1):  # Such a kernel mostly takes the grid's y or z for a batch.
        return [(size, 1, 1) for size in _LINEAR_BLOCKS]
    if runs_along_y(recorded):
        return [(1, size, 1) for size in _LINEAR_BLOCKS]
    used = [grid * block > 1 for grid, block in zip(recorded.grid, recorded.block, strict=True)]
    powers = [[1 << n for n in range(11)] if each else [1] for each in used]
    return [
        (x, y, z)
        for x, y, z in itertools.product(*powers)
        if 32 <= x * y * z <= _MOST_THREADS and z <= _MOST_DEPTH and (x >= 4 or not used[0])
    ]


def usual_coverage(recorded: Shape) -> Coverage:
    """What a launch's shape suggests."""
    return (0, 0, 2) if runs_along_y(recorded) else (0, 1, 2)


def _scaled_grid(config: Config, label: str) -> str:
    """The expression for a value of the axis "grid", which changes only x."""
    grid = config.grid or "gridDim.x, gridDim.y, gridDim.z"
    x, *rest = (
        map(ast.unparse, parse_sizes("grid", grid))
        if isinstance(grid, str)
        else map(str, dimensions("grid", grid))
    )
    if label[0] in "*/":
        label = f"({x}) * {label[1:]}" if label[0] == "*" else f"cdiv({x}, {label[1:]})"
    return ", ".join([label, *rest])


@dataclass(frozen=True)
class Space:
    #: The values of each axis. The first is as in `start` or, for a macro, as first given.
    axes: dict[str, list[str]]
    recorded: Shape
    keep: Keep
    variant: Variant | None
    #: Those of the axes that are the variant's.
    macros: tuple[str, ...] = ()
    #: What point 0 stands for.
    start: Config = field(default_factory=Config)
    #: None until launches have shown it.
    coverage: Coverage | None = None

    @property
    def first_shape(self) -> Shape:
        """Of point 0, as far as it is known without compiling."""
        return shape_under(self.start, self.recorded)

    def is_changed(self, index: int) -> bool:
        """Whether that point differs from the recorded launch."""
        return bool(index or self.variant or self.start != Config())

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def varies(self, axis: str) -> bool:
        """For one of Mneme's own axes. A macro may have its name if it is not varied."""
        return axis in self.axes and axis not in self.macros

    def point(self, index: int) -> Point:
        """The first axis runs fastest, and point 0 is the start."""
        point = {}
        for name, values in self.axes.items():
            index, at = divmod(index, len(values))
            point[name] = values[at]
        return point

    def index(self, point: Mapping[str, object]) -> int:
        """Raises KeyError or ValueError for a point of another space."""
        index = 0
        for name, values in reversed(self.axes.items()):
            index = index * len(values) + values.index(str(point[name]))
        return index

    def with_block(self, config: Config, block: Dimensions) -> Config:
        """The grid follows the block, unless it is an expression or is to be kept."""
        first = self.first_shape
        grid = list(first.grid)
        coverage = self.coverage or (usual_coverage(first) if block[::2] == (1, 1) else (0, 1, 2))
        for axis in range(3) if self.keep is Keep.THREADS else ():
            old, new = (
                math.prod(
                    size for size, covered in zip(sizes, coverage, strict=True) if covered == axis
                )
                for sizes in (first.block, block)
            )
            grid[axis] = cdiv(grid[axis] * old, new)
        # Kernels often take a fixed amount of shared memory for each thread, so it grows with the
        # block. It never shrinks, since too little of it might go unnoticed.
        per_thread, rest = divmod(first.shared_mem, first.threads)
        shared = max(first.shared_mem, 0 if rest else per_thread * math.prod(block))
        own = config.grid if isinstance(config.grid, str) else grid
        return replace(
            config,
            grid=own,
            block=block,
            shared_mem=config.shared_mem if isinstance(config.shared_mem, str) else shared,
        )

    def changes(self, point: Point, axis: str) -> bool:
        return self.varies(axis) and point[axis] != self.axes[axis][0]

    def compiles(self, index: int) -> bool:
        """Whether that point needs PTX or IR. If any does, the last one does."""
        point, axes = self.point(index), ("limit", "specialize", "specialize_dims", "passes")
        is_given = self.start.names_pipeline or ptx_settings(self.start)
        return bool(is_given) or any(self.changes(point, axis) for axis in axes)

    def replaces_grid(self, point: Point) -> bool:
        """Whether its grid owes nothing to the first one."""
        return self.varies("grid") and point["grid"] not in (_SAME_GRID, *_GRID_FACTORS)

    def config(self, point: Point) -> Config:
        """Raises InputError if the grid would be too large."""
        config = self.start
        if self.changes(point, "limit"):
            limits = {name: each for kind in _LIMITS.values() for name, each in kind.items()}
            config = replace(config, **_NO_LIMITS | limits[point["limit"]])
        if self.changes(point, "specialize"):
            config = replace(config, specialize=True)
        if self.changes(point, "specialize_dims"):
            config = replace(config, specialize_dims=True)
        if self.changes(point, "passes"):
            config = replace(config, passes=point["passes"])
        if self.changes(point, "block"):
            config = self.with_block(config, parse_block(point["block"]))
        if self.changes(point, "grid"):
            config = replace(config, grid=_scaled_grid(config, point["grid"]))
        return config

    def variant_at(self, point: Point) -> Variant | None:
        if not self.variant:
            return None
        chosen = {name: point[name] for name in self.macros}
        settings = split_outside_brackets(chosen.pop(AUTOTUNE, ""))
        chosen |= dict(each.strip().split("=", 1) for each in settings if each)
        return replace(self.variant, defines={**self.variant.defines, **chosen})


def _macro_axes(
    params: Mapping[str, Iterable[object]], variant: Variant | None
) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for name, given in params.items():
        if not variant or not variant.is_source:
            raise InputError("--param needs a --variant that is source code")
        is_list = isinstance(given, Iterable) and not isinstance(given, str)
        values = [str(int(v) if isinstance(v, bool) else v) for v in (given if is_list else [])]
        if not values or not all(values):
            raise InputError(f"--param {name}: must be a name and values, as in TILE=8,16")
        if name in variant.defines:
            raise InputError(f"--param {name}: that name is already in use")
        replace(variant, defines={name: ""})  # Checks the name.
        axes[name] = list(dict.fromkeys(values))
    return axes


def telling_grids(numbers: Mapping[str, object], multiprocessors: int | None) -> list[str]:
    """A block for each of something that an argument counts, and a few on each multiprocessor."""
    counts = {v: k for k, v in reversed([*numbers.items()]) if type(v) is int and 1 < v < 2**31}
    per_device = (n * multiprocessors for n in _BLOCKS_PER_MULTIPROCESSOR if multiprocessors)
    return [*[*reversed(counts.values())][:_MOST_COUNTS], *map(str, per_device)]


def make_space(
    recorded: Shape,
    variant: Variant | None,
    knobs: Collection[Knob],
    keep: Keep,
    blocks: Sequence[Dimensions],
    params: Mapping[str, Iterable[object]],
    unsound: Collection[str] = (),
    start: Config | None = None,
    grids: Sequence[str] = (),
    pipelines: Sequence[str] = (),
) -> Space:
    """Without `blocks`, it takes the usual ones. It leaves out the `unsound` axes.

    `grids` are from `telling_grids`, and `pipelines` from `pipelines_of`. Raises InputError.
    """
    axes, start = {}, start or Config()
    if Knob.BLOCK in knobs:
        first = shape_under(start, recorded)
        sizes = [first.block, *(blocks or _usual_blocks(first))]
        axes["block"] = list(dict.fromkeys(map(format_dimensions, sizes)))
    if Knob.GRID in knobs:
        axes["grid"] = [_SAME_GRID, *grids, *_GRID_FACTORS]
    macros, before = _macro_axes(params, variant), dict(axes)
    if pipelines:
        axes["passes"] = list(pipelines)
    if limits := [name for knob, kind in _LIMITS.items() if knob in knobs for name in kind]:
        has_own = replace(start, **_NO_LIMITS) != start
        axes["limit"] = ["as given" if has_own else "none", *limits]
    if Knob.SPECIALIZE in knobs:
        axes |= {
            name: ["off", "on"]
            for name in ("specialize", "specialize_dims")
            if name not in unsound and not getattr(start, name)
        }
    for name in macros.keys() & axes.keys():
        raise InputError(f"--param {name}: that name is already in use; see --vary")
    return Space(before | macros | axes, recorded, keep, variant, tuple(macros), start)
