// The block-wide reduction of the chapter on reductions, for the stages that come after it.
#pragma once

// Every thread of a one-dimensional block of whole warps gets `combine` over all their values, a struct of floats.
template <class Value, class Combine>
__device__ Value block_reduce(Value value, Combine combine) {
    __shared__ Value of_warp[32];
    for (int distance = 16; distance > 0; distance /= 2) {
        Value other;
        for (int i = 0; i < sizeof(Value) / sizeof(float); ++i) {
            reinterpret_cast<float*>(&other)[i] = __shfl_xor_sync(~0u, reinterpret_cast<float*>(&value)[i], distance);
        }
        value = combine(value, other);
    }
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, of_warp[warp]);
    __syncthreads();  // free for the next call
    return value;
}

__device__ inline float block_sum(float value) {
    return block_reduce(value, [](float a, float b) { return a + b; });
}

__device__ inline float block_max(float value) {
    return block_reduce(value, [](float a, float b) { return fmaxf(a, b); });
}
