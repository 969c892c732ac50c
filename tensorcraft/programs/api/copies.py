"""`cudaMemcpy` and `cudaMemset` in all their forms, and symbols. A synchronous form is one that has no stream."""

from tensorcraft.programs.api.registry import provides
from tensorcraft.programs.api.textures import CudaArray
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.copies import Box
from tensorcraft.programs.device.errors import CudaError
from tensorcraft.programs.host.values import Pointer, Struct
from tensorcraft.sim.heap import Allocation

_SYMBOL_DIRECTIONS = ("cudaMemcpyDeviceToDevice", "cudaMemcpyDefault")


def _copy(cuda: Context, destination: Box, source: Box, direction: str, handle: int | None) -> None:
    """The host waits where NVIDIA's "API synchronization behavior" says that it does."""
    stream = cuda.stream(handle or 0)
    cuda.submit(stream, cuda.copier.copy(destination, source, direction, cuda.stack))
    stays_on_device = cuda.copier.is_on_device(source) and cuda.copier.is_on_device(destination)
    waits = not stays_on_device if handle is None else cuda.copier.is_pageable(destination)
    if waits and not stream.capture:
        cuda.synchronize(stream)


@provides("cudaMemcpy", "cudaMemcpyAsync")
def copy(cuda: Context, destination: int, source: int, size: int, direction: str, stream: int | None = None) -> None:
    _copy(cuda, Box(destination, size), Box(source, size), direction, stream)


@provides("cudaMemcpy2D", "cudaMemcpy2DAsync")
def copy_2d(
    cuda: Context,
    destination: int,
    destination_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    height: int,
    direction: str,
    stream: int | None = None,
) -> None:
    to_box = Box(destination, width, height, pitch=destination_pitch)
    _copy(cuda, to_box, Box(source, width, height, pitch=source_pitch), direction, stream)


def boxes_of(cuda: Context, copy: Struct) -> tuple[Box, Box]:
    """The destination and the source of a `cudaMemcpy3DParms`. If it has an array, it counts in that one's elements."""
    sides = ((copy.dstArray, copy.dstPtr, copy.dstPos), (copy.srcArray, copy.srcPtr, copy.srcPos))
    arrays = {handle: cuda.handles.get(handle, CudaArray) for handle, _, _ in sides if handle}
    width = copy.extent.width * next((array.texel_size for array in arrays.values()), 1)

    def box(handle: int, pitched: Struct, place: Struct) -> Box:
        if array := arrays.get(handle):
            start, pitch, rows = array.allocation.base + place.x * array.texel_size, array.pitch, array.height
        else:
            start, pitch, rows = pitched.ptr + place.x, pitched.pitch, pitched.ysize
        address = start + (place.z * rows + place.y) * pitch
        return Box(address, width, copy.extent.height, copy.extent.depth, pitch, rows * pitch)

    return box(*sides[0]), box(*sides[1])


@provides("cudaMemcpy3D", "cudaMemcpy3DAsync")
def copy_3d(cuda: Context, parameters: Pointer, stream: int | None = None) -> None:
    description = parameters.load()
    _copy(cuda, *boxes_of(cuda, description), description.kind, stream)


def _in_array(cuda: Context, handle: int, x: int, y: int, width: int, height: int | None = None) -> Box:
    """With no height, the bytes run on from row to row."""
    array = cuda.handles.get(handle, CudaArray)
    address = array.allocation.base + y * array.pitch + x
    return Box(address, width) if height is None else Box(address, width, height, pitch=array.pitch)


@provides("cudaMemcpyToArray", "cudaMemcpyToArrayAsync")
def copy_to_array(
    cuda: Context, array: int, x: int, y: int, source: int, size: int, direction: str, stream: int | None = None
) -> None:
    _copy(cuda, _in_array(cuda, array, x, y, size), Box(source, size), direction, stream)


