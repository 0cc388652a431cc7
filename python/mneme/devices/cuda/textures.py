"""Rebuilds a record's textures and surfaces under their recorded handles.

A kernel then finds them wherever it keeps a handle, with nothing rewritten. The texels of a CUDA
array lie in a buffer of the record, on which restoring, comparing and the checks work. They are
copied into the array before each launch, and back after it. That goes for a texture's array too,
since an edit might use its handle as a surface's.
"""

import ctypes
from collections.abc import Sequence, Set
from typing import Any

from mneme.devices.cuda.driver import DriverError, call, cu
from mneme.errors import MachineError, RecordError
from mneme.snapshots.textures import Level, Texture

_VIEW_SIZES = (
    *("width", "height", "depth"),
    *("firstMipmapLevel", "lastMipmapLevel", "firstLayer", "lastLayer"),
)
#: The handles that the record does not use stand for this: a surface of one meaningless float.
_DECOY = Texture(
    handle=1,
    stored_address="0x0",
    size=4,
    digest="0" * 16,
    kind="array",
    format=0x20,  # CU_AD_FORMAT_FLOAT
    channels=1,
    texel_size=4,
    levels=((1, 1, 0),),
    flags=2,  # CUDA_ARRAY3D_SURFACE_LDST
)


class _Array:
    """A CUDA array or a mipmapped one, and the copies between it and its buffer."""

    def __init__(self, texture: Texture) -> None:
        descriptor = cu.CUDA_ARRAY3D_DESCRIPTOR()
        descriptor.Width, descriptor.Height, descriptor.Depth = texture.levels[0]
        descriptor.Format = cu.CUarray_format(texture.format)
        descriptor.NumChannels, descriptor.Flags = texture.channels, texture.flags
        self.mipmap, count = None, len(texture.levels)
        if texture.kind == "mipmap":
            self.mipmap = call(cu.cuMipmappedArrayCreate, descriptor, count)
            self.levels = [call(cu.cuMipmappedArrayGetLevel, self.mipmap, n) for n in range(count)]
        else:
            self.levels = [call(cu.cuArray3DCreate, descriptor)]
        self.loads, self.stores, address = [], [], texture.address
        for array, level in zip(self.levels, texture.levels, strict=True):
            self.loads.append(_copy(texture, level, array, address, "dst", "src"))
            self.stores.append(_copy(texture, level, array, address, "src", "dst"))
            address += texture.size_of(level)


def _copy(
    texture: Texture, level: Level, array: Any, address: int, of_array: str, of_buffer: str
) -> Any:
    """The last two say which end of the copy each is, as CUDA_MEMCPY3D's members do."""
    copy, (width, height, depth) = cu.CUDA_MEMCPY3D(), level
    copy.WidthInBytes, copy.Height, copy.Depth = width * texture.texel_size, height or 1, depth or 1
    for name, value in {
        f"{of_array}MemoryType": cu.CUmemorytype.CU_MEMORYTYPE_ARRAY,
        f"{of_array}Array": array,
        f"{of_buffer}MemoryType": cu.CUmemorytype.CU_MEMORYTYPE_DEVICE,
        f"{of_buffer}Device": address,
        f"{of_buffer}Pitch": copy.WidthInBytes,
        f"{of_buffer}Height": copy.Height,
    }.items():
        setattr(copy, name, value)
    return copy


def _resource(texture: Texture, array: _Array | None) -> Any:
    resource, types = cu.CUDA_RESOURCE_DESC(), cu.CUresourcetype
    if array and array.mipmap and texture.level is None:
        resource.resType = types.CU_RESOURCE_TYPE_MIPMAPPED_ARRAY
        resource.res.mipmap.hMipmappedArray = array.mipmap
    elif array:
        resource.resType = types.CU_RESOURCE_TYPE_ARRAY
        resource.res.array.hArray = array.levels[texture.level or 0]
    else:
        if texture.kind == "linear":
            resource.resType, memory = types.CU_RESOURCE_TYPE_LINEAR, resource.res.linear
            memory.sizeInBytes = texture.size
        else:
            resource.resType, memory = types.CU_RESOURCE_TYPE_PITCH2D, resource.res.pitch2D
            (memory.width, memory.height, _), memory.pitchInBytes = texture.levels[0], texture.pitch
        memory.devPtr, memory.numChannels = texture.address, texture.channels
        memory.format = cu.CUarray_format(texture.format)
    return resource


def _create(texture: Texture, array: _Array | None) -> int:
    """Returns the handle that the driver has chosen."""
    resource = _resource(texture, array)
    if texture.sampling is None:
        return int(call(cu.cuSurfObjectCreate, resource))
    sampling, data, view = cu.CUDA_TEXTURE_DESC(), bytes.fromhex(texture.sampling), None
    ctypes.memmove(sampling.getPtr(), data, len(data))
    if texture.view:
        view = cu.CUDA_RESOURCE_VIEW_DESC()
        view.format = cu.CUresourceViewFormat(texture.view[0])
        for name, size in zip(_VIEW_SIZES, texture.view[1:], strict=True):
            setattr(view, name, size)
    return int(call(cu.cuTexObjectCreate, resource, sampling, view))


class CudaTextures:
    """They last as long as the context."""

    def __init__(self, textures: Sequence[Texture]) -> None:
        """Their buffers must be mapped. Raises RecordError and MachineError."""
        self._textures = {each.handle: each for each in textures}
        self._twins: dict[int, int] = {}
        #: What each handle stands for now.
        self._bound: dict[int, Texture] = {}
        try:
            in_arrays = {each.address: each for each in textures if each.is_in_array}
            self._arrays = {address: _Array(each) for address, each in in_arrays.items()}
            self._decoy = _Array(_DECOY)
            # The driver gives out the lowest free handle, so decoys first take all up to the last.
            while len(self._bound) < max(self._textures) and self._textures.keys() - {*self._bound}:
                self._bound[_create(_DECOY, self._decoy)] = _DECOY
            self.load(frozenset())
        except (DriverError, ValueError) as error:
            raise RecordError(f"its textures and surfaces cannot be made here: {error}") from None

    def _create(self, texture: Texture) -> int:
        is_decoy = texture is _DECOY
        return _create(texture, self._decoy if is_decoy else self._arrays.get(texture.address))

    def _bind(self, handle: int, texture: Texture) -> None:
        if old := self._bound.pop(handle, None):
            call(cu.cuCtxSynchronize)
            call(cu.cuSurfObjectDestroy if old.is_surface else cu.cuTexObjectDestroy, handle)
        if not old or self._create(texture) != handle:
            raise MachineError(f"the driver does not give a texture its recorded handle, {handle}")
        self._bound[handle] = texture

    def twin_of(self, handle: int) -> int:
        if handle not in self._twins:
            self._twins[handle] = self._create(self._textures[handle])
        return self._twins[handle]

    def load(self, displaced: Set[int]) -> None:
        for handle, texture in self._textures.items():
            wanted = _DECOY if handle in displaced else texture
            if self._bound.get(handle) is not wanted:
                self._bind(handle, wanted)
        for copy in (each for array in self._arrays.values() for each in array.loads):
            call(cu.cuMemcpy3DAsync, copy, 0)

    def store(self) -> None:
        for copy in (each for array in self._arrays.values() for each in array.stores):
            call(cu.cuMemcpy3DAsync, copy, 0)
