"""Puts a domain into words."""

from collections.abc import Iterator

from mneme._support.text import listed
from mneme.model.domain import Domain, Interval

#: A bound beyond this is only that of its type.
_ENDLESS = 1e38


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:g}"


def describe_range(name: str, interval: Interval) -> str:
    """For an interval that has its ends."""
    least, most = interval.least or 0, interval.most or 0
    if not least < most:
        return f"{name} is {_number(least)}"
    if most > _ENDLESS:
        return f"{name} >= {_number(least)}"
    if least < -_ENDLESS:
        return f"{name} <= {_number(most)}"
    return f"{_number(least)} <= {name} <= {_number(most)}"


def describe_multiple(name: str, divisor: int) -> str:
    return f"{name} % {divisor} == 0"


def _of_pointers(domain: Domain) -> Iterator[str]:
    by_alignment: dict[int, list[str]] = {}
    for name, alignment in domain.alignments.items():
        by_alignment.setdefault(alignment, []).append(name)
    if domain.apart and [*by_alignment.values()] == [domain.apart]:
        yield f"{listed(domain.apart)} are apart and aligned to {next(iter(by_alignment))} bytes"
        return
    if domain.apart:
        yield f"{listed(domain.apart)} are apart"
    for alignment, names in by_alignment.items():
        if alignment > 1:
            yield f"{listed(names)} {'are' if names[1:] else 'is'} aligned to {alignment} bytes"


def describe_domain(domain: Domain) -> str:
    """Such as "1 <= n <= 65536, and x and y are apart and aligned to 16 bytes". It may be empty."""
    clauses = []
    for name, interval in domain.scalars.items():
        clauses += [describe_range(name, interval)] if interval.least is not None else []
        clauses += (
            [describe_multiple(name, interval.multiple_of)] if interval.multiple_of > 1 else []
        )
    clauses += [*domain.relations, *domain.assumptions, *_of_pointers(domain)]
    if domain.has_untried:
        clauses.append("all else is as recorded" if clauses else "its arguments are as recorded")
    *first, last = dict.fromkeys(clauses or [""])
    return f"{', '.join(first)}, and {last}" if first else last
