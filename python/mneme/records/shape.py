"""The grid, the block and the dynamic shared memory of a launch."""

import math
from typing import NamedTuple, TypeAlias

Dimensions: TypeAlias = tuple[int, int, int]


class Shape(NamedTuple):
    grid: Dimensions
    block: Dimensions
    shared_mem: int

    @property
    def threads(self) -> int:
        """The threads of one block."""
        return math.prod(self.block)
