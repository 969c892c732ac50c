// The clean-up comes before the copy back.
#include <cstdio>

__global__ void fill(int *data) { data[threadIdx.x] = threadIdx.x; }

int main() {
    int host[32] = {}, *device;
    cudaMalloc(&device, sizeof(host));
    fill<<<1, 32>>>(device);
    cudaFree(device);
    cudaMemcpy(host, device, sizeof(host), cudaMemcpyDeviceToHost);  // finding: use_after_free
    printf("%d\n", host[31]);
}
