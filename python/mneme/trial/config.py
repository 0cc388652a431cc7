"""How a trial differs from the recorded launch, apart from its source."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from mneme._support.strict_json import dimensions_json
from mneme.errors import InputError
from mneme.records.launch import Dimensions, Shape

_LARGEST = 2**31 - 1
_RANGES = {
    "shared_mem": (0, _LARGEST),
    "opt_level": (0, 3),
    "max_threads": (1, 1024),
    "min_blocks": (1, 32),
    "max_registers": (16, 255),
}


def whole_number(name: str, value: object, least: int, most: int = _LARGEST) -> int:
    """Takes numpy's integers too. Raises InputError."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{name} must be a whole number (got {value!r})")
    number = operator.index(value)
    if not least <= number <= most:
        limit = f"at least {least}" if number < least else f"at most {most}"
        raise InputError(f"{name} must be {limit} (got {number})")
    return number


def dimensions(name: str, value: int | Sequence[int]) -> Dimensions:
    sizes = list(value) if isinstance(value, Sequence) else [value]
    if not 1 <= len(sizes) <= 3:
        raise InputError(f"{name} must have one to three dimensions (got {value!r})")
    x, y, z = (whole_number(name, size, 1) for size in [*sizes, 1, 1][:3])
    return x, y, z


@dataclass(frozen=True, kw_only=True)
class Config:
    """What is left at its default stays as recorded. Raises InputError for a bad value."""

    grid: int | Sequence[int] | None = None
    block: int | Sequence[int] | None = None
    #: Dynamic shared memory, in bytes.
    shared_mem: int | None = None

    # The rest needs PTX, in the record or in the variant.
    #: ptxas's level, from 0 to 3.
    opt_level: int | None = None
    #: Compiles for at most `max_threads`, or else for the block's size.
    launch_bounds: bool = False
    #: Either of the next two implies launch bounds. `min_blocks` is per multiprocessor.
    max_threads: int | None = None
    min_blocks: int | None = None
    max_registers: int | None = None
    #: Makes constants of the scalar arguments.
    specialize: bool = False
    #: Makes constants of the grid's and the block's sizes.
    specialize_dims: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and name in ("grid", "block"):
                object.__setattr__(self, name, dimensions(name, value))
            elif value is not None and name in _RANGES:
                object.__setattr__(self, name, whole_number(name, value, *_RANGES[name]))


def ptx_settings(config: Config) -> list[str]:
    """The names of the settings that are given, and that need PTX."""
    return [
        each.name
        for each in fields(config)
        if each.name not in Shape._fields and getattr(config, each.name) is not each.default
    ]


def shape_under(config: Config, recorded: Shape) -> Shape:
    return Shape(
        dimensions("grid", config.grid) if config.grid else recorded.grid,
        dimensions("block", config.block) if config.block else recorded.block,
        recorded.shared_mem if config.shared_mem is None else config.shared_mem,
    )


def config_json(config: Config, recorded: Shape) -> dict[str, Any]:
    grid, block, shared_mem = shape_under(config, recorded)
    shape = {"grid": dimensions_json(grid), "block": dimensions_json(block)}
    return vars(config) | shape | {"shared_mem": shared_mem}
