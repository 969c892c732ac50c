// tolerance: 4e-6
struct Running { float top, sum; };

__device__ Running merge(Running a, Running b) {
    float top = fmaxf(a.top, b.top);
    return {top, a.sum * expf(a.top - top) + b.sum * expf(b.top - top)};
}

// launch: grid=4, block=32
__global__ void softmax(const float* __restrict__ X, float* __restrict__ F) {
    const float* row = X + 64 * blockIdx.x;
    Running r = merge({row[threadIdx.x], 1.f}, {row[threadIdx.x + 32], 1.f});
    for (int d = 16; d; d >>= 1)
        r = merge(r, {__shfl_xor_sync(~0u, r.top, d), __shfl_xor_sync(~0u, r.sum, d)});
    for (int c = threadIdx.x; c < 64; c += 32) F[64 * blockIdx.x + c] = expf(row[c] - r.top) / r.sum;
}
