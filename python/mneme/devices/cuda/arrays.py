"""Recorded memory as an array that PyTorch, CuPy, JAX and Triton take without a copy."""

import ctypes
from typing import Any

import numpy as np

from mneme.devices.cuda.driver import call, cu

#: DLPack's number for a CUDA device, and its codes for the types that numpy does not export.
_CUDA = 2
_TYPE_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}
#: DLPack's numbers up to this one stand for a default stream, or for none.
_LAST_DEFAULT_STREAM = 2

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorHead(ctypes.Structure):
    """The first fields of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("dimensions", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class DeviceArray:
    """A flat array on the GPU."""

    def __init__(self, address: int, dtype: np.dtype[Any], size: int, device: int) -> None:
        self._address, self._device = address, device
        self.dtype, self.size, self.shape = dtype, size, (size,)

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"<{self.size} x {self.dtype} on the GPU; see from_dlpack>"

    def data_ptr(self) -> int:
        """With this and `dtype`, it can be an argument of a Triton launch."""
        return self._address

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        is_foreign = self.dtype.name in _TYPE_CODES
        typestr = f"<V{self.dtype.itemsize}" if is_foreign else self.dtype.str
        return {
            "shape": self.shape,
            "typestr": typestr,
            "data": (self._address, False),
            "version": 3,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self._device

    def __dlpack__(self, *, stream: int | None = None, **_: object) -> object:
        """The consumer's stream waits for the default one, in which the memory is filled.

        numpy makes the capsule, and frees it. It never reads the memory, and so does not mind that
        it is a GPU's.
        """
        if stream is not None and stream > _LAST_DEFAULT_STREAM:
            event = call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
            call(cu.cuEventRecord, event, 0)
            call(cu.cuStreamWaitEvent, stream, event, 0)
            call(cu.cuEventDestroy, event)
        code = _TYPE_CODES.get(self.dtype.name)
        memory = (ctypes.c_char * (self.size * self.dtype.itemsize)).from_address(self._address)
        view = np.frombuffer(memoryview(memory), f"u{self.dtype.itemsize}" if code else self.dtype)
        capsule = view.__dlpack__()
        tensor = _TensorHead.from_address(_capsule_pointer(capsule, b"dltensor"))
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.type_code = code or tensor.type_code
        return capsule
