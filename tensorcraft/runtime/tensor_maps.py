"""Descriptors that tell the Tensor Memory Accelerator how to cut a matrix into tiles."""

import ctypes
from functools import lru_cache
from typing import Any

import numpy as np

from tensorcraft.sim.values import Array

_DESCRIPTOR = np.dtype([("opaque", np.uint64, 16)])


def tensor_map(matrix: Any, tile_rows: int, tile_columns: int) -> Array:
    """For tiles 128 bytes wide, swizzled in shared memory. Reads past the edge give zeros; writes are dropped.

    The matrix and each of its rows must start at a multiple of 16 bytes.
    """
    return _encode(matrix.data.ptr, matrix.shape, matrix.strides[0], matrix.itemsize, tile_rows, tile_columns)


@lru_cache(maxsize=256)
def _encode(address: int, shape: tuple[int, int], pitch: int, item_size: int, *tile: int) -> Array:
    from cuda.bindings import driver

    status, descriptor = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * item_size}"),
        2,
        address,
        [driver.cuuint64_t(extent) for extent in reversed(shape)],
        [driver.cuuint64_t(pitch)],
        [driver.cuuint32_t(extent) for extent in reversed(tile)],
        [driver.cuuint32_t(1)] * 2,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status != 0:
        raise RuntimeError(f"cuTensorMapEncodeTiled failed for a matrix of shape {shape}: {status!r}")
    return np.frombuffer(ctypes.string_at(descriptor.getPtr(), _DESCRIPTOR.itemsize), _DESCRIPTOR)