@provides("cudaMemcpyFromArray", "cudaMemcpyFromArrayAsync")
def copy_from_array(
    cuda: Context, destination: int, array: int, x: int, y: int, size: int, direction: str, stream: int | None = None
) -> None:
    _copy(cuda, Box(destination, size), _in_array(cuda, array, x, y, size), direction, stream)


@provides("cudaMemcpy2DToArray", "cudaMemcpy2DToArrayAsync")
def copy_2d_to_array(
    cuda: Context,
    array: int,
    x: int,
    y: int,
    source: int,
    pitch: int,
    width: int,
    height: int,
    direction: str,
    stream: int | None = None,
) -> None:
    _copy(cuda, _in_array(cuda, array, x, y, width, height), Box(source, width, height, pitch=pitch), direction, stream)


@provides("cudaMemcpy2DFromArray", "cudaMemcpy2DFromArrayAsync")
def copy_2d_from_array(
    cuda: Context,
    destination: int,
    pitch: int,
    array: int,
    x: int,
    y: int,
    width: int,
    height: int,
    direction: str,
    stream: int | None = None,
) -> None:
    source = _in_array(cuda, array, x, y, width, height)
    _copy(cuda, Box(destination, width, height, pitch=pitch), source, direction, stream)


# Symbols


def _variable(cuda: Context, symbol: int) -> Allocation:
    if symbol not in cuda.symbols:
        raise CudaError("cudaErrorInvalidSymbol")
    module, name = cuda.symbols[symbol]
    return module.loaded.variables[name]


@provides("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync")
def copy_to_symbol(
    cuda: Context, symbol: int, source: int, size: int, offset: int, direction: str, stream: int | None = None
) -> None:
    if direction not in ("cudaMemcpyHostToDevice", *_SYMBOL_DIRECTIONS):
        raise CudaError("cudaErrorInvalidMemcpyDirection")
    copy(cuda, _variable(cuda, symbol).base + offset, source, size, direction, stream)


@provides("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync")
def copy_from_symbol(
    cuda: Context, destination: int, symbol: int, size: int, offset: int, direction: str, stream: int | None = None
) -> None:
    if direction not in ("cudaMemcpyDeviceToHost", *_SYMBOL_DIRECTIONS):
        raise CudaError("cudaErrorInvalidMemcpyDirection")
    copy(cuda, destination, _variable(cuda, symbol).base + offset, size, direction, stream)


@provides("cudaGetSymbolAddress")
def get_symbol_address(cuda: Context, address: Pointer, symbol: int) -> None:
    address.store(_variable(cuda, symbol).base)


@provides("cudaGetSymbolSize")
def get_symbol_size(cuda: Context, size: Pointer, symbol: int) -> None:
    size.store(_variable(cuda, symbol).size)


# Setting memory


def _fill(cuda: Context, box: Box, value: int, handle: int | None) -> None:
    stream = cuda.stream(handle or 0)
    cuda.submit(stream, cuda.copier.fill(box, bytes([value & 0xFF]), cuda.stack))
    if handle is None and box.size and not cuda.copier.is_on_device(box):
        cuda.synchronize(stream)


@provides("cudaMemset", "cudaMemsetAsync")
def fill(cuda: Context, address: int, value: int, size: int, stream: int | None = None) -> None:
    _fill(cuda, Box(address, size), value, stream)


@provides("cudaMemset2D", "cudaMemset2DAsync")
def fill_2d(
    cuda: Context, address: int, pitch: int, value: int, width: int, height: int, stream: int | None = None
) -> None:
    _fill(cuda, Box(address, width, height, pitch=pitch), value, stream)


@provides("cudaMemset3D", "cudaMemset3DAsync")
def fill_3d(cuda: Context, pitched: Struct, value: int, extent: Struct, stream: int | None = None) -> None:
    box = Box(pitched.ptr, extent.width, extent.height, extent.depth, pitched.pitch, pitched.pitch * pitched.ysize)
    _fill(cuda, box, value, stream)
