"""Works out how the program's grid, block and shared memory follow its sizes.

The program computes them, and is not replayed. But a grid is mostly `cdiv(n, k)` for a round k, and
the oracle shows which argument is that n. A wrong rule does no harm: `mneme run` leaves a launch
alone that does not follow it.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from mneme.model.finding import Check
from mneme.model.problem import Problem
from mneme.records.launch import RecordedLaunch
from mneme.records.shape import Shape
from mneme.replacement.formula import Formula, applied, cdiv, components_of, shape_of_components
from mneme.replacement.model import Holds
from mneme.worker.oracle import Oracle
from mneme.worker.problems.scalars import Scalar, problem_with

_MOST_SIZES, _MOST_FACTORS = 8, 3
_WARP, _WIDEST_ELEMENT = 32, 16
_GRID, _SHARED_MEMORY = range(3), 6


class Rule(NamedTuple):
    #: A component of the shape, which the formula gives.
    component: int
    formula: Formula
    text: str
    scalars: tuple[Scalar, ...]
    #: For a formula such as cdiv(n, 256), the condition n % 256 == 0. None if it divides nothing.
    whole_tiles: Holds | None


class _Evidence(IntEnum):
    """What the oracle does if a scalar and a component are both halved."""

    ILL_BEHAVED = 0
    #: Its answer is another than with the whole component, or it takes no notice of the scalar.
    POSSIBLE = 1
    #: The rest of the component does nothing, or does harm.
    FITS = 2


def _rule(component: int, scalars: Sequence[Scalar], times: int, over: int) -> Rule:
    factors: list[Formula] = [each.read for each in scalars] + ([times] if times > 1 else [])
    formula = functools.reduce(functools.partial(applied, "*"), factors)
    text = " * ".join([each.name for each in scalars] + ([str(times)] if times > 1 else []))
    whole = None
    if over > 1:
        whole = Holds.of(f"{text} % {over} == 0", applied("==", applied("%", formula, over), 0))
        formula, text = applied("cdiv", formula, over), f"cdiv({text}, {over})"
    return Rule(component, formula, text, tuple(scalars), whole)


def _round_rule(component: int, scalars: Sequence[Scalar], shape: Shape) -> Rule | None:
    """Of several tiles that fit, it takes the smallest, which gives no size too few blocks."""
    size, total = components_of(shape)[component], math.prod(int(e.number) for e in scalars)
    if component == _SHARED_MEMORY:
        fits = size % total == 0 and size // total <= _WIDEST_ELEMENT
        return _rule(component, scalars, size // total, 1) if fits else None
    units = {1, *shape.block, shape.threads, cdiv(shape.threads, _WARP)}
    tiles = sorted({unit << shift for unit in units for shift in range(16)})
    fitting = (each for each in (tiles if component in _GRID else [1]) if cdiv(total, each) == size)
    return next((_rule(component, scalars, 1, each) for each in fitting), None)


class _Search:
    def __init__(self, oracle: Oracle, ground: Problem, shape: Shape) -> None:
        self._oracle, self._ground, self._shape = oracle, ground, shape
        self._sizes = components_of(shape)

    def _halved(self, scalar: Scalar, components: Sequence[int]) -> tuple[Problem, Problem]:
        """With the recorded shape, and with those components halved too. Whole tiles stay whole."""
        value, first = int(scalar.number), self._sizes[components[0]]
        half = value // 2 if value % first else first // 2 * (value // first)
        sizes = [
            cdiv(size * half, value) if at in components else size
            for at, size in enumerate(self._sizes)
        ]
        problem = self._ground + problem_with({scalar: half})
        return problem, problem + launched_as(shape_of_components(sizes))

    def evidence(self, scalar: Scalar, components: Sequence[int]) -> _Evidence:
        oracle, (whole, halved) = self._oracle, self._halved(scalar, components)
        if oracle.admits(whole) and oracle.gives_same(whole, halved):
            return _Evidence.FITS
        if oracle.admits(whole) and (
            oracle.gives_same(self._ground, whole) or not oracle.has_race(whole)
        ):
            return _Evidence.POSSIBLE if oracle.admits(halved) else _Evidence.ILL_BEHAVED
        is_fine = oracle.admits(halved) and not oracle.has_race(halved)
        return _Evidence.FITS if is_fine else _Evidence.ILL_BEHAVED

    def _of_grid(self, component: int, evidence: dict[Scalar, _Evidence]) -> Iterator[Rule | None]:
        """The likeliest comes first."""
        fitting = [each for each, own in evidence.items() if own is _Evidence.FITS]
        products = [
            each
            for count in range(1, _MOST_FACTORS + 1)
            for each in itertools.combinations([e for e, own in evidence.items() if own], count)
        ]
        products.sort(key=lambda each: -len({*each} & {*fitting}))
        for each in products:
            if fitting and not {*each} & {*fitting}:
                break
            yield _round_rule(component, each, self._shape)
        # A grid that is capped, or has no round tile, is taken to be in proportion.
        if largest := max(fitting, key=lambda each: each.number, default=None):
            size, total = self._sizes[component], int(largest.number)
            common = math.gcd(size, total)
            yield _rule(component, [largest], size // common, total // common)

    def rules(self, sizes: Sequence[Scalar]) -> Iterator[Rule]:
        axes = [at for at in _GRID if self._sizes[at] > 1]
        evidence = {at: {each: self.evidence(each, [at]) for each in sizes} for at in axes}
        for each in sizes if axes[1:] else ():  # The side of a square matrix steers both axes.
            if not any(own[each] for own in evidence.values()):
                both = self.evidence(each, axes)
                evidence = {at: own | {each: both} for at, own in evidence.items()}
        taken = set[Scalar]()
        for at in sorted(axes, key=lambda at: -max(evidence[at].values(), default=0)):
            own = {k: v for k, v in evidence[at].items() if v is _Evidence.FITS or k not in taken}
            if rule := next(filter(None, self._of_grid(at, own)), None):
                taken.update(rule.scalars)
                yield rule
        for at in range(len(_GRID), len(self._sizes)):
            # A block that is a power of two is mostly a size only by chance.
            size = self._sizes[at]
            rules = (_round_rule(at, [each], self._shape) for each in sizes if size > 1)
            for rule in filter(None, rules):
                is_chance = at != _SHARED_MEMORY and size.bit_count() == 1
                if is_chance and self._oracle.admits(self._halved(rule.scalars[0], [at])[0]):
                    continue
                if self.evidence(rule.scalars[0], [at]) is _Evidence.FITS:
                    yield rule
                    break


def launched_as(shape: Shape) -> Problem:
    return Problem(Check.SIZES, shape=shape, name=str(components_of(shape)))


def find_rules(
    oracle: Oracle, ground: Problem, launch: RecordedLaunch, scalars: Sequence[Scalar]
) -> list[Rule]:
    """The oracle must admit the ground. Raises TrialError and NoRoomError."""
    if any(launch.details.cluster) or launch.details.is_cooperative:
        return []
    sizes = [each for each in scalars if each.may_be_size][:_MOST_SIZES]
    return list(_Search(oracle, ground, launch.shape).rules(sizes))
