"""Tries a candidate at other scalars, and finds the assumptions that it needs to pass."""

import ast
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mneme._support import progress
from mneme.model.domain import Stance
from mneme.model.problem import Problem
from mneme.planning.expressions import formula_of
from mneme.replacement.formula import cdiv
from mneme.replacement.model import Condition, Holds
from mneme.worker.contest import Agreement, Contest
from mneme.worker.problems.scalars import Scalar, Setting
from mneme.worker.problems.settings import ScalarProblems

#: With more sizes than this, each is tried alone at fewer values.
_FEW_SIZES = 4
_JOINT_SETTINGS = 3
#: The recorded shape is tried with so many of the settings that the rules would change it for.
_UNFOLLOWED_SETTINGS = 3
#: A lower bound is proposed only if so many values above it pass.
_LEAST_PASSES = 3
_LARGEST_DIVISOR = 4096


class Need(NamedTuple):
    """Something that the candidate takes for granted, and a problem that has shown it."""

    #: As `--assume` takes it.
    text: str
    problem: Problem
    #: The candidate is wrong unless the user declares it. Otherwise its domain is only narrower.
    is_refused: bool
    like: Problem | None = None


class ScalarSearch:
    """Its methods raise TrialError and NoRoomError."""

    def __init__(self, problems: ScalarProblems, contest: Contest, stance: Stance) -> None:
        self.problems, self._contest, self._stance = problems, contest, stance
        #: The premises, and then what the search has added.
        self.conditions: list[Condition] = [*contest.trial.premises.conditions]
        self.needs: list[Need] = []
        #: The scalars that those are about.
        self.restricted: set[Scalar] = set()
        #: Whether the problems have the shapes that the rules give, and not the recorded one.
        self.follows = bool(problems.rules)
        #: Whether it also agrees if the program launches more than the rules give.
        self.takes_surplus = False
        #: The settings within the conditions on which it agrees, with their problems.
        self.agreed: list[tuple[Setting, Problem]] = []
        self._are_few = sum(each.may_be_size for each in problems.scalars) > _FEW_SIZES
        self._are_few |= contest.has_same_code

    def problem(self, setting: Setting) -> Problem:
        return self.problems.problem(setting, follows=self.follows)

    def _on(self, setting: Setting, *, follows: bool | None = None) -> Agreement:
        problem = self.problems.problem(
            setting, follows=self.follows if follows is None else follows
        )
        are_floats = all(each.dtype.is_float for each in setting)
        judge = self._contest.on_data if are_floats else self._contest.on
        return judge(problem, may_blame=self._stance is not Stance.NARROWS)

    def meets(self, setting: Setting) -> bool:
        return self.problems.meets(setting, self.conditions, follows=self.follows)

    def _settings_of(
        self, group: Sequence[Scalar], conditions: Sequence[Condition]
    ) -> list[Setting]:
        values = group[0].others(are_few=self._are_few and not group[1:])
        found = (
            self.problems.fitted(group, each, conditions, follows=self.follows) for each in values
        )
        distinct = {frozenset(each.items()): each for each in found if each}
        return list(distinct.values())

    def _with_room(self, setting: Setting) -> Iterator[Setting]:
        """A stride that grows from 1 stays inside its array only if a size is smaller."""
        sizes = [each for each in self.problems.scalars if each.may_be_size]
        factor = int(max(setting.values()))
        for group in (*((each,) for each in sizes[:_FEW_SIZES]), *self.problems.groups, sizes):
            wider = {**{each: max(each.number // max(factor, 2), 1) for each in group}, **setting}
            if group and self.meets(wider):
                yield wider

    def _joint(self, agreed: Sequence[Setting]) -> Iterator[Setting]:
        """One scalar may matter only once another has changed, so they also change together."""
        parts: dict[frozenset[Scalar], list[Setting]] = {}
        for each in agreed:
            if all(s.dtype.is_float or s.is_flag or value < s.number for s, value in each.items()):
                parts.setdefault(frozenset(each), []).append(each)
        for number in range(_JOINT_SETTINGS if len(parts) > 1 else 0):
            # Each gets another of its values, in case the candidate confuses two.
            chosen = (own[(2 * number + at) % len(own)] for at, own in enumerate(parts.values()))
            if self.meets(joint := {k: v for each in chosen for k, v in each.items()}):
                yield joint

    def _settings(self) -> Iterator[Setting]:
        agreed: list[Setting] = []
        groups = *self.problems.groups, *((each,) for each in self.problems.scalars)
        for group in progress.each("trying other sizes", groups):
            for setting in self._settings_of(group, self.conditions):
                yield setting
                if (found := self._on(setting)) is Agreement.AGREES:
                    agreed.append(setting)
                elif found is Agreement.UNTRIED and setting[group[0]] > group[0].number:
                    yield from () if group[0].dtype.is_float else self._with_room(setting)
        yield from self._joint(agreed)

    def _reduced(self, setting: Setting) -> Setting:
        """Without the changes that it fails without too."""
        for scalar in list(setting):
            less = {each: value for each, value in setting.items() if each is not scalar}
            if less and self.meets(less) and self._on(less) is Agreement.DIFFERS:
                setting = less
        return setting

    def _condition(self, text: str) -> Holds:
        names = {each.name: each.read for each in self.problems.scalars}
        return Holds.of(text, formula_of(ast.parse(text, mode="eval").body, names))

    def _tried(self, group: Sequence[Scalar], more: Sequence[str]) -> list[tuple[Setting, bool]]:
        """The settings that the oracle admits under those further assumptions, and which agree."""
        conditions = [*self.conditions, *map(self._condition, more)]
        for own in ((group[0],), group):
            found = ((each, self._on(each)) for each in self._settings_of(own, conditions))
            tried = [
                (s, own is Agreement.AGREES) for s, own in found if own is not Agreement.UNTRIED
            ]
            if tried:
                return tried
        return []

    def _ways_out(self, scalar: Scalar, setting: Setting) -> Iterator[list[str]]:
        """Assumptions under which its other values pass, the weakest first."""
        name, value = scalar.name, scalar.show(scalar.number)
        equals = next((each for each in self.problems.groups if scalar in each), ())
        group = [scalar, *(each for each in equals if each is not scalar)]
        divisors = (2**power for power in range(_LARGEST_DIVISOR.bit_length()))
        for divisor in (e for e in divisors if scalar.may_be_size and scalar.number % e == 0):
            way = [f"{name} % {divisor} == 0"] if divisor > 1 else []
            tried = sorted(self._tried(group, way), key=lambda each: -each[0][scalar])
            passes = list(itertools.takewhile(lambda each: each[1], tried))
            if passes and len(passes) == len(tried):
                yield way
            elif len(passes) >= _LEAST_PASSES:
                yield [*way, f"{name} >= {passes[-1][0][scalar]}"]
        ways = [[f"{name} == {each.name}"] for each in group if each not in setting]
        if scalar.dtype.is_float:
            ways = [[f"{name} {relation} {value}"] for relation in ("<=", ">=")]
        for way in ways:
            if (tried := self._tried(group, way)) and all(agrees for _, agrees in tried):
                yield way

    def _restrict(self, failing: Setting) -> None:
        setting = self._reduced(failing)
        if self._stance is Stance.REFUSES and (whole := self.problems.missing_guard(setting)):
            self.conditions.append(whole)
            self.restricted.update(setting)
            self.needs.append(Need(whole.text, self.problem(setting), is_refused=False))
            return
        # A stride that has grown is more to blame than the size that made room for it.
        scalar = max(setting, key=lambda each: setting[each] > each.number)
        fixed = [f"{scalar.name} == {scalar.show(scalar.number)}"]
        is_endless = len(self.needs) > 2 * len(self.problems.scalars)
        for way in itertools.chain(() if is_endless else self._ways_out(scalar, setting), [fixed]):
            conditions = list(map(self._condition, way))
            if not self.problems.meets(setting, conditions, follows=self.follows):
                break
        # The oracle is no judge of a scalar that it takes no notice of.
        unfollowed = self.problems.problem(setting, follows=False)
        is_refused = self._stance is Stance.KEEPS_ALL or (
            self._stance is Stance.REFUSES
            and not self.problems.oracle.gives_same(self.problems.ground, unfollowed, is_exact=True)
        )
        self.conditions += conditions
        self.restricted.add(scalar)
        self.needs += [Need(text, self.problem(setting), is_refused) for text in way]

    def _agrees_too(self, agreed: Problem, other: Problem) -> bool:
        """The two differ only in the program's launch, which the candidate's may not follow."""
        contest = self._contest
        if contest.candidate.follows_launch:
            return contest.on(other, may_blame=False) is Agreement.AGREES
        return contest.oracle.admits(other) and contest.oracle.gives_same(agreed, other)

    def _try_surplus(self) -> None:
        changed = [(s, problem) for s, problem in self.agreed if problem.shape]
        count = 1 if self._contest.has_same_code else _UNFOLLOWED_SETTINGS
        chosen = changed[:: cdiv(len(changed), count) or 1] + changed[-1:]
        problems = [(s, self.problems.problem(s, follows=False)) for s, _ in chosen]
        self.takes_surplus = bool(chosen) and all(
            self._agrees_too(self.problem(setting), problem) for setting, problem in problems
        )
        self.agreed += problems if self.takes_surplus else []

    def fix_sizes(self) -> None:
        """Searches again, with each size kept as recorded."""
        sizes = [each for each in self.problems.scalars if each.may_be_size]
        self.conditions += [self._condition(f"{each.name} == {each.number}") for each in sizes]
        self.restricted.update(sizes)
        self.run()

    def run(self) -> None:
        while True:
            self.agreed = []
            for setting in self._settings():
                if (found := self._on(setting)) is Agreement.DIFFERS:
                    break
                self.agreed += (
                    [(setting, self.problem(setting))] if found is Agreement.AGREES else []
                )
            else:
                return self._try_surplus()
            # The rules are guesses, so a failure counts only if it also shows without them.
            if self.problem(setting).shape and self._on(setting, follows=False) is Agreement.AGREES:
                self.follows = False
            else:
                self._restrict(setting)
