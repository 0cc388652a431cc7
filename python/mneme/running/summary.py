"""What `mneme run` says when the program has ended."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from mneme._support.text import counted
from mneme.recording.reports import Report, why_no_report


def summarise_kernel(
    title: str, source: str, tallies: Sequence[dict[str, Any]], *, was_seen: bool
) -> Iterator[str]:
    """`tallies` has one for each process, as cpp/recorder/replace/Replacements.cpp writes them.

    The kernel `was_seen` if any replacement has counted a launch of it.
    """
    replaced = sum(each["replaced"] for each in tallies)
    reasons = sum((Counter(each["left_alone"]) for each in tallies), Counter[str]())
    total = counted(replaced + reasons.total(), "launch")
    if replaced or reasons:
        yield f"replaced {replaced:,} of {total} of {title}, with {source}"
    elif was_seen:
        yield f"replaced no launch of {title} with {source}: all are counted under another --use"
    else:
        yield f"replaced no launch of {title}: no kernel of that name was seen"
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
