// Copies and kernels that overlap in four streams, each working on its own part of one array.
#include "check.h"

__global__ void collatzSteps(unsigned *data, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned steps = 0;
    for (unsigned x = data[i]; x != 1; steps++) x = x % 2 ? 3 * x + 1 : x / 2;
    data[i] = steps;
}

int main() {
    const int numStreams = 4, chunk = 250, n = numStreams * chunk;
    const size_t chunkBytes = chunk * sizeof(unsigned);
    unsigned *host, *device;
    CUDA_CHECK(cudaMallocHost(&host, n * sizeof(unsigned)));
    CUDA_CHECK(cudaMalloc(&device, n * sizeof(unsigned)));

    cudaStream_t streams[numStreams];
    for (auto &stream : streams) CUDA_CHECK(cudaStreamCreate(&stream));
    for (int s = 0; s < numStreams; s++) {
        int offset = s * chunk;
        // The host prepares this part while the earlier parts are in flight.
        for (int i = offset; i < offset + chunk; i++) host[i] = i + 1;
        CUDA_CHECK(cudaMemcpyAsync(device + offset, host + offset, chunkBytes, cudaMemcpyHostToDevice, streams[s]));
        collatzSteps<<<2, 128, 0, streams[s]>>>(device + offset, chunk);
        CUDA_CHECK(cudaMemcpyAsync(host + offset, device + offset, chunkBytes, cudaMemcpyDeviceToHost, streams[s]));
    }

    for (int s = 0; s < numStreams; s++) {
        CUDA_CHECK(cudaStreamSynchronize(streams[s]));
        int best = s * chunk;
        for (int i = best; i < (s + 1) * chunk; i++)
            if (host[i] > host[best]) best = i;
        printf("part %d: %d takes %u steps\n", s, best + 1, host[best]);
        CUDA_CHECK(cudaStreamDestroy(streams[s]));
    }
    CUDA_CHECK(cudaFreeHost(host));
    CUDA_CHECK(cudaFree(device));
    return 0;
}
