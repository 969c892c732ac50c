// cudaMalloc is given a number of elements, not of bytes.
#include <cstdio>

__global__ void fill(float *data, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] = 1.0f;  // finding: out_of_bounds
}

int main() {
    int n = 512;
    float *data;
    cudaMalloc(&data, n);
    fill<<<2, 256>>>(data, n);
    printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
    cudaFree(data);
}
