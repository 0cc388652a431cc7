"""Tries each mode of a kernel beside other sizes and other data.

A *mode* is a small value of an integer or a flag. It may choose a loop of its own, which drops a
tail or ignores a factor. The recorded size and factor would hide that.
"""

from collections.abc import Iterator, Sequence

from mneme.model.problem import Problem
from mneme.worker.contest import Agreement
from mneme.worker.domain.freedom import Freedom, other_value
from mneme.worker.domain.scalar_search import ScalarSearch
from mneme.worker.domain.together import passing_together
from mneme.worker.problems.scalars import Scalar, Setting

_MODES = 0, 1, 2, 3
#: An integer that is not free, and was recorded with more than this, is taken for a size.
_LARGEST_MODE = 15


class Modes:
    """Make it once the free scalars are known. Its methods raise TrialError and NoRoomError."""

    def __init__(self, search: ScalarSearch, freedom: Freedom) -> None:
        self._search, self._freedom = search, freedom
        self._agreed = [setting for setting, _ in search.agreed]

    def _agreeing(self, settings: Sequence[Setting]) -> list[Setting]:
        wanted = (each for each in settings if each and self._search.meets(each))
        return [each for each in wanted if self._freedom.on(each) is Agreement.AGREES]

    def _backgrounds(self) -> list[Setting]:
        """The settings beside which each mode is tried.

        One changes all the free scalars, and one makes all the sizes smaller. If the sizes do not
        pass together, each smaller size is a setting of its own.
        """
        firsts: dict[frozenset[Scalar], Setting] = {}
        for setting in self._agreed:
            is_smaller = all(each.may_be_size or each.dtype.is_float for each in setting)
            if is_smaller and self._freedom.fixed.isdisjoint(setting):
                firsts.setdefault(frozenset(setting), setting)
        smaller = {each: value for setting in firsts.values() for each, value in setting.items()}
        data = {each: other_value(each) for each in (*self._freedom.tiers, *self._freedom.ignored)}
        return self._agreeing([data]) + (self._agreeing([smaller]) or [*firsts.values()])

    def _is_in_domain(self, scalar: Scalar, mode: int) -> bool:
        if scalar.dtype.is_float or scalar in self._freedom.fixed or mode == scalar.number:
            return False
        is_smaller = scalar.is_flag or mode < scalar.number <= _LARGEST_MODE
        return scalar in self._freedom.tiers or (is_smaller and {scalar: mode} in self._agreed)

    def _modes_of(self, scalar: Scalar) -> list[Setting]:
        return [{scalar: each} for each in _MODES if self._is_in_domain(scalar, each)]

    @staticmethod
    def _modes_of_words(words: Sequence[Scalar]) -> list[Setting]:
        """Padding may be thousands of words, so they all get each value at once."""
        return [{each: each.number_of(mode) for each in words} for mode in _MODES if words]

    def _hold(self, modes: Sequence[Setting]) -> bool:
        backgrounds = self._backgrounds() if modes else []
        settings = ({**other, **each} for each in modes for other in backgrounds)
        return Agreement.DIFFERS not in map(self._freedom.on, filter(self._search.meets, settings))

    @property
    def _scalars(self) -> list[Scalar]:
        return [*dict.fromkeys([*self._search.problems.scalars, *self._freedom.tiers])]

    def narrow(self) -> None:
        """A scalar keeps its recorded value if the candidate differs in one of its modes."""
        freedom = self._freedom
        for scalar in self._scalars:
            if not self._hold(self._modes_of(scalar)):
                freedom.fix(scalar)
        freedom.ignored = passing_together(
            freedom.ignored, lambda words: self._hold(self._modes_of_words(words))
        )

    def problems(self) -> Iterator[Problem]:
        """Those with other data, smaller sizes or another mode, on which the candidate agrees."""
        modes = [each for scalar in self._scalars for each in self._modes_of(scalar)]
        modes += self._modes_of_words(self._freedom.ignored)
        return map(self._search.problem, self._backgrounds() + self._agreeing(modes))
