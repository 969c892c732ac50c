// A thread's own copies from global to shared memory, which run while it goes on.
#pragma once

#include "addresses.cuh"

namespace tc {

// 16 bytes from global to shared memory, or zeros if not `inside`. Before Ampere the copy is an ordinary one.
__device__ inline void copy_async(void* to, const void* from, bool inside) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(inside ? 16 : 0)
                 : "memory");
#else
    *static_cast<int4*>(to) = inside ? *static_cast<const int4*>(from) : int4{};
#endif
}

// As `copy_async`, but L2 drops these bytes first, and so keeps what is read again or was prefetched.
__device__ inline void copy_async_once(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "l"(policy)
                 : "memory");
#else
    copy_async(to, from, true);
#endif
}

__device__ inline void prefetch_to_l2(const void* from) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(from)));
}

__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int STILL_RUNNING>
__device__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(STILL_RUNNING) : "memory");
#endif
}

}  // namespace tc
