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


def toolkits() -> list[Path]:
    """Where NVIDIA's files may be, in order: its wheels, then installed toolkits."""
    installed = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    roots = [
        *(Path(entry, "nvidia/cu13") for entry in sys.path),
        *map(Path, filter(None, installed)),
    ]
    return [root.absolute() for root in roots if os.access(root, os.X_OK)]


def cupti_libraries() -> list[str]:
    """Where to look for CUPTI, in order. The last is left to the loader's path."""
    name = "libcupti.so.13"
    parts = ("lib", "lib64", "extras/CUPTI/lib64")
    candidates = [toolkit / part / name for toolkit in toolkits() for part in parts]
    return [str(path) for path in candidates if os.access(path, os.R_OK)] + [name]
