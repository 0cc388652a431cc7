"""Where this installation keeps its libraries and headers, and how to build against them."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from mneme import _core

PREFIX = Path(_core.__file__).parent
LIBRARY_DIRECTORY = PREFIX / "lib"
RECORDER_LIBRARY = LIBRARY_DIRECTORY / "libmneme_recorder.so"


def build_settings() -> dict[str, str]:
    """The answers of `mneme config`. The flags suit GCC, Clang and nvcc alike."""
    include, library = str(PREFIX / "include"), str(LIBRARY_DIRECTORY)
    return {
        "cc": os.environ.get("CC") or shutil.which("cc") or "cc",
        "cxx": os.environ.get("CXX") or shutil.which("c++") or "c++",
        "prefix": str(PREFIX),
        "libdir": library,
        "includedir": include,
        "cmakedir": str(LIBRARY_DIRECTORY / "cmake" / "mneme"),
        "cflags": shlex.join([f"-I{include}"]),
        "ldflags": shlex.join(
            [f"-L{library}", "-lmnemert", "-Xlinker", "-rpath", "-Xlinker", library]
        ),
    }


def cupti_libraries() -> list[str]:
    """Where to look for CUPTI, in order: NVIDIA's wheel, a toolkit, the loader's path."""
    name = "libcupti.so.13"
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    candidates = [Path(entry, "nvidia/cu13/lib", name) for entry in sys.path] + [
        Path(toolkit, directory, name)
        for toolkit in filter(None, toolkits)
        for directory in ("lib64", "extras/CUPTI/lib64")
    ]
    return [str(path.absolute()) for path in candidates if os.access(path, os.R_OK)] + [name]
