// A kernel's attributes, and how it opts in to more than 48 KB of dynamic shared memory.
#include <vector>

#include "check.h"

__global__ void __launch_bounds__(512) reverseAndShift(int *data, int n) {
    extern __shared__ int buffer[];
    __shared__ int first[4];
    for (int i = threadIdx.x; i < n; i += blockDim.x) buffer[i] = data[i];
    if (threadIdx.x < 4) first[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) data[i] = buffer[n - 1 - i] + first[i % 4];
}

void describe() {
    cudaFuncAttributes attributes;
    CUDA_CHECK(cudaFuncGetAttributes(&attributes, reverseAndShift));
    printf("static %zu, dynamic up to %d, local %zu, threads up to %d, binary %d, carveout %d\n",
           attributes.sharedSizeBytes, attributes.maxDynamicSharedSizeBytes, attributes.localSizeBytes,
           attributes.maxThreadsPerBlock, attributes.binaryVersion, attributes.preferredShmemCarveout);
}

int main() {
    const int n = 25000, bytes = n * sizeof(int);
    std::vector<int> values(n);
    for (int i = 0; i < n; i++) values[i] = 3 * i + 1;
    int *data;
    CUDA_CHECK(cudaMalloc(&data, bytes));
    CUDA_CHECK(cudaMemcpy(data, values.data(), bytes, cudaMemcpyHostToDevice));

    describe();
    CUDA_CHECK(cudaFuncSetAttribute(reverseAndShift, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    CUDA_CHECK(cudaFuncSetAttribute(reverseAndShift, cudaFuncAttributePreferredSharedMemoryCarveout, 100));
    describe();
    CUDA_CHECK(cudaFuncSetCacheConfig(reverseAndShift, cudaFuncCachePreferShared));
    int blocks;
    CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, reverseAndShift, 256, bytes));
    printf("%d blocks fit on an SM\n", blocks);

    reverseAndShift<<<1, 256, bytes>>>(data, n);
    CUDA_CHECK(cudaGetLastError());
    CUDA_CHECK(cudaMemcpy(values.data(), data, bytes, cudaMemcpyDeviceToHost));
    printf("%d %d ... %d\n", values[0], values[1], values[n - 1]);
    CUDA_CHECK(cudaFree(data));
    return 0;
}
