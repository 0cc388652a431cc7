"""Loads NVIDIA's Sanitizer API. A worker does that before it starts the driver, or never."""

import ctypes
import functools
import threading
from collections.abc import Callable

from mneme._support.installation import SANITIZER_LIBRARY, cuda_major, sanitizer_library

_lock = threading.Lock()
_subscriber = ctypes.c_void_p()
#: By a callback's domain and id. Each gets the address of the callback's data.
_listeners: dict[tuple[int, int], Callable[[int], None]] = {}


def _on_callback(_: int, domain: int, number: int, data: int) -> None:
    if listener := _listeners.get((domain, number)):
        listener(data)


_callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.c_void_p)(
    _on_callback
)


@functools.cache
def _subscribe() -> ctypes.CDLL | str:
    try:
        library = ctypes.CDLL(str(sanitizer_library() or SANITIZER_LIBRARY))
    except OSError:
        package = "nvidia-cuda-sanitizer-api" + ("-cu12" if cuda_major() < 13 else "")
        return f"tracing needs NVIDIA's Sanitizer API; install it with `pip install {package}`"
    if library.sanitizerSubscribe(ctypes.byref(_subscriber), _callback, None):
        return "the Sanitizer API is not available, as when another tool watches the process"
    return library


def sanitizer_api() -> ctypes.CDLL | str:
    """The library, or else why kernels cannot be traced. Any thread may call it."""
    with _lock:
        return _subscribe()


def listen(callback: tuple[int, int], listener: Callable[[int], None] | None) -> None:
    """None stops listening.

    A listener is called inside the driver, and may use CUDA only before or after one of its calls.
    """
    if listener:
        _listeners[callback] = listener
    if not isinstance(library := sanitizer_api(), str):
        library.sanitizerEnableCallback(bool(listener), _subscriber, *callback)
