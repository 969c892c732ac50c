// Host memory that the device can reach: pinned, mapped and registered.
#include "check.h"

__global__ void scale(int *data, int n, int factor) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] *= factor;
}

void fill(int *data, int n) {
    for (int i = 0; i < n; i++) data[i] = i;
}

long sum(const int *data, int n) {
    long total = 0;
    for (int i = 0; i < n; i++) total += data[i];
    return total;
}

int main() {
    const int n = 2048;
    const size_t bytes = n * sizeof(int);
    CUDA_CHECK(cudaSetDeviceFlags(cudaDeviceMapHost));

    int *pinned, *device;
    CUDA_CHECK(cudaMallocHost(&pinned, bytes));
    CUDA_CHECK(cudaMalloc(&device, bytes));
    fill(pinned, n);
    CUDA_CHECK(cudaMemcpyAsync(device, pinned, bytes, cudaMemcpyHostToDevice));
    scale<<<n / 256, 256>>>(device, n, 2);
    CUDA_CHECK(cudaMemcpyAsync(pinned, device, bytes, cudaMemcpyDeviceToHost));
    CUDA_CHECK(cudaStreamSynchronize(0));
    printf("pinned: %ld\n", sum(pinned, n));

    // With unified addressing, a kernel can take a pinned pointer as it is.
    scale<<<n / 256, 256>>>(pinned, n, 2);
    CUDA_CHECK(cudaDeviceSynchronize());
    printf("pinned, in place: %ld\n", sum(pinned, n));

    int *mapped, *alias;
    CUDA_CHECK(cudaHostAlloc(&mapped, bytes, cudaHostAllocMapped));
    CUDA_CHECK(cudaHostGetDevicePointer(&alias, mapped, 0));
    fill(mapped, n);
    scale<<<n / 256, 256>>>(alias, n, 3);
    CUDA_CHECK(cudaDeviceSynchronize());
    printf("mapped: %ld\n", sum(mapped, n));

    int *registered = (int *)aligned_alloc(4096, bytes);
    fill(registered, n);
    CUDA_CHECK(cudaHostRegister(registered, bytes, cudaHostRegisterMapped));
    CUDA_CHECK(cudaHostGetDevicePointer(&alias, registered, 0));
    scale<<<n / 256, 256>>>(alias, n, 5);
    CUDA_CHECK(cudaDeviceSynchronize());
    CUDA_CHECK(cudaHostUnregister(registered));
    printf("registered: %ld\n", sum(registered, n));

    free(registered);
    CUDA_CHECK(cudaFreeHost(mapped));
    CUDA_CHECK(cudaFreeHost(pinned));
    CUDA_CHECK(cudaFree(device));
    return 0;
}
