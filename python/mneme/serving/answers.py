"""Puts results into few words, for a client that can change the candidate and nothing else."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from mneme._support.text import counted, format_time, listed, printable, shorten
from mneme.judge.verdict import failures_of
from mneme.model.domain import Domain
from mneme.model.finding import Failure, Finding, Note
from mneme.model.result import ReplayResult, Status
from mneme.model.timing import Speedup
from mneme.report.explanations import CAVEAT, Explanation, describe_finding
from mneme.report.sentences import advice_on, statement_of
from mneme.serving.bench import Candidate, Verdict
from mneme.tune.ranking import SearchResult, describe_trials

#: In bytes. With its last line and the protocol's wrapping, an answer stays under 2 KB.
_ROOM = 1750
_LONGEST_LINE = 400
_MOST_ERRORS = 5
#: A compiler's own words. Its other lines quote the source, which the client has.
_DIAGNOSTIC = re.compile(r"(?:^|: |\) )(?:\w+ )?\w*(?:error|Error|Exception)\b|undefined reference")
#: In a traceback, a line of the client's source.
_FRAME = re.compile(r'source\.py", line (\d+)')
_TELLING_NOTES = {Note.NARROWED, Note.UNREACHED, Note.SAME_VARIANT_CODE, Note.NO_BASELINE}


def fitting(lines: Iterable[str], taken: Sequence[str] = ()) -> list[str]:
    """As many of the first lines as an answer has room for, after those that are `taken`."""
    kept, room = [], _ROOM - len("\n".join(taken).encode())
    for line in lines:
        kept.append(shorten(printable(line.expandtabs(4)), _LONGEST_LINE))
        if (room := room - len(kept[-1].encode()) - 1) < 0:
            return kept[:-1]
    return kept


def answer(lines: Iterable[str], cut: str = "") -> str:
    """The most important lines must come first. `cut` says how to get any that are left out."""
    given = list(lines)
    if left := len(given) - len(kept := fitting(given)):
        kept.append(f"({counted(left, 'more line')}{cut and f'; {cut}'})")
    return "\n".join(kept)


def compiler_errors(log: str) -> list[str]:
    lines = [each.strip() for each in log.splitlines() if each.strip()]
    errors = [each for each in lines if _DIAGNOSTIC.search(each)] or lines[-1:]
    return [*dict.fromkeys(errors)][:_MOST_ERRORS]


def _remedies(finding: Finding) -> Iterator[str]:
    """It offers no waiver, and leaves a wider rule to the user."""
    if finding.remedy:
        options = shlex.join(finding.remedy)
        yield f"only the user can accept that, by starting the server with {options}"
    elif "policy" not in finding.data:
        yield from advice_on(finding)


def failure_lines(verdict: Verdict) -> Iterator[str]:
    instance, result = [*verdict.results.items()][-1]
    failures = failures_of(result)
    is_uncompiled = result.status is Status.COMPILE_ERROR
    yield result.status if is_uncompiled else f"{result.status}, on instance {instance}"
    yield from dict.fromkeys(line for each in failures for line in statement_of(each))
    if is_uncompiled:
        yield from compiler_errors(result.compile_log)
    elif any(each.code is Failure.RAISED for each in failures):
        yield from (f"at line {each}" for each in _FRAME.findall(result.compile_log)[-1:])
    yield from dict.fromkeys(line for each in failures for line in _remedies(each))


def _standing(speedup: Speedup | None, candidate: Candidate | None, best: Candidate | None) -> str:
    text = f"verified, speed-up {speedup.describe()}" if speedup else "verified"
    if not candidate:
        return f"{text}; a Python function cannot be saved"
    if best and best.speedup and best is not candidate:
        rank = f"and the best is {best.number}, with {best.speedup.ratio:.3f}x"
        return f"{text}; it is candidate {candidate.number}, {rank}"
    return f"{text}; it is candidate {candidate.number}, the best so far"


def _instance_line(instance: str, result: ReplayResult) -> str:
    facts = [format_time(result.median_time or 0)]
    if result.speedup:
        facts.append(f"{result.speedup.ratio:.3f}x")
    if result.reg_usage is not None:
        facts.append(counted(result.reg_usage, "register"))
    if result.spill_bytes:
        facts.append(f"{result.spill_bytes} B spilled")
    return f"instance {instance}: {', '.join(facts)}"


def _domain_line(domain: Domain) -> str:
    launch = f"; the program may launch it with {listed(domain.launch)}" if domain.launch else ""
    return f"domain: {domain.text or 'any arguments'}{launch}"


def verdict_lines(
    verdict: Verdict, candidate: Candidate | None, best: Candidate | None
) -> Iterator[str]:
    if not verdict.is_verified:
        yield from failure_lines(verdict)
        return
    results = verdict.results.values()
    notes = (e.message for r in results for e in r.findings if e.code in _TELLING_NOTES)
    yield _standing(verdict.speedup, candidate, best)
    yield from dict.fromkeys(f"warning: {text}" for each in results for text in each.warnings)
    yield from dict.fromkeys(_domain_line(each.domain) for each in results if each.domain)
    yield from filter(None, [max(results, key=lambda each: each.median_time or 0).explanation])
    yield from dict.fromkeys(notes)
    yield from (_instance_line(*each) for each in verdict.results.items())


def explanation_lines(found: Explanation) -> Iterator[str]:
    if found.result and not found.result.verified:
        yield from failure_lines(Verdict({found.record_id: found.result}))
    elif account := found.candidate or found.recorded:
        yield f"instance {found.record_id}: {format_time(account.profile.time)}"
        yield from (*found.changes[:1], *account.summary[:1])
        yield from (f"{describe_finding(each)}; try {each.advice}" for each in account.findings)
        yield from [CAVEAT] if any(each.estimated_cost for each in account.findings) else []
        yield from (*account.summary[1:], *found.changes[1:])


def search_lines(
    found: SearchResult, candidate: Candidate | None, best: Candidate | None
) -> Iterator[str]:
    if candidate:
        yield _standing(candidate.speedup, candidate, best)
    else:
        yield f"no new candidate: {found.why_no_replacement}"
    yield describe_trials(found)
    if found.winner:
        yield "winner: " + ", ".join(f"{k}={v}" for k, v in found.winner.params.items())
        yield from (f"domain: {each}" for each in found.conditions)
        yield from found.advice
        return
    for failed in (*found.finalists, *found.trials, *found.skipped)[:1]:
        yield f"the first is {failed.status}: {failed.result['error'].splitlines()[0]}"
        yield from compiler_errors(failed.result["compile_log"])
