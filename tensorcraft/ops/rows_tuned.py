"""Spread a row over threads by its width, and launch the kernel of softmax and the norms."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorcraft.ops.arrays import CPP_TYPES, VECTOR_BYTES
from tensorcraft.ops.operator import cdiv
from tensorcraft.runtime.backend import Backend, Launch
from tensorcraft.runtime.compiler import CompiledKernel
from tensorcraft.runtime.library import library_kernel
from tensorcraft.sim.lanes import WARP, Geometry

VECTORS = 4  # for each thread: enough bytes in flight, in few enough registers
BLOCK_OF_SHORT_ROWS = 128
ROW_THREADS = 256  # beyond these a row goes to a cluster, so that several blocks take turns on each SM
MAX_CLUSTER = 8


class Split(NamedTuple):
    row_threads: int
    cluster: int
    vectors: int
    is_read_twice: bool = False

    @property
    def block(self) -> int:
        return self.row_threads if self.row_threads > WARP else BLOCK_OF_SHORT_ROWS


@lru_cache(maxsize=1024)
def choose_split(vectors: int, has_clusters: bool) -> Split:
    """For a row that touches this many vectors."""
    threads = 1 << (cdiv(vectors, VECTORS) - 1).bit_length()
    if threads < 8:  # a row's lanes should cover 128 bytes together, if it has as many
        threads = min(8, 1 << (vectors - 1).bit_length())
    if threads > WARP and cdiv(vectors, threads // 2) <= VECTORS + 1:  # just past a power of two
        threads //= 2
    most_blocks = MAX_CLUSTER if has_clusters else 1
    cluster = min(most_blocks, max(1, threads // ROW_THREADS))
    row_threads = min(threads // cluster, 512)
    held = cdiv(vectors, row_threads * cluster)
    return Split(row_threads, cluster, held) if held <= 2 * VECTORS else Split(row_threads, cluster, VECTORS, True)


@cache
def compile_split(state: str, dtype: np.dtype[Any], split: Split, aligned: bool, architecture: str) -> CompiledKernel:
    numbers = (split.block, split.row_threads, split.cluster, split.vectors, int(aligned), int(split.is_read_twice))
    instance = f"normalise<{CPP_TYPES[dtype]}, {state}, {', '.join(map(str, numbers))}>"
    return library_kernel("rows/normalise.cu", instance, architecture).kernels[instance]


def run(
    state: str,
    eps: float,
    backend: Backend,
    sizes: dict[str, int],
    inputs: list[Any],
    out: Any,
    split: Split | None = None,
) -> None:
    rows, cols, count = sizes["rows"], sizes["cols"], VECTOR_BYTES // out.itemsize
    aligned = cols % count == 0
    split = split or choose_split(cdiv(cols + (0 if aligned else count - 1), count), backend.device.has("clusters"))
    kernel = compile_split(state, out.dtype, split, aligned, backend.device.architecture)
    geometry = Geometry((cdiv(rows, split.block // split.row_threads) * split.cluster, 1, 1), (split.block, 1, 1))
    x, weight, shift = (*inputs, None, None)[:3]
    backend.run(Launch(kernel, geometry, [x, weight, shift, out, np.uint64(rows), np.int32(cols), np.float32(eps)]))
