"""What a texture object or a surface object stands for. `Heap.textures` has one for each handle."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from tensorcraft.common.arrays import Array

CUBE_FACES = 6


class AddressMode(IntEnum):
    """What a coordinate outside the texture reads. The values are those of `cudaTextureAddressMode`."""

    WRAP = 0
    CLAMP = 1
    MIRROR = 2
    BORDER = 3


@dataclass(frozen=True)
class Texture:
    """A surface has the same layout as a texture, and none of its settings for sampling.

    The instruction says whether z is a depth, a layer or a face. A cubemap has six faces in each of its layers.
    """

    address: int  # in the heap
    dtype: np.dtype[Any]  # of one channel
    channels: int  # 1, 2 or 4
    pitch: int  # bytes from one row to the next
    width: int  # in texels
    height: int = 1  # 1, not 0, if there is no such axis
    depth: int = 1  # or the number of layers; for a cubemap, of faces
    address_modes: tuple[AddressMode, ...] = (AddressMode.CLAMP,) * 3
    is_linear_memory: bool = False  # `cudaResourceTypeLinear`, which reads zero outside, whatever the address mode
    linear_filter: bool = False
    normalized_coordinates: bool = False
    reads_normalized_float: bool = False
    border_color: tuple[float, ...] = (0.0,) * 4

    @property
    def texel_size(self) -> int:
        return self.dtype.itemsize * self.channels

    def address_of(self, byte_in_row: Array, y: Array, z: Array) -> Array:
        return self.address + (z * self.height + y) * self.pitch + byte_in_row
