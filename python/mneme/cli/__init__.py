"""The `mneme` command. Each command imports what it needs itself, so that the others start fast."""

import gc
import signal
import sys
import warnings
from typing import Annotated

import typer

import mneme
from mneme._support import progress
from mneme.cli import (
    compare,
    demo,
    explain,
    export,
    inspect,
    manage,
    output,
    record,
    replay,
    run,
    serve,
    trim,
    tune,
)
from mneme.cli.help_groups import GroupedCommand
from mneme.cli.interruption import end_at_once_on
from mneme.cli.streams import harden_streams
from mneme.errors import MnemeError, as_internal_error

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mneme {mneme.__version__}")
        raise typer.Exit


@app.callback()
def _common_options(
    verbosity: Annotated[
        output.Verbosity,
        typer.Option("-v", "--verbosity", case_sensitive=False, help="What goes to stderr."),
    ] = output.Verbosity.WARN,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Record a GPU kernel launch from any CUDA program, then replay, verify and time it alone.

    Exit status: 0 done or verified; 1 not verified; 2 bad usage or input; 3 this machine cannot
    do it; 4 a bug in Mneme.
    """
    output.verbosity = verbosity
    if verbosity is not output.Verbosity.CRITICAL and sys.stderr.isatty():
        progress.listener = output.bars.update


app.command(cls=GroupedCommand, context_settings={"allow_interspersed_args": False})(record.record)
app.command(cls=replay.ReplayCommand)(replay.replay)
app.command(cls=GroupedCommand)(explain.explain)
app.command(cls=GroupedCommand)(tune.tune)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(serve.serve)
app.command()(export.export)
app.command("list")(inspect.list_records)
app.command()(inspect.inspect)
app.command()(compare.compare)
app.command()(trim.trim)
app.command()(manage.clean)
app.command()(manage.copy)
app.command()(manage.move)
app.command()(manage.config)
app.command()(demo.demo)


def main() -> None:
    # At the usual threshold, a short command spends much of its time searching for garbage.
    gc.set_threshold(50_000)
    harden_streams()
    end_at_once_on(signal.SIGTERM, signal.SIGHUP)
    # The library warns through Python's warnings; the user's filters must not hide or raise them.
    warnings.simplefilter("default", UserWarning)
    warnings.showwarning = lambda message, *_: output.warn(str(message))
    try:
        try:
            app(prog_name="mneme")
        finally:
            sys.stdout.flush()
    except Exception as error:
        known = error if isinstance(error, MnemeError | OSError) else as_internal_error(error)
        output.fail(known)
        sys.exit(known.exit_status if isinstance(known, MnemeError) else 2)
    finally:
        output.bars.erase()
