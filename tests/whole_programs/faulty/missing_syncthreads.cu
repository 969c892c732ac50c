// Threads read what others put in shared memory, with no barrier between.
#include <cstdio>

__global__ void reverse(int *data) {
    __shared__ int tile[128];
    tile[threadIdx.x] = data[threadIdx.x];        // finding: race
    data[threadIdx.x] = tile[127 - threadIdx.x];  // finding: race
}

int main() {
    int host[128], *device;
    for (int i = 0; i < 128; i++) host[i] = i;
    cudaMalloc(&device, sizeof(host));
    cudaMemcpy(device, host, sizeof(host), cudaMemcpyHostToDevice);
    reverse<<<1, 128>>>(device);
    cudaMemcpy(host, device, sizeof(host), cudaMemcpyDeviceToHost);
    printf("%d\n", host[0]);
}
