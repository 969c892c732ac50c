// Heat diffusion in one cooperative launch, with grid.sync() between the steps.
#include <cooperative_groups.h>
#include <vector>

#include "check.h"

namespace cg = cooperative_groups;

__global__ void diffuse(int *current, int *next, int n, int steps) {
    cg::grid_group grid = cg::this_grid();
    for (int step = 0; step < steps; step++) {
        for (int i = grid.thread_rank(); i < n; i += grid.size())
            next[i] = (current[(i + n - 1) % n] + 2 * current[i] + current[(i + 1) % n]) / 4;
        grid.sync();
        int *old = current;
        current = next;
        next = old;
    }
}

int main() {
    int supported;
    CUDA_CHECK(cudaDeviceGetAttribute(&supported, cudaDevAttrCooperativeLaunch, 0));
    if (!supported) return 1;

    int n = 1000, steps = 10;
    std::vector<int> heat(n, 0);
    for (int i = 0; i < n; i += 64) heat[i] = 100000 + i;
    int *a, *b;
    CUDA_CHECK(cudaMalloc(&a, n * sizeof(int)));
    CUDA_CHECK(cudaMalloc(&b, n * sizeof(int)));
    CUDA_CHECK(cudaMemcpy(a, heat.data(), n * sizeof(int), cudaMemcpyHostToDevice));

    void *arguments[] = {&a, &b, &n, &steps};
    CUDA_CHECK(cudaLaunchCooperativeKernel((void *)diffuse, dim3(6), dim3(64), arguments));
    CUDA_CHECK(cudaMemcpy(heat.data(), a, n * sizeof(int), cudaMemcpyDeviceToHost));

    long total = 0;
    for (int value : heat) total += value;
    for (int i = 60; i <= 68; i++) printf("%d ", heat[i]);
    printf("\ntotal %ld\n", total);
    CUDA_CHECK(cudaFree(a));
    CUDA_CHECK(cudaFree(b));
    return 0;
}
