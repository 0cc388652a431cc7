"""Finds and runs the compilers."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mneme._support.child import Child
from mneme._support.installation import cuda_major, is_too_new, toolkits
from mneme.errors import MachineError

#: Seconds for one compilation.
TIME_LIMIT = 600


class CompileError(Exception):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message, log)
        self.message, self.log = message, log


def remedy(major: int | None = None) -> str:
    """For a missing tool of this version of CUDA, which defaults to the machine's."""
    major = major or cuda_major()
    extra = "cuda12" if major < 13 else "variants"
    return f"install the extra `mneme-gpu[{extra}]`, or set CUDA_HOME to a CUDA {major} toolkit"


def usable_toolkits(major: int | None = None) -> list[Path]:
    """A driver for CUDA 13 also loads what the tools of CUDA 12 make, so those come after."""
    return list(dict.fromkeys([*toolkits(major or cuda_major()), *toolkits(12)]))


def located(name: str) -> list[Path]:
    """The one copy that cuda-pathfinder finds, if any.

    It also knows conda's layout and toolkits that only the loader can find, but takes no heed of
    the driver's version.
    """
    from cuda.pathfinder import find_nvidia_binary_utility

    return [Path(path)] if (path := find_nvidia_binary_utility(name)) else []


def find_tools(name: str, major: int | None = None) -> list[Path]:
    """Each copy of one of NVIDIA's programs whose code this machine's driver can load.

    Raises MachineError if there is none.
    """
    major = major or cuda_major()
    directories = [each / "bin" for each in usable_toolkits(major)]
    directories += [Path(each) for each in os.get_exec_path()]
    found = map(Path, filter(None, (shutil.which(name, path=each) for each in directories)))

    def usable(paths: Iterable[Path]) -> list[Path]:
        return [each for each in paths if not is_too_new(each.resolve().parent.parent, major)]

    if copies := usable(found) or usable(located(name)):
        return list(dict.fromkeys(copies))
    # No wheel has these two for CUDA 12.
    is_toolkits = major == 12 and name in ("nvcc", "nvlink")
    advice = "set CUDA_HOME to a CUDA 12 toolkit" if is_toolkits else remedy(major)
    raise MachineError(f"NVIDIA's {name} is needed and was not found; {advice}")


def find_tool(name: str, major: int | None = None) -> Path:
    """The first of `find_tools`."""
    return find_tools(name, major)[0]


def run_tool(
    what: str,
    *command: object,
    cwd: Path | None = None,
    variables: Mapping[str, str] | None = None,
    time_limit: int = TIME_LIMIT,
) -> str:
    """Returns what it printed. Raises CompileError, which says that `what` does not compile."""
    words = list(map(str, command))
    try:
        process = subprocess.Popen(
            words,
            cwd=cwd,
            env={**os.environ, **variables} if variables else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,  # A compiler driver has children.
        )
    except OSError as error:
        raise MachineError(f"the compiler {words[0]} cannot be run: {error.strerror}") from None
    except ValueError as error:
        raise CompileError(f"{what} does not compile: an option has an {error}") from None
    name = Path(words[0]).name
    with process:
        try:
            log = process.communicate(timeout=time_limit)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise CompileError(f"{name} did not finish {what} within {time_limit} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode < 0:
        raise CompileError(
            f"{name} crashed on {what}: {signal.strsignal(-process.returncode)}", log
        )
    if process.returncode:
        raise CompileError(f"{what} does not compile with {name}", log)
    return log


class Helpers:
    """Any thread may use it. Each compilation that is under way has a process."""

    def __init__(self, compiler: str, module: str) -> None:
        """`module` answers each job that it is sent."""
        self._compiler, self._module = compiler, module
        self._idle: list[Child] = []
        self._all: list[Child] = []

    def _new(self) -> Child:
        self._all.append(helper := Child(self._module))
        return helper

    def start(self, count: int) -> None:
        """Lets that many load their compiler, while the caller does something else."""
        self._idle += [self._new() for _ in range(count - len(self._all))]

    def ask(self, what: str, job: object) -> Any:
        """`what` names the source. Raises CompileError."""
        try:
            helper = self._idle.pop()
        except IndexError:
            helper = self._new()
        try:
            helper.connection.send(job)
            if not helper.connection.poll(TIME_LIMIT):
                helper.kill()
                raise CompileError(f"{self._compiler} did not finish {what} within {TIME_LIMIT} s")
            answer = helper.connection.recv()
        except (EOFError, OSError):
            raise CompileError(f"{self._compiler} died of {what}: {helper.wait()}") from None
        self._idle.append(helper)
        return answer

    def interrupt(self) -> None:
        """Ends the compilations that are under way."""
        for helper in self._all:
            helper.kill()

    def close(self) -> None:
        self.interrupt()
        self._idle.clear()
        while self._all:
            self._all.pop().close()


TO_EMBED_IR = "build with Clang and add_mneme(), or with `mneme config cflags --compiler clang++`"


NO_IR = f"has no LLVM IR; {TO_EMBED_IR}"
