// The grid is rounded up to whole blocks, and the kernel has no `if (i < n)`.
#include <cstdio>

__global__ void squares(int *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = i * i;  // finding: out_of_bounds
}

int main() {
    const int n = 1000;
    int out[n], *d_out;
    cudaMalloc(&d_out, sizeof(out));
    squares<<<(n + 255) / 256, 256>>>(d_out, n);
    cudaMemcpy(out, d_out, sizeof(out), cudaMemcpyDeviceToHost);
    printf("%d\n", out[n - 1]);
    cudaFree(d_out);
}
