"""The closing summary, from the report that each recorded process leaves."""

import json
import shlex
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from mneme.recording.settings import Settings
from mneme.text import counted, format_size, shorten

_KERNELS_NAMED = 10
_PASSED_OVER = {
    "name": "of kernels that MNEME_RR_KERNELS does not match",
    "count": "that skip or every leaves out",
    "scope": "outside an enabled mneme::record_scope",
    "repeat": "with a configuration already recorded (see --keep-repeats)",
    "limit": "beyond the kernel's maximum number of records",
}


def read_reports(run_directory: Path) -> list[dict[str, Any]]:
    """What cpp/recorder/Report.cpp writes."""
    reports = []
    for path in run_directory.glob("*.report"):
        with suppress(OSError, ValueError):  # The disk was full from the start.
            reports.append(json.loads(path.read_bytes()))
    return reports


def _why_nothing(reports: list[dict[str, Any]]) -> str:
    if not reports:
        return ": the program started neither CUDA nor the host vendor"
    if not any(report["rank_enabled"] for report in reports):
        ranks = ", ".join(map(str, sorted({report["rank"] for report in reports})))
        return f": rank {ranks} is not enabled (see --record-ranks)"
    if not any(report["launches"] or report["dropped"] or report["problems"] for report in reports):
        return ": the program launched no kernel"
    return ""  # The lines that follow say why.


def summarise(settings: Settings, reports: list[dict[str, Any]], kernels: list[str]) -> list[str]:
    def total(key: str) -> int:
        return sum(report[key] for report in reports)

    def tally(key: str) -> list[tuple[str, int]]:
        return sum((Counter(report[key]) for report in reports), Counter[str]()).most_common()

    records = total("complete") + total("incomplete")
    if records:
        lines = [
            f"recorded {counted(records, 'launch')} of {counted(len(kernels), 'kernel')} "
            f"({format_size(total('bytes'))}) in {settings.directory}"
        ]
        lines += [f"  {shorten(name)}" for name in kernels[:_KERNELS_NAMED]]
        if len(kernels) > _KERNELS_NAMED:
            lines.append(f"  and {len(kernels) - _KERNELS_NAMED} more")
    else:
        lines = ["recorded nothing" + _why_nothing(reports)]

    if total("incomplete"):
        lines.append(f"{counted(total('incomplete'), 'record')} without an epilogue")
    lines += sorted({problem for report in reports for problem in report["problems"]})
    lines += [f"dropped {counted(count, 'launch')}: {why}" for why, count in tally("dropped")]
    lines += [
        f"passed over {counted(count, 'launch')} {_PASSED_OVER[why]}"
        for why, count in tally("passed_over")
    ]
    disabled = {report["rank"] for report in reports if not report["rank_enabled"]}
    if any(report["rank_enabled"] for report in reports):
        if disabled:
            lines.append(f"passed over {counted(len(disabled), 'rank')} (see --record-ranks)")
        matched = {pattern for report in reports for pattern in report["matched"]}
        lines += [
            f"the pattern '{pattern}' matched no kernel"
            for pattern in settings.patterns
            if pattern not in matched
        ]
    if records:
        lines.append(f"next: mneme replay -rdb {shlex.quote(str(settings.directory))}")
    return lines
