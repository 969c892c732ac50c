// The source and the destination of the copy back are swapped.
#include <cstdio>

__global__ void fill(int *data) { data[threadIdx.x] = threadIdx.x; }

int main() {
    int host[32] = {}, *device;
    cudaMalloc(&device, sizeof(host));
    fill<<<1, 32>>>(device);
    cudaMemcpy(device, host, sizeof(host), cudaMemcpyDeviceToHost);  // finding: invalid_pointer
    printf("%d\n", host[31]);
    cudaFree(device);
}
