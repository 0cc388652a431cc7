"""A search as an HTML page."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from mneme._support.text import counted, format_time, shorten
from mneme.report.html import bullets, escaped, page, table, tag
from mneme.tune.ranking import SearchResult, describe_trials, ranked_table
from mneme.tune.results import Outcome

_MOST_ROWS = 50
_WIDTH, _HEIGHT = 760, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 16, 12, 84
#: The height of the strip for failed trials.
_STRIP = 24
_MOST_STEPS, _LEAST_SPAN = 6, 0.05

_STYLE = """line { stroke: #8884 }
line.one { stroke: currentColor; stroke-dasharray: 4 }
circle { fill: #3b7dd8; opacity: .7 }
circle.failed { fill: #d1495b }
polyline { fill: none; stroke: #2a9d6f; stroke-width: 2 }
"""


def round_ticks(low: float, high: float) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, from at most `low` to at least `high`."""
    least = max(high - low, _LEAST_SPAN) / _MOST_STEPS
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
    first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    return [
        round(at * step, 6) for at in range(first - (first == last), last + 1 + (first == last))
    ]


def _plot(
    title: str, points: Sequence[tuple[int, Outcome]], labels: Sequence[object], *, best: bool
) -> Iterator[str]:
    """Speed-ups over the positions of `labels`. Trials that were not verified lie in a strip."""
    speedups = [outcome.speedup for _, outcome in points if outcome.speedup]
    low, high = min(speedups, default=1), max(speedups, default=1)
    # A baseline that lies far from all trials would flatten their differences.
    reach = max(high - low, _LEAST_SPAN)
    ticks = round_ticks(
        *((min(low, 1), max(high, 1)) if low - reach <= 1 <= high + reach else (low, high))
    )
    floor, has_failures = _HEIGHT - _BOTTOM, len(speedups) < len(points)
    lowest = floor - _STRIP if has_failures else floor

    def x(position: int) -> str:
        return f"{_LEFT + (position + 0.5) / len(labels) * (_WIDTH - _LEFT - _RIGHT):.1f}"

    def y(speedup: float | None) -> str:
        share = ((speedup or 0) - ticks[0]) / (ticks[-1] - ticks[0])
        return f"{floor if speedup is None else lowest - share * (lowest - _TOP):.1f}"

    def rule(speedup: float, kind: str = "") -> str:
        ends = f'x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y(speedup)}" y2="{y(speedup)}"'
        return f'<line class="{kind}" {ends}/>'

    def caption(speedup: float | None, text: str) -> str:
        return f'<text x="{_LEFT - 6}" y="{y(speedup)}" dy="4" text-anchor="end">{text}</text>'

    yield tag("h2", title)
    yield f'<svg role="img" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {_HEIGHT}">'
    yield from (rule(tick) + caption(tick, f"{tick:g}x") for tick in ticks)
    if has_failures:
        yield caption(None, "failed")
    if ticks[0] <= 1 <= ticks[-1]:
        yield rule(1, "one")
    for position in range(0, len(labels), -(-len(labels) // 40)):
        place = f"translate({x(position)} {floor + 18}) rotate(-40)"
        label = escaped(shorten(str(labels[position]), 17))
        yield f'<text transform="{place}" text-anchor="end">{label}</text>'
    if best:
        highs = itertools.accumulate((outcome.speedup or 0 for _, outcome in points), max)
        pairs = zip(points, highs, strict=True)
        corners = (f"{x(at)},{y(high)}" for (at, _), high in pairs if high)
        yield f'<polyline points="{" ".join(corners)}"/>'
    for position, outcome in points:
        settings = ", ".join(f"{name}: {value}" for name, value in outcome.params.items())
        place = f'cx="{x(position)}" cy="{y(outcome.speedup)}" r="3.5"'
        hint = tag("title", f"trial {outcome.trial}, {outcome.status}; {settings}")
        yield f'<circle class="{"" if outcome.speedup else "failed"}" {place}>{hint}</circle>'
    yield "</svg>"


def _body(found: SearchResult) -> Iterator[str]:
    baseline = found.baseline
    yield tag("title", f"Tuning {shorten(found.kernel)}")
    yield tag("h1", shorten(found.kernel, 1000))
    yield tag(
        "p",
        f"The baseline takes {format_time(baseline['median_time'])} on {baseline['device']}"
        + (f", with a {baseline['l2']} L2 cache. " if baseline["l2"] else ". ")
        + f"The space has {counted(found.space_size, 'point')}. {describe_trials(found)}.",
    )
    if found.winner:
        yield tag("h2", "What to change")
        yield bullets(found.advice)
        yield tag("h2", "Ranking")
        yield f'<div class="wide">{table(*ranked_table(found, _MOST_ROWS))}</div>'
        yield tag("p", "* Measured again after the search.")
    if found.trials:
        in_order = sorted(found.trials, key=lambda outcome: outcome.trial or 0)
        numbers = [outcome.trial for outcome in in_order]
        yield from _plot("Speed-up by trial", list(enumerate(in_order)), numbers, best=True)
        yield tag("p", "Green: the best so far. Red: not verified. Dashed, if near: the baseline.")
    for axis, values in found.axes.items():
        points = [(values.index(outcome.params[axis]), outcome) for outcome in found.trials]
        yield from _plot(f"Speed-up by {axis}", points, values, best=False)
    failures = Counter(
        (each.status, shorten(each.result["error"], 300))
        for each in (*found.trials, *found.finalists, *found.skipped)
        if not each.speedup
    )
    if failures:
        yield tag("h2", "Trials that were not verified")
        rows = [(count, *cause) for cause, count in failures.most_common(_MOST_ROWS)]
        yield table(("Trials", "Status", "Error"), rows)


def report_html(found: SearchResult) -> str:
    return page(_STYLE, _body(found))
