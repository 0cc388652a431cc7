"""mneme run"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mneme._support.defaults import DEFAULT_TIMEOUT
from mneme.cli import output
from mneme.errors import InputError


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
    compare: Annotated[
        bool,
        Option("--compare", help="Run it alone first, and compare the times and the output."),
    ] = False,
    launcher_timeout: Annotated[
        float, Option(min=0.001, max=1e6, metavar="SECONDS", help="How long a launcher may take.")
    ] = DEFAULT_TIMEOUT,
) -> None:
    """Run an unmodified program with verified replacements in place of its kernels.

    Exits with the program's status, or 1 if a check or a launcher fails.
    Example: mneme run --use fast -- ./app
    """
    from mneme.running import session

    if check and compare:
        raise InputError(
            "--check pauses the program, which spoils the times of --compare; run them apart"
        )
    asked = session.RunRequest(
        command, check or 0, launcher_timeout, output.verbosity.level, output.say
    )
    outcome = session.run(asked, use, compares=compare)
    least = (
        output.Verbosity.CRITICAL if outcome.has_failed_check or compare else output.Verbosity.WARN
    )
    for line in outcome.summary:
        output.say(line, least)
    raise typer.Exit(outcome.exit_status)
