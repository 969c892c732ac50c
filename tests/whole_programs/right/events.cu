// What orders two streams: an event, a host that polls, and the default stream.
#include "check.h"

__global__ void produce(int *data) { data[threadIdx.x] = threadIdx.x; }
__global__ void update(int *data, int factor, int offset) { data[threadIdx.x] = data[threadIdx.x] * factor + offset; }

int main() {
    const int n = 128;
    int *data, *host;
    CUDA_CHECK(cudaMalloc(&data, n * sizeof(int)));
    CUDA_CHECK(cudaMallocHost(&host, n * sizeof(int)));

    int least, greatest, priority;
    unsigned flags;
    CUDA_CHECK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    cudaStream_t producer, consumer, blocking;
    CUDA_CHECK(cudaStreamCreateWithFlags(&producer, cudaStreamNonBlocking));
    CUDA_CHECK(cudaStreamCreateWithPriority(&consumer, cudaStreamNonBlocking, greatest));
    CUDA_CHECK(cudaStreamCreate(&blocking));
    CUDA_CHECK(cudaStreamGetPriority(consumer, &priority));
    CUDA_CHECK(cudaStreamGetFlags(consumer, &flags));
    printf("priorities %d to %d; the consumer has %d and flags %u\n", least, greatest, priority, flags);

    cudaEvent_t start, ready, stop;
    CUDA_CHECK(cudaEventCreate(&start));
    CUDA_CHECK(cudaEventCreateWithFlags(&ready, cudaEventDisableTiming));
    CUDA_CHECK(cudaEventCreateWithFlags(&stop, cudaEventBlockingSync));

    CUDA_CHECK(cudaEventRecord(start, producer));
    produce<<<1, n, 0, producer>>>(data);
    CUDA_CHECK(cudaEventRecord(ready, producer));
    CUDA_CHECK(cudaStreamWaitEvent(consumer, ready));
    update<<<1, n, 0, consumer>>>(data, 2, 1);
    CUDA_CHECK(cudaMemcpyAsync(host, data, n * sizeof(int), cudaMemcpyDeviceToHost, consumer));
    CUDA_CHECK(cudaEventRecord(stop, consumer));
    CUDA_CHECK(cudaEventSynchronize(stop));

    float ms = 0;
    CUDA_CHECK(cudaEventElapsedTime(&ms, start, stop));
    printf("after the event: %d, in a time that is %s\n", host[n - 1], ms > 0 ? "positive" : "not positive");
    printf("event: %s\n", cudaGetErrorName(cudaEventQuery(ready)));

    update<<<1, n, 0, producer>>>(data, 3, 0);
    CUDA_CHECK(cudaMemcpyAsync(host, data, n * sizeof(int), cudaMemcpyDeviceToHost, producer));
    while (cudaStreamQuery(producer) == cudaErrorNotReady) {}
    printf("after polling: %d\n", host[n - 1]);

    // The default stream waits for blocking streams, and they wait for it.
    update<<<1, n, 0, blocking>>>(data, 1, 5);
    update<<<1, n>>>(data, 2, 0);
    update<<<1, n, 0, blocking>>>(data, 1, -1);
    CUDA_CHECK(cudaMemcpy(host, data, n * sizeof(int), cudaMemcpyDeviceToHost));
    printf("after the default stream: %d\n", host[n - 1]);

    for (cudaEvent_t event : {start, ready, stop}) CUDA_CHECK(cudaEventDestroy(event));
    for (cudaStream_t stream : {producer, consumer, blocking}) CUDA_CHECK(cudaStreamDestroy(stream));
    CUDA_CHECK(cudaFree(data));
    CUDA_CHECK(cudaFreeHost(host));
    return 0;
}
