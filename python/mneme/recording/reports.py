"""The report that each recorded process leaves in the run directory."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from mneme.records import claims

#: What cpp/recorder/Report.cpp writes.
Report: TypeAlias = dict[str, Any]


def why_no_report(directory: str) -> str:
    """`directory` says where the processes leave their reports."""
    return (
        "the program started neither CUDA nor the host vendor, or was run without "
        "CUDA_INJECTION64_PATH, as by env -i, sudo, ssh or a profiler, or on a node that cannot "
        f"reach {directory}"
    )


def read_process_files(run_directory: Path, suffix: str) -> dict[str, Any]:
    """The JSON that each process has left there under this suffix, by the file's stem."""
    contents = {}
    for path in run_directory.glob(f"*{suffix}"):
        with suppress(OSError, ValueError):  # The disk was full from the start.
            contents[path.stem] = json.loads(path.read_bytes())
    return contents


def ended_cleanly(report: Report) -> bool:
    """Whether each chunk that its process stored belongs to a snapshot."""
    troubled = report["dropped"] or report["problems"] or report["incomplete"]
    return report["finished"] and not troubled


def is_running(report: Report) -> bool:
    """Whether its process is known to have outlived the program."""
    is_unfinished = report["rank_enabled"] and not report["finished"]
    return is_unfinished and bool(claims.is_running(report["process"]))
