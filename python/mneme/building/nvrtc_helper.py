"""The process that holds NVRTC, so that a source that crashes or hangs it costs nothing else.

Each job is (library, source, name, options, template instance). It names the library, since
cuda-bindings would load that of its own version of CUDA. The answer is (PTX or None, log), or a
string if NVRTC is missing.
"""

import ctypes
import functools
from ctypes import byref
from pathlib import Path
from typing import Any

from mneme._support.child import answer_jobs, connect


@functools.cache
def _load(library: str) -> ctypes.CDLL:
    """Raises OSError and RuntimeError."""
    try:
        # NVRTC opens this by its name, and in a wheel the loader would not find it.
        for builtins in (
            Path(library).parent.glob("libnvrtc-builtins.so.*") if "/" in library else []
        ):
            ctypes.CDLL(str(builtins))
        return ctypes.CDLL(library)
    except OSError:
        # It also knows conda's layout. What it loads may be of another version, and then not serve.
        from cuda.pathfinder import load_nvidia_dynamic_lib

        load_nvidia_dynamic_lib("nvrtc")
        return ctypes.CDLL(library)


def _text(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{what}Size"](program, byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    nvrtc[f"nvrtcGet{what}"](program, text)
    return text.value


def _compile(
    nvrtc: ctypes.CDLL, source: bytes, name: bytes, options: list[bytes]
) -> tuple[bytes | None, bytes]:
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(byref(program), source, name, 0, None, None)
    words = (ctypes.c_char_p * len(options))(*options)
    status = nvrtc.nvrtcCompileProgram(program, len(options), words)
    log = _text(nvrtc, program, "ProgramLog")
    ptx = None if status else _text(nvrtc, program, "PTX")
    nvrtc.nvrtcDestroyProgram(byref(program))
    nvrtc.nvrtcGetErrorString.restype = ctypes.c_char_p
    return ptx, log or (b"" if ptx else nvrtc.nvrtcGetErrorString(status))


def _answer(library: str, *job: Any) -> tuple[bytes | None, bytes] | str:
    try:
        nvrtc = _load(library)
    except (OSError, RuntimeError):
        return f"{library} was not found, or cannot be used"
    return _compile(nvrtc, *job)


if __name__ == "__main__":
    answer_jobs(connect(), lambda job: _answer(*job))
