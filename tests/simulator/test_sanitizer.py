"""Each fault is found on its line, and its fixed version is clean."""

import json

import numpy as np
import pytest
from hardware import RECORDED, faults, fingerprint
from support import floats, kinds, line_of

import tensorcraft as tc
from tensorcraft.runtime.backends.backend import Launch
from tensorcraft.runtime.backends.simulated import simulate_launch
from tensorcraft.runtime.compiling.compiler import compile_kernels
from tensorcraft.sim.lanes import Geometry
from tensorcraft.sim.memory import Buffer

KINDS_BY_TOOL = {
    "memcheck": {"out_of_bounds", "misaligned", "launch"},
    "racecheck": {"race"},
    "synccheck": {"barrier"},
    "initcheck": {"uninitialized"},
}


def simulate(source, blocks=1):
    kernel = compile_kernels(source, ["k"], "sm_90a").kernels["k"]
    geometry = Geometry((blocks, 1, 1), (faults.THREADS, 1, 1), faults.DYNAMIC_SHARED)
    launch = Launch(kernel, geometry, [floats(128), *np.zeros((2, 128), np.float32), np.int32(64)])
    with tc.simulation_budget(0.02):
        return simulate_launch(launch, buffers={"fresh": Buffer("fresh", launch.arguments[2], initialized=False)})


@pytest.mark.parametrize("name", faults.FAULTS)
def test_fault_and_its_twin(name):
    source = faults.source(name)
    found = simulate(source, faults.blocks(name))
    assert found.findings[0].kind == faults.FAULTS[name][0]
    assert line_of(source, "//!") in (found.findings[0].line, found.findings[0].other_line)
    assert simulate(faults.source(name, fixed=True), faults.blocks(name)).findings == []


@pytest.mark.parametrize("name", [name for name in faults.FAULTS if name not in faults.SIMULATOR_ONLY])
def test_it_finds_all_that_compute_sanitizer_found(name):
    recorded = json.loads((RECORDED / "faults.json").read_text())[name]
    assert recorded["source"] == fingerprint(faults.source(name)), "run `make record` on the reference GPU"
    found = kinds(simulate(faults.source(name), faults.blocks(name)))
    if name == "into the next shared array":  # compute-sanitizer sees only the race that this overrun causes
        assert "out_of_bounds" in found
        found.add("race")
    assert [tool for tool in recorded["found_by"] if not found & KINDS_BY_TOOL[tool]] == []


@pytest.mark.parametrize("name", faults.IDIOMS)
def test_an_idiom_is_clean(name):
    assert simulate(f"{faults.HEAD}{faults.IDIOMS[name]}}}", blocks=2).findings == []


def test_a_fence_publishes_only_what_came_before_it():
    source = f"{faults.HEAD}if (t == 0) {{ {faults.LOCK} {faults.UNLOCK} out[0] += in[blockIdx.x]; }} }}"
    assert kinds(simulate(source, blocks=2)) == {"race"}


def test_a_race_names_both_lines_both_threads_and_the_element():
    (finding,) = simulate(f"{faults.HEAD}s[t] = in[t];\nout[t] = s[63 - t];\n}}").findings
    assert (finding.line, finding.other_line) == (6, 5)
    assert finding.message.startswith("Thread 0 of block 0 reads s[63], which thread 63 of block 0 writes on line 5")


def test_a_race_between_blocks_of_different_batches():
    source = """__global__ void k(int* x) {
        if (blockIdx.x == 0 && threadIdx.x == 0) x[1] = x[0];
        if (blockIdx.x == 199 && threadIdx.x == 0) x[0] = 5;
    }"""
    assert kinds(tc.Kernel(source, "k").trace(200, 1024, np.zeros(2, np.int32))) == {"race"}


def test_a_fault_in_an_inlined_helper_or_header_is_on_the_learners_line():
    source = """__device__ float get(const float* p) {
        return __ldg(p + 1);
    }
    __global__ void k(float* x) { x[0] = get(x); }"""
    (finding,) = tc.Kernel(source, "k").trace(1, 1, floats(1)).findings
    assert (finding.kind, finding.line) == ("out_of_bounds", 2)


def test_a_hopeless_launch_is_given_up_early_in_its_first_batch():
    kernel = tc.Kernel("__global__ void k(volatile float* x) { while (x[0] < clock64() + 1) {} }", "k")
    with tc.simulation_budget(0.02):
        one_batch, many = (kernel.trace(blocks, 1024, floats(1)) for blocks in (16, 16_000))
    assert "simulation_budget" in many.findings[0].advice
    assert many.total.instructions == pytest.approx(one_batch.total.instructions / 8, rel=0.1)


def test_a_launch_too_large_to_simulate_is_refused():
    kernel = tc.Kernel("__global__ void k(float* x) { if (x[0] > 9) __trap(); }", "k")
    (finding,) = kernel.trace(2**31 - 1, 1024, floats(1)).findings
    assert finding.kind == "timeout"
    assert "too much work" in finding.message


@pytest.mark.parametrize("staying", [32, 16])
def test_threads_that_skip_a_barrier_and_end_release_it(staying):
    """As PTX says of `exit`. The compiler makes the same code of this `if` and of an early return."""
    body = f"if (t < {staying}) {{ s[t] = in[t]; __syncthreads(); out[t] = s[t ^ 1]; }}"
    outcome = simulate(f"{faults.HEAD}{body}}}")
    assert (outcome.finished, outcome.findings) == (True, [])


def test_a_shared_array_has_its_own_name_in_a_function_whose_name_ends_in_a_digit():
    source = """__device__ float read4() { __shared__ float sc[8]; sc[threadIdx.x] = 1; __syncthreads(); return sc[0]; }
        extern "C" __global__ void k(float* x, float* y, float* z, int n) { x[threadIdx.x] = read4(); }"""
    assert "but sc has 8 elements" in simulate(source).findings[0].message


@pytest.mark.parametrize(("readers", "distance", "is_suggested"), [(32, 1, True), (32, 32, False), (64, 1, False)])
def test_a_warp_barrier_is_suggested_only_within_a_warp_that_runs_alone(readers, distance, is_suggested):
    source = f"""extern "C" __global__ void k(float* x, float* y, float* z, int n) {{
        __shared__ float s[128]; s[threadIdx.x] = x[threadIdx.x];
        if (threadIdx.x < {readers}) y[threadIdx.x] = s[threadIdx.x ^ {distance}]; }}"""
    assert ("__syncwarp" in simulate(source).findings[0].advice) == is_suggested
