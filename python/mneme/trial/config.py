"""How a trial differs from the recorded launch, apart from its source."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, TypeAlias

from mneme.errors import InputError

Dimensions: TypeAlias = tuple[int, int, int]

_LARGEST = 2**31 - 1
_RANGES = {
    "shared_mem": (0, _LARGEST),
    "opt_level": (0, 3),
    "max_threads": (1, 1024),
    "min_blocks": (1, 32),
    "max_registers": (16, 255),
}


class Shape(NamedTuple):
    grid: Dimensions
    block: Dimensions
    shared_mem: int

    @property
    def threads(self) -> int:
        """Of one block."""
        return math.prod(self.block)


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
    #: These two imply launch bounds. `min_blocks` is per multiprocessor.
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

    @property
    def _ptx_settings(self) -> list[str]:
        """The names of those that are set, and need PTX."""
        return [
            each.name
            for each in fields(self)
            if each.name not in Shape._fields and getattr(self, each.name) is not each.default
        ]

    def _applied_to(self, recorded: Shape) -> Shape:
        return Shape(
            dimensions("grid", self.grid or recorded.grid),
            dimensions("block", self.block or recorded.block),
            recorded.shared_mem if self.shared_mem is None else self.shared_mem,
        )
