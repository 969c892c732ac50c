// The barrier of a reduction is inside the `if`, so only some threads reach it.
#include <cstdio>

__global__ void sum(int *total) {
    __shared__ int partial[128];
    int t = threadIdx.x;
    partial[t] = t;
    __syncthreads();
    for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
        if (t < stride) {
            partial[t] += partial[t + stride];
            __syncthreads();  // finding: barrier
        }
    }
    if (t == 0) *total = partial[0];
}

int main() {
    int total, *d_total;
    cudaMalloc(&d_total, sizeof(int));
    sum<<<1, 128>>>(d_total);
    cudaMemcpy(&total, d_total, sizeof(int), cudaMemcpyDeviceToHost);
    printf("%d\n", total);
}
