// The launch passes the host's array in place of the device's.
#include <cstdio>
#include <cstdlib>

__global__ void increment(int *data) {
    data[threadIdx.x] += 1;  // finding: invalid_pointer
}

int main() {
    int *h_data = (int *)calloc(64, sizeof(int)), *d_data;
    cudaMalloc(&d_data, 64 * sizeof(int));
    cudaMemcpy(d_data, h_data, 64 * sizeof(int), cudaMemcpyHostToDevice);
    increment<<<1, 64>>>(h_data);
    cudaMemcpy(h_data, d_data, 64 * sizeof(int), cudaMemcpyDeviceToHost);
    printf("%d\n", h_data[0]);
}
