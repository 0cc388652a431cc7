"""The table that ends a survey, by kernel or by origin, and the way to record its first row."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath

from mneme._support.text import counted, format_time, shorten
from mneme.binary.names import escaped, short_names
from mneme.recording.options import Grouping
from mneme.recording.survey import Survey, SurveyedKernel
from mneme.records.origin import Origin

_ROWS_SHOWN = 20
_NAME_WIDTH = 80
#: The rows that a launch counts in. One that is given several views counts in the row of each.
_GROUPS: dict[Grouping, Callable[[Origin], Iterable[object]]] = {
    Grouping.RANGE: lambda origin: [" > ".join(origin.ranges)] if origin.ranges else [],
    Grouping.LABEL: lambda origin: filter(None, [origin.label]),
    Grouping.VIEW: lambda origin: origin.views,
    Grouping.OPERATOR: lambda origin: origin.operators[-1:],
    Grouping.MODULE: lambda origin: origin.modules[-1:],
    Grouping.LINE: lambda origin: filter(None, [origin.line]),
}


def _times(nanoseconds: int, launches: int, whole: int) -> tuple[str, ...]:
    share, mean = nanoseconds / max(whole, 1), nanoseconds / launches
    return format_time(nanoseconds), f"{share:.1%}", f"{launches:,}", format_time(mean)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]


def _shapes(kernel: SurveyedKernel) -> str:
    shape, others = kernel.costliest_shape, len(kernel.launches) - 1
    mark = "*" if max(kernel.argument_sets.values(), default=0) > 1 else ""
    return f"{shape.grid}, {shape.block}{mark}" + (f" +{others}" if others else "")


def _origins(kernel: SurveyedKernel) -> str:
    briefs = list(dict.fromkeys(each.brief() for each, _ in kernel.nanoseconds_from.most_common()))
    known = list(filter(None, briefs))
    others = len(briefs) - 1
    if not known:
        return ""
    return f"  from {known[0]} (+{others})" if others else f"  from {known[0]}"


def _by_kernel(survey: Survey, names: Sequence[str], whole: int) -> list[str]:
    rows: list[tuple[str, ...]] = [("Time", "Share", "Launches", "Mean", "Grid, block", "Kernel")]
    for kernel, name in zip(survey.kernels[:_ROWS_SHOWN], names, strict=False):
        times = _times(kernel.nanoseconds.total(), kernel.launches.total(), whole)
        rows.append((*times, _shapes(kernel), name))
        rows += [("", "", "", "", "", origin) for origin in filter(None, [_origins(kernel)])]
        if not kernel.middles:
            rows.append(("", "", "", "", "", f"  cannot be recorded: {kernel.obstacle}"))
    lines, others = aligned(rows), len(survey.kernels[_ROWS_SHOWN:])
    if others:
        lines += [f"and {others} more"]
    if any("*" in row[4] for row in rows):
        lines.append(
            "* launches of one shape had different scalar arguments, such as sizes; "
            "--distinct-args records each"
        )
    return lines


def _by_origin(survey: Survey, names: Sequence[str], whole: int, grouping: Grouping) -> list[str]:
    times: defaultdict[str, Counter[str]] = defaultdict(Counter)
    launches: Counter[str] = Counter()
    for kernel, name in zip(survey.kernels, names, strict=True):
        for origin, time in kernel.nanoseconds_from.items():
            for group in list(map(str, _GROUPS[grouping](origin))) or ["(none)"]:
                times[group][name] += time
                launches[group] += kernel.launches_from[origin]
    rows: list[tuple[str, ...]] = [("Time", "Share", "Launches", "Mean", grouping.capitalize())]
    for group in sorted(times, key=lambda each: -times[each].total())[:_ROWS_SHOWN]:
        own, others = times[group], len(times[group]) - 1
        rows.append((*_times(own.total(), launches[group], whole), shorten(group, 120)))
        rows.append(
            ("", "", "", "", f"  {own.most_common(1)[0][0]}" + (f" (+{others})" if others else ""))
        )
    others = len(times) - _ROWS_SHOWN
    return aligned(rows) + ([f"and {others} more"] if others > 0 else [])


def table_of(survey: Survey, grouping: Grouping | None) -> list[str]:
    whole = sum(kernel.nanoseconds.total() for kernel in survey.kernels)
    launches = sum(kernel.launches.total() for kernel in survey.kernels)
    names = short_names([each.demangled_name for each in survey.kernels], _NAME_WIDTH)
    heading = (
        f"surveyed {counted(launches, 'launch')} of {counted(len(names), 'kernel')}, "
        f"which ran for {format_time(whole)}"
    )
    if grouping in _GROUPS:
        return [heading, *_by_origin(survey, names, whole, grouping)]
    return [heading, *_by_kernel(survey, names, whole)]


def _range_for(origin: Origin, group: object, grouping: Grouping) -> str:
    """A pattern for `--range` that takes the launches of a group."""
    name = origin.ranges[-1] if grouping is Grouping.RANGE else str(group)
    start, name = ("/", PurePath(name).name) if grouping is Grouping.LINE else ("^", name)
    return f"{start}{escaped(name)}$"


def options_for_first_row(survey: Survey, grouping: Grouping | None, given_range: str) -> list[str]:
    """What records one typical launch of the costliest kernel, or of the costliest named group.

    It passes over the kernels that cannot be recorded. At least one must be recordable.
    """
    kernels = survey.recordable
    kernel, pattern, skipped = kernels[0], given_range, kernels[0].typical_launch
    # A launch can be chosen by only one pattern, so the user's stays.
    if grouping in _GROUPS and grouping is not Grouping.MODULE and not given_range:
        groups_of = _GROUPS[grouping]
        times: Counter[object] = Counter()
        for origin, time in (row for k in kernels for row in k.nanoseconds_from.items()):
            times.update(dict.fromkeys(groups_of(origin), time))
        for group, _ in times.most_common(1):

            def within(counts: Counter[Origin], group: object = group) -> Counter[Origin]:
                return Counter({at: n for at, n in counts.items() if group in groups_of(at)})

            kernel = max(kernels, key=lambda each: within(each.nanoseconds_from).total())
            pattern = _range_for(next(iter(within(kernel.nanoseconds_from))), group, grouping)
            skipped = max(within(e).total() for e in kernel.process_launches_from.values()) // 2
    return [
        *(["--range", pattern] if pattern else []),
        *["-k", survey.pattern_for(kernel)],
        *(["-sr", str(skipped)] if skipped else []),
        *["-mr", "1"],
    ]
