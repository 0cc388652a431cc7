"""Runs the recorded program as if it had been started alone."""

import os
import re
import shutil
import signal
import subprocess
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from mneme._support.installation import RECORDER_LIBRARY
from mneme.errors import InputError
from mneme.recording.signals import CATCHABLE, Forwarder, drop_pending_signals

#: Seconds between two calls of `meanwhile`.
_TICK = 0.25
#: The variables that name a library's one tool, and what the recorder learns as that tool.
_TOOL_VARIABLES = {
    ("NVTX_INJECTION64_PATH",): "NVTX ranges and PyTorch's operators",
    ("KOKKOS_TOOLS_LIBS", "KOKKOS_PROFILE_LIBRARY"): "Kokkos's labels",
}
_PATH_IN_SCRIPT = re.compile(r"[\w./+-]+")
#: The commands with which a shell gets variables that its script does not show.
_TAKES_IN_VARIABLES = re.compile(
    r"(?:^|[;&|({]|\b(?:then|do|else)\s|\s-\w*c\s)\s*"
    r"(?:source|\.|eval|module|ml|(?:spack|conda|mamba|micromamba) (?:load|env|activate))\s"
    r"|\b\w*sh\s+(?:-\w*l\w*|--login)\b",
    re.M,
)
#: A script's comments often name such files, whose sentences can look like those commands.
_PROSE = ".md", ".rst"
_MOST_SCRIPTS, _LARGEST_SCRIPT = 64, 256 << 10


def inherited_environment() -> dict[str, str]:
    """Our environment, without the LC_CTYPE that Python sets for itself in the C locale."""
    environment = dict(os.environ)
    if environment.get("LC_CTYPE", "").lower() in ("c.utf-8", "c.utf8"):
        with suppress(OSError):
            at_start = Path("/proc/self/environ").read_bytes().split(b"\0")
            del environment["LC_CTYPE"]
            for entry in at_start:
                if entry.startswith(b"LC_CTYPE="):
                    environment["LC_CTYPE"] = os.fsdecode(entry.partition(b"=")[2])
    return environment


def _may_set(command: Sequence[str], variable: str) -> bool:
    """Whether the command, or a script that it leads to, has the name or takes in variables."""
    waiting = [(" ".join([*command, shutil.which(command[0]) or ""]), Path(), True)]
    seen = set[Path]()
    while waiting:
        text, beside, is_shell = waiting.pop()
        if variable in text or (is_shell and _TAKES_IN_VARIABLES.search(text)):
            return True
        for word in {*_PATH_IN_SCRIPT.findall(text), *command}:
            places = word, beside / word.lstrip("/")
            for path in (Path(each).absolute() for each in places if each):
                with suppress(OSError, ValueError):
                    if path in seen or len(seen) == _MOST_SCRIPTS or not path.is_file():
                        continue
                    seen.add(path)
                    if 0 < path.stat().st_size < _LARGEST_SCRIPT and path.suffix not in _PROSE:
                        data = path.read_bytes()
                        if b"\0" not in data:
                            is_python = path.suffix == ".py" or b"python" in data.split(b"\n")[0]
                            waiting.append((os.fsdecode(data), path.parent, not is_python))
    return False


def with_recorder(
    command: Sequence[str], environment: Mapping[str, str], config: Path, *, hooks: bool
) -> dict[str, str]:
    """The environment in which a program loads the recorder, which then reads `config`.

    With `hooks` the recorder is also the tool of NVTX and of Kokkos, unless they have another.
    """
    if environment.get("CUDA_INJECTION64_PATH", str(RECORDER_LIBRARY)) != str(RECORDER_LIBRARY):
        warnings.warn(
            "CUDA_INJECTION64_PATH names another tool, which cannot run beside the recorder and "
            "is turned off",
            stacklevel=2,
        )
    tools = {}
    for names, lost in _TOOL_VARIABLES.items() if hooks else ():
        taken = [
            name
            for name in names
            if environment.get(name, str(RECORDER_LIBRARY)) != str(RECORDER_LIBRARY)
        ]
        # Kokkos aborts if a script sets its second variable beside ours.
        if later := [name for name in names[1:] if not taken and _may_set(command, name)]:
            warnings.warn(
                f"the command's shell may set {later[0]}, so {lost} are not seen; to see them, "
                "call mneme from inside the script",
                stacklevel=2,
            )
        elif not taken:
            tools[names[0]] = str(RECORDER_LIBRARY)
        elif environment[taken[0]]:
            warnings.warn(f"{taken[0]} names another tool, so {lost} are not seen", stacklevel=2)
    return {
        **environment,
        **tools,
        "CUDA_INJECTION64_PATH": str(RECORDER_LIBRARY),
        "MNEME_RECORDER_LIBRARY": str(RECORDER_LIBRARY),
        "MNEME_RECORDER_CONFIG": str(config),
    }


def run_program(
    command: Sequence[str],
    environment: Mapping[str, str],
    meanwhile: Callable[[], None] = lambda: None,
    *,
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
) -> int:
    """Returns the program's exit status, or minus the signal that killed it.

    The program inherits every open file, as MPI launchers require, and gets the signals that are
    sent to us. They are taken by this thread, so no other may be running.
    """
    if not command[0]:
        raise InputError("the name of the program to run is empty")
    environment = dict(environment)
    # The command `mneme` notes these before Python starts; see cpp/commands/Mneme.cpp.
    noted = environment.pop("MNEME_IGNORED_SIGNALS", "").split()
    ignored = [each for each in (signal.SIGPIPE, signal.SIGXFSZ) if str(each.value) in noted]
    if signal.signal(signal.SIGCHLD, signal.SIG_DFL) is signal.SIG_IGN:
        ignored.append(signal.SIGCHLD)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, CATCHABLE)

    def restore_signals() -> None:
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        try:
            program = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout,
                env=environment,
                close_fds=False,
                preexec_fn=restore_signals,
            )
        except OSError as error:
            raise InputError(f"cannot run {command[0]!r}: {error.strerror}") from None
        with closing(Forwarder(program, command)) as forwarder:
            while program.poll() is None:
                if received := signal.sigtimedwait(CATCHABLE, _TICK):
                    forwarder.pass_on(received)
                else:
                    meanwhile()
        return program.returncode
    finally:
        drop_pending_signals()  # They were meant for the program.
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
