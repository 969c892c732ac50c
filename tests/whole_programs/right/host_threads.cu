// Four host threads, each with its own stream, memory and last error.
#include <thread>
#include <vector>

#include "check.h"

__global__ void addPowers(unsigned long long *total, int exponent) {
    unsigned long long base = blockIdx.x * blockDim.x + threadIdx.x + 1, power = 1;
    for (int i = 0; i < exponent; i++) power *= base;
    atomicAdd(total, power);
}

struct Outcome {
    unsigned long long total;
    cudaError_t lastError;
};

void work(int id, Outcome *outcome) {
    CUDA_CHECK(cudaSetDevice(0));
    if (id == 2) cudaSetDevice(99);
    cudaStream_t stream = cudaStreamPerThread;
    if (id % 2 == 1) CUDA_CHECK(cudaStreamCreate(&stream));

    unsigned long long *total;
    CUDA_CHECK(cudaMalloc(&total, sizeof(*total)));
    CUDA_CHECK(cudaMemsetAsync(total, 0, sizeof(*total), stream));
    for (int repeat = 0; repeat < 5; repeat++) addPowers<<<2, 50, 0, stream>>>(total, id + 1);
    CUDA_CHECK(cudaMemcpyAsync(&outcome->total, total, sizeof(*total), cudaMemcpyDeviceToHost, stream));
    CUDA_CHECK(cudaStreamSynchronize(stream));
    CUDA_CHECK(cudaFree(total));
    if (id % 2 == 1) CUDA_CHECK(cudaStreamDestroy(stream));
    outcome->lastError = cudaPeekAtLastError();
}

int main() {
    Outcome outcomes[4];
    std::vector<std::thread> threads;
    for (int id = 0; id < 4; id++) threads.emplace_back(work, id, &outcomes[id]);
    for (std::thread &thread : threads) thread.join();
    for (int id = 0; id < 4; id++)
        printf("thread %d: %llu, %s\n", id, outcomes[id].total, cudaGetErrorName(outcomes[id].lastError));
    printf("main: %s\n", cudaGetErrorName(cudaGetLastError()));
    return 0;
}
