"""The transpose of a matrix, as a new row-major matrix."""

from functools import cache
from typing import Any

import numpy as np

from tensorcraft.division import cdiv
from tensorcraft.ops.arrays import MAX_EXTENT, VECTOR_BYTES
from tensorcraft.ops.frontend import apply
from tensorcraft.ops.operator import Expected, Operator
from tensorcraft.runtime.backend import Backend, Launch
from tensorcraft.runtime.compiler import CompiledKernel
from tensorcraft.runtime.library import library_kernel
from tensorcraft.sim.lanes import Geometry

TILE_BYTES, THREADS = 256, 512  # a tile is square, with rows of this length

TRANSPOSE = Operator(
    "transpose",
    sizes=("rows", "cols"),
    inputs={"in": ("rows", "cols")},
    outputs={"out": ("cols", "rows")},
    reference=lambda arrays, rows: {"out": Expected(arrays["in"].T[rows].astype(np.float64), 0.0)},
    flops=lambda sizes: 0,
    limits={stage: {"rows": 65535 * 8} for stage in ("naive", "shared", "padded")},  # gridDim.y
)


def transpose(x: Any, *, stage: str | None = None, out: Any = None) -> Any:
    return apply(TRANSPOSE, {"x": x}, _layout, _tuned, stage, out)


def _layout(x: Any) -> tuple[list[Any], dict[str, int], tuple[int, ...]]:
    if x.ndim != 2 or max(x.shape) > MAX_EXTENT:
        raise ValueError(f"x must be a matrix with sides under 2^31, but its shape is {x.shape}")
    return [x], {"rows": x.shape[0], "cols": x.shape[1]}, x.shape[::-1]


@cache
def compile_transpose(item_size: int, count: int, architecture: str) -> CompiledKernel:
    instance = f"transpose<uint{8 * item_size}_t, {count}, {TILE_BYTES // item_size}, {THREADS}>"
    return library_kernel("transpose/tiles.cu", instance, architecture).kernels[instance]


def _tuned(backend: Backend, sizes: dict[str, int], inputs: list[Any], out: Any) -> None:
    rows, cols, count = sizes["rows"], sizes["cols"], VECTOR_BYTES // out.itemsize
    kernel = compile_transpose(out.itemsize, 1 if (rows | cols) % count else count, backend.device.architecture)
    tile = TILE_BYTES // out.itemsize
    geometry = Geometry((cdiv(rows, tile) * cdiv(cols, tile), 1, 1), (THREADS, 1, 1))
    backend.run(Launch(kernel, geometry, [inputs[0], out, np.int32(rows), np.int32(cols)]))
