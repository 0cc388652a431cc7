"""The grid, the block and the dynamic shared memory of a launch."""

import math
from typing import Any, NamedTuple, TypeAlias

from mneme._support.strict_json import dimensions_json

Dimensions: TypeAlias = tuple[int, int, int]


class Shape(NamedTuple):
    grid: Dimensions
    block: Dimensions
    shared_mem: int

    @property
    def threads(self) -> int:
        """The threads of one block."""
        return math.prod(self.block)


def shape_json(shape: Shape) -> dict[str, Any]:
    grid, block, shared_mem = shape
    return {
        "grid": dimensions_json(grid),
        "block": dimensions_json(block),
        "shared_mem": shared_mem,
    }
