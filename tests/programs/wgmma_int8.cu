// Bytes.
#include "async_copy.cuh"

__device__ uint64_t describe(const void* start, uint64_t leading, uint64_t stride, uint64_t swizzle) {
    return (tc::shared_address(start) & 0x3FFFF) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | swizzle << 62;
}

// launch: grid=1, block=128
__global__ void product(const int* I, int* R) {
    __shared__ __align__(1024) unsigned tiles[4096];
    for (int i = threadIdx.x; i < 4096; i += 128) tiles[i] = I[i];
    tc::fence_for_async_reads();
    __syncthreads();
    const uint64_t a = describe(tiles, 16, 1024, 1), b = describe(tiles + 2048, 16, 256, 3);
    int c[8] = {0, 1, 2, 3, 4, 5, 6, 7};
    asm volatile("wgmma.fence.sync.aligned;"
                 "wgmma.mma_async.sync.aligned.m64n16k32.s32.s8.s8 {%0, %1, %2, %3, %4, %5, %6, %7},"
                 "%8, %9, 1;"
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3]), "+r"(c[4]), "+r"(c[5]), "+r"(c[6]), "+r"(c[7])
                 : "l"(a), "l"(b)
                 : "memory");
    for (int i = 0; i < 8; ++i) R[2 * threadIdx.x + i / 4] += int(c[i]) * (2 * i + 1);
}
