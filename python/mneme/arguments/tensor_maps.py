"""Decodes a CUtensorMap for tiled copies.

NVIDIA does not document its 128 bytes. The layout here is what `cuTensorMapEncodeTiled` makes for
Hopper, and a GPU test holds it against the driver.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mneme._support.dtypes import DType

SIZE = 128
#: Only so many of those bytes are used, and cuBLAS packs its maps that tightly.
_USED = 64
#: Of a map within an argument, which itself need not be aligned to more.
ALIGNMENT = 16
#: These bits of its flags are clear in a map for tiled copies.
_OTHER_KINDS = 0b1101
_MOST_DIMENSIONS, _STRIDE_UNIT = 5, 16
#: The offsets of the words with the strides, and of those with the sizes.
_STRIDES, _SIZES = 12, 32
#: By their numbers in a map. Beside plain f32, there are TF32 and forms that flush subnormals.
_TYPES = (
    *(DType.U8, DType.U16, DType.U32, DType.I32, DType.U64, DType.I64),
    *(DType.F16, DType.F32, DType.F32, DType.F64, DType.BF16, DType.F32, DType.F32),
)


class Field(NamedTuple):
    """A number is `factor` times the 32-bit word at this offset in the map, plus `addend`."""

    offset: int
    factor: int = 1
    addend: int = 0


@dataclass(frozen=True)
class TensorMap:
    """Its fields are as `cuTensorMapEncodeTiled` takes them, with the fastest dimension first."""

    dtype: DType
    dims: tuple[int, ...]
    #: In bytes, for each dimension but the first.
    strides: tuple[int, ...]
    box: tuple[int, ...]
    #: In bytes, or 0.
    swizzle: int

    @property
    def reach(self) -> int:
        """The bytes from its first element to the end of its last."""
        pairs = zip(self.dims, (self.dtype.size, *self.strides), strict=True)
        return self.dtype.size + sum((size - 1) * stride for size, stride in pairs)

    def numbers(self) -> Iterator[tuple[str, int, Field | None]]:
        """Those that are places, each with the end of its name. A huge stride has no field."""
        for at, size in enumerate(self.dims):
            yield f".dims[{at}]", size, Field(_SIZES + 4 * at, addend=1)
        for at, stride in enumerate(self.strides):
            field = Field(_STRIDES + 4 * at, _STRIDE_UNIT)
            yield f".strides[{at}]", stride, field if stride < _STRIDE_UNIT << 32 else None

    def describe(self) -> str:
        swizzle = f"a swizzle of {self.swizzle} bytes" if self.swizzle else "no swizzle"
        return f"a box of {' x '.join(map(str, self.box))} {self.dtype} and {swizzle}"


def decode_map(data: bytes, room: int, *, is_declared: bool) -> TensorMap | None:
    """`room` is how many bytes the buffer has from the map's base on.

    Unless it `is_declared` as one, the bytes count as a map only if all their fields make sense.
    """
    if len(data) < _USED:
        return None
    base, flags, *words = struct.unpack_from("<Q13I", data)
    strides, high_bits, sizes, boxes = words[:4], words[4], words[5:10], data[55:60]
    rank, type_number, swizzle = (flags >> 4 & 7) + 1, flags >> 7 & 15, flags >> 13 & 3
    if rank > _MOST_DIMENSIONS or type_number >= len(_TYPES):
        return None
    found = TensorMap(
        _TYPES[type_number],
        tuple(each + 1 for each in sizes[:rank]),
        tuple(
            _STRIDE_UNIT * (each | (high_bits >> 4 * at & 15) << 32)
            for at, each in enumerate(strides[: rank - 1])
        ),
        tuple(each + 1 for each in boxes[:rank]),
        swizzle and 16 << swizzle,
    )
    row = found.box[0] * found.dtype.size
    makes_sense = (
        base % _STRIDE_UNIT == row % _STRIDE_UNIT == flags & _OTHER_KINDS == 0
        and row <= (found.swizzle or row)
        and not any([*sizes[rank:], *boxes[rank:]])
        and _STRIDE_UNIT <= found.reach <= room
    )
    return found if is_declared or makes_sense else None
