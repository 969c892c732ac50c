#include <cooperative_groups.h>

// The totals are the same however the lanes happen to be grouped.
// launch: grid=4, block=128
__global__ void count(const int* I, int* R) {
    const int v = I[blockIdx.x * 128 + threadIdx.x];
    if (v % 3 != 0) {
        auto active = cooperative_groups::coalesced_threads();
        if (active.thread_rank() == 0) atomicAdd(&R[blockIdx.x * 4 + threadIdx.x / 32], active.size());
    }
}
