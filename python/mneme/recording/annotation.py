"""Attaches a verification rule to an array of any GPU library."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mneme import _core
from mneme._support.dtypes import DType
from mneme.snapshots.metadata import Metadata, Norm, ThresholdKind, native_metadata

#: DLPack's type codes, as DType's values or their first letters; "c" is complex and "b" boolean.
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 4: "bf", 5: "c", 6: "b", 10: "f8e4m3", 12: "f8e5m2"}


@dataclass(frozen=True)
class _Layout:
    address: int
    kind: str
    item_size: int
    shape: Sequence[int]
    #: In bytes. None for a contiguous array.
    strides: Sequence[int] | None

    def dtype(self) -> DType:
        # A complex number is judged as its two parts.
        kind, size = {"c": ("f", self.item_size // 2), "b": ("u", 1)}.get(
            self.kind, (self.kind, self.item_size)
        )
        try:
            return DType(kind if kind in list(DType) else f"{kind}{8 * size}")
        except ValueError:
            raise TypeError(
                f"mneme.annotate cannot compare this array's {self.item_size}-byte elements; "
                f"it knows {', '.join(DType)}"
            ) from None

    def extent(self) -> tuple[int, int]:
        """The lowest address and the size in bytes."""
        if self.strides is None or 0 in self.shape:
            return self.address, math.prod(self.shape) * self.item_size
        start, size = self.address, self.item_size
        for stride, length in sorted(
            zip(self.strides, self.shape, strict=True), key=lambda axis: abs(axis[0])
        ):
            if length > 1 and abs(stride) > size:
                raise ValueError(
                    "mneme.annotate: the array has gaps, whose bytes the rule would loosen too; "
                    "annotate the array that it is a view of"
                )
            start += min(stride, 0) * (length - 1)
            size += abs(stride) * (length - 1)
        return start, size


def _layout_of(array: Any) -> _Layout:
    if getattr(array, "requires_grad", False):  # PyTorch exports only detached tensors.
        array = array.detach()
    # This protocol comes first because DLPack's may make one stream wait for another.
    try:
        interface = array.__cuda_array_interface__
    except (AttributeError, KeyError, TypeError):  # JAX and PyTorch, for types that it lacks.
        interface = None
    typestr = interface["typestr"] if interface else ""
    # PyTorch 2.5 and 2.6 give bfloat16 the typestr of float16.
    is_in_doubt = typestr[1:2] == "V" or (typestr[1:] == "f2" and hasattr(array, "__dlpack__"))
    if interface is not None and not is_in_doubt:
        kind, size = typestr[1], int(typestr[2:])
        return _Layout(
            interface["data"][0], kind, size, interface["shape"], interface.get("strides")
        )
    if not hasattr(array, "__dlpack__"):
        raise TypeError(
            "mneme.annotate needs an array of numbers with __cuda_array_interface__ or "
            f"__dlpack__ (got {type(array).__name__})"
        )
    address, code, bits, shape, strides = _core.describe_dlpack(array)
    size = bits // 8
    return _Layout(address, _DLPACK_KINDS.get(code, "?"), size, shape, [size * s for s in strides])


def _storage_of(array: Any) -> object:
    """The object that owns the memory. That is not the array itself if it is a view."""
    if hasattr(array, "untyped_storage"):
        return array.untyped_storage()
    while isinstance(getattr(array, "base", None), type(array)):
        array = array.base
    return array


def annotate(
    array: object,
    *,
    threshold: float = 0.0,
    threshold_kind: ThresholdKind | str = ThresholdKind.ABSOLUTE,
    norm: Norm | str = Norm.NONE,
    tag: str | None = None,
) -> None:
    """Sets the rule by which later launches' results in `array` are verified.

    `array` has `__cuda_array_interface__` or DLPack, which give its address, extent and type. The
    annotation ends with the array's storage, since a caching allocator hands the same bytes to the
    next array. Outside `mneme record` it has no effect, but bad arguments raise ValueError or
    TypeError all the same.
    """
    layout = _layout_of(array)
    rule = Metadata(
        layout.dtype(),
        float(threshold),
        ThresholdKind(threshold_kind.lower()),
        Norm(norm.lower()),
        tag,
    )
    storage = _storage_of(array)
    if not type(storage).__weakrefoffset__:
        raise TypeError(
            f"mneme.annotate cannot tell when a {type(storage).__name__} is freed, since it "
            "allows no weak references"
        )
    if token := _core.add_annotation(*layout.extent(), native_metadata(rule)):
        weakref.finalize(storage, _core.remove_annotation, token).atexit = False
