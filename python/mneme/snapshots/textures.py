"""A record's textures and surfaces. Their texels lie in its snapshots, as any buffer's bytes do."""

import struct
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta, field

from mneme._support.dtypes import DType

_UInt32: TypeAlias = Annotated[int, Meta(ge=0, lt=2**32)]
_Size: TypeAlias = Annotated[int, Meta(ge=0, lt=2**48)]
#: A width, a height and a depth. A dimension that it lacks is 0.
Level: TypeAlias = tuple[_Size, _Size, _Size]

#: By their numbers in CUarray_format.
_CHANNEL_TYPES = {
    **dict.fromkeys((0x01, 0xC0, 0xC1, 0xC2), DType.U8),
    **dict.fromkeys((0x02, 0xC3, 0xC4, 0xC5), DType.U16),
    **dict.fromkeys((0x08, 0xC6, 0xC7, 0xC8), DType.I8),
    **dict.fromkeys((0x09, 0xC9, 0xCA, 0xCB), DType.I16),
    0x03: DType.U32,
    0x0A: DType.I32,
    0x10: DType.F16,
    0x20: DType.F32,
}
_LAYERED, _CUBE_MAP = 1, 4
_ADDRESS_MODES = "wrap", "clamp", "mirror", "border"
_NORMALISED_COORDINATES = 2


class Texture(msgspec.Struct, frozen=True, rename="pascal"):
    """A texture object or a surface object. docs/dev/formats.md describes the fields."""

    handle: Annotated[int, Meta(ge=1, lt=2**24)]
    stored_address: Annotated[str, Meta(pattern=r"^0x[0-9a-f]{1,14}\Z")] = field(name="Address")
    size: _Size
    digest: Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
    kind: Literal["linear", "pitched", "array", "mipmap"]
    format: _UInt32
    channels: _UInt32
    texel_size: Annotated[int, Meta(ge=1, le=16)]
    levels: Annotated[tuple[Level, ...], Meta(min_length=1, max_length=32)]
    flags: _UInt32 = 0
    pitch: _Size = 0
    level: _UInt32 | None = None
    sampling: Annotated[str, Meta(pattern=r"^[0-9a-f]{112}\Z")] | None = None
    view: Annotated[tuple[_UInt32, ...], Meta(min_length=8, max_length=8)] | None = None

    def __post_init__(self) -> None:
        if self.is_in_array and self.size != sum(map(self.size_of, self.levels)):
            raise ValueError("its size is not that of its levels")
        if (self.level or 0) >= len(self.levels):
            raise ValueError("it lacks its own level")

    @property
    def address(self) -> int:
        return int(self.stored_address, 16)

    @property
    def extent(self) -> tuple[int, int]:
        """The addresses at which its texels start and stop."""
        return self.address, self.address + self.size

    @property
    def is_surface(self) -> bool:
        return self.sampling is None

    @property
    def is_in_array(self) -> bool:
        """Its texels are in a CUDA array, and no kernel can reach them by their addresses."""
        return self.kind in ("array", "mipmap")

    @property
    def noun(self) -> str:
        return "surface" if self.is_surface else "texture"

    @property
    def dtype(self) -> DType | None:
        """None for vectors of 32-bit integers, since programs fetch doubles and structures so."""
        dtype = _CHANNEL_TYPES.get(self.format)
        return None if dtype in (DType.U32, DType.I32) and self.channels > 1 else dtype

    @property
    def as_watched(self) -> bytes:
        """What the conditions of a replacement see of it: its address, and then its digest."""
        return self.address.to_bytes(8, "little") + bytes.fromhex(self.digest)

    def size_of(self, level: Level) -> int:
        width, height, depth = level
        return self.texel_size * width * (height or 1) * (depth or 1)

    def describe(self) -> str:
        """Such as "512 x 512 texels of f32 in an array, linear filtering, wrap, normalised"."""
        sizes = " x ".join(str(each) for each in self.levels[self.level or 0] if each)
        channel = _CHANNEL_TYPES.get(self.format, "packed channels")
        texel = f"{self.channels} x {channel}" if self.channels > 1 else channel
        layers = "layered " if self.flags & _LAYERED else ""
        layers += "cube map " if self.flags & _CUBE_MAP else ""
        holder = {
            "array": f"a {layers}array" if layers else "an array",
            "mipmap": f"a {layers}mipmap of {len(self.levels)} levels",
        }.get(self.kind, f"{self.kind} memory")
        holder = holder if self.level is None else f"level {self.level} of {holder}"
        phrases = [f"{sizes} texels of {texel} in {holder}"]
        if self.sampling and self.kind != "linear":
            mode, _, _, filters, flags = struct.unpack_from("<5I", bytes.fromhex(self.sampling))
            phrases.append("linear filtering" if filters else "no filtering")
            phrases.append(_ADDRESS_MODES[mode % len(_ADDRESS_MODES)])
            phrases += ["normalised coordinates"] if flags & _NORMALISED_COORDINATES else []
        return ", ".join(phrases)
