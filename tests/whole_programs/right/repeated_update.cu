// Launches that look the same but differ in effect: an in-place update, a counter, and an input that changes.
#include "check.h"

const int N = 512;
__device__ unsigned calls;

__global__ void advance(unsigned *state) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    state[i] = state[i] * 1664525u + 1013904223u;
}

__global__ void countCall() { atomicAdd(&calls, 1); }

__global__ void addStep(const unsigned *state, const unsigned *step, unsigned *out) {
    *out = state[N - 1] % 1000 + *step;
}

int main() {
    unsigned host[N], *state, *step, *out;
    for (int i = 0; i < N; i++) host[i] = i;
    CUDA_CHECK(cudaMalloc(&state, sizeof(host)));
    CUDA_CHECK(cudaMalloc(&out, sizeof(unsigned)));
    CUDA_CHECK(cudaMallocManaged(&step, sizeof(unsigned)));
    CUDA_CHECK(cudaMemcpy(state, host, sizeof(host), cudaMemcpyHostToDevice));

    for (int i = 0; i < 200; i++) advance<<<N / 128, 128>>>(state);
    CUDA_CHECK(cudaMemcpy(host, state, sizeof(host), cudaMemcpyDeviceToHost));
    printf("after 200 updates: %u ... %u\n", host[0], host[N - 1]);

    unsigned result;
    for (int i = 0; i < 50; i++) countCall<<<2, 3>>>();
    CUDA_CHECK(cudaMemcpyFromSymbol(&result, calls, sizeof(result)));
    printf("calls: %u\n", result);

    for (unsigned value : {1, 1, 1, 2, 2, 1}) {
        *step = value;
        addStep<<<1, 1>>>(state, step, out);
        CUDA_CHECK(cudaMemcpy(&result, out, sizeof(result), cudaMemcpyDeviceToHost));
        printf("step %u: %u\n", value, result);
    }
    for (unsigned *array : {state, step, out}) CUDA_CHECK(cudaFree(array));
    return 0;
}
