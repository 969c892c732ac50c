// grid.sync() in a kernel that is launched with <<<>>>, not with cudaLaunchCooperativeKernel.
#include <cooperative_groups.h>
#include <cstdio>

__global__ void rotate(int *scratch, int *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    scratch[i] = i;
    cooperative_groups::this_grid().sync();  // finding: launch
    out[i] = scratch[(i + 1) % n];
}

int main() {
    int n = 128, *scratch, *out;
    cudaMalloc(&scratch, n * sizeof(int));
    cudaMalloc(&out, n * sizeof(int));
    rotate<<<2, 64>>>(scratch, out, n);
    printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
