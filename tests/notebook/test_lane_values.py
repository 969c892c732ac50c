import numpy as np
import pytest

import tensorcraft as tc
from tensorcraft import plots
from tensorcraft.runtime.compiling.variable_types import variable_types


def stepper_of(body, element="float", dtype=np.float32, threads=32, warp=0):
    source = f"""#include <cuda_fp16.h>
    #include <cuda_pipeline.h>
    __global__ void k({element}* x) {{ const int t = threadIdx.x;
    {body} }}"""
    x = (np.arange(256) - 2.5).astype(dtype)
    return plots.steps(tc.Kernel(source, "k").trace(2, threads, x), warp)


def all_values(stepper):
    found = []
    for position in range(1, stepper.slider.max + 1):
        stepper.slider.value = position
        found.append(stepper.values)
    return found


def test_each_step_has_the_values_of_its_moment():
    stepper = stepper_of("if (blockIdx.x == 0 && t % 2) x[t] *= 2;", threads=64, warp=1)
    loaded, stored = all_values(stepper)
    assert list(loaded.lanes) == list(range(1, 32, 2))
    assert (loaded.lanes[3].index, loaded.lanes[3].texts, stored.lanes[3].texts) == (35, ["32.5"], ["65"])
    assert "stored to <code>x</code>, as float32" in stepper.table.value
    assert "lane 3 [35]" in stepper.table.value


def test_uninitialized_values_are_marked():
    stepper = stepper_of("__shared__ float tile[32]; if (t < 16) tile[t] = t; __syncthreads(); x[t] = tile[t];")
    written, read, stored = all_values(stepper)
    assert not written.has_uninitialized
    for values in (read, stored):
        assert [lane.texts for lane in values.lanes.values()] == [[str(t)] for t in range(16)] + [["?"]] * 16
    assert "is an uninitialized value" in stepper.table.value


@pytest.mark.parametrize(
    ("element", "dtype", "declared", "name", "texts"),
    [
        ("int", np.int32, "int", "int32", ["-1"]),
        ("half2", np.float16, "half2", "float16", ["-0.5", "0.5"]),
        ("float4", np.float32, "float4", "float32", ["1.5", "2.5", "3.5", "4.5"]),
        ("int", np.int32, "decltype(1)", "32-bit words", ["0xffffffff"]),
    ],
)
def test_values_have_the_arrays_type(element, dtype, declared, name, texts):
    body = f"__shared__ {declared} tile[32]; tile[t] = x[t]; __syncthreads(); x[32 + t] = tile[31 - t];"
    loaded, stored, *_ = all_values(stepper_of(body, element, dtype))
    assert loaded.type_name == np.dtype(dtype).name
    assert (stored.type_name, stored.lanes[1].texts) == (name, texts)


def test_bytes_that_hold_floats_have_the_instructions_type():
    body = """__shared__ __align__(4) char bytes[128];
    asm volatile("st.shared.f32 [%0], %1;" :: "r"(unsigned(__cvta_generic_to_shared(bytes + 4 * t))), "f"(t / 2.0f));"""
    assert stepper_of(body).values.lanes[3].texts == ["1.5"]


def test_merged_accesses_have_all_their_values():
    body = """__shared__ __align__(16) float tile[128];
    for (int i = 3; i >= 0; --i) tile[4 * t + i] = 10 * t + i;
    __syncthreads();
    x[t] = tile[t];"""
    stored, *_ = all_values(stepper_of(body))
    assert (stored.lanes[2].index, stored.lanes[2].texts) == (8, ["20", "21", "22", "23"])


def test_an_asynchronous_copy_shows_its_values():
    body = """__shared__ float tile[32];
    __pipeline_memcpy_async(tile + t, x + t, 4); __pipeline_commit(); __pipeline_wait_prior(0); x[32 + t] = tile[t];"""
    assert stepper_of(body).values.lanes[0].texts == ["-2.5"]


def test_faulty_lanes_have_no_values():
    (partly,) = all_values(stepper_of("x[t + 250] = 1;"))
    assert list(partly.lanes) == list(range(6))
    assert all_values(stepper_of("x[t + 300] = 1;")) == [None]


def test_a_stage_has_its_shared_arrays_types():
    stepper = plots.steps(tc.trace_stage("gemm", "tiled", M=32, N=32, K=32))
    stepper.slider.value = stepper.slider.max - 1
    assert stepper.values.type_name == "float32"
    assert "loaded from" in stepper.table.value


def test_only_plain_declarations_give_a_type():
    source = """__device__ unsigned int count = 0; __device__ float f(int);
    // __shared__ int commented[2];
    __shared__ alignas(sizeof(float4)) half a[N][N + 1], b[2]; extern __shared__ double dynamic[];
    __shared__ T generic[4]; __shared__ float* pointers[4]; __shared__ int twice; __shared__ float twice;"""
    assert variable_types(source) == {"count": np.uint32, "a": np.float16, "b": np.float16, "dynamic": np.float64}
