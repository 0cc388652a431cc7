"""Which checks a trial gets, and how each has ended."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from mneme.errors import InputError
from mneme.model.finding import Check, Finding, Gap


class State(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    WAIVED = "waived"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Outcome:
    state: State = State.PASSED
    #: Why it did not run, or what it left out although it passed.
    gaps: tuple[Finding, ...] = ()
    warning: Finding | None = None


def passed(*gaps: Finding, warning: Finding | None = None) -> Outcome:
    return Outcome(State.PASSED, gaps, warning)


def not_run(why: Finding, warning: Finding | None = None) -> Outcome:
    return Outcome(State.NOT_RUN, (why,), warning)


@dataclass(frozen=True)
class Checks:
    waived: frozenset[Check] = frozenset()
    sanitizes: bool = False
    #: It is one of the many trials of a search, and so gets only the cheap checks.
    is_brief: bool = False
    #: It is part of a search whose winner will be sanitized.
    sanitizes_winner: bool = False
    #: The candidate is to be saved, so its domain is made as wide as experiments can show it to be.
    is_for_saving: bool = False
    #: As `--assume` takes them.
    assumptions: tuple[str, ...] = ()

    def why_not(self, check: Check) -> Outcome | None:
        """The outcome of a check that is left out. None for one that is to run."""
        if check in self.waived:
            return Outcome(State.WAIVED)
        if check is Check.SANITIZE and not self.sanitizes:
            return not_run(Gap.ONLY_WINNER() if self.sanitizes_winner else Gap.NOT_ASKED())
        if check in (Check.SIZES, Check.RACES, Check.OVERLAP) and self.is_brief:
            return not_run(Gap.ONLY_FINALISTS())
        return None


def checks_of(skip_checks: str | Iterable[str], sanitize: bool = False) -> Checks:
    """A name may also be a list with commas. Raises InputError."""
    given = [skip_checks] if isinstance(skip_checks, str) else skip_checks
    names = [name.strip().lower() for each in given for name in str(each).split(",")]
    for name in names:
        if name not in list(Check):
            raise InputError(f"--skip-check takes {', '.join(Check)} (got {name!r})")
    return Checks(frozenset(map(Check, names)), sanitize)
