"""What a search may vary, and the trial that each choice stands for."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from mneme._support.text import format_dimensions
from mneme.errors import InputError
from mneme.records.launch import Dimensions, Shape
from mneme.trial.config import Config, dimensions
from mneme.tune.choices import Keep, Knob
from mneme.variants.variant import Variant

#: A value for each axis of a space.
Point: TypeAlias = dict[str, str]

_LINEAR_BLOCKS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
_MOST_THREADS, _MOST_DEPTH = 1024, 64
#: Launch bounds and register limits share one axis, since ptxas heeds only one of them at a time.
_LIMITS = {
    Knob.BOUNDS: {"bounds": Config(launch_bounds=True)}
    | {f"bounds, {n} blocks": Config(launch_bounds=True, min_blocks=n) for n in (2, 4, 8)},
    Knob.REGISTERS: {f"{n} registers": Config(max_registers=n) for n in (24, 32, 48, 64, 128)},
}
_OWN_AXES = ("block", "limit", "specialize", "specialize_dims")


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


@dataclass(frozen=True)
class Space:
    #: The values of each axis. The first is as recorded or, for a macro, as first given.
    axes: dict[str, list[str]]
    recorded: Shape
    keep: Keep
    variant: Variant | None

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    @property
    def macros(self) -> list[str]:
        return [name for name in self.axes if name not in _OWN_AXES]

    def point(self, index: int) -> Point:
        """The first axis runs fastest, and point 0 changes nothing."""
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

    def _shaped(self, config: Config, block: Dimensions) -> Config:
        recorded = self.recorded
        grid = list(recorded.grid)
        if self.keep is Keep.THREADS and runs_along_y(recorded) and block[::2] == (1, 1):
            grid[0] = -(-grid[0] * recorded.block[1] // block[1])
        elif self.keep is Keep.THREADS:
            grid = [-(-n * old // new) for n, old, new in zip(*recorded[:2], block, strict=True)]
        # Kernels often take a fixed amount of shared memory for each thread, so it grows with the
        # block. It never shrinks, since too little of it might go unnoticed.
        per_thread, rest = divmod(recorded.shared_mem, recorded.threads)
        shared = max(recorded.shared_mem, 0 if rest else per_thread * math.prod(block))
        return replace(config, grid=grid, block=block, shared_mem=shared)

    def config(self, point: Point) -> Config:
        """Raises InputError if the grid would be too large."""
        limits = {name: each for kind in _LIMITS.values() for name, each in kind.items()}
        config = replace(
            limits.get(point.get("limit", ""), Config()),
            specialize=point.get("specialize") == "on",
            specialize_dims=point.get("specialize_dims") == "on",
        )
        block = parse_block(point["block"]) if "block" in point else self.recorded.block
        return self._shaped(config, block)

    def variant_at(self, point: Point) -> Variant | None:
        if not self.variant:
            return None
        chosen = {name: point[name] for name in self.macros}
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
        if name in (*variant.defines, *_OWN_AXES):
            raise InputError(f"--param {name}: that name is already in use")
        replace(variant, defines={name: ""})  # Checks the name.
        axes[name] = list(dict.fromkeys(values))
    return axes


def make_space(
    recorded: Shape,
    variant: Variant | None,
    knobs: Collection[Knob],
    keep: Keep,
    blocks: Sequence[Dimensions],
    params: Mapping[str, Iterable[object]],
    unsound: Collection[str] = (),
) -> Space:
    """Without `blocks`, it takes the usual ones. It leaves out the `unsound` axes.

    Raises InputError.
    """
    axes = {}
    if Knob.BLOCK in knobs:
        sizes = [recorded.block, *(blocks or _usual_blocks(recorded))]
        axes["block"] = list(dict.fromkeys(map(format_dimensions, sizes)))
    axes |= _macro_axes(params, variant)
    if limits := [name for knob, kind in _LIMITS.items() if knob in knobs for name in kind]:
        axes["limit"] = ["none", *limits]
    if Knob.SPECIALIZE in knobs:
        axes |= {
            name: ["off", "on"] for name in ("specialize", "specialize_dims") if name not in unsound
        }
    return Space(axes, recorded, keep, variant)
