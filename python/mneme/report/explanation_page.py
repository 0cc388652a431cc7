"""Explanations as an HTML page, with the counts beside the source's lines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from mneme._support.text import CONTINUATION, format_time, shorten
from mneme.model.profile import Traffic
from mneme.report.domains import describe_verdict
from mneme.report.explanations import (
    CAVEAT,
    TRAFFIC_HEADINGS,
    Account,
    Explanation,
    describe_finding,
    traffic_cells,
)
from mneme.report.html import bullets, escaped, page, table, tag

_STYLE = """body { max-width: 100em }
rect { fill: #3b7dd8 }
rect.floor { fill: #2a9d6f }
.source th, .source td { border: 0; padding: 0 .7em; font-size: 13px }
.source code { white-space: pre }
.source .counted { background: #8882 }
.source .blamed { background: #d1495b33 }
"""
_LABEL_WIDTH, _BAR_WIDTH, _ROW_HEIGHT = 130, 520, 24
#: So many lines are shown on each side of one that has accesses.
_CONTEXT = 12


def _bars(accounts: dict[str, Account]) -> Iterator[str]:
    """Each time against the floor."""
    bars = {title: each.profile.time for title, each in accounts.items()}
    if floor := next(iter(accounts.values())).profile.floor:
        bars["Floor"] = floor.time
        if floor.time < floor.memory_time:
            bars["Floor, cache cold"] = floor.memory_time
    width, height = _LABEL_WIDTH + _BAR_WIDTH + 90, _ROW_HEIGHT * len(bars)
    yield f'<svg role="img" width="{width}" viewBox="0 0 {width} {height}">'
    for row, (title, time) in enumerate(bars.items()):
        top, length = _ROW_HEIGHT * row, max(_BAR_WIDTH * time / max(*bars.values(), 1), 1)
        kind = "" if title in accounts else "floor"
        yield f'<text y="{top + 14}">{escaped(title)}</text>'
        place = f'x="{_LABEL_WIDTH}" y="{top}"'
        yield f'<rect class="{kind}" {place} width="{length:.1f}" height="18"/>'
        yield f'<text x="{_LABEL_WIDTH + length + 6:.1f}" y="{top + 14}">{format_time(time)}</text>'
    yield "</svg>"


def _listing(account: Account, path: str, counted: dict[int, list[Traffic]]) -> Iterator[str]:
    """A line with several kinds of access has a row for each."""
    text = account.sources.get(path, ())
    near = (range(at - _CONTEXT, at + _CONTEXT + 1) for at in counted)
    shown = sorted({*counted, *(at for own in near for at in own if 1 <= at <= len(text))})
    yield tag("h3", path)
    if not text:
        yield tag("p", "The file that was compiled is not at hand; record with --copy-source.")
    headings = "".join(tag("th", each) for each in ("Line", "", "Findings", *TRAFFIC_HEADINGS))
    yield f'<div class="wide"><table class="source"><tr>{headings}</tr>'
    for at in shown:
        own = counted.get(at, [])
        findings = enumerate(account.findings, 1)
        blamed = [str(n) for n, each in findings if own and str(own[0].line) in each.lines]
        code = tag("code", text[at - 1].expandtabs(4) if at <= len(text) else "")
        start = f"<td>{at}</td><td>{code}</td>{tag('td', ', '.join(blamed))}"
        kind = "blamed" if blamed else "counted" if own else ""
        for cells in [*map(traffic_cells, own)] or [()]:
            yield f'<tr class="{kind}">{start}{"".join(tag("td", each) for each in cells)}</tr>'
            start = "<td></td>" * 3
    yield "</table></div>"


def _account(title: str, account: Account) -> Iterator[str]:
    yield tag("h2", f"{title}: {format_time(account.profile.time)} on {account.profile.device}")
    yield bullets(account.summary)
    yield bullets((f"{describe_finding(e)}; try {e.advice}" for e in account.findings), "ol")
    files = defaultdict[str, dict[int, list[Traffic]]](dict)
    unplaced = []
    for each in (each for kernel in account.profile.kernels for each in kernel.traffic or ()):
        if each.line:
            files[each.line.path].setdefault(each.line.number, []).append(each)
        else:
            unplaced.append(traffic_cells(each))
    for path, counted in files.items():
        yield from _listing(account, path, counted)
    if unplaced:
        yield tag("h3", "Without a source line") + table(TRAFFIC_HEADINGS, unplaced)


def _body(explanations: Sequence[Explanation]) -> Iterator[str]:
    yield tag("title", shorten(f"Explaining {', '.join(each.kernel for each in explanations)}"))
    for each in explanations:
        given = {"Recorded": each.recorded, "Candidate": each.candidate}
        accounts = {title: account for title, account in given.items() if account}
        yield tag("h1", f"{shorten(each.kernel, 1000)}, id {each.record_id}")
        if result := each.result:
            yield tag("p", describe_verdict("the candidate", result))
            yield bullets([*filter(None, result.error.split(CONTINUATION)), *result.warnings])
        if accounts:
            yield from _bars(accounts)
        yield bullets(each.changes)
        for title, account in accounts.items():
            yield from _account(title, account)
    yield tag("p", f"{CAVEAT} Lanes, sectors and bank passes are for each request of a warp.")


def explanation_html(explanations: Sequence[Explanation]) -> str:
    return page(_STYLE, _body(explanations))
