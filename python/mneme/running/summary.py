"""What `mneme run` says when the program has ended."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from mneme._support.text import counted, listed, printable
from mneme.binary.elf import unqualified_name
from mneme.binary.names import escaped
from mneme.recording.reports import Report, why_no_report
from mneme.running.instructions import OUTSIDE_DOMAIN, Target

#: More reasons than this share a line.
_MOST_REASONS = 3
#: The command that widens a domain records up to this many launches.
_MOST_RECORDS = 64


def _selecting(target: Target) -> list[str]:
    """The options of `mneme record` that choose it."""
    if target.unit != "chain":
        return ["-k", re.escape(unqualified_name(target.kernel))]
    first, is_through, last = target.kernel.partition(" ... ")
    name = escaped(first).replace("#", r"\d+")
    return ["-k", first, "--through", last] if is_through else ["--sequence", f"^{name}$"]


def _widening(target: Target, command: Sequence[str]) -> str:
    saved = target.replacement
    records, most = f"{saved.directory.name}-records", ["-mr", str(_MOST_RECORDS)]
    record = ["mneme", "record", "-rdb", records, *_selecting(target), "--distinct-args", *most]
    replay = "-rdb", records, "--variant", str(saved.name), "--save", str(saved.directory)
    # A saved chain has a module's sizes as plain numbers, and fits no other steps.
    then = (
        ", then save your edit again from those records"
        if target.unit == "chain"
        else f" && mneme replay {shlex.join(replay)}"
    )
    return printable(f"  to widen its domain: {shlex.join([*record, '--', *command])}{then}")


def summarise_kernel(
    target: Target, tallies: Sequence[dict[str, Any]], command: Sequence[str], *, was_seen: bool
) -> Iterator[str]:
    """`tallies` has one for each process, as cpp/recorder/replace/Replacements.cpp writes them.

    The kernel `was_seen` if any replacement has counted a launch of it.
    """
    title, source, unit = target.title, target.replacement.name, target.unit
    replaced = sum(each["replaced"] for each in tallies)
    reasons = sum((Counter(each["left_alone"]) for each in tallies), Counter[str]())
    total = counted(replaced + reasons.total(), unit)
    if replaced or reasons:
        yield f"replaced {replaced:,} of {total} of {title}, with {source}"
    elif was_seen:
        yield f"replaced no {unit} of {title} with {source}: all are counted under another --use"
    elif unit == "chain":
        yield f"replaced no chain of {title}: its steps never followed each other in one stream"
    else:
        yield f"replaced no launch of {title}: no kernel of that name was seen"
    if 10 * (bound := sum(each["bound_by_launches"] for each in tallies)) > replaced:
        yield (
            f"  {bound:,} of those were bound by their launches: the GPU was waiting for the "
            "program, so replacing them gained nothing; in a CUDA graph it would"
        )
    if replaced and target.assumptions:
        yield f"  on your word that {printable(listed(target.assumptions))}"
    if broken := sum(each["broken"] for each in tallies):
        yield (
            f"  its launcher failed in {counted(broken, unit)} after it had begun, so the "
            "program's results are wrong"
        )
    counts = reasons.most_common()
    shown = counts if len(counts) <= _MOST_REASONS + 1 else counts[:_MOST_REASONS]
    for reason, count in shown:
        yield f"  left {counted(count, unit)} alone: {reason}"
    if rest := counts[len(shown) :]:
        launches = counted(sum(count for _, count in rest), unit)
        yield f"  left {launches} alone for {len(rest)} other reasons"
    if left := sum(each["left_midway"] for each in tallies):
        yield f"  another {left:,} began as this chain does, and went on with other work"
    if left > replaced + reasons.total() or any(e.startswith(OUTSIDE_DOMAIN) for e in reasons):
        yield _widening(target, command)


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
