// Calls as they were before CUDA 13.
#include "check.h"

__global__ void twice(int* values) { values[threadIdx.x] *= 2; }

int main() {
    int* values;
    const size_t bytes = 32 * sizeof(int);
    CUDA_CHECK(cudaMallocManaged(&values, bytes));
    for (int i = 0; i < 32; ++i) values[i] = i;
    CUDA_CHECK(cudaMemAdvise(values, bytes, cudaMemAdviseSetPreferredLocation, 0));
    CUDA_CHECK(cudaMemPrefetchAsync(values, bytes, 0));
    twice<<<1, 32>>>(values);
    CUDA_CHECK(cudaMemPrefetchAsync(values, bytes, cudaCpuDeviceId, 0));
    CUDA_CHECK(cudaThreadSynchronize());
    printf("%d\n", values[31]);
    CUDA_CHECK(cudaThreadExit());
}
