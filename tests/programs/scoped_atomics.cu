#include <cuda/atomic>

// launch: grid=2, block=64
__global__ void scoped(const int* I, int* R) {
    __shared__ int lowest[8];
    if (threadIdx.x < 8) lowest[threadIdx.x] = INT_MAX;
    __syncthreads();
    const int value = I[blockIdx.x * 64 + threadIdx.x];
    atomicMin_block(&lowest[threadIdx.x % 8], value);
    cuda::atomic_ref<int, cuda::thread_scope_device> total(R[16 + threadIdx.x % 32]);
    total.fetch_add(value >> 10, cuda::memory_order_relaxed);
    __syncthreads();
    if (threadIdx.x < 8) R[blockIdx.x * 8 + threadIdx.x] = lowest[threadIdx.x];
}
