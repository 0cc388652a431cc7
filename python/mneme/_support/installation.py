"""Where this installation keeps its libraries and headers, and where NVIDIA's are."""

import ctypes
import functools
import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from mneme import _core

PREFIX = Path(_core.__file__).parent
LIBRARY_DIRECTORY = PREFIX / "lib"
RECORDER_LIBRARY = LIBRARY_DIRECTORY / "libmneme_recorder.so"
SANITIZER_LIBRARY = "libsanitizer-public.so"
#: Makes Clang embed the unoptimised IR of the device code, and means nothing to a file without any.
#: `-Xclang` would embed the host's too, which upsets the LTO plugins of `ar` and `nm`. Of the ways
#: to pass a flag to Clang's front end, `-Xarch_device` takes only `-Wp`.
EMBED_IR = (
    "--start-no-unused-arguments",
    "-Xarch_device",
    "-Wp,-fembed-bitcode=bitcode",
    "--end-no-unused-arguments",
)

_VOLTA_PCI_IDS = range(0x1D80, 0x1E00)
#: Each of these wheels has a folder of its own. Those of CUDA 13 share one.
_WHEELS_OF_CUDA_12 = [
    f"cuda_{name}" for name in ("cccl", "cupti", "nvcc", "nvrtc", "runtime", "sanitizer_api")
]


def build_settings(compiler: str | None = None) -> dict[str, str]:
    """The answers of `mneme config`. The flags suit GCC, Clang and nvcc alike, unless the compiler
    is Clang. That defaults to $CUDACXX, and not to $CXX, which may be Clang where nvcc is used.
    """
    is_clang = "clang" in (compiler or os.environ.get("CUDACXX", "")).rpartition("/")[2]
    include, library = str(PREFIX / "include"), str(LIBRARY_DIRECTORY)
    return {
        "cc": os.environ.get("CC") or shutil.which("cc") or "cc",
        "cxx": os.environ.get("CXX") or shutil.which("c++") or "c++",
        "prefix": str(PREFIX),
        "libdir": library,
        "includedir": include,
        "cmakedir": str(LIBRARY_DIRECTORY / "cmake" / "mneme"),
        "cflags": shlex.join([f"-I{include}", *(EMBED_IR if is_clang else ())]),
        "ldflags": shlex.join(
            [f"-L{library}", "-lmnemert", "-Xlinker", "-rpath", "-Xlinker", library]
        ),
    }


@functools.cache
def driver_version() -> int:
    """The CUDA version of the NVIDIA driver, such as 12040, or 0. This does not start it."""
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def _has_volta() -> bool:
    devices = Path("/sys/bus/pci/drivers/nvidia").glob("*/device")
    with suppress(OSError):
        return any(int(each.read_text(), 16) in _VOLTA_PCI_IDS for each in devices)
    return False


def cuda_major() -> int:
    """Whether this machine needs the tools of CUDA 12 or of 13, which has dropped Volta."""
    return 12 if 0 < driver_version() < 13000 or _has_volta() else 13


def is_too_new(toolkit: Path, major: int) -> bool:
    return major < 13 and any(toolkit.glob("lib*/libcudart.so.13"))


def toolkits(major: int | None = None) -> list[Path]:
    """Where NVIDIA's files may be, in order: its wheels, then installed toolkits.

    They are those that serve under this version of CUDA, which defaults to `cuda_major()`.
    """
    major = major or cuda_major()
    wheels = _WHEELS_OF_CUDA_12 if major < 13 else ["cu13"]
    installed = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    installed += ["/usr/local/cuda-12"] if major < 13 else []
    roots = [
        *(Path(entry, "nvidia", wheel) for entry in sys.path for wheel in wheels),
        *map(Path, filter(None, installed)),
    ]
    usable = (root for root in roots if os.access(root, os.X_OK) and not is_too_new(root, major))
    return [root.absolute() for root in usable]


def sanitizer_library() -> Path | None:
    """NVIDIA's Sanitizer API, unless it is left to the loader's path."""
    parts = "lib", "compute-sanitizer"
    paths = (each / part / SANITIZER_LIBRARY for each in toolkits() for part in parts)
    return next((path for path in paths if path.is_file()), None)


def cupti_libraries() -> list[str]:
    """Where to look for CUPTI, in order. A name without a directory is left to the loader's path.

    The program may run on other nodes, so the recorder itself leaves out those that are too new
    for its driver.
    """
    found = []
    for major in (12, 13) if _has_volta() else (13, 12):
        name, parts = f"libcupti.so.{major}", ("lib", "lib64", "extras/CUPTI/lib64")
        candidates = [toolkit / part / name for toolkit in toolkits(major) for part in parts]
        found += [*(str(path) for path in candidates if os.access(path, os.R_OK)), name]
    return found
