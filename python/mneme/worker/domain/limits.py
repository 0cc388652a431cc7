"""Turns the scalars at which a candidate has agreed into intervals and conditions."""

import itertools
import math
from collections.abc import Collection, Iterator

from mneme.model.domain import Interval
from mneme.planning.values import span_of
from mneme.replacement.formula import COMPONENTS, OfLaunch, applied, components_of
from mneme.replacement.model import Between, Condition, Holds, MultipleOf
from mneme.worker.domain.freedom import Freedom
from mneme.worker.domain.scalar_search import ScalarSearch
from mneme.worker.problems.scalars import Scalar


def interval_of(scalar: Scalar, search: ScalarSearch, freedom: Freedom) -> Interval:
    """It is evidence, so a size never reaches past its recorded value."""
    if scalar in freedom.fixed:
        return Interval(scalar.number, scalar.number)
    if tier := freedom.tiers.get(scalar):
        return Interval(min(tier.ends), max(tier.ends)) if tier.ends else Interval()
    values = [setting[scalar] for setting, _ in search.agreed if scalar in setting]
    if scalar.is_flag:
        return Interval(0, 1) if values else Interval(scalar.number, scalar.number)
    if scalar.dtype.is_float:
        values = [
            each for each in values if math.copysign(1, each) == math.copysign(1, scalar.number)
        ]
        return Interval(min([*values, scalar.number]), max([*values, scalar.number]))
    smaller = [int(each) for each in values if each < scalar.number]
    common = math.gcd(int(scalar.number), *smaller) if smaller else 1
    return Interval(min(smaller, default=scalar.number), scalar.number, common & -common)


def is_fixed(interval: Interval) -> bool:
    """A NaN equals nothing, and has no other values either."""
    return (
        interval.least is not None
        and interval.most is not None
        and not interval.least < interval.most
    )


def conditions_of(scalar: Scalar, interval: Interval) -> Iterator[Condition]:
    """For an interval of several values. Floats of one sign have the order of their bits."""
    if interval.least is None or interval.most is None:
        return
    span, ends = span_of(scalar.part), (interval.least, interval.most)
    if scalar.dtype.is_float:
        bits = sorted(int.from_bytes(scalar.encode(each), "little") for each in ends)
        ends = bits[0], bits[1]
    text, *of_divisor = interval.conditions_on(scalar.name)
    yield Between(span, text, int(ends[0]), int(ends[1]))
    yield from (MultipleOf(span, each, min(interval.multiple_of, 2**31)) for each in of_divisor)


def equalities(search: ScalarSearch, varied: Collection[Scalar]) -> Iterator[Holds]:
    """Between the scalars that were equal in every problem."""
    for group in search.problems.groups:
        alike: dict[tuple[float | None, ...], list[Scalar]] = {}
        for each in (each for each in group if each in varied):
            alike.setdefault(tuple(setting.get(each) for setting, _ in search.agreed), []).append(
                each
            )
        for one, other in (pair for own in alike.values() for pair in itertools.pairwise(own)):
            yield Holds.of(f"{one.name} == {other.name}", applied("==", one.read, other.read))


def launch_conditions(search: ScalarSearch, varied: Collection[Scalar]) -> dict[int, Holds]:
    """By the components of the program's launch that may differ from the recorded one."""
    found = {}
    for rule in search.problems.rules if search.follows else ():
        if not any(each in varied for each in rule.scalars):
            continue
        own, name = OfLaunch(rule.component), COMPONENTS[rule.component]
        most = components_of(search.problems.recorded.shape)[rule.component]
        text, formula = f"{name} == {rule.text}", applied("==", own, rule.formula)
        if search.takes_surplus:
            text = f"{rule.text} <= {name} <= {most}"
            formula = applied("if", applied("<=", own, most), applied("<=", rule.formula, own), 0)
        found[rule.component] = Holds.of(text, formula)
    return found
