// launch: grid=1, block=256
__global__ void compact(const float* X, float* F, int* R) {
    __shared__ int counts[8];
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    const float x = X[threadIdx.x];
    const unsigned kept = __ballot_sync(~0u, x > -0.5f);
    if (lane == 0) counts[warp] = __popc(kept);
    const int total = __syncthreads_count(x > -0.5f);
    int place = __popc(kept & ((1u << lane) - 1));
    for (int w = 0; w < warp; w++) place += counts[w];
    if (x > -0.5f) F[place] = x;
    int flags = __any_sync(~0u, x > 2) + 2 * __all_sync(~0u, x > -2) + 4 * __uni_sync(~0u, x < 2.2f);
    flags += 8 * !!__syncthreads_or(x > 2) + 16 * !!__syncthreads_and(x > -2);
    R[threadIdx.x] = (total * 256 + place) * 32 + flags;
}
