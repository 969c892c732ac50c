// libcu++: a barrier with memcpy_async, scoped atomics, and a last block that sums the results of the others.
#include <cooperative_groups.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <new>

#include "check.h"

constexpr int THREADS = 64, BLOCKS = 6;

struct Results {
    cuda::atomic<int, cuda::thread_scope_device> largest{0};
    cuda::atomic<int, cuda::thread_scope_device> finished{0};
    int partial[BLOCKS] = {};
    int total = 0;
};

__global__ void summarize(const int *values, Results *results) {
    __shared__ int tile[THREADS];
    __shared__ int sum;
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    auto block = cooperative_groups::this_thread_block();
    if (block.thread_rank() == 0) {
        init(&barrier, block.size());
        sum = 0;
    }
    block.sync();

    cuda::memcpy_async(block, tile, values + blockIdx.x * THREADS, sizeof(tile), barrier);
    barrier.arrive_and_wait();
    int product = tile[threadIdx.x] * tile[(threadIdx.x + 1) % THREADS];
    cuda::atomic_ref<int, cuda::thread_scope_block>(sum).fetch_add(product, cuda::memory_order_relaxed);
    results->largest.fetch_max(product, cuda::memory_order_relaxed);
    barrier.arrive_and_wait();

    if (block.thread_rank() == 0) {
        results->partial[blockIdx.x] = sum;
        if (results->finished.fetch_add(1, cuda::memory_order_acq_rel) == BLOCKS - 1)
            for (int part : results->partial) results->total += part;
    }
}

int main() {
    int *values;
    Results *results;
    CUDA_CHECK(cudaMallocManaged(&values, BLOCKS * THREADS * sizeof(int)));
    CUDA_CHECK(cudaMallocManaged(&results, sizeof(Results)));
    new (results) Results;
    for (int i = 0; i < BLOCKS * THREADS; i++) values[i] = i * 37 % 211;
    summarize<<<BLOCKS, THREADS>>>(values, results);
    CUDA_CHECK(cudaDeviceSynchronize());
    printf("%d blocks, largest product %d, total %d\n", results->finished.load(), results->largest.load(),
           results->total);
    CUDA_CHECK(cudaFree(values));
    CUDA_CHECK(cudaFree(results));
    return 0;
}
