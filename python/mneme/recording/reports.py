"""The report that each recorded process leaves in the run directory."""

import json
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

#: What cpp/recorder/Report.cpp writes.
Report: TypeAlias = dict[str, Any]


def read_reports(run_directory: Path) -> list[Report]:
    reports = []
    for path in run_directory.glob("*.report"):
        with suppress(OSError, ValueError):  # The disk was full from the start.
            reports.append(json.loads(path.read_bytes()))
    return reports


def is_running(report: Report) -> bool:
    """Whether its process is known to have outlived the program."""
    if report["finished"] or not report["rank_enabled"] or report["host"] != platform.node():
        return False
    try:
        state = Path(f"/proc/{report['pid']}/stat").read_bytes().rpartition(b") ")[2]
    except OSError:
        return False
    return not state.startswith((b"Z", b"X"))
