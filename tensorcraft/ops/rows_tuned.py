"""Spread a row over threads by its width, and launch the kernel of softmax and the norms."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorcraft.division import cdiv
from tensorcraft.ops.arrays import CPP_TYPES, VECTOR_BYTES
from tensorcraft.runtime.backend import Backend, Launch
from tensorcraft.runtime.compiler import CompiledKernel
from tensorcraft.runtime.library import library_kernel
from tensorcraft.sim.lanes import WARP, Geometry

VECTORS, MOST_VECTORS = 4, 8  # for each thread: enough bytes in flight, and all that its registers hold
MOST_THREADS = 512  # so that blocks can take turns on an SM
BLOCK_OF_SHORT_ROWS = 128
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
    threads = max(threads, min(4, vectors.bit_length() // 2 * 2))  # a row's lanes should cover whole sectors together
    if threads > WARP and cdiv(vectors, threads // 2) <= VECTORS + 1:  # just past a power of two
        threads //= 2
    if threads == 2 * WARP:  # the GPU cannot start such small blocks fast enough
        return Split(WARP, 1, cdiv(vectors, WARP)) if vectors <= WARP * MOST_VECTORS else Split(4 * WARP, 1, 3)
    cluster = 1
    if vectors > MOST_THREADS * MOST_VECTORS and has_clusters:
        cluster, threads = MAX_CLUSTER, 1 << (cdiv(vectors, MAX_CLUSTER * MOST_VECTORS) - 1).bit_length()
    threads = min(threads, MOST_THREADS)
    held = cdiv(vectors, threads * cluster)
    return Split(threads, cluster, held) if held <= MOST_VECTORS else Split(threads, cluster, VECTORS, True)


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
