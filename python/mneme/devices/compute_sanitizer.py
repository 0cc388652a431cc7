"""How NVIDIA's compute-sanitizer is run, and how its log is read. The caller uses it."""

import os
import re
import shutil
from pathlib import Path

from mneme._support.installation import toolkits
from mneme._support.text import shorten
from mneme.building.tools import located

PROGRAM = "compute-sanitizer"
TOOLS = ("memcheck", "racecheck")
#: The first two lines of a report on the kernel. The second is indented, and says where.
_REPORT = re.compile(r"^=+ (?:(?:Error|Warning): )?(\S.*)\n=+ {2,}((?:at|and) .*)", re.M)
_SUMMARY = re.compile(r"^=+ (?:ERROR|RACECHECK) SUMMARY: (\d+)", re.M)
_TOOL_ERROR = re.compile(r"^=+ (?:Internal Sanitizer )?Error: (.*)", re.M)


class NotRunError(Exception):
    """Says why the tool gave no answer."""


def find_sanitizer() -> str | None:
    """The copy in NVIDIA's wheel lacks a helper, and cannot start. A toolkit's has a folder."""
    folders = [str(each / PROGRAM) for each in toolkits()]
    found = shutil.which(PROGRAM) or shutil.which(PROGRAM, path=os.pathsep.join(folders))
    return found or next((str(e) for e in located(PROGRAM) if "site-packages" not in e.parts), None)


def first_report(log: str) -> str:
    """What a tool's log says first of the kernel. Empty if it found nothing.

    Raises NotRunError.
    """
    if found := _REPORT.search(log):
        return shorten(f"{found[1]} {found[2]}", 400)
    summary = _SUMMARY.search(log)
    if summary and summary[1] == "0":
        return ""
    error = _TOOL_ERROR.search(log)
    raise NotRunError(f"{PROGRAM} failed" + (f": {shorten(error[1], 200)}" if error else ""))


def sanitizer_command(program: str, tool: str, kernel: str | None, log: Path) -> list[str]:
    """It watches the kernel of that symbol, or without one all kernels but Mneme's own."""
    kernels = (
        ["--kernel-name", f"kne={kernel}"] if kernel else ["--kernel-name-exclude", "kns=mneme"]
    )
    command = [program, "--tool", tool, *kernels, "--print-limit", "1"]
    command += ["--report-api-errors", "no", "--show-backtrace", "no", "--demangle", "simple"]
    return [*command, "--log-file", str(log).replace("%", "%%")]
