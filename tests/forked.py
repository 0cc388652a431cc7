"""Runs the command line without starting a new Python."""

import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from mneme import cli

TIME_LIMIT = 300
FIRST_ENVIRONMENT = dict(os.environ)
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *("mneme.cli", "mneme.cli.descriptions", "mneme.cli.replay_printer", "rich.table"),
        *("mneme.recording.session", "mneme.running.session", "mneme.running.checking"),
        *("mneme.tune.search", "mneme.building.compilers", "mneme.planning.compiled_plan"),
        *("mneme.binary.signature.discovery", "mneme.export.destination"),
    ]
)


def _run_main(words, environment, cwd, streams):
    """The command `mneme`, in a process that has already imported it."""
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    for descriptor, path in enumerate((os.devnull, *streams)):
        os.dup2(os.open(path, os.O_RDWR), descriptor)
    sys.argv = ["mneme", *words]
    cli.main()


def run_forked(words, environment, cwd):
    """Importing Mneme takes most of a command's time, so a server does that once for all."""
    with tempfile.NamedTemporaryFile() as stdout, tempfile.NamedTemporaryFile() as stderr:
        job = words, environment, Path(cwd or "").absolute(), (stdout.name, stderr.name)
        (process := FORKS.Process(target=_run_main, args=job)).start()
        process.join(TIME_LIMIT)
        process.kill()
        texts = (Path(each.name).read_text(errors="replace") for each in (stdout, stderr))
        return subprocess.CompletedProcess(words, process.exitcode, *texts)


def needs_new_python(environment, options):
    """For what Python and the loader look at only when they start."""
    changed = {name for name, _ in environment.items() ^ FIRST_ENVIRONMENT.items()}
    return options.keys() - {"cwd"} or any(re.match("PYTHON|LD_|LC_|LANG|TMP", n) for n in changed)
