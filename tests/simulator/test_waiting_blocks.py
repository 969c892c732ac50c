"""Blocks that wait for one another: at a barrier of the grid, or for a flag."""

import numpy as np
import pytest
from support import edited, kinds, line_of

import tensorcraft as tc
from tensorcraft.runtime.backends.backend import Launch
from tensorcraft.runtime.backends.simulated import simulate_launch
from tensorcraft.runtime.compiling.compiler import compile_kernels
from tensorcraft.sim.lanes import Geometry

FULL_GPU = (132 * 8, 256)  # blocks, and threads in each


def simulated(source, blocks, threads, *arrays, is_cooperative=False):
    """The outcome of a launch whose budget would last for months."""
    geometry = Geometry((blocks, 1, 1), (threads, 1, 1), is_cooperative=is_cooperative)
    kernel = compile_kernels(source, ["k"], "sm_90a").kernels["k"]
    with tc.simulation_budget(1e6):
        return simulate_launch(Launch(kernel, geometry, list(arrays)), count=True)


# In each round, every thread takes over the value of a thread of a distant block.
REVERSALS = """__global__ void k(int* x, unsigned* counter) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (int round = 0; round < 3; round += 2) {
        const int other = x[gridDim.x * blockDim.x - 1 - i];
        sync_grid(counter, round + 1);  // after the reads
        x[i] = other + i;
        sync_grid(counter, round + 2);  // after the writes
    }
}"""
COOPERATIVE = f"""#include <cooperative_groups.h>
__device__ void sync_grid(unsigned*, int) {{ cooperative_groups::this_grid().sync(); }}
{REVERSALS}"""
BY_HAND = f"""__device__ void sync_grid(unsigned* counter, int number) {{
    __syncthreads();
    if (threadIdx.x == 0) {{
        __threadfence();
        atomicAdd(counter, 1);
        while (*(volatile unsigned*)counter < number * gridDim.x) {{}}
        __threadfence();  // acquire
    }}
    __syncthreads();
}}
{REVERSALS}"""


def reversals(source, blocks, threads, **geometry):
    """The outcome, and whether the result is right."""
    i = np.arange(blocks * threads, dtype=np.int32)
    x = i * 7
    expected = (x[::-1] + i)[::-1] + i
    outcome = simulated(source, blocks, threads, x, np.zeros(1, np.uint32), **geometry)
    return outcome, np.array_equal(x, expected)


