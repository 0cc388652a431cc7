"""Finds and runs the compilers."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from mneme._support.installation import toolkits
from mneme.errors import InputError, MachineError

#: Seconds for one compilation.
TIME_LIMIT = 600
REMEDY = "install the extra `mneme-gpu[variants]`, or set CUDA_HOME to a CUDA 13 toolkit"


class CompileError(Exception):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message, log)
        self.message, self.log = message, log


class UnfitError(InputError):
    """The variant, or what is asked of it, does not fit the record."""


def find_tool(name: str) -> Path:
    """The path of one of NVIDIA's programs. Raises MachineError."""
    found = shutil.which(name, path=os.pathsep.join(str(each / "bin") for each in toolkits()))
    if not (found := found or shutil.which(name)):
        raise MachineError(f"NVIDIA's {name} is needed and was not found; {REMEDY}")
    return Path(found)


def cuda_includes() -> list[str]:
    directories = [each / part for each in toolkits() for part in ("include", "include/cccl")]
    if not any((directory / "cuda_runtime.h").is_file() for directory in directories):
        # It also knows conda's layout, and toolkits that only the loader can find.
        from cuda.pathfinder import find_nvidia_header_directory

        found = map(find_nvidia_header_directory, ("cudart", "cccl"))
        directories += map(Path, filter(None, found))
    return [f"-I{directory}" for directory in directories if directory.is_dir()]


def run_tool(what: str, *command: object, cwd: Path | None = None) -> str:
    """Returns what it printed. Raises CompileError, which says that `what` does not compile."""
    words = list(map(str, command))
    try:
        process = subprocess.Popen(
            words,
            cwd=cwd,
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
            log = process.communicate(timeout=TIME_LIMIT)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise CompileError(f"{name} did not finish {what} within {TIME_LIMIT} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise CompileError(f"{what} does not compile with {name}", log)
    return log
