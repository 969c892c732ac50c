// A block of 2048 threads never starts, and the program does not check for the error.
#include <cstdio>

__global__ void increment(int *data) { data[threadIdx.x] += 1; }

int main() {
    const int n = 2048;
    int host[n] = {}, *device;
    cudaMalloc(&device, sizeof(host));
    cudaMemcpy(device, host, sizeof(host), cudaMemcpyHostToDevice);
    increment<<<1, n>>>(device);  // finding: launch
    cudaDeviceSynchronize();
    cudaMemcpy(host, device, sizeof(host), cudaMemcpyDeviceToHost);
    printf("%d\n", host[0]);
}
