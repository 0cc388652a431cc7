"""Learns from launches which axis of the grid each axis of the block continues."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from mneme.model.config import Config
from mneme.records.shape import Dimensions, Shape
from mneme.tune.choices import Keep
from mneme.tune.space import Coverage, Space, parse_block, usual_coverage


def _guesses(shape: Shape, usual: int | None) -> list[int | None]:
    """The likeliest first. Stretching an axis that the grid does not use mostly repeats work."""
    used = [axis for axis, size in enumerate(shape.grid) if size > 1]
    return [*sorted(used, key=lambda axis: axis != usual), None] if used else [usual, None]


def _probes(space: Space, axis: int) -> Iterator[Dimensions]:
    """A larger block shows a grid that shrinks too much, and a smaller one that it must grow."""
    first = space.first_shape.block
    sizes = {parse_block(each)[axis] for each in space.axes["block"]}
    larger = min((size for size in sizes if size >= 2 * first[axis]), default=None)
    smaller = max((size for size in sizes if size <= first[axis] // 2), default=None)
    for size in filter(None, (larger, smaller)):
        x, y, z = (size if at == axis else old for at, old in enumerate(first))
        yield x, y, z


def learn_coverage(space: Space, verifies: Callable[[Config], bool | None]) -> Coverage | None:
    """`verifies` launches point 0 with a configuration, and gives None if that cannot run.

    An axis keeps its usual guess if no guess verifies.
    """
    if not space.varies("block") or space.keep is Keep.GRID or isinstance(space.start.grid, str):
        return None
    first = space.first_shape
    coverage = list(usual_coverage(first))
    for axis in (axis for axis, size in enumerate(first.block) if size > 1):
        for guess in _guesses(first, coverage[axis]):
            own = replace(space, coverage=(*coverage[:axis], guess, *coverage[axis + 1 :]))
            configs = (own.with_block(space.start, block) for block in _probes(space, axis))
            if all(verifies(config) is not False for config in configs):
                coverage[axis] = guess
                break
    return None if tuple(coverage) == usual_coverage(first) else tuple(coverage)


def describe_coverage(space: Space) -> str:
    """Empty if it is as the launch's shape suggests."""
    if not space.coverage:
        return ""
    parts = (
        f"the block's {name} continues the grid's {'xyz'[covered]}"
        if covered is not None
        else f"the grid does not depend on the block's {name}"
        for name, covered, size in zip("xyz", space.coverage, space.first_shape.block, strict=True)
        if size > 1
    )
    return f"Launches show that {', and '.join(parts)}."
