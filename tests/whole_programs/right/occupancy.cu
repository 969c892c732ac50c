// The occupancy API, for kernels that are limited by their threads or by their shared memory.
#include "check.h"

__global__ void light(int *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = i;
}

__global__ void tiled(float *data) {
    __shared__ float tile[8192];
    for (int i = threadIdx.x; i < 8192; i += blockDim.x) tile[i] = i;
    __syncthreads();
    data[threadIdx.x] = tile[8191 - threadIdx.x];
}

int main() {
    int blocks;
    for (int threads : {32, 64, 96, 200, 256, 768, 1024}) {
        CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, light, threads, 0));
        printf("%4d threads: %2d blocks on an SM\n", threads, blocks);
    }
    for (int bytes : {1024, 7000, 16384, 45000, 49152}) {
        CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, light, 64, bytes));
        printf("%5d bytes of dynamic shared memory: %2d blocks\n", bytes, blocks);
    }
    for (int bytes : {0, 8192}) {
        CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, tiled, 128, bytes));
        printf("32 KB static and %d dynamic: %d blocks\n", bytes, blocks);
    }

    int minGrid, blockSize;
    CUDA_CHECK(cudaOccupancyMaxPotentialBlockSize(&minGrid, &blockSize, light, 0, 192));
    printf("at most 192 threads: %d blocks of %d\n", minGrid, blockSize);
    CUDA_CHECK(cudaOccupancyMaxPotentialBlockSize(&minGrid, &blockSize, light));
    printf("any size: %d blocks of %d\n", minGrid, blockSize);

    int n = 3000, *out, last;
    CUDA_CHECK(cudaMalloc(&out, n * sizeof(int)));
    light<<<(n + blockSize - 1) / blockSize, blockSize>>>(out, n);
    CUDA_CHECK(cudaMemcpy(&last, out + n - 1, sizeof(int), cudaMemcpyDeviceToHost));
    printf("last = %d\n", last);
    CUDA_CHECK(cudaFree(out));
    return 0;
}
