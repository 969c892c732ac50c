"""Put a backend's arrays in the form that kernels want."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorcraft.sim.values import FLOATS

VECTOR_BYTES = 16
CPP_TYPES = {FLOATS["f32"]: "float", FLOATS["f16"]: "half", FLOATS["bf16"]: "__nv_bfloat16"}
MAX_EXTENT = 2**31 - 2**20  # kernels index an axis with int, up to a tile past its end


def address(array: Any) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def is_dense(array: Any) -> bool:
    return bool(array.flags.c_contiguous) and address(array) % VECTOR_BYTES == 0


def dense(array: Any) -> Any:
    """In row-major order, at a multiple of 16 bytes."""
    return array if is_dense(array) else array.copy("C")


def can_write_directly(out: Any, inputs: Iterable[Any]) -> bool:
    """Blocks still read the inputs while others already write, so a contiguous output must also lie apart from them."""
    if not out.flags.c_contiguous:
        return False
    start = address(out)
    return not any(start < address(array) + array.nbytes and address(array) < start + out.nbytes for array in inputs)
