"""A launch that is split among processes ends exactly as it does in one."""

import os
import signal
import sys
import threading

import numpy as np
import psutil
import pytest
from whole_outcomes import ptx_of, summary

import tensorcraft as tc
from tensorcraft.runtime.isolation.worker import shared_worker
from tensorcraft.sim import batches, forks, launch, parallel
from tensorcraft.sim.heap import Heap
from tensorcraft.sim.lanes import Geometry
from tensorcraft.sim.loaded_module import LoadedModule

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks.")

BLOCKS, THREADS = 23, 64
SIZE = BLOCKS * THREADS
HEAD = """
__device__ float twice(const float* x) {
    return 2 * *x;
}
extern "C" __global__ void k(float* x, float* out, float** table) {
    __shared__ float s[64];
    const int t = threadIdx.x, b = blockIdx.x, i = 64 * b + t, last = gridDim.x - 1;
"""
INDEPENDENT = {
    "a copy": "out[i] = twice(x + i);",
    "in place": "x[i] += 1;",
    "interleaved": "out[t * gridDim.x + b] = x[t];",
    "single bytes": "if (t < 3) ((char*)out)[3 * b + t] = x[i];",
    "vectors, and some left unset": "if (t % 8 == 1) ((float4*)out)[i / 4] = ((float4*)x)[i / 4];",
    "through shared memory": "s[t] = x[i]; __syncthreads(); out[i] = s[63 - t];",
    "through global memory": "out[i] = x[i]; __syncthreads(); x[i] = out[i ^ 63];",
    "shared atomics": "s[t] = 0; __syncthreads(); atomicAdd(&s[t / 2], x[i]); __syncthreads(); out[i] = s[t];",
    "printing": 'if (t == 0) printf("%d %f\\n", b, x[i]);',
    "uneven work": "for (int n = 0; n < b; ++n) x[i] += out[i] = n;",
    "copies of what was never set": "if (t % 2) x[i] = out[i];",
    "a pointer in memory": "table[0][i] = x[i];",
}
DEPENDENT = {
    "a write after a write": ("if (b % last == 0) out[t] = b;", "race"),
    "a read after a write": ("if (b == 0) x[t] = -1; if (b == last) out[t] = x[t];", "race"),
    "a write after a read": ("if (b == 0) out[t] = x[t]; if (b == last) x[t] = -1;", "race"),
    "between two forks": ("out[i] = b == 12 ? x[t] : 1; if (b == last) x[t] = 0;", "race"),
    "a race in one block": ("s[t] = t; if (b < last) __syncthreads(); out[i] = s[63 - t];", "race"),
    "out of bounds": ("out[i + 1] = 1;", "out_of_bounds"),
    "a trap": ("out[i] = 1; if (b == 12) __trap();", "launch"),
    "a wait": ("out[i] = 1; if (b == 3) x[0] = -1; if (b == last) while (*(volatile float*)x != -1) {}", "race"),
    "a late copy of what was never set": ("x[i] = b == last && t % 2 ? out[i] : 1;", None),
    "the same value twice": ("out[t] = 1;", None),
    "global atomics": ("if (b > 10) out[i] = atomicAdd(x, 1);", None),
    "malloc": ("if (t == 0) ((void**)out)[b] = malloc(4);", None),
    "a wait for the last block": (
        "out[i] = 1; if (b == last) atomicExch(x, -1); if (b == 3) while (atomicAdd(x, 0) != -1) {}",
        None,
    ),
    "a clock": ("out[i] = clock();", None),
    "a late pointer in memory": ("x[i] = 1; if (b == last) table[0][t] = 1;", None),
    "too much printing": ('out[i] = 1; printf("%d\\n", i);', None),
}


@pytest.fixture
def merges(monkeypatch):
    """Makes every launch long enough to be split in three, and lists whether each split was merged."""
    monkeypatch.setattr(batches, "_BATCH_LANES", 2 * THREADS)
    monkeypatch.setattr(parallel, "_FIRST_LOOK", 0)
    monkeypatch.setattr(parallel, "_LEAST_SHARE", 1)
    monkeypatch.setattr(parallel, "_LEAST_PATIENCE_SECONDS", 60)
    monkeypatch.setattr(parallel, "usable_cores", lambda: 3)
    results, merge = [], parallel.Split.merge
    monkeypatch.setattr(parallel.Split, "merge", lambda *given: results.append(merge(*given)) or results[-1])
    children = psutil.Process().children()
    yield results
    assert set(psutil.Process().children()) <= set(children)


