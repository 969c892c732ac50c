// The low bits of each input are set, and must be ignored.
#include "async_copy.cuh"

__device__ uint64_t describe(const void* start, uint64_t leading, uint64_t stride, uint64_t swizzle) {
    return (tc::shared_address(start) & 0x3FFFF) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | swizzle << 62;
}

// launch: grid=1, block=128
__global__ void product(const int* I, int* R) {
    __shared__ __align__(1024) unsigned tiles[4096];
    for (int i = threadIdx.x; i < 4096; i += 128) tiles[i] = (I[i] & 0x80e01fff) | 0x40000000;
    tc::fence_for_async_reads();
    __syncthreads();
    const uint64_t a = describe(tiles, 16, 256, 3), b = describe(tiles + 2048, 16, 1024, 1);
    float c[8] = {0, 1, 2, 3, 4, 5, 6, 7};
    asm volatile("wgmma.fence.sync.aligned;"
                 "wgmma.mma_async.sync.aligned.m64n16k8.f32.tf32.tf32 {%0, %1, %2, %3, %4, %5, %6, %7},"
                 "%8, %9, 1, 1, 1;"
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]), "+f"(c[4]), "+f"(c[5]), "+f"(c[6]), "+f"(c[7])
                 : "l"(a), "l"(b)
                 : "memory");
    for (int i = 0; i < 8; ++i) R[2 * threadIdx.x + i / 4] += int(c[i] * 4) * (2 * i + 1);
}
