"""mneme serve"""

import signal
from pathlib import Path
from typing import Annotated

from typer import Option

import mneme
from mneme._support.defaults import SERVER_TIMEOUT
from mneme.cli import options
from mneme.cli.interruption import end_at_once_on
from mneme.cli.option_groups import with_groups


@with_groups
def serve(
    database: options.DatabaseOption,
    rules: options.RuleOptions,
    rounding: options.RoundingOption = False,
    assume: options.AssumeOption = None,
    save_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Where a client may save for `mneme run`.")
    ] = None,
    save_slower: options.SaveSlowerOption = False,
    include_dirs: options.IncludeOption = None,
    flags: options.FlagsOption = None,
    timeout: options.TimeoutOption = SERVER_TIMEOUT,
) -> None:
    """Judge an agent's edits, as a Model Context Protocol server on standard input and output.

    The edits run with your rights. Example: mneme serve -rdb records --rounding --save-dir fast
    """
    # After a KeyboardInterrupt, the SDK would wait for the next line of standard input.
    end_at_once_on(signal.SIGINT)
    mneme.serve(
        database,
        save_dir=save_dir,
        save_slower=save_slower,
        include_dirs=options.checked_directories(include_dirs),
        flags=options.words_of(flags),
        timeout=timeout,
        assume=assume or (),
        rounding=rounding,
        **rules.keywords(),
    )