def run(body, budget=2, watcher=None):
    ptx, heap = ptx_of(f"{HEAD}{body}}}"), Heap()
    module = LoadedModule(ptx, heap)
    heap.limits.prints = 100
    x, hidden, table = (heap.allocate(name, 4 * SIZE, initialized=True) for name in ("x", "hidden", "table"))
    out = heap.allocate("out", 4 * SIZE)
    x.data.view(np.float32)[:] = np.arange(SIZE)
    table.data.view(np.int64)[0] = hidden.base
    arguments = [allocation.base.to_bytes(8, "little") for allocation in (x, out, table)]
    geometry = Geometry((BLOCKS, 1, 1), (THREADS, 1, 1))
    with tc.simulation_budget(budget):
        outcome = launch.simulate(ptx, "k", geometry, arguments, count=True, module=module, watcher=watcher)
    memory = [(each.data.tobytes(), each.written is None or each.written.tobytes()) for each in (x, out, hidden)]
    uses = {allocation.name: uses for allocation, uses in outcome.allocations.items()}
    return summary(outcome) | {"memory": memory, "uses": uses}


def run_alone(body, budget=2):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel, "usable_cores", lambda: 1)
        return run(body, budget)


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_blocks_are_merged(merges, monkeypatch, name):
    body = INDEPENDENT[name]
    if name in ("a pointer in memory", "copies of what was never set"):  # the first batch must meet these
        monkeypatch.setattr(parallel, "_FIRST_LOOK", 10**6)
    outcome = run(body)
    assert merges == [True]
    assert outcome == run_alone(body)
    assert outcome["findings"] == []


@pytest.mark.parametrize("name", DEPENDENT)
def test_other_launches_are_finished_by_one_process(merges, name):
    body, kind = DEPENDENT[name]
    outcome = run(body)
    assert True not in merges
    assert outcome == run_alone(body)
    assert [finding.kind for finding in outcome["findings"]] == ([kind] if kind else [])


@pytest.mark.parametrize("share", [0.6, 0.99, 1.5])
def test_the_budget_ends_a_launch_at_the_same_point(merges, monkeypatch, share):
    body = INDEPENDENT["a copy"]
    spent = run_alone(body)["cost"] * launch.DEFAULT_BUDGET
    monkeypatch.setattr(launch, "DEFAULT_BUDGET", int(share * spent / 2))
    outcome = run(body)
    assert outcome == run_alone(body)
    assert merges == [outcome["finished"]] == [share > 1]


class Writers:
    def __init__(self):
        self.blocks = set()

    def before_read(self, access, blocks):
        pass

    def before_write(self, access, blocks, atomic):
        self.blocks.update(blocks.tolist())


class MergingWriters(Writers):
    def result(self):
        return self.blocks

    def merge(self, result):
        self.blocks |= result


@pytest.mark.parametrize(("kind", "expected"), [(Writers, []), (MergingWriters, [True])])
def test_a_watcher_sees_every_block(merges, kind, expected):
    watcher = kind()
    run(INDEPENDENT["a copy"], watcher=watcher)
    assert (merges, watcher.blocks) == (expected, set(range(BLOCKS)))


def test_the_default_budget_keeps_a_launch_in_one_process(merges):
    run(INDEPENDENT["a copy"], budget=1)
    assert merges == []


@pytest.mark.parametrize(
    "accident", [lambda: os.kill(os.getpid(), signal.SIGKILL), signal.pause], ids=["dies", "hangs"]
)
def test_the_work_of_a_lost_fork_is_done_again(merges, monkeypatch, accident):
    monkeypatch.setattr(parallel.Split, "_run_share", lambda *_: accident())
    monkeypatch.setattr(parallel, "_LEAST_PATIENCE_SECONDS", 0)
    assert run(INDEPENDENT["in place"]) == run_alone(INDEPENDENT["in place"])
    assert merges == [False]


def test_a_launch_goes_on_if_no_process_can_be_made(merges, monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    assert run(INDEPENDENT["in place"]) == run_alone(INDEPENDENT["in place"])


def test_ctrl_c_leaves_no_fork_behind(merges, monkeypatch):
    monkeypatch.setattr(parallel.Split, "_run_share", lambda *_: signal.pause())
    monkeypatch.setattr(forks.Fork, "result", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        run(INDEPENDENT["a copy"])


def test_the_worker_process_never_forks():
    assert shared_worker().call(forks.usable_cores) == 1


def test_one_of_several_workers_or_threads_keeps_to_one_core(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    counts = [forks.usable_cores()]
    thread = threading.Thread(target=lambda: counts.append(forks.usable_cores()))
    thread.start()
    thread.join()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [*counts, forks.usable_cores()] == [4, 1, 1]
