// The codes of memory calls that fail harmlessly, and of those that do nothing.
#include "check.h"

#define SHOW(call) show(#call, call)

void show(const char *what, cudaError_t error) {
    cudaError_t last = cudaGetLastError();
    printf("%s\n    %d %s: %s; last error %d\n", what, (int)error, cudaGetErrorName(error), cudaGetErrorString(error),
           (int)last);
}

__device__ int onDevice[4];
int onHost[4];

int main() {
    int *device, host[64] = {};
    void *pointer = host;
    size_t size;
    SHOW(cudaFree(0));
    SHOW(cudaFreeHost(nullptr));
    SHOW(cudaMalloc(&pointer, 0));
    printf("zero bytes give %s\n", pointer == nullptr ? "a null pointer" : "a pointer");
    SHOW(cudaMallocHost(&pointer, 0));
    SHOW(cudaMallocManaged(&pointer, 0));
    SHOW(cudaMalloc(&pointer, 1ull << 40));
    SHOW(cudaMalloc(&pointer, 1ull << 50));
    SHOW(cudaMalloc((void **)nullptr, 16));
    SHOW(cudaMallocPitch(&pointer, &size, 1 << 20, 1 << 20));
    SHOW(cudaMallocManaged(&pointer, 16, 0));
    SHOW(cudaHostAlloc(&pointer, 16, 0x100));

    SHOW(cudaMalloc(&device, sizeof(host)));
    SHOW(cudaMemcpy(device, host, 0, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyDeviceToHost));
    SHOW(cudaMemset(device, 0, 0));
    SHOW(cudaMemcpy(device, host, 16, (cudaMemcpyKind)7));
    SHOW(cudaMemcpy(host + 8, host, 16, cudaMemcpyHostToHost));
    SHOW(cudaMemcpy2D(device, 16, host, 32, 32, 2, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy2D(device, 32, host, 32, 32, 0, cudaMemcpyHostToDevice));

    SHOW(cudaMemcpyToSymbol(onDevice, host, 16));
    SHOW(cudaMemcpyToSymbol(onHost, host, 16));
    SHOW(cudaMemcpyToSymbol("onDevice", host, 16));
    SHOW(cudaMemcpyFromSymbol(host, onHost, 16));
    SHOW(cudaGetSymbolAddress(&pointer, onHost));
    SHOW(cudaGetSymbolSize(&size, onHost));

    void *page = aligned_alloc(4096, 4096);
    SHOW(cudaHostGetDevicePointer(&pointer, page, 0));
    SHOW(cudaHostRegister(page, 4096, cudaHostRegisterDefault));
    SHOW(cudaHostRegister(page, 4096, cudaHostRegisterDefault));
    SHOW(cudaHostUnregister(page));
    SHOW(cudaHostUnregister(page));
    free(page);
    SHOW(cudaFree(device));
    return 0;
}
