// Host functions that run in a stream's order, between its copies and kernels.
#include "check.h"

const int N = 64;

struct Job {
    int *values;
    int round;
};

__global__ void twice(int *data) { data[threadIdx.x] *= 2; }

void CUDART_CB inspect(void *argument) {
    Job *job = (Job *)argument;
    printf("round %d: the last value is %d\n", job->round++, job->values[N - 1]);
    for (int i = 0; i < N; i++) job->values[i] += 1;
}

void CUDART_CB finished(cudaStream_t, cudaError_t status, void *message) {
    printf("%s, status %d\n", (const char *)message, (int)status);
}

int main() {
    Job job = {nullptr, 0};
    int *host, *device;
    CUDA_CHECK(cudaMallocHost(&host, N * sizeof(int)));
    CUDA_CHECK(cudaMalloc(&device, N * sizeof(int)));
    for (int i = 0; i < N; i++) host[i] = i;
    job.values = host;

    cudaStream_t stream;
    CUDA_CHECK(cudaStreamCreate(&stream));
    for (int round = 0; round < 3; round++) {
        CUDA_CHECK(cudaMemcpyAsync(device, host, N * sizeof(int), cudaMemcpyHostToDevice, stream));
        twice<<<1, N, 0, stream>>>(device);
        CUDA_CHECK(cudaMemcpyAsync(host, device, N * sizeof(int), cudaMemcpyDeviceToHost, stream));
        CUDA_CHECK(cudaLaunchHostFunc(stream, inspect, &job));
    }
    CUDA_CHECK(cudaStreamAddCallback(stream, finished, (void *)"all done", 0));
    CUDA_CHECK(cudaStreamSynchronize(stream));
    printf("main sees %d rounds and %d\n", job.round, host[N - 1]);

    CUDA_CHECK(cudaStreamDestroy(stream));
    CUDA_CHECK(cudaFree(device));
    CUDA_CHECK(cudaFreeHost(host));
    return 0;
}
