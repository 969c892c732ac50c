// Hopper's barriers, on which some threads signal and others wait, and the ring of stages that they guard.
#pragma once

#include "addresses.cuh"
#include "cluster.cuh"

namespace tc {

#if __CUDA_ARCH__ >= 900

// A barrier in shared memory. A phase ends when all expected threads have arrived and all expected bytes landed.
struct Barrier {
    uint64_t state;

    __device__ void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }
    __device__ void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }
    // At this barrier's twin in another block of the cluster, or in this one.
    __device__ void arrive_in_block(int rank) {
        asm volatile(
            "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
            "mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(shared_address(this)), "r"(rank)
            : "memory");
    }
    __device__ void arrive_expecting(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }
    // Until the phase of this parity has ended. A new barrier counts as having ended a phase of parity 1.
    __device__ void wait(int parity) {
        asm volatile(
            "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
            "@!ended bra again; }" ::"r"(shared_address(this)), "r"(parity)
            : "memory");
    }
};

// Makes new barriers known to the copy engine and to the rest of the cluster.
template <int CLUSTER>
__device__ void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    if constexpr (CLUSTER > 1) {
        sync_cluster();
    } else {
        __syncthreads();
    }
}

// A ring of stages in shared memory, and the parity of the lap that a thread is on.
template <int STAGES>
struct Ring {
    int stage = 0, parity = 0;

    __device__ void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
    __device__ void skip(int steps) {
        parity ^= (stage + steps) / STAGES % 2;
        stage = (stage + steps) % STAGES;
    }
};

// One of the block's 16 barriers, for some of its warps; number 0 is that of __syncthreads.
__device__ inline void sync_threads(int barrier, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
__device__ inline void arrive_at(int barrier, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

#endif

}  // namespace tc
