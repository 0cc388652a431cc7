"""The chains of a survey that may be worth fusing, and the commands that record them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from mneme._support.text import format_time, shorten
from mneme.binary.elf import unqualified_name
from mneme.binary.names import escaped
from mneme.recording.options import Grouping
from mneme.recording.survey import Survey, SurveyedChain
from mneme.recording.survey_table import aligned

_ROWS_SHOWN = 5
#: Of the GPU's time.
_LEAST_SHARE = 0.01


class _Row(NamedTuple):
    nanoseconds: float
    launches: int
    name: str
    #: Those of `mneme record`. They are worked out only for the rows that are shown.
    options: Callable[[], list[str]]


def _recordable(chain: SurveyedChain) -> SurveyedChain:
    """`--through` stops at the first launch of its kernel, so a chain must not end in a repeat."""
    steps = [*chain.steps]
    while steps[-1][0] in [name for name, _ in steps[1:-1]]:
        steps.pop()
    return chain._replace(steps=tuple(steps))


def _of_launches(survey: Survey) -> Iterator[_Row]:
    kernels = {each.name: each for each in survey.kernels}

    def time_of(chain: SurveyedChain) -> float:
        own = ((kernels[name], shape) for name, shape in chain.steps)
        means = (k.nanoseconds[shape] / max(k.launches[shape], 1) for k, shape in own)
        return chain.occurrences * sum(means)

    alike = defaultdict[tuple[str, ...], list[SurveyedChain]](list)
    for each in map(_recordable, survey.chains):
        if all(name in kernels for name, _ in each.steps):
            alike[tuple(name for name, _ in each.steps)].append(each)
    for names, own in alike.items():

        def options(chain: SurveyedChain = max(own, key=time_of)) -> list[str]:  # noqa: B008
            first, last = (survey.pattern_for(kernels[chain.steps[at][0]]) for at in (0, -1))
            skip = ["-sr", str(chain.typical_launch)] if chain.typical_launch else []
            return ["-k", first, "--through", last, *skip, "-mr", "1"]

        launches = len(names) * sum(each.occurrences for each in own)
        name = " > ".join(map(unqualified_name, names))
        yield _Row(sum(map(time_of, own)), launches, name, options)


def _of_modules(survey: Survey) -> Iterator[_Row]:
    """The classes that launch several kernels themselves, and call no other module."""
    times, launches, kinds = Counter[str](), Counter[str](), defaultdict[str, set[str]](set)
    callers = set[str]()
    for kernel in survey.kernels:
        for origin, time in kernel.nanoseconds_from.items():
            callers.update(origin.modules[:-1])
            for module in origin.modules[-1:]:
                times[module] += time
                launches[module] += kernel.launches_from[origin]
                kinds[module].add(kernel.name)
    pairs = {(one[0], other[0]) for each in survey.chains for one, other in pairwise(each.steps)}
    for module in times.keys() - callers:
        if any({*pair} <= kinds[module] for pair in pairs):
            options = ["--sequence", f"^{escaped(module)}$"]
            yield _Row(times[module], launches[module], module, options.copy)


def chains_of(
    survey: Survey, grouping: Grouping | None, command: Callable[[Sequence[str]], str]
) -> list[str]:
    """The lines of a table, if there are any. `command` gives the one that records with options."""
    whole = max(sum(each.nanoseconds.total() for each in survey.kernels), 1)
    found = _of_modules(survey) if grouping is Grouping.MODULE else _of_launches(survey)
    worthy = (each for each in found if each.nanoseconds >= _LEAST_SHARE * whole)
    rows = [("Time", "Share", "Launches", "Chain")]
    for time, launches, name, options in sorted(worthy, key=lambda e: -e.nanoseconds)[:_ROWS_SHOWN]:
        rows.append((format_time(time), f"{time / whole:.1%}", f"{launches:,}", shorten(name, 160)))
        rows.append(("", "", "", f"  {command(options())}"))
    heading = "these chains pass arrays from kernel to kernel, so fusing may speed them up:"
    return [heading, *aligned(rows)] if rows[1:] else []
