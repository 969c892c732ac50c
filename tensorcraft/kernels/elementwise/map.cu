// z = FUNCTION(x), FUNCTION(x, y) or FUNCTION(x, constant), for arrays that start at multiples of 16 bytes. A thread
// starts all its loads before it uses any, so that enough bytes are in flight to keep memory busy.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "functions.cuh"
#include "tiles.cuh"

using namespace tc;

__device__ float apply(float (*function)(float), float x, float) { return function(x); }
__device__ float apply(float (*function)(float, float), float x, float y) { return function(x, y); }

template <class T, auto FUNCTION, bool HAS_Y, int THREADS, int VECTORS>
__global__ void __launch_bounds__(THREADS) map(const T* x, const T* y, T* z, size_t n, float constant) {
    constexpr int COUNT = 16 / sizeof(T), PER_BLOCK = THREADS * VECTORS * COUNT;
    const size_t start = size_t(blockIdx.x) * PER_BLOCK;
    if (start + PER_BLOCK > n) {
        for (size_t i = start + threadIdx.x; i < n; i += THREADS) z[i] = apply(FUNCTION, x[i], HAS_Y ? float(y[i]) : constant);
        return;
    }
    const size_t first = start + threadIdx.x * COUNT;
    Vector<T> xs[VECTORS], ys[VECTORS];
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
        xs[v] = vector_at<COUNT>(x + first + v * THREADS * COUNT);
        if constexpr (HAS_Y) ys[v] = vector_at<COUNT>(y + first + v * THREADS * COUNT);
    }
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
        Vector<T> zs;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) zs.at[i] = apply(FUNCTION, xs[v].at[i], HAS_Y ? float(ys[v].at[i]) : constant);
        vector_at<COUNT>(z + first + v * THREADS * COUNT) = zs;
    }
}
