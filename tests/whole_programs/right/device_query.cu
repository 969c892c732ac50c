// The properties and attributes that are the same on every H100 SXM.
#include "check.h"

#define PROPERTY(field) printf("%-34s %lld\n", #field, (long long)prop.field)
#define ATTRIBUTE(name) printAttribute(#name, cudaDevAttr##name)

void printAttribute(const char *name, cudaDeviceAttr attribute) {
    int value;
    CUDA_CHECK(cudaDeviceGetAttribute(&value, attribute, 0));
    printf("%-34s %d\n", name, value);
}

int main() {
    int count, device;
    CUDA_CHECK(cudaGetDeviceCount(&count));
    CUDA_CHECK(cudaSetDevice(0));
    CUDA_CHECK(cudaGetDevice(&device));
    printf("using device %d of %d\n", device, count);

    cudaDeviceProp prop;
    CUDA_CHECK(cudaGetDeviceProperties(&prop, device));
    printf("compute capability %d.%d\n", prop.major, prop.minor);
    printf("largest block %d x %d x %d\n", prop.maxThreadsDim[0], prop.maxThreadsDim[1], prop.maxThreadsDim[2]);
    printf("largest grid %d x %d x %d\n", prop.maxGridSize[0], prop.maxGridSize[1], prop.maxGridSize[2]);
    PROPERTY(multiProcessorCount);
    PROPERTY(warpSize);
    PROPERTY(maxThreadsPerBlock);
    PROPERTY(maxThreadsPerMultiProcessor);
    PROPERTY(maxBlocksPerMultiProcessor);
    PROPERTY(regsPerBlock);
    PROPERTY(regsPerMultiprocessor);
    PROPERTY(sharedMemPerBlock);
    PROPERTY(sharedMemPerBlockOptin);
    PROPERTY(sharedMemPerMultiprocessor);
    PROPERTY(reservedSharedMemPerBlock);
    PROPERTY(totalConstMem);
    PROPERTY(l2CacheSize);
    PROPERTY(memoryBusWidth);
    PROPERTY(memPitch);
    PROPERTY(textureAlignment);
    PROPERTY(integrated);
    PROPERTY(concurrentKernels);
    PROPERTY(canMapHostMemory);
    PROPERTY(unifiedAddressing);
    PROPERTY(managedMemory);
    PROPERTY(cooperativeLaunch);
    PROPERTY(clusterLaunch);

    ATTRIBUTE(ComputeCapabilityMajor);
    ATTRIBUTE(ComputeCapabilityMinor);
    ATTRIBUTE(MultiProcessorCount);
    ATTRIBUTE(WarpSize);
    ATTRIBUTE(MaxBlockDimZ);
    ATTRIBUTE(MaxGridDimY);
    ATTRIBUTE(MaxSharedMemoryPerBlockOptin);
    ATTRIBUTE(MaxRegistersPerBlock);
    ATTRIBUTE(MemoryPoolsSupported);
    ATTRIBUTE(StreamPrioritiesSupported);
    ATTRIBUTE(SingleToDoublePrecisionPerfRatio);

    size_t available, total, fifo;
    CUDA_CHECK(cudaMemGetInfo(&available, &total));
    printf("free memory is %s\n", available > 0 && available <= total ? "within the total" : "impossible");
    CUDA_CHECK(cudaDeviceSetLimit(cudaLimitPrintfFifoSize, 16 << 20));
    CUDA_CHECK(cudaDeviceGetLimit(&fifo, cudaLimitPrintfFifoSize));
    printf("the printf buffer has %zu bytes\n", fifo);
    return 0;
}
