// Blocks of a cluster, which reach each other's shared memory.
#pragma once

namespace tc {

// For a kernel that works in clusters where the GPU has them.
#if __CUDA_ARCH__ >= 900
#define CLUSTER_OF(blocks) __cluster_dims__(blocks, 1, 1)
#else
#define CLUSTER_OF(blocks)
#endif

// A block may touch another's shared memory only once that block has started. Call this as the kernel begins.
template <int CLUSTER>
__device__ void announce_start() {
    if constexpr (CLUSTER > 1) asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

// All threads of all the cluster's blocks meet.
__device__ inline void sync_cluster() {
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

}  // namespace tc
