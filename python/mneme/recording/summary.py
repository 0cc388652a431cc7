"""The closing summary, from the report that each recorded process leaves."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence

from mneme._support.text import counted, format_size
from mneme.binary.names import short_name
from mneme.recording.finishing import Finished
from mneme.recording.reports import Report, is_running, why_no_report
from mneme.recording.settings import Settings
from mneme.recording.survey import Survey

_KERNELS_NAMED = 10
_PASSED_OVER = {
    "name": "of kernels that MNEME_RR_KERNELS does not match",
    "count": "that skip or every leaves out",
    "scope": "outside an enabled mneme::record_scope",
    "repeat": "with a configuration already recorded (see --keep-repeats)",
    "limit": "beyond the kernel's maximum number of records",
    "failures": "of kernels whose launches were dropped too often to try again",
}


def _why_nothing(reports: list[Report]) -> str:
    if not reports:
        return ": " + why_no_report("the record directory")
    if not any(report["rank_enabled"] for report in reports):
        ranks = ", ".join(map(str, sorted({report["rank"] for report in reports})))
        return f": rank {ranks} is not enabled (see --record-ranks)"
    if not any(report["launches"] or report["dropped"] or report["problems"] for report in reports):
        return ": the program launched no kernel"
    return ""  # The lines that follow say why.


def _tally(reports: list[Report], key: str) -> list[tuple[str, int]]:
    return sum((Counter(report[key]) for report in reports), Counter[str]()).most_common()


def _dropped(reports: list[Report]) -> list[str]:
    """A line for each reason, and under it one for each kernel."""
    by_reason: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for report in reports:
        for reason, kernels in report["dropped"].items():
            by_reason[reason].update(kernels)
    lines = []
    for reason, kernels in sorted(by_reason.items(), key=lambda item: -item[1].total()):
        lines.append(f"dropped {counted(kernels.total(), 'launch')}: {reason}")
        lines += [
            f"  {short_name(name)}" + (f" ({counted(n, 'launch')})" if len(kernels) > 1 else "")
            for name, n in kernels.most_common()
        ]
    return lines


def _other_runs(finished: Finished) -> list[str]:
    lines = []
    if finished.replaced:
        lines.append(f"replaced {counted(finished.replaced, 'record')} from earlier runs")
    if finished.reader:
        lines.append(f"their files stay for now, since they are being read by {finished.reader}")
    if finished.kept:
        lines.append(
            f"kept {counted(finished.kept, 'record')} of the same launches, from runs that "
            "overlapped this one"
        )
    return lines


def _troubles(reports: list[Report]) -> list[str]:
    lines = sorted({problem for report in reports for problem in report["problems"]})
    lines += [
        f"a launch that was not recorded faulted: {fault}"
        for fault in sorted({report["fault"] for report in reports} - {""})
    ]
    lines += _dropped(reports)
    unfinished = [r for r in reports if r["rank_enabled"] and not r["finished"]]
    running = sum(map(is_running, unfinished))
    if running:
        lines.append(f"{counted(running, 'process')} still running, and not yet counted in full")
    if len(unfinished) > running:
        lines.append(
            f"{counted(len(unfinished) - running, 'process')} ended by _exit or a signal, so "
            "launch counts may be too low"
        )
    disabled = {report["rank"] for report in reports if not report["rank_enabled"]}
    if disabled and any(report["rank_enabled"] for report in reports):
        lines.append(f"passed over {counted(len(disabled), 'rank')} (see --record-ranks)")
    return lines


def summarise_survey(
    settings: Settings, reports: list[Report], survey: Survey, command: Sequence[str]
) -> list[str]:
    if not survey.kernels:
        return ["surveyed nothing" + _why_nothing(reports), *_troubles(reports)]
    lines = survey.table() + _troubles(reports)
    try:
        lines.append(f"every kernel and shape is in {survey.save(settings.directory)}")
    except OSError as error:
        lines.append(f"the survey cannot be saved in {settings.directory}: {error.strerror}")
    again = ["mneme", "record", "-rdb", str(settings.directory), "--", *command]
    pattern = shlex.quote(survey.kernels[0].pattern)
    return [*lines, f"next: MNEME_RR_KERNELS={pattern} {shlex.join(again)}"]


def summarise(settings: Settings, reports: list[Report], finished: Finished) -> list[str]:
    def total(key: str) -> int:
        return sum(report[key] for report in reports)

    records, kernels = total("complete") + total("incomplete"), sorted(finished.kernels.values())
    if records:
        lines = [
            f"recorded {counted(records, 'launch')} of {counted(len(kernels), 'kernel')} "
            f"({format_size(total('bytes'))}) in {settings.directory}"
        ]
        named = Counter(map(short_name, kernels)).most_common(_KERNELS_NAMED)
        lines += [f"  {name}" + (f" ({n} of this name)" if n > 1 else "") for name, n in named]
        if others := len(kernels) - sum(count for _, count in named):
            lines.append(f"  and {others} more")
    else:
        lines = ["recorded nothing" + _why_nothing(reports)]

    lines += _other_runs(finished)
    if total("incomplete"):
        lines.append(f"{counted(total('incomplete'), 'record')} without an epilogue")
    lines += _troubles(reports)
    lines += [
        f"passed over {counted(count, 'launch')} {_PASSED_OVER[why]}"
        for why, count in _tally(reports, "passed_over")
    ]
    if any(report["rank_enabled"] for report in reports):
        matched = {pattern for report in reports for pattern in report["matched"]}
        lines += [
            f"the pattern '{pattern}' matched no kernel"
            for pattern in settings.patterns
            if pattern not in matched
        ]
    if records:
        lines.append(f"next: mneme replay -rdb {shlex.quote(str(settings.directory))}")
    return lines
