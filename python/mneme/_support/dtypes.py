"""The types of elements, and their values in numpy."""

from enum import StrEnum
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mneme.errors import InputError


class DType(StrEnum):
    U8 = "u8"
    I8 = "i8"
    U16 = "u16"
    I16 = "i16"
    U32 = "u32"
    I32 = "i32"
    U64 = "u64"
    I64 = "i64"
    F16 = "f16"
    F32 = "f32"
    F64 = "f64"
    BF16 = "bf16"
    F8E4M3 = "f8e4m3"
    F8E5M2 = "f8e5m2"

    @property
    def size(self) -> int:
        """Bytes per element."""
        return int(self.lstrip("uifb").partition("e")[0]) // 8

    @property
    def is_float(self) -> bool:
        return "f" in self


#: The types that numpy lacks, and their names in ml_dtypes.
_ML_DTYPES = {DType.BF16: "bfloat16", DType.F8E4M3: "float8_e4m3fn", DType.F8E5M2: "float8_e5m2"}


def dtype_named(name: object, option: str = "dtype") -> DType:
    """Raises InputError."""
    try:
        return DType(str(name).strip().lower())
    except ValueError:
        raise InputError(f"{option} must be one of {', '.join(DType)} (got {name!r})") from None


def numpy_type(dtype: DType) -> np.dtype[Any]:
    if dtype in _ML_DTYPES:
        import ml_dtypes

        return cast("np.dtype[Any]", np.dtype(getattr(ml_dtypes, _ML_DTYPES[dtype])))
    return np.dtype(f"<{dtype[0]}{dtype.size}")


def largest_float(dtype: DType) -> float:
    if dtype not in _ML_DTYPES:  # That library takes up to 0.3 s to import.
        return float(np.finfo(numpy_type(dtype)).max)
    import ml_dtypes

    return float(ml_dtypes.finfo(numpy_type(dtype)).max)  # type: ignore[no-untyped-call]


def elements_of(raw: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """The whole elements in the bytes of `raw`. Types that numpy lacks are widened to float32."""
    data = np.ascontiguousarray(raw).ravel().view(np.uint8)
    elements = data[: data.size - data.size % dtype.size].view(numpy_type(dtype))
    with np.errstate(invalid="ignore"):  # A signalling NaN is data like any other.
        return elements.astype(np.float32) if dtype in _ML_DTYPES else elements


def number_in(data: bytes, dtype: DType) -> int | float:
    """The first element of the bytes."""
    element = np.frombuffer(data, numpy_type(dtype))[0]
    return float(element) if dtype.is_float else int(element)


def viewed_as(data: NDArray[np.uint8], dtype: DTypeLike) -> NDArray[Any]:
    """As `elements_of`, for one of Mneme's names or else any type that numpy knows."""
    if isinstance(dtype, str) and dtype in list(DType):
        return elements_of(data, DType(dtype))
    return data[: data.size - data.size % np.dtype(dtype).itemsize].view(dtype)


def values_of(raw: NDArray[Any], dtype: DType) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):
        return elements_of(raw, dtype).astype(np.float64)


def format_value(value: float, dtype: DType) -> str:
    """With just enough digits to tell it from its neighbours in that type."""
    if not dtype.is_float or isinstance(value, int):
        return str(value)
    if dtype in _ML_DTYPES:
        return f"{value:.4g}"
    return str(numpy_type(dtype).type(value)).removesuffix(".0")
