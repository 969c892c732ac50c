"""Each fault is found on its line, and its mended twin is clean."""

import numpy as np
import pytest
from support import edited, floats, kinds, line_of

import tensorcraft as tc

HEAD = """__global__ void k(const float* in, float* out, int n) {
__shared__ __align__(16) float s[64], next[64];
const int t = threadIdx.x;
"""
# The kind, the body with `//!` on the line to be named, and the edit that mends it.
FAULTS = {
    "read past the end": ("out_of_bounds", "out[t] = in[t + 65]; //!", "65", "64"),
    "write before the start": ("out_of_bounds", "out[t - 1] = 1; //!", "t - 1", "t"),
    "far away": ("out_of_bounds", "out[t] = in[(size_t)n << 40]; //!", "<< 40", ""),
    "into the next shared array": (
        "out_of_bounds",
        "next[t] = 0;\ns[t + 1] = 1; //!\n__syncthreads(); out[t] = s[1] + next[63 - t];",
        *("s[t + 1]", "s[t]"),
    ),
    "local array": (
        "out_of_bounds",
        "float a[8]; for (int i = 0; i < 8; ++i) a[i] = in[i];\nout[t] = a[t % 9]; //!",
        *("% 9", "% 8"),
    ),
    "vector": (
        "misaligned",
        "out[t] = ((const float4*)(in + 2))[t % 8].w * ((const float4*)(in + 2))[t % 8].x; //!",
        "+ 2",
        "+ 4",
    ),
    "read before the write is certain": (
        "race",
        "s[t] = in[t];\n/**/\nout[t] = s[63 - t]; //!",
        "/**/",
        "__syncthreads();",
    ),
    "write before the read is certain": (
        "race",
        "s[t] = in[t]; __syncthreads(); float v = s[63 - t];\n/**/\ns[t] = v; //!\n__syncthreads(); out[t] = s[t ^ 1];",
        *("/**/", "__syncthreads();"),
    ),
    "within a warp": ("race", "s[t] = in[t];\n/**/\nout[t] = s[t ^ 1]; //!", "/**/", "__syncwarp();"),
    "syncwarp between warps": (
        "race",
        "s[t] = in[t]; __syncwarp();\nout[t] = s[t ^ 32]; //!",
        "__syncwarp",
        "__syncthreads",
    ),
    "two writers": ("race", "out[t / 2] = in[t]; //!", "= in[t]", "= in[t / 2]"),
    "sum without atomics": ("race", "out[0] += in[t]; //!", "out[0] += in[t]", "atomicAdd(out, in[t])"),
    "between blocks": ("race", "out[t] = blockIdx.x; //!", "out[t]", "out[t + 64 * blockIdx.x]"),
    "reading another block's result": (
        "race",
        "out[t + 64 * blockIdx.x] = in[t]; __syncthreads();\nif (out[t] > 9) __trap(); //!",
        *("out[t] >", "out[63 - t + 64 * blockIdx.x] >"),
    ),
    "accumulator": (
        "uninitialized",
        "float sum;\nfor (int i = 0; i < n; ++i) sum += in[i]; //!\nout[t] = sum;",
        "sum;\nfor",
        "sum = 0;\nfor",
    ),
    "shared memory": (
        "uninitialized",
        "if (t < 60) s[t] = in[t]; __syncthreads();\nfloat v = s[63 - t]; //!\nout[t] = v * 2;",
        *("out[t] = v", "if (t >= 4) out[t] = v"),  # garbage that is never stored does no harm
    ),
    "garbage decides a branch": (
        "uninitialized",
        "if (t) s[t] = 1; __syncthreads();\nif (s[0] > 0) //!\nout[t] = 1;",
        *("if (t) ", ""),
    ),
    "shuffle from an absent lane": (
        "uninitialized",
        "if (t % 32 >= 16) return;\nout[t] = __shfl_down_sync(0xffff, in[t], 1); //!",
        *(", 1)", ", 1, 16)"),
    ),
    "barriers in two branches": (
        "barrier",
        "if (t < n / 2) { s[t] = 1;\n__syncthreads(); //!\nout[t] = s[0]; __syncthreads(); out[t] += 1; return; }\n"
        "out[t] = 2;\n__syncthreads(); out[t] += 3;",
        *("t < n / 2", "n > 0"),
    ),
    "endless loop": (
        "timeout",
        "for (int i = 0; i < n; i += n / 100) { //!\nfor (int j = 0; j < n; ++j)\n((volatile float*)out)[t] = j;\n}",
        "n / 100",
        "32",
    ),
    "writing an input": ("input_modified", "((float*)in)[t] = 1; //!", "((float*)in)", "out"),
    "assertion": ("launch", "assert(t < 63); //!", "63", "64"),
    "unknown instruction": ("unsupported", 'if (n == 64) asm volatile("pmevent 1;"); //!', "== 64", "== 65"),
}


def trace(source, blocks):
    with tc.simulation_budget(0.02):
        return tc.Kernel(source, "k").trace(blocks, 64, floats(128), np.zeros(128, np.float32), 64)


@pytest.mark.parametrize("name", FAULTS)
def test_fault_and_its_twin(name):
    kind, body, old, new = FAULTS[name]
    source, blocks = f"{HEAD}{body}\n}}", 2 if "blockIdx" in body else 1
    found = trace(source, blocks)
    assert kinds(found) == {kind}
    assert line_of(source, "//!") in (found.findings[0].line, found.findings[0].other_line)
    assert trace(edited(source, old, new), blocks).findings == []


def test_a_race_names_both_lines_both_threads_and_the_element():
    (finding,) = trace(f"{HEAD}s[t] = in[t];\nout[t] = s[63 - t];\n}}", 1).findings
    assert (finding.line, finding.other_line) == (5, 4)
    assert finding.message.startswith("Thread 0 of block 0 reads s[63], which thread 63 of block 0 writes on line 4")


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


def test_a_launch_too_large_to_simulate_is_refused():
    kernel = tc.Kernel("__global__ void k(float* x) { if (x[0] > 9) __trap(); }", "k")
    (finding,) = kernel.trace(2**31 - 1, 1024, floats(1)).findings
    assert finding.kind == "timeout"
    assert "too much work" in finding.message
