"""mneme run"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mneme.cli import output


def run(
    command: Annotated[list[str], typer.Argument(metavar="CMD...", help="The program, after --.")],
    use: Annotated[
        list[Path],
        Option(metavar="DIR", help="From `replay --save`, or a search's results."),
    ],
    check: Annotated[
        int | None,
        Option(
            min=1,
            max=2**31,
            metavar="N",
            help="Judge N replaced launches of each kernel against the original.",
        ),
    ] = None,
) -> None:
    """Run an unmodified program with verified replacements in place of its kernels.

    Exits with the program's status, or 1 if a check fails. Example: mneme run --use fast -- ./app
    """
    from mneme.running import session

    outcome = session.run(command, use, check or 0, output.verbosity.level, output.say)
    least = output.Verbosity.CRITICAL if outcome.has_failed_check else output.Verbosity.WARN
    for line in outcome.summary:
        output.say(line, least)
    raise typer.Exit(outcome.exit_status)
