"""Checked calls into the CUDA driver."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from mneme.devices.cuda.sanitizer_api import sanitizer_api
from mneme.errors import MachineError, RecordError

try:
    from cuda.bindings import driver as cu
except ImportError as error:
    raise MachineError(
        f"cuda-bindings cannot be imported ({error}); install it with `pip install cuda-bindings`"
    ) from None

__all__ = [
    "DriverError",
    "architecture_of",
    "attribute_of",
    "call",
    "cu",
    "device_count",
    "member",
    "name_of",
    "nanoseconds_between",
]

_OLDEST_DRIVER = 12040
_INSTALL_DRIVER = "install one for CUDA 12.4 or later, version 550 or later"


class DriverError(MachineError):
    """Unless a caller catches it and names another cause, the machine is at fault."""

    def __init__(self, function: str, status: Any) -> None:
        super().__init__(f"{function} returned {status.name}")
        self.status = status

    def __reduce__(self) -> tuple[type[MachineError], tuple[str]]:
        """The supervisor gets a plain error, and so need not import the bindings."""
        return MachineError, (str(self),)


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """The call's result: nothing, one value or a list. Raises DriverError."""
    status, *values = function(*arguments)
    if not status:
        return values[0] if len(values) == 1 else values
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MachineError("the GPU has too little free memory; free some, or use a larger one")
    raise DriverError(function.__name__, status)


def device_count() -> int:
    """Starts the driver. Raises MachineError, saying why, if there is no GPU to use."""
    try:
        version = call(cu.cuDriverGetVersion)
        if version >= _OLDEST_DRIVER:
            call(cu.cuInit, 0)
            return int(call(cu.cuDeviceGetCount))
        cuda = f"{version // 1000}.{version % 1000 // 10}"
        cause = f"its driver is for CUDA {cuda}, which is too old; {_INSTALL_DRIVER}"
    except DriverError as error:
        cause = f"{error}; see that `nvidia-smi` shows one, and CUDA_VISIBLE_DEVICES admits it"
    except (RuntimeError, OSError):  # With no driver, the bindings raise rather than return.
        cause = f"the NVIDIA driver, libcuda.so.1, was not found; {_INSTALL_DRIVER}"
    raise MachineError(
        f"a CUDA kernel needs an NVIDIA GPU, and this machine has none to use: {cause}"
    )


@functools.cache
def _elapsed_time() -> Callable[..., int]:
    """The bindings call a form of it that came with CUDA 12.8."""
    address, _ = call(cu.cuGetProcAddress, b"cuEventElapsedTime", _OLDEST_DRIVER, 0)
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(address)


def nanoseconds_between(start: Any, end: Any) -> int:
    """Of two events that have happened. Raises DriverError."""
    milliseconds = ctypes.c_float()
    if status := _elapsed_time()(ctypes.byref(milliseconds), int(start), int(end)):
        raise DriverError("cuEventElapsedTime", cu.CUresult(status))
    return round(milliseconds.value * 1e6)


def start_early() -> None:
    """Makes the context, if there is only one GPU to choose. Raises MachineError."""
    sanitizer_api()
    if device_count() == 1:
        call(cu.cuDevicePrimaryCtxRetain, 0)


def member(enumeration: Any, name: str) -> Any:
    """The member that a record names. Raises RecordError."""
    if name not in enumeration.__members__:
        raise RecordError(f"the record names {name}, which these CUDA bindings do not know")
    return enumeration.__members__[name]


@functools.cache
def attribute_of(device: int, name: str) -> int:
    attribute = cu.CUdevice_attribute.__members__[f"CU_DEVICE_ATTRIBUTE_{name}"]
    return int(call(cu.cuDeviceGetAttribute, attribute, device))


def architecture_of(device: int) -> str:
    major, minor = (
        attribute_of(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
    )
    return f"sm_{major}{minor}"


@functools.cache
def name_of(device: int) -> str:
    name: bytes = call(cu.cuDeviceGetName, 256, device)
    return name.split(b"\0")[0].decode()
