// Tell the compiler what a warp's lanes have in common.
#pragma once

namespace tc {

// Unlike threadIdx.x / 32, this is known to be the same in all lanes, so that they branch and loop together.
__device__ inline unsigned warp_number() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

#if __CUDA_ARCH__ >= 900

// True in one lane of a whole warp. Unlike a test of the lane's number, it tells the compiler that only one goes on.
__device__ inline bool elect_one() {
    int is_elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(is_elected));
    return is_elected;
}

#endif

}  // namespace tc
