"""Tensor maps. They are the one part of the driver API that a program of the runtime API cannot do without."""

from tensorcraft.programs.api.registry import provides
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.errors import Refused
from tensorcraft.programs.host.header import runtime_header
from tensorcraft.programs.host.process import Command
from tensorcraft.programs.host.values import Pointer
from tensorcraft.sim.tensor_maps import CHUNK, MAX_AXES, encode_tiled

_ENCODE = "cuTensorMapEncodeTiled"
_SUCCESS, _INVALID_VALUE = 0, 1  # of CUresult
# By the values of CUtensorMapDataType and CUtensorMapSwizzle.
_ITEM_SIZES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)
_TF32_TYPES = (11, 12)
_SWIZZLES = (0, 32, 64, 128)
_MAX_TILE_EXTENT = 256
_MAP_ALIGNMENT = 64


@provides("cudaGetDriverEntryPoint", "cudaGetDriverEntryPointByVersion")
def get_entry_point(cuda: Context, symbol: Pointer, function: Pointer, *rest: Pointer) -> None:
    name, status = symbol.string(), rest[-1]
    if name != _ENCODE:
        raise Refused(f"the driver's `{name}`")
    function.store(cuda.host.command(Command.FIND, list(runtime_header().functions).index(name)))
    status.store_if_given("cudaDriverEntryPointSuccess")


@provides(_ENCODE)
def encode(
    cuda: Context,
    tensor_map: int,
    data_type: int,
    rank: int,
    address: int,
    shape_pointer: Pointer,
    strides_pointer: Pointer,
    tile_pointer: Pointer,
    element_strides: Pointer,
    interleave: int,
    swizzle_mode: int,
    l2_promotion: int,
    fills_with_nan: int,
) -> int:
    if (
        not 1 <= rank <= MAX_AXES
        or data_type not in range(len(_ITEM_SIZES))
        or swizzle_mode not in range(len(_SWIZZLES))
    ):
        return _INVALID_VALUE
    shape, strides, tile = (
        shape_pointer.load_many(rank),
        strides_pointer.load_many(rank - 1),
        tile_pointer.load_many(rank),
    )
    item_size, swizzle = _ITEM_SIZES[data_type], _SWIZZLES[swizzle_mode]
    row_bytes = tile[0] * item_size
    is_aligned = tensor_map % _MAP_ALIGNMENT == 0 and all(size % CHUNK == 0 for size in (address, row_bytes, *strides))
    has_valid_extents = all(shape) and all(1 <= extent <= _MAX_TILE_EXTENT for extent in tile)
    if not is_aligned or not has_valid_extents or row_bytes > swizzle > 0:
        return _INVALID_VALUE
    if interleave or fills_with_nan or set(element_strides.load_many(rank)) != {1} or swizzle > row_bytes:
        raise Refused("a tensor map that interleaves, skips elements, fills with NaN, or is narrower than its swizzle")
    encoded = encode_tiled(address, item_size, shape, strides, tile, swizzle, data_type in _TF32_TYPES)
    cuda.host.write(tensor_map, encoded)
    return _SUCCESS
