"""The checks that a candidate meets beyond matching the record, and what is said of them.

A check's *outcome* is a short text for people and scripts. It starts with "passed", "failed",
"waived" or "not run".
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from mneme.errors import InputError


class Check(StrEnum):
    POISON = "poison"
    INPUTS = "inputs"
    VACUOUS = "vacuous"
    OVERLAP = "overlap"
    SANITIZE = "sanitize"


PASSED, FAILED, WAIVED = "passed", "failed", "waived"

#: When a candidate that fails a check may still be right.
_EXCUSES = {
    Check.POISON: "the edit may rely on what the memory holds before the launch",
    Check.INPUTS: "the edit may rely on a property of the program's inputs",
    Check.VACUOUS: "that is good enough",
    Check.OVERLAP: "those threads take turns",
    Check.SANITIZE: "that is harmless",
}


def not_run(reason: str) -> str:
    return f"not run: {reason}"


def describe_checks(outcomes: Mapping[str, str]) -> str:
    """One line, such as "poison, inputs passed; overlap not run (needs ...)"."""
    names: dict[str, list[str]] = {}
    for name, outcome in outcomes.items():
        names.setdefault(outcome, []).append(name)
    texts = (re.sub(r": (.*)", r" (\1)", outcome, count=1) for outcome in names)
    return "; ".join(
        f"{', '.join(each)} {text}" for each, text in zip(names.values(), texts, strict=True)
    )


def with_waiver(error: str, check: Check) -> str:
    """Adds to an error which check found it, and how to waive that check."""
    return (
        f"{error}; that fails the check `{check}`; if {_EXCUSES[check]}, add --skip-check {check}"
    )


@dataclass(frozen=True)
class Checks:
    """Which checks a trial gets."""

    waived: frozenset[Check] = frozenset()
    sanitizes: bool = False
    #: It is one of the many trials of a search, and so gets only the cheap checks.
    is_brief: bool = False
    #: It is part of a search.
    is_searching: bool = False

    def why_not(self, check: Check) -> str:
        """The outcome of a check that is left out. Empty for one that is to run."""
        if check in self.waived:
            return WAIVED
        if check is Check.SANITIZE and not self.sanitizes:
            return not_run("only the winner gets it" if self.is_searching else "needs --sanitize")
        if check is Check.OVERLAP and self.is_brief:
            return not_run("only the finalists get it")
        return ""


def checks_of(skip_checks: str | Iterable[str], sanitize: bool = False) -> Checks:
    """A name may also be a list with commas. Raises InputError."""
    given = [skip_checks] if isinstance(skip_checks, str) else skip_checks
    names = [name.strip().lower() for each in given for name in str(each).split(",")]
    for name in names:
        if name not in list(Check):
            raise InputError(f"--skip-check takes {', '.join(Check)} (got {name!r})")
    return Checks(frozenset(map(Check, names)), sanitize)
