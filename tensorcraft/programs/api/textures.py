"""CUDA arrays, and texture and surface objects."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorcraft.programs.api.registry import provides
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.errors import CudaError, Refused
from tensorcraft.programs.device.memory import Kind
from tensorcraft.programs.host.values import Pointer, Struct
from tensorcraft.sim.heap import Allocation
from tensorcraft.sim.textures import CUBE_FACES, AddressMode, Texture

_CUBEMAP = 4  # cudaArrayCubemap
_NUMPY_KINDS = {
    "cudaChannelFormatKindSigned": "i",
    "cudaChannelFormatKindUnsigned": "u",
    "cudaChannelFormatKindFloat": "f",
}


@dataclass(eq=False)
class CudaArray:
    """Its rows lie one after the other, with no padding."""

    allocation: Allocation
    layout: Texture
    channel_format: dict[str, Any]

    @property
    def texel_size(self) -> int:
        return self.layout.texel_size

    @property
    def pitch(self) -> int:
        return self.layout.pitch

    @property
    def height(self) -> int:
        return self.layout.height


def _layout(channel_format: Struct, width: int, height: int = 0, depth: int = 0) -> Texture:
    """With no address yet. An axis that does not exist has the extent 0."""
    bits = [size for size in (channel_format.x, channel_format.y, channel_format.z, channel_format.w) if size]
    if channel_format.f not in _NUMPY_KINDS:
        raise Refused(f"textures of `{channel_format.f}`")
    if len(set(bits)) != 1 or len(bits) == 3 or bits[0] not in (8, 16, 32):
        raise CudaError("cudaErrorInvalidChannelDescriptor")
    dtype = np.dtype(f"{_NUMPY_KINDS[channel_format.f]}{bits[0] // 8}")
    return Texture(0, dtype, len(bits), width * dtype.itemsize * len(bits), width, max(height, 1), max(depth, 1))


@provides("cudaCreateChannelDesc")
def create_channel_format(cuda: Context, x: int, y: int, z: int, w: int, kind: str) -> dict[str, Any]:
    return {"x": x, "y": y, "z": z, "w": w, "f": kind}


@provides("cudaMallocArray")
def malloc_array(
    cuda: Context, handle: Pointer, channel_format: Pointer, width: int, height: int, flags: int, depth: int = 0
) -> None:
    if not width:
        raise CudaError
    given = channel_format.load()
    layout = _layout(given, width, height, depth)
    allocation = cuda.memory.create(Kind.ARRAY, layout.pitch * layout.height * layout.depth, cuda.stack)
    kept_format = {name: getattr(given, name) for name in "xyzwf"}
    handle.store(cuda.handles.of(CudaArray(allocation, replace(layout, address=allocation.base), kept_format)))


@provides("cudaMalloc3DArray")
def malloc_3d_array(cuda: Context, handle: Pointer, channel_format: Pointer, extent: Struct, flags: int) -> None:
    if flags & _CUBEMAP and (extent.width != extent.height or extent.depth % CUBE_FACES):
        raise CudaError
    malloc_array(cuda, handle, channel_format, extent.width, extent.height, flags, extent.depth)


@provides("cudaFreeArray")
def free_array(cuda: Context, handle: int) -> None:
    if handle:
        cuda.synchronize()
        cuda.memory.release(cuda.handles.pop(handle, CudaArray).allocation, cuda.stack)


@provides("cudaGetChannelDesc")
def get_channel_format(cuda: Context, channel_format: Pointer, handle: int) -> None:
    channel_format.store(cuda.handles.get(handle, CudaArray).channel_format)


def _resource(cuda: Context, resource: Struct) -> Texture:
    match resource.resType:
        case "cudaResourceTypeArray":
            return cuda.handles.get(resource.res.array.array, CudaArray).layout
        case "cudaResourceTypeLinear":
            linear = resource.res.linear
            layout = _layout(linear.desc, linear.sizeInBytes // _layout(linear.desc, 1).texel_size)
            return replace(layout, address=int(linear.devPtr), is_linear_memory=True)
        case "cudaResourceTypePitch2D":
            pitched = resource.res.pitch2D
            layout = _layout(pitched.desc, pitched.width, pitched.height)
            return replace(layout, address=int(pitched.devPtr), pitch=pitched.pitchInBytes)
    raise Refused("mipmapped textures")


def _add(cuda: Context, handle: Pointer, texture: Texture) -> None:
    number = cuda.handles.of(object())
    cuda.memory.textures[number] = texture
    handle.store(number)


@provides("cudaCreateTextureObject")
def create_texture(cuda: Context, handle: Pointer, resource: Pointer, sampling: Pointer, view: int) -> None:
    settings = sampling.load()
    if view or settings.sRGB:
        raise Refused("resource views and sRGB textures")
    texture = replace(
        _resource(cuda, resource.load()),
        address_modes=tuple(AddressMode[mode.removeprefix("cudaAddressMode").upper()] for mode in settings.addressMode),
        linear_filter=settings.filterMode == "cudaFilterModeLinear",
        normalized_coordinates=bool(settings.normalizedCoords),
        reads_normalized_float=settings.readMode == "cudaReadModeNormalizedFloat",
        border_color=tuple(settings.borderColor),
    )
    is_float = texture.dtype.kind == "f"
    if texture.reads_normalized_float and (is_float or texture.dtype.itemsize > 2):
        raise CudaError("cudaErrorInvalidNormSetting")
    if texture.linear_filter and not is_float and not texture.reads_normalized_float:
        raise CudaError("cudaErrorInvalidFilterSetting")
    _add(cuda, handle, texture)


@provides("cudaCreateSurfaceObject")
def create_surface(cuda: Context, handle: Pointer, resource: Pointer) -> None:
    _add(cuda, handle, _resource(cuda, resource.load()))


@provides("cudaDestroyTextureObject", "cudaDestroySurfaceObject")
def destroy(cuda: Context, handle: int) -> None:
    cuda.memory.textures.pop(handle, None)
