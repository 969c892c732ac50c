"""Blocks with mbarriers share a batch. The outcome must be what it is with one block to a batch."""

import numpy as np
import pytest
from support import edited, kinds

from tensorcraft.runtime.compiling.compiler import compile_kernels
from tensorcraft.sim import batches, lockstep
from tensorcraft.sim.lanes import Geometry
from tensorcraft.sim.launch import simulate
from tensorcraft.sim.memory import Buffer

BLOCKS, THREADS, TILES = 5, 64, 6
SOURCE = f"""#include <cuda/barrier>
__global__ void k(const int4* x, int* y) {{
    __shared__ int4 tile[{THREADS}];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    const int t = threadIdx.x;
    if (t == 0) init(&barrier, {THREADS});
    __syncthreads();
    int sum = 0;
#pragma unroll 1
    for (int step = 0; step < {TILES}; ++step) {{
        cuda::memcpy_async(&tile[t], &x[(blockIdx.x * {TILES} + step) * {THREADS} + t], sizeof(int4), barrier);
        barrier.arrive_and_wait();  // full
        sum += tile[t ^ 33].y;
        barrier.arrive_and_wait();  // empty
    }}
    y[blockIdx.x * {THREADS} + t] = sum;
}}"""
FULL, EMPTY = "barrier.arrive_and_wait();  // full", "barrier.arrive_and_wait();  // empty"
IN_ONE_BLOCK = "if (blockIdx.x == 3 && step == 4)"
EDITS = {
    "as it is": (FULL, FULL, set()),
    "with cp.async": ("sizeof(int4), barrier", "cuda::aligned_size_t<8>(16), barrier", set()),
    "many threads initialize": ("if (t == 0) init", "if (t % 8 == 0) init", set()),
    "one block waits once more": (EMPTY, f"{IN_ONE_BLOCK} barrier.arrive_and_wait();\n{EMPTY}", set()),
    "no wait for the tile": (FULL, "", {"race"}),
    "no wait for the readers": (EMPTY, "", {"race"}),
    "one block does not wait for the readers": (EMPTY, f"{IN_ONE_BLOCK} continue;\n{EMPTY}", {"race"}),
    "one block writes what is read": (EMPTY, f"{IN_ONE_BLOCK} tile[t].y = 0;\n{EMPTY}", {"race"}),
    "two copies to one place": ("&tile[t],", "&tile[t & 62],", {"race"}),
    "one thread of one block leaves": (EMPTY, f"{IN_ONE_BLOCK} if (t == 9) return;\n{EMPTY}", {"barrier"}),
}
X = np.arange(BLOCKS * TILES * THREADS * 4, dtype=np.int32).reshape(BLOCKS, TILES, THREADS, 4)


def run(source):
    kernel = compile_kernels(source, ["k"], "sm_90a").kernels["k"]
    y = np.zeros((BLOCKS, THREADS), np.int32)
    geometry = Geometry((BLOCKS, 1, 1), (THREADS, 1, 1))
    return simulate(kernel.ptx, kernel.symbol, geometry, [Buffer("x", X, read_only=True), Buffer("y", y)]), y


@pytest.mark.parametrize("name", EDITS)
def test_a_batch_finds_what_single_blocks_do(name, monkeypatch):
    old, new, expected = EDITS[name]
    source = edited(SOURCE, old, new)
    monkeypatch.setattr(lockstep, "_MAX_LOGGED", 10)  # so that the log is shortened on the way
    together, y = run(source)
    monkeypatch.setattr(batches, "_BATCH_LANES", 1)
    alone, _ = run(source)
    assert together.findings == alone.findings
    assert expected <= kinds(together)
    if not expected:
        assert together.findings == []
        assert together.cost < alone.cost
        np.testing.assert_array_equal(y, X[:, :, np.arange(THREADS) ^ 33, 1].sum(axis=1))


def test_two_writes_race_only_in_the_block_where_they_differ():
    source = """__global__ void k(const int4* x, int* y) {
        __shared__ volatile int value;
        int* plain = const_cast<int*>(&value);
        if (threadIdx.x == 0) *plain = 1;
        __threadfence();
        if (threadIdx.x == 40) *plain = 1 + (blockIdx.x == 3);
        __syncthreads();
        y[blockIdx.x * 64 + threadIdx.x] = *plain;
    }"""
    (finding,) = run(source)[0].findings
    assert finding.message.startswith("Thread 40 of block 3 writes value[0], which thread 0 of block 3 writes")
