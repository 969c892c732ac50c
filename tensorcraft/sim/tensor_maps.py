"""Tensor maps: the simulator's own 128-byte descriptor, and the swizzles of shared memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.im2col import Windows
from tensorcraft.sim.memory import Buffer

CHUNK = 16  # bytes: the unit in which tiles are aligned, swizzled and clipped
MAGIC = 0x7E5503A9  # marks a descriptor as the simulator's own
_CHUNK_SHIFT = 4  # log2 of CHUNK
_ROW_SHIFT = 7  # log2 of the 128 bytes in one row of shared memory
MAX_AXES = 5
# Axes are innermost first, as in PTX. Strides are in bytes, and the innermost axis has none.
DESCRIPTOR = np.dtype(
    [
        ("magic", "i4"),
        ("rank", "u1"),
        ("item_size", "u1"),
        ("swizzle", "u1"),
        ("rounds_to_tf32", "?"),
        ("address", "i8"),
        ("shape", "i8", MAX_AXES),
        ("strides", "i8", MAX_AXES - 1),
        ("tile", "i4", MAX_AXES),
        ("windows", "i2", (3, 2)),
        ("unused", "V8"),
    ]
)


def encode_tiled(
    address: int,
    item_size: int,
    shape: Sequence[int],
    strides: Sequence[int],
    tile: Sequence[int],
    swizzle: int = 0,
    rounds_to_tf32: bool = False,
    windows: Windows | None = None,
) -> bytes:
    """A tensor map, from arguments like those of `cuTensorMapEncodeTiled`. The caller checks the hardware's limits.

    Axes are innermost first. `strides` are in bytes, for all axes but the innermost. `swizzle` is 0, 32, 64 or 128.
    """
    rank = len(shape)
    if not 1 <= rank <= MAX_AXES or len(tile) != rank or len(strides) != rank - 1:
        raise ValueError(f"a tensor map has 1 to {MAX_AXES} axes, with a stride for each but the innermost")
    descriptor = np.zeros((), DESCRIPTOR)
    descriptor["magic"], descriptor["rank"], descriptor["item_size"] = MAGIC, rank, item_size
    descriptor["address"], descriptor["swizzle"], descriptor["rounds_to_tf32"] = address, swizzle, rounds_to_tf32
    descriptor["shape"][:rank], descriptor["strides"][: rank - 1], descriptor["tile"][:rank] = shape, strides, tile
    if windows:
        descriptor["windows"] = np.fliplr(windows)
    return descriptor.tobytes()


@dataclass(frozen=True)
class TiledBuffer:
    buffer: Buffer
    tile: tuple[int, ...]
    swizzle: int
    rounds_to_tf32: bool = False
    windows: Windows | None = None

    def descriptor(self, address: int) -> bytes:
        array = self.buffer.array
        shape, tile = array.shape[::-1], self.tile[::-1]
        strides = (array.itemsize * np.cumprod(shape[:-1], dtype=np.int64)).tolist()
        modes = (self.swizzle, self.rounds_to_tf32, self.windows)
        return encode_tiled(address, array.itemsize, shape, strides, tile, *modes)


def tile_axes(descriptor: Array, start: list[int]) -> list[Array]:
    """The index of each chunk of a tile, along each axis, outermost first."""
    steps = [CHUNK // int(descriptor["item_size"])] + [1] * (len(start) - 1)
    ranges = [
        np.arange(0, extent, step) + first
        for extent, step, first in zip(descriptor["tile"], steps, start, strict=False)
    ]
    return [axis.reshape(-1) for axis in np.meshgrid(*reversed(ranges), indexing="ij")]


def window_axes(descriptor: Array, start: list[int], offsets: list[int]) -> list[Array] | None:
    """Like `tile_axes`, for the im2col mode. Return None if no filter window begins at `start`.

    The copy takes one pixel from each window. It goes through the windows row by row, and then on to the next image.
    """
    lower, upper, strides = descriptor["windows"].astype(np.int64)
    extents = descriptor["shape"][1:3] + upper - lower  # axes 1 and 2 are the image's width and height
    first = start[1:3] - lower
    if ((first < 0) | (first >= extents) | (first % strides != 0)).any():
        return None
    windows_per_row, window_rows = -(-extents // strides)  # rounded up
    first_col, first_row = first // strides
    first_channel, first_image = start[0], start[3]
    first_window = (first_image * window_rows + first_row) * windows_per_row + first_col
    _, _, window, channel = tile_axes(descriptor, [first_channel, first_window, 0, 0])
    window_col = window % windows_per_row
    window_row = (window // windows_per_row) % window_rows
    image = window // (windows_per_row * window_rows)
    cols, rows = (np.column_stack([window_col, window_row]) * strides + lower + offsets).T
    return [image, rows, cols, channel]


def swizzled(addresses: Array, span: int) -> Array:
    """Permute the chunks within each `span` bytes: a chunk's index is XORed with the index of its 128-byte row."""
    chunks_per_span = max(span // CHUNK, 1)
    row_bits = (addresses >> _ROW_SHIFT) & (chunks_per_span - 1)
    return addresses ^ (row_bits << _CHUNK_SHIFT)
