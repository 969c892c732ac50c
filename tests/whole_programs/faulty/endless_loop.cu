// A grid-stride loop whose stride is zero in the first block: it uses blockIdx in place of gridDim.
#include <cstdio>

__global__ void fill(int *data, int n) {
    int first = blockIdx.x * blockDim.x + threadIdx.x;
    for (int i = first; i < n; i += blockIdx.x * blockDim.x) data[i] = 1;  // finding: timeout
}

int main() {
    int n = 1000, *data;
    cudaMalloc(&data, n * sizeof(int));
    fill<<<2, 32>>>(data, n);
    printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
