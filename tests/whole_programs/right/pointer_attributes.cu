// What cudaPointerGetAttributes says of each kind of memory.
#include "check.h"

__device__ int table[16];

void describe(const char *name, const void *pointer) {
    const char *types[] = {"unregistered", "host", "device", "managed"};
    cudaPointerAttributes attributes;
    CUDA_CHECK(cudaPointerGetAttributes(&attributes, pointer));
    auto compare = [&](const void *other) { return other == nullptr ? "null" : other == pointer ? "same" : "other"; };
    printf("%-16s %-12s device %2d, device pointer %s, host pointer %s\n", name, types[attributes.type],
           attributes.device, compare(attributes.devicePointer), compare(attributes.hostPointer));
}

int main() {
    int *device, *pinned, *managed, *symbol, local = 0;
    CUDA_CHECK(cudaMalloc(&device, 400));
    CUDA_CHECK(cudaMallocHost(&pinned, 400));
    CUDA_CHECK(cudaMallocManaged(&managed, 400));
    CUDA_CHECK(cudaGetSymbolAddress((void **)&symbol, table));
    int *ordinary = (int *)calloc(100, sizeof(int));

    describe("cudaMalloc", device);
    describe("inside it", device + 50);
    describe("cudaMallocHost", pinned);
    describe("inside it", pinned + 99);
    describe("managed", managed);
    describe("symbol", symbol);
    describe("calloc", ordinary);
    describe("stack", &local);
    printf("cudaMalloc aligns to 256 bytes: %s\n", (size_t)device % 256 == 0 ? "yes" : "no");

    CUDA_CHECK(cudaFree(device));
    CUDA_CHECK(cudaFreeHost(pinned));
    CUDA_CHECK(cudaFree(managed));
    free(ordinary);
    return 0;
}
