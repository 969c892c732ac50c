// A reduction in several passes, whose scratch arrays come from cudaMallocAsync.
#include <cstdint>
#include <vector>

#include "check.h"

const int THREADS = 32;

__global__ void warpSums(const int *in, int *out, int n) {
    int i = blockIdx.x * THREADS + threadIdx.x;
    int value = i < n ? in[i] : 0;
    for (int offset = 16; offset > 0; offset /= 2) value += __shfl_down_sync(0xffffffff, value, offset);
    if (threadIdx.x == 0) out[blockIdx.x] = value;
}

int main() {
    cudaMemPool_t pool;
    uint64_t threshold = UINT64_MAX;
    CUDA_CHECK(cudaDeviceGetDefaultMemPool(&pool, 0));
    CUDA_CHECK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    cudaStream_t stream;
    CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

    int n = 5000;
    std::vector<int> values(n);
    for (int i = 0; i < n; i++) values[i] = i % 101;
    int *in;
    CUDA_CHECK(cudaMallocAsync(&in, n * sizeof(int), stream));
    CUDA_CHECK(cudaMemcpyAsync(in, values.data(), n * sizeof(int), cudaMemcpyHostToDevice, stream));
    while (n > 1) {
        int blocks = (n + THREADS - 1) / THREADS;
        printf("%d values become %d\n", n, blocks);
        int *out;
        CUDA_CHECK(cudaMallocAsync(&out, blocks * sizeof(int), stream));
        warpSums<<<blocks, THREADS, 0, stream>>>(in, out, n);
        CUDA_CHECK(cudaFreeAsync(in, stream));
        in = out;
        n = blocks;
    }
    int total;
    CUDA_CHECK(cudaMemcpyAsync(&total, in, sizeof(int), cudaMemcpyDeviceToHost, stream));
    CUDA_CHECK(cudaFreeAsync(in, stream));
    CUDA_CHECK(cudaStreamSynchronize(stream));
    printf("total %d\n", total);
    CUDA_CHECK(cudaStreamDestroy(stream));
    return 0;
}
