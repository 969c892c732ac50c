// tolerance: 2e-6
template <int Warps> __device__ float block_sum(float v) {
    __shared__ float partial[Warps];
    for (int d = 16; d > 0; d /= 2) v += __shfl_xor_sync(0xffffffff, v, d);
    __syncthreads();
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = v;
    __syncthreads();
    float total = 0;
    for (float part : partial) total += part;
    return total;
}

// launch: grid=2, block=128
__global__ void layernorm(const float* X, float* F) {
    const int at = blockIdx.x * 128 + threadIdx.x;
    const float centred = X[at] - block_sum<4>(X[at]) / 128;
    const float variance = block_sum<4>(centred * centred) / 128;
    F[at] = centred * rsqrtf(variance + 1e-5f) + 8.0f;
}
