#include <cuda_pipeline.h>

// launch: grid=2, block=32
__global__ void sums(const int* I, int* R) {
    __shared__ int4 ring[3][32];
    const int4* from = reinterpret_cast<const int4*>(I) + 256 * blockIdx.x + threadIdx.x;
    int4 total = {};
    for (int step = -2; step < 8; ++step) {
        // Some lanes copy only the first bytes, and get zeros for the rest.
        if (step + 2 < 8) __pipeline_memcpy_async(&ring[(step + 2) % 3][threadIdx.x], from + 32 * (step + 2), 16, threadIdx.x % 17);
        __pipeline_commit();
        if (step < 0) continue;
        __pipeline_wait_prior(2);
        __syncthreads();
        const int4 next = ring[step % 3][(threadIdx.x + step) % 32];
        total = {total.x ^ next.x, total.y ^ next.y, total.z ^ next.z, total.w ^ next.w};
        __syncthreads();
    }
    reinterpret_cast<int4*>(R)[32 * blockIdx.x + threadIdx.x] = total;
}
