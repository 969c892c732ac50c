#include <cuda/atomic>

// launch: grid=1, block=64
__global__ void handover(const int* I, int* R, float* F) {
    __shared__ int data[32], ready;
    cuda::atomic_ref<int, cuda::thread_scope_block> flag(ready);
    if (threadIdx.x == 0) ready = 0;
    __syncthreads();
    if (threadIdx.x >= 32) {
        data[threadIdx.x - 32] = I[threadIdx.x];
        flag.fetch_add(1, cuda::memory_order_release);
    } else {
        while (flag.load(cuda::memory_order_acquire) < 32) {}
        R[threadIdx.x] = data[31 - threadIdx.x];
    }
    atomicAdd(reinterpret_cast<float2*>(F) + threadIdx.x % 5, make_float2(threadIdx.x, 1));
}
