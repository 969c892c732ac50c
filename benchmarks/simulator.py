"""The simulator's speed and memory, beside Numba's CUDA simulator. Needs `pip install numba`, and no GPU."""

import os
import resource
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil

import tensorcraft as tc
from tensorcraft.ops.gemm import GEMM
from tensorcraft.sim.forks import usable_cores

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
os.environ["TENSORCRAFT_BACKEND"] = "sim"

from numba import cuda, float32

TILE = 32
SMALL = (64, 64, 64)
LARGE = ((1024, 1024, 1024), (2208, 2208, 2208))  # the second is ten times the work


@cuda.jit
def numba_tiled(a, b, c):
    a_tile = cuda.shared.array((TILE, TILE), float32)
    b_tile = cuda.shared.array((TILE, TILE), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    col, row = cuda.grid(2)
    total = float32(0)
    for tile_k in range(0, a.shape[1], TILE):
        a_tile[ty, tx] = a[row, tile_k + tx]
        b_tile[ty, tx] = b[tile_k + ty, col]
        cuda.syncthreads()
        for k in range(TILE):
            total += a_tile[ty, k] * b_tile[k, tx]
        cuda.syncthreads()
    c[row, col] = total


def with_numba(a, b):
    c = np.empty_like(a)
    numba_tiled[(len(a) // TILE,) * 2, (TILE, TILE)](a, b, c)
    return c


def with_ours(a, b):
    return tc.gemm(a, b, stage="tiled")


def seconds(multiply, shape, repeats):
    inputs = GEMM.make_inputs(dict(zip(GEMM.sizes, shape, strict=True)), np.random.default_rng(0))
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = multiply(inputs["A"], inputs["B"])
        times.append(time.perf_counter() - start)
        assert not GEMM.expected(inputs, {})["C"].misses(result).any()
    return statistics.median(times)


def seconds_and_megabytes(shape):
    """The memory is the peak of the sum over this process and its forks, sampled ten times a second."""
    inputs = GEMM.make_inputs(dict(zip(GEMM.sizes, shape, strict=True)), np.random.default_rng(0))
    ended = threading.Event()

    def peak_bytes():
        peak, this = 0, psutil.Process()
        while not ended.wait(0.1):
            with suppress(psutil.Error):  # a fork has just ended
                peak = max(peak, sum(process.memory_info().rss for process in (this, *this.children())))
        return peak

    with ThreadPoolExecutor(1) as pool:
        peak, start = pool.submit(peak_bytes), time.perf_counter()
        try:
            result = with_ours(inputs["A"], inputs["B"])
        finally:
            taken = time.perf_counter() - start
            ended.set()
    assert not GEMM.expected(inputs, {})["C"].misses(result).any()
    return taken, peak.result() / 2**20


def seconds_to_refuse(body, grid, block):
    kernel = tc.Kernel(f"__global__ void k(volatile float* x) {{ {body} }}", "k")
    start = time.perf_counter()
    try:
        kernel.launch(grid, block, np.ones(1024, np.float32))
    except tc.KernelError as error:
        return f"{time.perf_counter() - start:.1f} s: {error.findings[-1].message}"
    raise AssertionError("the launch should have been stopped")


small = seconds(with_ours, SMALL, 21)
print(f"tiled GEMM, 64^3: {small * 1e3:.1f} ms")
for shape in ((128, 128, 160), (640, 640, 640)):
    taken, work = seconds(with_ours, shape, 3), np.prod(shape) / np.prod(SMALL)
    print(f"{shape}: {taken:.3f} s, {taken / small:.1f} times as long for {work:.0f} times the work")
with tc.simulation_budget(100):
    for shape in LARGE:
        taken, megabytes = seconds_and_megabytes(shape)
        print(f"{shape} on {usable_cores()} cores: {taken:.1f} s, {megabytes:.0f} MB")
print("endless, one thread:", seconds_to_refuse("while (x[0] < clock64() + 2) {}", 1, 1))
print("endless, many threads:", seconds_to_refuse("while (x[threadIdx.x] < clock64() + 2) {}", 64, 256))
print("too large:", seconds_to_refuse("if (x[threadIdx.x] < 0) __trap();", 10**9, 256))
print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
theirs = seconds(with_numba, SMALL, 3)
print(f"Numba, 64^3: {theirs:.2f} s, {theirs / small:.0f} times as long")
