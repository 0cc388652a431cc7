"""Makes the problems in which scalar arguments have other values."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from mneme.model.problem import Problem
from mneme.replacement.formula import (
    Apply,
    Read,
    components_of,
    nodes_in,
    shape_of_components,
    value_of,
)
from mneme.replacement.model import Condition, Holds, MultipleOf
from mneme.worker.oracle import Oracle
from mneme.worker.problems.scalars import Scalar, Setting, problem_with
from mneme.worker.problems.shapes import Rule, find_rules, launched_as
from mneme.worker.reference import Reference

#: So many values just below a wanted one are tried against the conditions.
_NEARBY = 16


class ScalarProblems:
    """Those on one ground, which the oracle must admit."""

    def __init__(
        self, reference: Reference, oracle: Oracle, ground: Problem, scalars: Sequence[Scalar]
    ) -> None:
        self.oracle, self.ground, self.scalars = oracle, ground, scalars
        self._launch, self.recorded = reference.launch, reference.values.launched
        self._by_span = {each.read.span: each for each in scalars}
        self._problems: dict[object, Problem] = {}

    @cached_property
    def rules(self) -> list[Rule]:
        """Raises TrialError and NoRoomError."""
        return find_rules(self.oracle, self.ground, self._launch, self.scalars)

    @cached_property
    def groups(self) -> list[tuple[Scalar, ...]]:
        """The sizes that are equal, where there are several."""
        equals: dict[float, list[Scalar]] = {}
        for each in self.scalars:
            if each.may_be_size:
                equals.setdefault(each.number, []).append(each)
        return [tuple(each) for each in equals.values() if each[1:]]

    def problem(self, setting: Setting, *, follows: bool) -> Problem:
        """If the launch `follows`, it has the shape that the rules give."""
        if (key := (frozenset(setting.items()), follows)) not in self._problems:
            problem, sizes = (
                self.ground + problem_with(setting),
                [*components_of(self.recorded.shape)],
            )
            for rule in self.rules if follows else ():
                size = value_of(rule.formula, *problem.launched(self.recorded))
                sizes[rule.component] = max(min(int(size), sizes[rule.component]), 1)
            if (shape := shape_of_components(sizes)) != self.recorded.shape:
                problem += launched_as(shape)
            self._problems[key] = problem
        return self._problems[key]

    def missing_guard(self, setting: Setting) -> Holds | None:
        """The condition that the setting breaks, if the recorded kernel needs whole blocks.

        A kernel without a bound writes past the end of an array that ends within a block, so its
        program has no such size. The recorded arrays are too long to show that write.
        """
        launched = problem_with(setting).launched(self.recorded)
        for rule in self.rules:
            whole, size = rule.whole_tiles, rule.scalars[0]
            if whole and whole.holds(*self.recorded) and not whole.holds(*launched):
                shorter = self.problem({size: size.number // 2}, follows=False)
                if self.oracle.writes_for_every_thread(shorter):
                    return whole
        return None

    def meets(self, setting: Setting, conditions: Sequence[Condition], *, follows: bool) -> bool:
        if not conditions:
            return True
        launched = self.problem(setting, follows=follows).launched(self.recorded)
        return all(each.holds(*launched) for each in conditions)

    def _numbers_near(self, scalar: Scalar, conditions: Sequence[Condition]) -> list[int]:
        """Those that the conditions on the scalar mention, such as 4 in `n % 4 == 0`."""
        found: set[float] = set()
        for each in (each for each in conditions if scalar.read.span in each.spans):
            nodes = list(nodes_in(each.formula)) if isinstance(each, Holds) else []
            found |= {node for node in nodes if isinstance(node, int)}
            found |= {self._by_span[e].number for e in each.spans if e in self._by_span}
            found |= {each.divisor} if isinstance(each, MultipleOf) else set()
        numbers = sorted(int(each) for each in found if 1 < each < scalar.number)
        return [*numbers, math.lcm(*numbers)]

    def _near(
        self, scalar: Scalar, wanted: float, conditions: Sequence[Condition]
    ) -> Iterator[float]:
        yield wanted
        if scalar.may_be_size:
            size, numbers = int(wanted), self._numbers_near(scalar, conditions)
            near = [max(size - size % each, each) for each in numbers]
            near += [*range(size - 1, size - _NEARBY, -1), *(each + 1 for each in numbers)]
            yield from (each for each in near if 1 <= each < scalar.number)

    def _with_derived(self, setting: Setting, conditions: Sequence[Condition]) -> Setting:
        """A condition such as `total == rows * cols` makes one scalar follow others."""
        for each in conditions:
            match each:
                case Holds(formula=Apply("==", (left, right))):
                    for own, other in ((left, right), (right, left)):
                        scalar = self._by_span.get(own.span) if isinstance(own, Read) else None
                        if scalar and scalar not in setting:
                            with suppress(ArithmeticError, ValueError):
                                value = value_of(
                                    other, *problem_with(setting).launched(self.recorded)
                                )
                                if value != scalar.number and scalar.fits(value):
                                    setting = {**setting, scalar: value}
        return setting

    def fitted(
        self,
        group: Sequence[Scalar],
        wanted: float,
        conditions: Sequence[Condition],
        *,
        follows: bool,
    ) -> Setting | None:
        """One that gives the group's scalars about that value, and meets the conditions."""
        for value in (e for own in group for e in self._near(own, wanted, conditions)):
            if all(each.fits(value) for each in group):
                setting = self._with_derived(dict.fromkeys(group, value), conditions)
                if self.meets(setting, conditions, follows=follows):
                    return setting
        return None
