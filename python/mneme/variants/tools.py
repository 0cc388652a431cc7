"""Finds and runs the compilers."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from mneme._support.installation import cuda_major, is_too_new, toolkits
from mneme.errors import InputError, MachineError

#: Seconds for one compilation.
TIME_LIMIT = 600


class CompileError(Exception):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message, log)
        self.message, self.log = message, log


class UnfitError(InputError):
    """The variant, or what is asked of it, does not fit the record."""


def remedy(major: int | None = None) -> str:
    """For a missing tool of this version of CUDA, which defaults to the machine's."""
    major = major or cuda_major()
    extra = "cuda12" if major < 13 else "variants"
    return f"install the extra `mneme-gpu[{extra}]`, or set CUDA_HOME to a CUDA {major} toolkit"


def find_tool(name: str, major: int | None = None) -> Path:
    """One of NVIDIA's programs, whose code this machine's driver can load. Raises MachineError."""
    major = major or cuda_major()
    directories = [each / "bin" for each in toolkits(major)]
    directories += [Path(each) for each in os.get_exec_path()]
    for found in filter(None, (shutil.which(name, path=each) for each in directories)):
        if not is_too_new(Path(found).resolve().parent.parent, major):
            return Path(found)
    # No wheel has the nvcc of CUDA 12.
    advice = (
        "set CUDA_HOME to a CUDA 12 toolkit" if (name, major) == ("nvcc", 12) else remedy(major)
    )
    raise MachineError(f"NVIDIA's {name} is needed and was not found; {advice}")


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
