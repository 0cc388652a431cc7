"""Finds the scalars that are data, such as a step counter, a seed or a time step.

Such a scalar steers no address, so it is tried at far larger values too. It is then *free* over the
interval in which the oracle is well behaved and the candidate agrees.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

from mneme._support import progress
from mneme.model.domain import Stance
from mneme.model.problem import Problem
from mneme.worker.contest import Agreement, Contest
from mneme.worker.domain.scalar_search import Need, ScalarSearch
from mneme.worker.domain.together import halvings, passing_together
from mneme.worker.problems.scalars import Scalar, Setting, Tier

#: At most so many words of undeclared structures are tried one by one.
_MOST_WORDS = 32
#: A scalar is a count of work if a value makes the oracle take so many times as long, and so many
#: nanoseconds more. A far larger one might never end.
_SLOWDOWN, _DELAY = 4, 300_000
#: It is a size if a smaller value leaves the oracle no more than this share of its time.
_SPEED_UP = 0.7
_WORD_PATTERNS = 0, 1, 0x0101_0101, 0x3F80_0000, 0x7FFF_FFF1, 0xFFFF_FFFF


def _mixed(scalars: Sequence[Scalar]) -> Iterator[Setting]:
    """Each gets another of its first tier's values, in case the candidate confuses two."""
    values = [each.tiers[0].values for each in scalars]
    for number in (0, 1, -1) if scalars[1:] else ():
        yield {s: values[at][(number + at) % len(values[at])] for at, s in enumerate(scalars)}


def other_value(scalar: Scalar) -> float:
    """One that is neither zero nor the recorded one."""
    return next(filter(None, scalar.tiers[0].values), scalar.number)


def _switched(scalars: Sequence[Scalar]) -> Iterator[Setting]:
    """A scalar may count only once a flag is negated, or an integer is zero.

    So for any two scalars, some setting negates or zeroes the first, and gives the second a value
    that is neither zero nor the recorded one.
    """

    def value(scalar: Scalar, is_thrown: bool) -> float:
        if scalar.is_flag:
            return int(bool(scalar.number) != is_thrown)
        if is_thrown and not scalar.dtype.is_float:
            return 0
        return other_value(scalar)

    for thrown in halvings(len(scalars)):
        yield dict(zip(scalars, map(value, scalars, thrown), strict=True))


