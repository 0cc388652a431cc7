"""Loads NVIDIA's Sanitizer API. A worker does that before it starts the driver, or never."""

import ctypes
import functools
import threading

from mneme._support.installation import SANITIZER_LIBRARY, sanitizer_library
from mneme.building.tools import remedy

_lock = threading.Lock()
#: Only a subscriber may patch code. It enables no domain, so this is never called.
_ignore = ctypes.CFUNCTYPE(None)(lambda: None)


@functools.cache
def _subscribe() -> ctypes.CDLL | str:
    try:
        library = ctypes.CDLL(str(sanitizer_library() or SANITIZER_LIBRARY))
    except OSError:
        return f"tracing needs NVIDIA's Sanitizer API; {remedy()}"
    if library.sanitizerSubscribe(ctypes.byref(ctypes.c_void_p()), _ignore, None):
        return "the Sanitizer API is not available, as when another tool watches the process"
    return library


def sanitizer_api() -> ctypes.CDLL | str:
    """The library, or else why kernels cannot be traced. Any thread may call it."""
    with _lock:
        return _subscribe()
