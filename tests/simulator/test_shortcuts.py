"""The simulator's shortcuts change nothing: a launch ends as it does when every access takes the long way."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from whole_outcomes import ptx_of, whole_outcome

from tensorcraft.sim import access, backlog, batches
from tensorcraft.sim.lanes import Geometry
from tensorcraft.sim.launch import simulate
from tensorcraft.sim.memory import Access, Buffer
from tensorcraft.sim.races import RaceDetector

# Each step is a row of seven numbers: an action, the three terms of an index, a guard of two, and a barrier.
SCRIPTED = """
struct Step { int action, per_thread, per_block, start, first, last, barrier; };
struct Script { Step steps[4]; };
extern "C" __global__ void k(float* x, Script script) {
    __shared__ __align__(8) float s[512];
    const int t = threadIdx.x;
    float v = t;
    for (int i = t; i < 500; i += 64) s[i] = i;
    __syncthreads();
#pragma unroll
    for (int n = 0; n < 4; ++n) {
        const Step step = script.steps[n];
        const int same = (step.per_thread * t + step.start) & 255;
        const int own = (step.per_thread * t + step.per_block * blockIdx.x + step.start) & 1023;
        if (t >= step.first && t < step.last) {
            switch (step.action) {
            case 0: v += s[same]; break;
            case 1: s[same] = v; break;
            case 2: v += s[own & 511]; break;
            case 3: s[own & 511] = v; break;
            case 4: v += ((float2*)s)[same].x * ((float2*)s)[same].y; break;
            case 5: ((float2*)s)[same] = make_float2(v, 1); break;
            case 6: v += x[own]; break;
            case 7: x[own] = v; break;
            case 8: x[own] += v; break;
            case 9: ((float2*)x)[own] = make_float2(v, v); break;
            case 10: atomicAdd(&x[own], 1); break;
            }
        }
        if (step.barrier == 1) __syncthreads();
        if (step.barrier == 2) __syncwarp();
    }
    x[2048 + 64 * blockIdx.x + t] = v;
}"""
BLOCKS = 7


def random_script(rng):
    """All in shared memory or all in global memory. Most numbers stay from step to step, so many do not race."""
    actions = range(6) if rng.random() < 0.5 else range(6, 11)
    terms = [(1, 1, 1, 2, -1, 0), (64, 64, 128, 0), (0, 1, 64, 448), (0, 0, 9), (64, 64, 33)]
    row, rows = [choices[0] for choices in terms], []
    for _ in range(4):
        row = [rng.choice(choices) if rng.random() < 0.2 else kept for kept, choices in zip(row, terms, strict=True)]
        rows.append([rng.choice(actions), *row, rng.integers(3)])
    return np.array(rows, np.int32)


def run(script):
    x = np.arange(2048 + 64 * BLOCKS, dtype=np.float32)
    return whole_outcome(SCRIPTED, Geometry((BLOCKS, 1, 1), (64, 1, 1)), {"x": x}, script.tobytes(), writers_of="x")


def resolve_every_lane(state, address, *rest):
    return access.resolve_for(state, state.lanes, state.lanes.pick(address), *rest)


@pytest.mark.parametrize("capacity", [1 << 25, 3000], ids=["roomy", "overflowing"])
def test_random_launches_end_as_without_the_shortcuts(monkeypatch, capacity):
    monkeypatch.setattr(batches, "_BATCH_LANES", 3 * 64)
    monkeypatch.setattr(backlog, "_MAX_UNPACKED_BYTES", 0)
    monkeypatch.setattr(backlog, "_BYTES_FOR_EACH_BYTE", 0)
    monkeypatch.setattr(backlog, "_LEAST_BYTES", capacity)
    rng = np.random.default_rng(capacity)
    scripts = [random_script(rng) for _ in range(150)]
    quick = list(map(run, scripts))

    monkeypatch.setattr(RaceDetector, "defer", lambda *_, **__: False)
    monkeypatch.setattr(access, "resolve", resolve_every_lane)
    monkeypatch.setattr(Access, "run", None)
    for script, outcome in zip(scripts, quick, strict=True):
        assert outcome == run(script), script
    kinds = Counter(next((finding.kind for finding in outcome["findings"]), "clean") for outcome in quick)
    assert min(kinds["clean"], kinds["race"]) > 20, kinds


def test_memory_does_not_grow_with_the_accesses_between_two_barriers():
    source = """extern "C" __global__ void k(float* x, int rounds) {
        __shared__ volatile float s[32];
        for (int n = 0; n < rounds; ++n) {
            s[threadIdx.x] = x[threadIdx.x];
            __syncwarp();
        }
    }"""
    ptx, x = ptx_of(source), Buffer("x", np.ones(32, np.float32))

    def peak_bytes(rounds):
        tracemalloc.start()
        outcome = simulate(ptx, "k", Geometry((512, 1, 1), (32, 1, 1)), [x, np.int32(rounds).tobytes()])
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert outcome.finished
        return peak

    assert peak_bytes(1500) < 1.2 * peak_bytes(500)
