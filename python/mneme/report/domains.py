"""Puts a domain into words."""

from collections.abc import Iterator

from mneme._support.text import listed, shorten
from mneme.model.checks import State
from mneme.model.domain import Domain
from mneme.model.result import ReplayResult, Status
from mneme.replacement.description import describe_alignments

_LONGEST_DOMAIN = 400


def _of_pointers(domain: Domain) -> Iterator[str]:
    by_alignment: dict[int, list[str]] = {}
    for name, alignment in domain.alignments.items():
        by_alignment.setdefault(alignment, []).append(name)
    by_alignment.pop(1, None)
    if domain.apart and [*by_alignment.values()] == [domain.apart]:
        yield f"{listed(domain.apart)} are apart and aligned to {next(iter(by_alignment))} bytes"
        return
    if domain.apart:
        yield f"{listed(domain.apart)} are apart"
    yield from describe_alignments(by_alignment)


def describe_domain(domain: Domain) -> str:
    """Such as "1 <= n <= 65536, and x and y are apart and aligned to 16 bytes". It may be empty."""
    clauses = [each for name, own in domain.scalars.items() for each in own.conditions_on(name)]
    clauses += [*domain.relations, *domain.assumptions, *_of_pointers(domain)]
    if domain.has_untried:
        clauses.append("all else is as recorded" if clauses else "its arguments are as recorded")
    *first, last = dict.fromkeys(clauses or [""])
    return f"{', '.join(first)}, and {last}" if first else last


def describe_verdict(subject: object, result: ReplayResult) -> str:
    """With its waivers and its domain."""
    verdict = "verified" if result.verified else "NOT VERIFIED"
    verdict += ", inconclusive" if result.status is Status.INCONCLUSIVE else ""
    if waived := [name for name, outcome in result.checks.items() if outcome == State.WAIVED]:
        verdict += f", with {' and '.join(waived)} waived"
    domain = result.domain
    where = f", where {shorten(domain.text, _LONGEST_DOMAIN)}" if domain and domain.text else ""
    return f"{verdict}: {subject}{where}"
