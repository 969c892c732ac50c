// Each block gets its own memory from `malloc` in a kernel. The same launches come three times.
#include "check.h"

const int BLOCKS = 4, THREADS = 64;

__device__ int *buffers[BLOCKS];

__global__ void allocate() {
    if (threadIdx.x == 0) buffers[blockIdx.x] = (int *)malloc(THREADS * sizeof(int));
    __syncthreads();
    buffers[blockIdx.x][threadIdx.x] = blockIdx.x * threadIdx.x;
}

__global__ void sumAndFree() {
    for (int *buffer : buffers) {
        int sum = 0;
        for (int i = 0; i < THREADS; ++i) sum += buffer[i];
        printf("sum %d, misaligned by %d\n", sum, int((size_t)buffer % 16));
        free(buffer);
    }
}

__global__ void request(size_t bytes) {
    buffers[0] = (int *)malloc(bytes);
    printf("%llu MB: %s\n", (unsigned long long)bytes >> 20, buffers[0] ? "granted" : "refused");
    free(buffers[0]);
}

int main() {
    CUDA_CHECK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20));
    for (int round = 0; round < 3; ++round) {
        allocate<<<BLOCKS, THREADS>>>();
        sumAndFree<<<1, 1>>>();
    }
    request<<<1, 1>>>(12 << 20);
    request<<<1, 1>>>(100 << 20);
    CUDA_CHECK(cudaDeviceSynchronize());
    return 0;
}
