"""What `mneme run` says when the program has ended."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mneme._support.text import counted, format_dimensions, shorten
from mneme.binary.elf import function_name
from mneme.binary.names import short_name
from mneme.recording.reports import Report, why_no_report
from mneme.replacement.model import Case, Original


def describe_shape(original: Original) -> str:
    grid, block, shared_mem = original.launch.shape
    text = f"grid {format_dimensions(grid)}, block {format_dimensions(block)}"
    text += f", {shared_mem} bytes of shared memory" * bool(shared_mem)
    text += f", clusters of {format_dimensions(original.cluster)}" * any(original.cluster)
    return text + ", cooperative" * original.cooperative


def describe_cases(cases: Iterable[Case]) -> Iterator[str]:
    """A line for each, on the launches that it replaces."""
    for original in (each.original for each in cases):
        demands = shorten(", ".join(each.text for each in original.conditions), 400)
        where = f", where {demands}" * bool(demands)
        name = short_name(function_name(original.kernel), 60)
        yield f"{name} with {describe_shape(original)}{where}"


def summarise_kernel(title: str, source: str, tallies: Sequence[dict[str, Any]]) -> Iterator[str]:
    """`tallies` has one for each process, as cpp/recorder/replace/Replacements.cpp writes them."""
    replaced = sum(each["replaced"] for each in tallies)
    reasons = sum((Counter(each["left_alone"]) for each in tallies), Counter[str]())
    total = counted(replaced + reasons.total(), "launch")
    if not replaced and not reasons:
        yield f"replaced no launch of {title}: no kernel of that name was seen"
        return
    yield f"replaced {replaced:,} of {total} of {title}, with {source}"
    for reason, count in reasons.most_common():
        yield f"  left {counted(count, 'launch')} alone: {reason}"


def troubles(reports: Sequence[Report]) -> Iterator[str]:
    if not reports:
        yield why_no_report("the current directory")
    yield from sorted({problem for report in reports for problem in report["problems"]})
    for fault in sorted({report["fault"] for report in reports} - {""}):
        yield f"a kernel faulted: {fault}"
    dropped = (item for report in reports for item in report["dropped"].items())
    for reason in dict.fromkeys(reason for reason, _ in dropped):
        yield f"some launches could not be examined: {reason}"
    if unfinished := sum(not report["finished"] for report in reports):
        yield (
            f"{counted(unfinished, 'process')} did not end normally or not yet, so the counts may "
            "be too low"
        )