@pytest.mark.parametrize("size", [(1, 32), (70, 250), pytest.param(FULL_GPU, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("source", [COOPERATIVE, BY_HAND], ids=["cooperative", "by hand"])
def test_a_barrier_of_the_grid_orders_all_blocks(source, size):
    outcome, is_right = reversals(source, *size, is_cooperative=source is COOPERATIVE)
    assert (outcome.findings, is_right) == ([], True)
    assert outcome.lines[line_of(source, "x[i] =")].global_stores.accesses == 2 * size[0] * size[1]


@pytest.mark.parametrize(
    ("source", "missing"),
    [
        (COOPERATIVE, "sync_grid(counter, round + 1);"),
        (COOPERATIVE, "sync_grid(counter, round + 2);"),
        (BY_HAND, "__threadfence();  // acquire"),
    ],
    ids=["before the writes", "before the reads", "the second fence"],
)
def test_a_race_across_a_missing_barrier_of_the_grid(source, missing):
    outcome, _ = reversals(edited(source, missing, ""), 70, 256, is_cooperative=source is COOPERATIVE)
    assert kinds(outcome) == {"race"}


def test_a_barrier_of_the_grid_needs_a_cooperative_launch():
    (finding,) = reversals(COOPERATIVE, 2, 32)[0].findings
    assert (finding.kind, "not cooperative" in finding.message) == ("launch", True)
    assert line_of(COOPERATIVE, "this_grid") in (finding.line, *finding.callers)


def test_a_cooperative_launch_must_fit_the_gpu():
    (finding,) = reversals(COOPERATIVE, 265, 1024, is_cooperative=True)[0].findings
    assert (finding.kind, "at most 264" in finding.message) == ("launch", True)


@pytest.mark.parametrize("absent", [0, 3])
def test_a_block_that_skips_a_barrier_of_the_grid(absent):
    source = edited(COOPERATIVE, "    for (int round", f"    if (blockIdx.x == {absent}) return;\n    for (int round")
    (finding,) = reversals(source, 5, 32, is_cooperative=True)[0].findings
    assert (finding.kind, "Only 4 of the 5 blocks" in finding.message) == ("barrier", True)


@pytest.mark.exhaustive
def test_a_barrier_for_more_blocks_than_a_gpu_holds_never_ends():
    (finding,) = reversals(BY_HAND, 265, 1024)[0].findings
    assert (finding.kind, finding.line) == ("timeout", line_of(BY_HAND, "while"))


WAIT = "while (!*flag) {}"
LATE_WAIT = f"""__global__ void k(int* x, volatile int* flag) {{
    if (threadIdx.x) return;
    atomicAdd(x, 1);
    if (blockIdx.x == 0) printf("once");
    if (blockIdx.x == 39) {{ x[1] = 5; __threadfence(); *flag = 1; }}
    if (blockIdx.x == 20) {{ {WAIT} __threadfence(); x[2] = x[1]; }}
}}"""


@pytest.mark.parametrize("wait", [WAIT, "for (int tries = 0; !*flag; ++tries) if (tries > 1000000) __trap();"])
def test_a_block_may_wait_for_a_much_later_one(wait):
    x = np.zeros(3, np.int32)
    outcome = simulated(edited(LATE_WAIT, WAIT, wait), 40, 1024, x, np.zeros(1, np.int32))
    assert (outcome.findings, outcome.printed, x.tolist()) == ([], "once", [40, 5, 5])


def polling(loop):
    source = (
        f"__global__ void k(volatile int* flag, int* x) {{ __shared__ int seen; int tries = 0;\n{loop}\n*x = tries; }}"
    )
    return simulated(source, 1, 64, np.zeros(1000, np.int32), np.zeros(1, np.int32)).findings


@pytest.mark.parametrize(
    "loop",
    [
        "while (!*flag) {}",
        "while (!*flag) ++tries;",
        "while (!atomicAdd((int*)flag, 0)) if (++tries > 16) __nanosleep(tries);",
        "while (!*flag) { const long long start = clock64(); while (clock64() < start + 10) {} }",
        "while (__any_sync(~0u, !flag[threadIdx.x])) __threadfence_block();",
        "do { __syncthreads(); if (threadIdx.x == 0) seen = *flag; __syncthreads(); } while (!seen);",
    ],
)
def test_endless_polling_is_found_whatever_the_budget(loop):
    (finding,) = polling(loop)
    assert (finding.kind, finding.line, "still polling" in finding.message) == ("timeout", 2, True)


@pytest.mark.parametrize(
    "loop",
    [
        "while (!*flag && ++tries < 2000) {}",
        "while (!flag[tries] && ++tries < 900) {}",
        "for (const long long start = clock64(); !*flag && clock64() - start < 100000000;) {}",
        "while (!*flag) { if (++tries == 2000) atomicExch((int*)flag, 1); }",
        "while (!*flag) atomicMax((int*)flag, ++tries / 2000);",
    ],
)
def test_polling_that_ends_by_itself_is_not_called_endless(loop):
    assert polling(f"if (threadIdx.x) return; {loop}") == []


# Each block publishes its own total, and then adds up its predecessors' until it finds one that has a whole prefix.
LOOK_BACK = """__global__ void k(volatile int* status, int* prefixes) {
    if (threadIdx.x) return;
    const int own = blockIdx.x + 1;
    status[blockIdx.x] = 4 * own + (blockIdx.x ? 1 : 2);
    int prefix = 0;
    for (int other = blockIdx.x - 1, seen = 0; other >= 0 && seen % 4 != 2; --other) {
        while (!(seen = status[other])) __threadfence_block();
        prefix += seen / 4;
    }
    status[blockIdx.x] = 4 * (prefix + own) + 2;
    prefixes[blockIdx.x] = prefix;
}"""


def test_a_decoupled_look_back_crosses_batches():
    status, prefixes = np.zeros((2, 150), np.int32)
    assert simulated(LOOK_BACK, 150, 256, status, prefixes).findings == []
    np.testing.assert_array_equal(prefixes, np.arange(150).cumsum())
