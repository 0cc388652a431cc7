"""Reports go to stdout, as a table or JSON. Everything else goes to stderr."""

import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeAlias

import typer

from mneme._support import strict_json
from mneme._support.text import CONTINUATION, printable
from mneme.cli.progress_bars import ProgressBars


class Verbosity(StrEnum):
    CRITICAL = "critical"
    WARN = "warn"
    INFO = "info"
    DEBUG = "debug"

    @property
    def level(self) -> int:
        return list(Verbosity).index(self)


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


FormatOption: TypeAlias = Annotated[
    Format | None,
    typer.Option(
        "--format", help="How to print the report. [default: table on a terminal, else json]"
    ),
]
KernelOption: TypeAlias = Annotated[
    str | None, typer.Option("-k", "--kernel", metavar="REGEX", help="Only kernels that match.")
]
BaseOption: TypeAlias = Annotated[
    Path | None, typer.Option(metavar="PROLOGUE", help="The base of a snapshot that is a diff.")
]

verbosity = Verbosity.WARN
bars = ProgressBars()


def _printable_lines(text: str) -> str:
    return CONTINUATION.join(map(printable, text.split(CONTINUATION)))


def say(message: str, least: Verbosity = Verbosity.WARN) -> None:
    if verbosity.level >= least.level:
        bars.erase()
        # One write, so that the lines of several ranks do not mix.
        sys.stderr.write(f"mneme: {_printable_lines(message)}\n")


def warn(message: str) -> None:
    say(f"warning: {message}")


def fail(error: Exception) -> None:
    cause = str(error)
    if isinstance(error, OSError) and error.filename:
        cause = f"{error.filename}: {error.strerror}"
    if verbosity is Verbosity.DEBUG:
        import traceback

        show_log("".join(traceback.format_exception(error)), is_error=True)
    say(f"error: {cause}", Verbosity.CRITICAL)


def show_log(log: str, *, is_error: bool) -> None:
    """Prints a compiler's log or a traceback, keeping its lines and their indentation."""
    if log.strip() and (is_error or verbosity is not Verbosity.CRITICAL):
        bars.erase()
        lines = log.expandtabs().strip("\n").splitlines()
        sys.stderr.write("".join(f"{printable(line)}\n" for line in lines))


def wants_table(chosen: Format | None) -> bool:
    return chosen is Format.TABLE if chosen else sys.stdout.isatty()


def print_json(report: object) -> None:
    print(strict_json.dumps(report))


def print_line(text: str = "") -> None:
    bars.erase()
    print(printable(text))


def print_lines(text: str) -> None:
    """For a message that may go on in further lines."""
    bars.erase()
    print(_printable_lines(text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are text, never markup. Only a terminal gets them folded to its width."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable("" if cell is None else str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)