class Freedom:
    """Its methods raise TrialError and NoRoomError."""

    def __init__(self, search: ScalarSearch, contest: Contest, stance: Stance) -> None:
        self._search, self._contest, self._stance = search, contest, stance
        self._oracle, self._ground = contest.oracle, search.problems.ground
        #: The widest tier that each free scalar has passed.
        self.tiers: dict[Scalar, Tier] = {}
        #: Scalars that pass alone and fail together with others. They keep their recorded values.
        self.fixed: set[Scalar] = set()
        #: Opaque words of which neither kernel takes any notice.
        self.ignored: list[Scalar] = []
        self.needs: list[Need] = []

    def on(self, setting: Setting) -> Agreement:
        may_blame = self._stance is Stance.KEEPS_ALL
        return self._contest.on_data(self._search.problem(setting), may_blame=may_blame)

    def fix(self, scalar: Scalar) -> None:
        self.tiers.pop(scalar, None)
        self.fixed.add(scalar)

    def _takes_long(self, problem: Problem) -> bool:
        times = self._oracle.times
        limit = _SLOWDOWN * times[self._ground.name] + _DELAY
        for _ in range(3):  # A launch may have been slow by chance.
            if times[problem.name] > limit:
                self._oracle.launch(problem)
        return times[problem.name] > limit

    def _shrinks_work(self, scalar: Scalar) -> bool:
        """Without a guard, a larger size would cost a worker."""
        times = self._oracle.times
        own = (
            times[problem.name]
            for setting, problem in self._search.agreed
            if [*setting] == [scalar]
        )
        return min(own, default=math.inf) < _SPEED_UP * times[self._ground.name]

    def _is_size(self, scalar: Scalar) -> bool:
        problems = self._search.problems
        equals = next((each for each in problems.groups if scalar in each), (scalar,))
        if any(each in rule.scalars for rule in problems.rules for each in equals):
            return True
        return (
            scalar.may_be_size
            and not self._oracle.guard.is_usable
            and any(map(self._shrinks_work, equals))
        )

    def _is_clamped(self, scalar: Scalar) -> bool:
        """A size that the grid bounds changes the result only if it is smaller."""
        if not scalar.may_be_size:
            return False
        half, double = (
            self._oracle.gives_same(
                self._ground, self._search.problem({scalar: each}), is_exact=True
            )
            if scalar.fits(each)
            else False
            for each in (scalar.number // 2, 2 * scalar.number + 1)
        )
        return (
            double
            and not half
            and self._oracle.gives_same(
                self._ground, self._search.problem({scalar: scalar.number + 1}), is_exact=True
            )
        )

    def _passes(self, scalar: Scalar, tier: Tier) -> bool:
        settings = [each for each in ({scalar: e} for e in tier.values) if self._search.meets(each)]
        for setting in settings:
            found, problem = self.on(setting), self._search.problem(setting)
            # Only the gate's kernel must agree beyond a size's interval, as it might be run there.
            is_need = self._stance is Stance.KEEPS_ALL or not scalar.may_be_size
            if found is Agreement.DIFFERS and is_need and not scalar.is_opaque:
                text = f"{scalar.name} == {scalar.show(scalar.number)}"
                self.needs.append(Need(text, problem, self._stance is Stance.KEEPS_ALL))
            if found is not Agreement.AGREES or self._takes_long(problem):
                return False
        return bool(settings)

    def _on_joining(self, scalars: Sequence[Scalar]) -> Agreement:
        """Changes these scalars together with the flags and with those already free."""
        free, agreed = [*self.tiers, *scalars], self._search.agreed
        flags = dict.fromkeys(each for setting, _ in agreed for each in setting if each.is_flag)
        settings = *_mixed(free), *_switched([*flags, *free])
        found = map(self.on, filter(self._search.meets, settings))
        return next((each for each in found if each is not Agreement.AGREES), Agreement.AGREES)

    def widen(self, scalars: Sequence[Scalar]) -> None:
        for scalar in progress.each("trying far values", scalars):
            if scalar in self._search.restricted or self._is_size(scalar):
                continue
            passed = list(itertools.takewhile(partial(self._passes, scalar), scalar.tiers))
            if not passed or self._is_clamped(scalar):
                continue
            if (found := self._on_joining([scalar])) is Agreement.AGREES:
                self.tiers[scalar] = passed[-1]
            elif found is Agreement.DIFFERS:
                self.fix(scalar)

    def _is_ignored(self, setting: Setting) -> bool:
        problem = self._search.problem(setting)
        return (
            self._search.meets(setting)
            and self._oracle.gives_same(self._ground, problem, is_exact=True)
            and self._contest.on(problem, like=self._ground, may_blame=False) is Agreement.AGREES
        )

    def _are_ignored(self, words: Sequence[Scalar]) -> bool:
        return all(
            self._is_ignored({each: each.number_of(bits) for each in words})
            for bits in _WORD_PATTERNS
        )

    def try_words(self, words: Sequence[Scalar]) -> None:
        """The opaque ones. Those that are most worth trying come first.

        One that matters, and that the candidate does not get, stays as recorded. Its effect may
        hide within the rounding noise, as that of an epsilon does.
        """
        idle, tried = list[Scalar](), 0
        for each in (each for each in words if each.tiers and each.tiers[0].values):
            if self._is_ignored({each: each.tiers[0].values[0]}):
                idle.append(each)
            elif self._contest.candidate.sees(each.part) and (tried := tried + 1) <= _MOST_WORDS:
                self.widen([each])
        self.ignored = passing_together(
            passing_together(idle, self._are_ignored),
            lambda some: self._on_joining(some) is Agreement.AGREES,
        )
