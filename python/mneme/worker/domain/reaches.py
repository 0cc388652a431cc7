"""Works out how far a launch reaches through each pointer at smaller sizes.

A program with a smaller size has smaller arrays, which may lie side by side. They would seem to
overlap if each were taken to be as long as the recorded one.
"""

import functools
import math
from collections.abc import Collection, Iterator, Sequence

from mneme._support.extents import from_pairs
from mneme.model.problem import Problem
from mneme.replacement.formula import Formula, applied, value_of
from mneme.worker.domain.layout import Group
from mneme.worker.domain.scalar_search import ScalarSearch
from mneme.worker.problems.scalars import Scalar
from mneme.worker.problems.values import ValueProblems

_HIGHEST_POWER = 3
#: An array may have this many bytes more than is in proportion to its sizes, or this share more.
_MARGINS, _WIDEST_SHARE = (0, 4, 8, 16, 64, 256), 16


def _in_proportion(stop: int, factors: Sequence[Sequence[Scalar]], margin: int) -> Formula:
    """Each factor is the largest of some scalars that were equal."""
    recorded = math.prod(int(each[0].number) for each in factors)
    common = math.gcd(stop - margin, recorded)
    formula: Formula = (stop - margin) // common
    for each in factors:
        reads: list[Formula] = [scalar.read for scalar in each]
        formula = applied("*", formula, functools.reduce(functools.partial(applied, "max"), reads))
    if recorded > common:
        formula = applied("cdiv", formula, recorded // common)
    return applied("+", formula, margin) if margin else formula


class Reaches:
    """Its methods raise TrialError and NoRoomError."""

    def __init__(
        self, search: ScalarSearch, values: ValueProblems, sizes: Collection[Scalar]
    ) -> None:
        """`sizes` are those that the domain lets be smaller than recorded, and not larger."""
        self._problems, self._values = search.problems, values
        self._agreed = [
            (setting, problem)
            for setting, problem in search.agreed
            if all(v < s.number for s, v in setting.items() if s.may_be_size)
            and setting.keys() & sizes
        ]
        self._sizes = sizes

    def _probes(self) -> Iterator[tuple[list[Scalar], Problem]]:
        """For each scalar and each group of equal ones, the problem with about half its value."""
        alike: dict[frozenset[Scalar], list[tuple[float, Problem]]] = {}
        for setting, problem in self._agreed:
            shares = {
                value / scalar.number for scalar, value in setting.items() if scalar in self._sizes
            }
            if (
                len(shares) == 1
                and setting.keys() <= {*self._sizes}
                and (share := shares.pop()) < 0.8
            ):
                alike.setdefault(frozenset(setting), []).append((abs(share - 0.5), problem))
        for scalars in sorted(alike, key=len):
            ordered = [each for each in self._sizes if each in scalars]
            if len({each.number for each in ordered}) == 1:
                yield ordered, min(alike[scalars], key=lambda each: each[0])[1]

    def _is_enough(self, group: Group, formula: Formula, problem: Problem) -> bool:
        """Whether the oracle's answer stays the same if all beyond that reach is changed."""
        assert group.end is not None
        stop = int(value_of(formula, *problem.launched(self._problems.recorded)))
        unused = min(group.stop - group.pointers[0].address - stop, group.stop - group.start)
        if unused <= 0:
            return True
        beyond = self._values.beyond(from_pairs([(group.end - unused, group.end)]))
        return self._problems.oracle.gives_same(problem, problem + beyond, is_exact=True)

    def stop_of(self, group: Group) -> Formula:
        """The end of its reach, as a distance from its first pointer."""
        stop = group.stop - group.pointers[0].address
        if group.end is None or stop <= 0:
            return stop
        factors, widest = list[list[Scalar]](), stop // _WIDEST_SHARE
        for scalars, problem in self._probes():
            if any(each in own for own in factors for each in scalars):
                continue
            for power in range(1, _HIGHEST_POWER + 1):
                if not self._is_enough(
                    group, _in_proportion(stop, [scalars] * power, widest), problem
                ):
                    break
                factors.append(scalars)
        # A product of many sizes would outgrow the numbers that the recorder works with.
        while math.prod(each[0].number for each in factors) * stop >= 2**53:
            factors.pop()
        for margin in sorted(e for e in {*_MARGINS, widest} if factors and e < stop):
            formula = _in_proportion(stop, factors, margin)
            if all(self._is_enough(group, formula, problem) for _, problem in self._agreed):
                return formula
        return stop
