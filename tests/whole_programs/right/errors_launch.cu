// Launches that CUDA refuses, in a program that checks for the error and goes on.
#include <cooperative_groups.h>

#include "check.h"

#define SHOW(call) show(#call, call)

void show(const char *what, cudaError_t error) {
    printf("%s\n    %d %s: %s\n", what, (int)error, cudaGetErrorName(error), cudaGetErrorString(error));
}

__global__ void mark(int *flag) { atomicAdd(flag, 1); }
__global__ void __launch_bounds__(128) bounded(int *flag) { atomicAdd(flag, 1); }
__global__ void together() { cooperative_groups::this_grid().sync(); }

int main() {
    int *flag;
    CUDA_CHECK(cudaMalloc(&flag, sizeof(int)));
    CUDA_CHECK(cudaMemset(flag, 0, sizeof(int)));

    mark<<<1, 1025>>>(flag);
    SHOW(cudaPeekAtLastError());
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaPeekAtLastError());
    SHOW(cudaGetLastError());
    SHOW(cudaGetLastError());

    mark<<<0, 32>>>(flag);
    show("no blocks", cudaGetLastError());
    mark<<<1, 0>>>(flag);
    show("no threads", cudaGetLastError());
    mark<<<1, dim3(32, 33)>>>(flag);
    show("32 x 33 threads", cudaGetLastError());
    mark<<<1, dim3(1, 1, 65)>>>(flag);
    show("65 threads along z", cudaGetLastError());
    mark<<<dim3(1, 65536), 1>>>(flag);
    show("65536 blocks along y", cudaGetLastError());
    bounded<<<1, 256>>>(flag);
    show("more threads than the launch bounds", cudaGetLastError());
    mark<<<1, 1, 48 * 1024 + 1>>>(flag);
    show("over 48 KB without opting in", cudaGetLastError());
    mark<<<1, 1, 48 * 1024>>>(flag);
    show("exactly 48 KB", cudaGetLastError());

    void *arguments[] = {&flag};
    SHOW(cudaLaunchKernel((void *)mark, dim3(1), dim3(2048), arguments, 0, 0));
    SHOW(cudaGetLastError());
    SHOW(cudaFuncSetAttribute(mark, cudaFuncAttributeMaxDynamicSharedMemorySize, 228 * 1024));
    SHOW(cudaFuncSetAttribute(mark, cudaFuncAttributePreferredSharedMemoryCarveout, 101));
    SHOW(cudaLaunchCooperativeKernel((void *)together, dim3(265), dim3(1024), nullptr, 0, 0));
    SHOW(cudaGetLastError());

    cudaLaunchAttribute cluster = {};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t threeBlocksInPairs = {dim3(3), dim3(32), 0, 0, &cluster, 1};
    SHOW(cudaLaunchKernelEx(&threeBlocksInPairs, mark, flag));
    SHOW(cudaGetLastError());

    int ran;
    CUDA_CHECK(cudaMemcpy(&ran, flag, sizeof(int), cudaMemcpyDeviceToHost));
    printf("%d thread ran\n", ran);
    return 0;
}
