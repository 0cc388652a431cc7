"""Finds the kernels that a launcher or a Python function launches, so that they can be traced."""

import ctypes
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from mneme._support.text import decode, shorten
from mneme.binary.elf import function_name
from mneme.devices.cuda.loaded import LoadedKernel, Module
from mneme.devices.cuda.sanitizer_api import listen
from mneme.devices.interface import TraceError
from mneme.model.messages import StaleWorkerError
from mneme.records.shape import Shape

#: Each is a Sanitizer_CallbackDomain and an id in it.
_MODULE_LOADED, _MODULE_UNLOADING, _LAUNCH_BEGIN, _GRAPH_BEGIN = (3, 9), (3, 10), (5, 1), (10, 6)


class _ModuleData(ctypes.Structure):
    """The first fields of a Sanitizer_ResourceModuleData."""

    _fields_ = (
        ("context", ctypes.c_void_p),
        ("module", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("image", ctypes.c_void_p),
    )


class _LaunchData(ctypes.Structure):
    """The first fields of a Sanitizer_LaunchData."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("context", "_", "stream", "module", "function")),
        ("symbol", ctypes.c_char_p),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
    )


class Launched(NamedTuple):
    """A kernel's launches with one grid and block."""

    kernel: LoadedKernel
    shape: Shape
    #: How many the kernel has, in any shape.
    launches: int = 1
    #: One of them was not in the caller's stream, which is the default one.
    uses_other_stream: bool = False


class FunctionKernels:
    """It knows the code of the modules that are loaded after it is made."""

    def __init__(self, device: int) -> None:
        self._device = device
        #: These are by their handles.
        self._images: dict[int, bytes] = {}
        self._modules: dict[int, Module] = {}
        self._kernels: dict[int, LoadedKernel] = {}
        self._is_spoilt = False
        listen(_MODULE_LOADED, self._on_load)
        listen(_MODULE_UNLOADING, self._on_unload)

    def _on_load(self, address: int) -> None:
        data = _ModuleData.from_address(address)
        self._images[data.module] = ctypes.string_at(data.image, data.size) if data.image else b""

    def _on_unload(self, address: int) -> None:
        handle = _ModuleData.from_address(address).module
        self._images.pop(handle, None)
        if module := self._modules.pop(handle, None):
            self._is_spoilt |= module.was_patched
            self._kernels = {k: v for k, v in self._kernels.items() if v.module is not module}

    def drop_patches(self) -> None:
        for each in self._modules.values():
            each.drop_patches()

    def _kernel(self, module: int, function: int, symbol: str) -> LoadedKernel:
        if module not in self._modules:
            self._modules[module] = Module(module, self._images[module])
        if function not in self._kernels:
            own = self._modules[module]
            self._kernels[function] = LoadedKernel(own, function, symbol, self._device)
        return self._kernels[function]

    def launched_by(self, launch: Callable[[], object]) -> list[Launched]:
        """Raises TraceError unless all can be traced.

        Raises StaleWorkerError if a patched module was unloaded, for the reason that
        `Patcher.abandon` gives.
        """
        graphs: list[int] = []
        seen: list[_LaunchData] = []
        symbols: dict[int, str] = {}

        def on_launch(address: int) -> None:
            seen.append(data := _LaunchData.from_buffer_copy(_LaunchData.from_address(address)))
            symbols[data.function] = decode(data.symbol or b"")

        listen(_LAUNCH_BEGIN, on_launch)
        listen(_GRAPH_BEGIN, graphs.append)
        try:
            launch()
        finally:
            listen(_LAUNCH_BEGIN, None)
            listen(_GRAPH_BEGIN, None)
        if self._is_spoilt:
            raise StaleWorkerError
        if graphs:
            raise TraceError("it launches a graph; launch its kernels one by one")
        # Mneme's own kernels run in the caller's stream, before and after the call.
        own = {function for function, symbol in symbols.items() if symbol.startswith("mneme")}
        callers = {each.stream for each in seen if each.function in own}
        elsewhere = {each.function for each in seen if each.stream not in callers}
        counts = Counter(each.function for each in seen)
        found: dict[tuple[int, Shape], Launched] = {}
        for each in (each for each in seen if each.function not in own):
            if each.module not in self._images:
                name = shorten(function_name(symbols[each.function]), 200)
                raise TraceError(f"it unloads its kernel {name}; keep that loaded")
            kernel = self._kernel(each.module, each.function, symbols[each.function])
            shape = Shape(tuple(each.grid), tuple(each.block), 0)
            is_elsewhere = each.function in elsewhere
            found[each.function, shape] = Launched(
                kernel, shape, counts[each.function], is_elsewhere
            )
        return list(found.values())
