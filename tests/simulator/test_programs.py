"""Ordinary CUDA C++ gives NumPy's results, in the simulator and on whichever backend this machine has."""

import math

import numpy as np
import pytest
from support import floats

import tensorcraft as tc

N = 128
X = floats(N) * 3
I = np.random.default_rng(1).integers(-1000, 1000, N, dtype=np.int32)  # noqa: E741
U, T = I.view(np.uint32), np.arange(N)
WARPS = I.reshape(-1, 32)


def collatz(n):
    steps = 0
    while n != 1:
        n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
    return steps


# Each body sees `t`, its own `x` and `i`, and the arrays `X` and `I`, and assigns `out[t]`.
PROGRAMS = {
    "integer division": (
        "out[t] = i / (t + 1) * 1000 + i % 7;",
        np.trunc(I / (T + 1)) * 1000 + np.fmod(I, 7),
    ),
    "64-bit integers": (
        "out[t] = (long long)i * 123456789012LL / 1000003 % 4096;",
        np.fmod(np.trunc(I.astype(np.int64) * 123456789012 / 1000003), 4096),
    ),
    "shifts": ("out[t] = (i >> t % 9) + (int)((unsigned)i >> 28);", (I >> (T % 9)) + (U >> 28)),
    "bit counts": (
        "out[t] = __popc(i) + 100 * __clz(i) + 10000 * __ffs(i);",
        [int(u).bit_count() + 100 * (32 - int(u).bit_length()) + 10000 * (int(u) & -int(u)).bit_length() for u in U],
    ),
    "bit reversal": ("out[t] = __brev(i);", [int(f"{u:032b}"[::-1], 2) for u in U]),
    "byte permute": ("out[t] = __byte_perm(i, t, 0x0123);", U.byteswap()),
    "narrow integers": (
        "out[t] = (signed char)i + (unsigned short)i;",
        I.astype(np.int8) + I.astype(np.uint16).astype(int),
    ),
    "rounding": (
        "out[t] = (int)x + 10 * __float2int_rn(x) + 100 * floorf(x) + 1000 * ceilf(x);",
        np.trunc(X) + 10 * np.rint(X) + 100 * np.floor(X) + 1000 * np.ceil(X),
    ),
    "exp and log": (
        "out[t] = expf(x) + logf(fabsf(x)) + __expf(-x);",
        np.exp(X) + np.log(abs(X)) + np.exp(-X),
    ),
    "roots and powers": (
        "out[t] = sqrtf(x * x + 1) + rsqrtf(x * x + 2) + powf(1.5f, x);",
        np.sqrt(X * X + 1) + (X * X + 2) ** -0.5 + 1.5**X,
    ),
    "trigonometry": ("out[t] = sinf(x) + cosf(x) + tanhf(x) + 4;", np.sin(X) + np.cos(X) + np.tanh(X) + 4),
    "erf": ("out[t] = erff(x);", [math.erf(x) for x in X]),
    "double": ("out[t] = exp((double)x) / 3.0;", np.exp(X.astype(float)) / 3),
    "half": (
        "out[t] = __half2float(__hmul(__float2half(x), __float2half(3.0f)));",
        X.astype(np.float16) * np.float16(3),
    ),
    "half pairs": (
        "half2 h = __floats2half2_rn(x, 1.0f); h = __hadd2(h, h); out[t] = __low2float(h) + __high2float(h);",
        2 * X.astype(np.float16).astype(np.float32) + 2,
    ),
    "standard names": (
        "uint32_t u = t; out[t] = std::max(fminf(x, INFINITY), -FLT_MAX) + u;",
        X + T.astype(np.float32),
    ),
    "divergent loop": (
        "int n = t + 1, steps = 0; while (n != 1) { n = n % 2 ? 3 * n + 1 : n / 2; ++steps; } out[t] = steps;",
        [collatz(t + 1) for t in T],
    ),
    "break and continue": (
        "int s = 0; for (int k = 0; k < 128; ++k) { if (I[k] % 3 == 0) continue; if (k > t) break;"
        "s += I[k]; } out[t] = s;",
        np.cumsum(I * (I % 3 != 0)),
    ),
    "switch": (
        "switch (t % 6) { case 0: out[t] = i; break; case 1: out[t] = -i; break; case 2: out[t] = I[0]; break;"
        "case 4: out[t] = 2 * i; return; default: out[t] = 7; }",
        np.choose(T % 6, [I, -I, I[0], 7, 2 * I, 7]),
    ),
    "local array": (
        "int a[16]; for (int k = 0; k < 16; ++k) a[k] = I[k] + t; a[t % 5] = 0; out[t] = a[i & 15];",
        np.where((I & 15) == T % 5, 0, I[I & 15] + T),
    ),
    "call and constants": (
        "out[t] = lookup(t % 3).first + lookup(2).second;",
        np.array([2, 3, 5])[T % 3] + 2,
    ),
    "generic pointer": (
        "__shared__ int s[128]; s[t] = -t; __syncthreads(); const int* p = i > 0 ? s : I; out[t] = p[127 - t];",
        np.where(I > 0, T - 127, I[::-1]),
    ),
    "tree reduction": (
        "__shared__ int s[128]; s[t] = i; __syncthreads();"
        "for (int half = 64; half; half /= 2) { if (t < half) s[t] += s[t + half]; __syncthreads(); } out[t] = s[0];",
        np.full(N, I.sum()),
    ),
    "dynamic shared bytes": (
        "extern __shared__ signed char b[]; b[t] = i; __syncthreads(); out[t] = b[t ^ 65];",
        I.astype(np.int8)[T ^ 65],
    ),
    "barrier with a count": ("out[t] = __syncthreads_count(i > 0);", np.full(N, (I > 0).sum())),
    "barrier after exits": (
        "__shared__ int s[64]; out[t] = 0; if (t >= 64) return; s[t] = i; __syncthreads(); out[t] = s[63 - t];",
        np.concatenate([I[63::-1], np.zeros(64)]),
    ),
    "butterfly": (
        "for (int d = 16; d; d /= 2) i += __shfl_xor_sync(~0u, i, d); out[t] = i;",
        WARPS.sum(1).repeat(32),
    ),
    "warp scan": (
        "for (int d = 1; d < 32; d *= 2) { int up = __shfl_up_sync(~0u, i, d); if (t % 32 >= d) i += up; } out[t] = i;",
        WARPS.cumsum(1).ravel(),
    ),
    "narrow shuffles": (
        "out[t] = __shfl_sync(~0u, i, 3, 8) + __shfl_down_sync(~0u, i, 2, 16);",
        I[T // 8 * 8 + 3] + I[np.where(T % 16 < 14, T + 2, T)],
    ),
    "shuffle after divergence": (
        "int n = 0; for (int k = 0; k < t % 5; ++k) n += I[k] > -5000; out[t] = __shfl_xor_sync(~0u, n, 1);",
        (T ^ 1) % 5,
    ),
    "half a warp": (
        "out[t] = t % 32 < 16 ? __shfl_xor_sync(0xffff, i, 8) : 0;",
        np.where(T % 32 < 16, I[T ^ 8], 0),
    ),
    "votes": (
        "out[t] = __popc(__ballot_sync(~0u, i > 0)) + 100 * __any_sync(~0u, i > 980)"
        "+ 1000 * __all_sync(~0u, i > -980);",
        ((WARPS > 0).sum(1) + 100 * (WARPS > 980).any(1) + 1000 * (WARPS > -980).all(1)).repeat(32),
    ),
    "syncwarp in both branches": (
        "__shared__ int s[128]; if (t % 2) { s[t] = I[t]; __syncwarp(); out[t] = s[t - 1]; }"
        "else { s[t] = -i; __syncwarp(); out[t] = 2 * s[t + 1]; }",
        np.where(T % 2, -1, 2) * I[T ^ 1],
    ),
    "histogram": (
        "__shared__ int bins[8]; if (t < 8) bins[t] = 0; __syncthreads(); atomicAdd(&bins[i & 7], 1);"
        "__syncthreads(); out[t] = bins[t % 8];",
        np.bincount(I & 7)[T % 8],
    ),
    "compare and swap": (
        "__shared__ int top; if (t == 0) top = -9999; __syncthreads(); int old = -9999;"
        "while (old < i) { int seen = atomicCAS(&top, old, i); if (seen == old) break; old = seen; }"
        "__syncthreads(); out[t] = top;",
        np.full(N, I.max()),
    ),
    "waiting for a later warp": (
        "__shared__ int flag; if (t == 0) flag = 0; __syncthreads();"
        "if (t == 0) while (atomicAdd(&flag, 0) == 0) {} if (t == 127) atomicExch(&flag, 1); out[t] = 1;",
        np.ones(N),
    ),
}
SOURCE = """#include <cmath>
#include <cstdint>
#include <cuda_fp16.h>
__constant__ int primes[3] = {2, 3, 5};
struct Pair { int first, second; };
__device__ __noinline__ Pair lookup(int k) { return {primes[k], k}; }
__global__ void program(const float* X, const int* I, double* out) {
    const int t = threadIdx.x; float x = X[t]; int i = I[t];
    BODY
}"""


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    body, expected = PROGRAMS[name]
    kernel = tc.Kernel(SOURCE.replace("BODY", body), "program")
    traced, launched = np.zeros((2, N))
    assert kernel.trace(1, N, X, I, traced, shared=N).findings == []
    kernel.launch(1, N, X, I, launched, shared=N)
    is_whole = (np.asarray(expected) % 1 == 0).all()
    for result in (traced, launched):
        np.testing.assert_allclose(result, expected, rtol=0 if is_whole else 3e-6)


def test_three_dimensions_and_blocks_that_are_not_whole_warps():
    source = """__global__ void place(int* out) {
        int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        out[block * 105 + thread] = block * 105 + thread;
    }"""
    out = np.zeros(11 * 6 * 5 * 105, np.int32)  # more than one batch
    assert tc.Kernel(source, "place").trace((11, 6, 5), (7, 5, 3), out).findings == []
    assert (out == np.arange(out.size)).all()


def test_printf(capsys):
    source = '__global__ void say(float x) { printf("%d: %5.2f %s %lld%%\\n", threadIdx.x, x, "of", 1LL << 40); }'
    tc.Kernel(source, "say").launch(1, 2, 1.5)
    assert sorted(capsys.readouterr().out.splitlines()) == [f"{t}:  1.50 of 1099511627776%" for t in (0, 1)]


def test_printf_formats_as_c_does():
    expected = {
        '"%*d|%d", 4, 7, 9': "   7|9",
        '"%*d|%-*d|", -3, 7, 3, 8': "7  |8  |",
        '"%.*f %*.*f %.*f", 2, 0.125f, 6, 1, 2.25, -1, 0.5': "0.12    2.2 0.500000",
        '"%.*s|%5s|%-5.1s|%s", 2, "abc", "d", "ef", (char*)0': "ab|    d|e    |(null)",
        '"%+d % d %05d %.3d %08.3d [%.0d]", 1, 2, -3, 4, 5, 0': "+1  2 -0003 004      005 []",
        '"%#o %#x %#X %#x %+u", 8, 255, 255, 0, 1u': "010 0xff 0XFF 0 1",
        '"%hhd %hhu %hd %hx", 200, -1, 40000, -1': "-56 255 -25536 ffff",
        '"%d %ld %llu %zu %td %jd", 1, -2L, ~0ULL, sizeof(int), ptrdiff_t(-5), intmax_t(6)': (
            "1 -2 18446744073709551615 4 -5 6"
        ),
        '"%e %G %#g %a %lf %#.0f", 1.5, 1e-10, 1.0, 0.75, 2.0, 3.0': "1.500000e+00 1E-10 1.00000 0x1.8p-1 2.000000 3.",
        '"%f %5F %05f", INFINITY, NAN, -INFINITY': "inf   NAN  -inf",
        '"%c%c%3c %p %6p", 0xc3, 0xa9, 65, (void*)0, (void*)16': "é  A (nil)   0x10",
        '"%1000d%d", 1, 2': " " * 999 + "12",
    }
    calls = "".join(f'printf({arguments}); printf("\\n");' for arguments in expected)
    printed = tc.Kernel(f"__global__ void k() {{ {calls} }}", "k").trace(1, 1).printed
    assert printed.splitlines() == list(expected.values())


@pytest.mark.parametrize("order", ["row", "col"])
def test_wmma_of_doubles(order):
    source = """#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void k(const double* a, const double* b, double* c) {
        fragment<matrix_a, 8, 8, 4, double, ORDER_major> left;
        fragment<matrix_b, 8, 8, 4, double, ORDER_major> right;
        fragment<accumulator, 8, 8, 4, double> sum;
        load_matrix_sync(left, a, 8);
        load_matrix_sync(right, b, 8);
        load_matrix_sync(sum, c, 8, mem_ORDER_major);
        mma_sync(sum, left, right, sum);
        store_matrix_sync(c, sum, 8, mem_ORDER_major);
    }""".replace("ORDER", order)
    memory = np.random.default_rng(0).standard_normal((3, 8, 8))
    a, b, c = memory if order == "row" else memory.swapaxes(1, 2)
    expected = a[:, :4] @ b[:4] + c
    assert tc.Kernel(source, "k").trace(1, 32, *memory).findings == []
    np.testing.assert_allclose(c, expected, atol=1e-14)
