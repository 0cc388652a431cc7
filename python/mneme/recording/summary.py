"""The closing summary, from the report that each recorded process leaves."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from mneme._support.text import counted, format_size
from mneme.binary.names import short_name, short_names
from mneme.recording.finishing import Finished
from mneme.recording.hunt import describe_hunt
from mneme.recording.options import FilterMode
from mneme.recording.reports import Report, is_running, why_no_report
from mneme.recording.settings import Settings
from mneme.recording.superseding import Run
from mneme.recording.survey import Survey
from mneme.recording.survey_chains import chains_of
from mneme.recording.survey_table import options_for_first_row, table_of

_KERNELS_NAMED = 10
_VARYING_NAMED = 3
_PASSED_OVER = {
    "name": "of kernels that -k or MNEME_RR_KERNELS does not match",
    "count": "that skip or every leaves out",
    "scope": "outside an enabled mneme::record_scope",
    "repeat": "with a configuration already recorded (see --keep-repeats)",
    "limit": "beyond the kernel's maximum number of records",
    "failures": "of kernels whose launches were dropped too often to try again",
    "range": "that --range does not match",
    "after_offender": "after the one that was kept",
}


def _unit(settings: Settings) -> str:
    """What the reports count."""
    return "launch" if settings.sequence is None else "sequence"


def _why_nothing(reports: list[Report]) -> str:
    if not reports:
        return ": " + why_no_report("the record directory")
    if not any(report["rank_enabled"] for report in reports):
        ranks = ", ".join(map(str, sorted({report["rank"] for report in reports})))
        return f": rank {ranks} is not enabled (see --record-ranks)"
    if not any(each["kernels"] or each["dropped"] or each["problems"] for each in reports):
        return ": the program launched no kernel"
    return ""  # The lines that follow say why.


def _tally(reports: list[Report], key: str) -> list[tuple[str, int]]:
    return sum((Counter(report[key]) for report in reports), Counter[str]()).most_common()


def _dropped(reports: list[Report], unit: str) -> list[str]:
    """A line for each reason, and under it one for each kernel."""
    by_reason: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for report in reports:
        for reason, kernels in report["dropped"].items():
            by_reason[reason].update(kernels)
    lines = []
    for reason, kernels in sorted(by_reason.items(), key=lambda item: -item[1].total()):
        lines.append(f"dropped {counted(kernels.total(), unit)}: {reason}")
        lines += [
            f"  {short_name(name)}" + (f" ({counted(n, unit)})" if len(kernels) > 1 else "")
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


def _troubles(settings: Settings, reports: list[Report]) -> list[str]:
    lines = sorted({problem for report in reports for problem in report["problems"]})
    lines += [
        f"a launch that was not recorded faulted: {fault}"
        for fault in sorted({report["fault"] for report in reports} - {""})
    ]
    lines += [] if settings.options.survey else _dropped(reports, _unit(settings))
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


def _again(settings: Settings, command: Sequence[str], *options: str) -> str:
    """The command that records the program with other options."""
    directory = ("-rdb", str(settings.directory)) if settings.directory != Path() else ()
    ranks = ("-rr", settings.options.ranks) if settings.options.ranks else ()
    return shlex.join(["mneme", "record", *directory, *ranks, *options, "--", *command])


def summarise_survey(
    settings: Settings, reports: list[Report], survey: Survey, command: Sequence[str]
) -> list[str]:
    troubles = _troubles(settings, reports)
    if not survey.kernels and settings.range and any(each["kernels"] for each in reports):
        return [f"surveyed nothing: --range '{settings.range}' matched no launch", *troubles]
    if not survey.kernels:
        return ["surveyed nothing" + _why_nothing(reports), *troubles]
    lines = table_of(survey, settings.options.group_by) + troubles
    lines += chains_of(
        survey, settings.options.group_by, lambda own: _again(settings, command, *own)
    )
    try:
        lines.append(f"every kernel and shape is in {survey.save(settings.directory)}")
    except OSError as error:
        lines.append(f"the survey cannot be saved in {settings.directory}: {error.strerror}")
    if not survey.recordable:
        return lines
    options = options_for_first_row(survey, settings.options.group_by, settings.range or "")
    return [*lines, f"next: {_again(settings, command, *options)}"]


def _recorded(settings: Settings, reports: list[Report], finished: Finished) -> list[str]:
    records = sum(each["complete"] + each["incomplete"] for each in reports)
    if not records:
        return ["recorded nothing" + _why_nothing(reports)]
    kernels = sorted(finished.kernels.values())
    size = format_size(sum(each["bytes"] for each in reports))
    what = counted(records, _unit(settings))
    if settings.sequence is None:
        what += f" of {counted(len(kernels), 'kernel')}"
    lines = [f"recorded {what} ({size}) in {settings.directory}"]
    named = Counter(short_names(kernels)).most_common(_KERNELS_NAMED)
    lines += [f"  {name}" + (f" ({n} of this name)" if n > 1 else "") for name, n in named]
    others = len(kernels) - sum(count for _, count in named)
    return lines + ([f"  and {others} more"] if others else [])


def _passed_over(reports: list[Report], unit: str) -> Iterator[str]:
    for why, count in _tally(reports, "passed_over"):
        if why in _PASSED_OVER:
            yield f"passed over {counted(count, unit)} {_PASSED_OVER[why]}"
        if why == "repeat" and (kernels := _tally(reports, "with_other_scalars")):
            names = short_names([name for name, _ in kernels[:_VARYING_NAMED]], 60)
            others = len(kernels) - len(names)
            yield (
                f"  {sum(count for _, count in kernels):,} of those had other scalar arguments, "
                "such as sizes; --distinct-args records each. They were of "
                + ", ".join(names)
                + (f" and {others} more" if others else "")
            )


def _unmatched(settings: Settings, reports: list[Report]) -> Iterator[str]:
    if any(report["rank_enabled"] for report in reports):
        matched = {pattern for report in reports for pattern in report["matched"]}
        for pattern in (each for each in settings.patterns if each not in matched):
            yield f"the pattern '{pattern}' matched no kernel"
    wanted, has_kernels = settings.options.sequence, any(each["kernels"] for each in reports)
    if wanted is not None and has_kernels and not any(each["launches"] for each in reports):
        yield (
            f"--sequence '{wanted}' matched no range, operator or module that launches anything; "
            "--survey --group-by range, operator or module shows the names"
        )
    reasons = dict(_tally(reports, "passed_over"))
    if (
        0
        < reasons.get("range", 0)
        == sum(each["launches"] for each in reports) - reasons.get("name", 0)
    ):
        yield f"--range '{settings.range}' matched no launch; --survey --operators shows the names"


def _next_step(
    settings: Settings, reports: list[Report], finished: Finished, command: Sequence[str]
) -> Iterator[str]:
    # A hunt in scoped or config mode, or among some kernels, may have missed the fault too.
    is_narrow = settings.only_kernels or settings.range or settings.mode is not FilterMode.DEFAULT
    if any(each["fault"] for each in reports) and (is_narrow or not settings.hunt):
        yield f"to record the launch that faults: {_again(settings, command, '--on', 'fault')}"
    elif finished.kernels or any(each["complete"] + each["incomplete"] for each in reports):
        yield f"next: mneme replay -rdb {shlex.quote(str(settings.directory))}"


def summarise(
    settings: Settings, run: Run, reports: list[Report], finished: Finished, command: Sequence[str]
) -> list[str]:
    incomplete = sum(each["incomplete"] for each in reports)
    if settings.hunt and not _why_nothing(reports):
        lines = describe_hunt(settings.hunt, reports, finished.paths, run.id) + _other_runs(
            finished
        )
    else:
        lines = _recorded(settings, reports, finished) + _other_runs(finished)
        if incomplete:
            lines += [f"{counted(incomplete, 'record')} without an epilogue"]
    return [
        *lines,
        *_troubles(settings, reports),
        *_passed_over(reports, _unit(settings)),
        *_unmatched(settings, reports),
        *_next_step(settings, reports, finished, command),
    ]
