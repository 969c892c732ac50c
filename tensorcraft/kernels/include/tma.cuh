// Whole tiles to and from shared memory, moved by Hopper's Tensor Memory Accelerator.
#pragma once

#include "barriers.cuh"

namespace tc {

// Made on the host; tells the Tensor Memory Accelerator a matrix's shape and the shape of its tiles.
struct alignas(64) TensorMap {
    uint64_t opaque[16];
};

#if __CUDA_ARCH__ >= 900

// A tile's corner has the array's order of axes, outermost first. PTX lists them the other way round.
#define TC_TILE_COPY(BEFORE, AFTER, ...)                                                                             \
    static_assert(2 <= RANK && RANK <= 4);                                                                           \
    const int last = corner[RANK - 1], middle = corner[RANK - 2], outer = corner[RANK > 2 ? RANK - 3 : 0];           \
    if constexpr (RANK == 2) TC_TILE_ASM(".2d" BEFORE "[%0, {%1, %2}]" AFTER, __VA_ARGS__);                          \
    if constexpr (RANK == 3) TC_TILE_ASM(".3d" BEFORE "[%0, {%1, %2, %3}]" AFTER, __VA_ARGS__);                      \
    if constexpr (RANK == 4) TC_TILE_ASM(".4d" BEFORE "[%0, {%1, %2, %3, %4}]" AFTER, __VA_ARGS__)
#define TC_TILE_ASM(TEXT, ...)                                                                                       \
    asm volatile("cp.async.bulk.tensor" TEXT ::"l"(&map), "r"(last), "r"(middle), "r"(outer), "r"(corner[0]),        \
                 __VA_ARGS__ : "memory")

// With CLUSTER, one read of L2 fills the same place, and signals the same barrier, in each of that many blocks: the
// first, or those whose ranks are the bits of `blocks`.
template <int CLUSTER = 1, int RANK>
__device__ void load_tile(void* to, const TensorMap& map, const int (&corner)[RANK], Barrier& landed,
                          int blocks = (1 << CLUSTER) - 1) {
    if constexpr (CLUSTER == 1) {
        TC_TILE_COPY(".shared::cluster.global.mbarrier::complete_tx::bytes [%5], ", ", [%6];",
                     "r"(shared_address(to)), "r"(shared_address(&landed)));
    } else {
        TC_TILE_COPY(".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%5], ", ", [%6], %7;",
                     "r"(shared_address(to)), "r"(shared_address(&landed)), "h"(uint16_t(blocks)));
    }
}

// Fetches the descriptor itself early, which the first copy would otherwise wait for.
__device__ inline void prefetch(const TensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Each thread that wrote shared memory calls this before the copy engine or the tensor cores read it.
__device__ inline void fence_for_async_reads() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <int RANK>
__device__ void store_tile(const TensorMap& map, const int (&corner)[RANK], const void* from) {
    TC_TILE_COPY(".global.shared::cta.bulk_group ", ", [%5]; cp.async.bulk.commit_group;", "r"(shared_address(from)));
}

// Until this thread's stored tiles have left shared memory, but for the latest STILL_RUNNING.
template <int STILL_RUNNING>
__device__ void wait_for_stored_tiles() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(STILL_RUNNING) : "memory");
}

#endif

}  // namespace tc
