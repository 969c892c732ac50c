// Estimates pi with cuRAND's device API, from XORWOW states that last between launches and from Philox.
#include <curand_kernel.h>

#include "check.h"

const int BLOCKS = 2, THREADS = 32, DARTS = 100;

__global__ void setup(curandState *states, unsigned long long seed) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    curand_init(seed, id, 0, &states[id]);
}

__global__ void throwDarts(curandState *states, int *hits) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    curandState state = states[id];
    int inside = 0;
    for (int i = 0; i < DARTS; i++) {
        float x = curand_uniform(&state);
        float y = curand_uniform(&state);
        inside += x * x + y * y <= 1.0f;
    }
    states[id] = state;
    atomicAdd(hits, inside);
}

__global__ void samplePhilox(unsigned *bits, float *normals) {
    curandStatePhilox4_32_10_t state;
    curand_init(7, threadIdx.x, 0, &state);
    bits[threadIdx.x] = curand(&state);
    normals[threadIdx.x] = curand_normal(&state);
}

int main() {
    curandState *states;
    int *hits;
    CUDA_CHECK(cudaMalloc(&states, BLOCKS * THREADS * sizeof(curandState)));
    CUDA_CHECK(cudaMallocManaged(&hits, sizeof(int)));
    *hits = 0;
    setup<<<BLOCKS, THREADS>>>(states, 2024);
    for (int round = 1; round <= 3; round++) {
        throwDarts<<<BLOCKS, THREADS>>>(states, hits);
        CUDA_CHECK(cudaDeviceSynchronize());
        printf("%d hits: pi is about %.3f\n", *hits, 4.0 * *hits / (round * BLOCKS * THREADS * DARTS));
    }

    unsigned *bits;
    float *normals;
    CUDA_CHECK(cudaMallocManaged(&bits, 4 * sizeof(unsigned)));
    CUDA_CHECK(cudaMallocManaged(&normals, 4 * sizeof(float)));
    samplePhilox<<<1, 4>>>(bits, normals);
    CUDA_CHECK(cudaDeviceSynchronize());
    for (int i = 0; i < 4; i++) printf("%08x %6.2f\n", bits[i], normals[i]);
    return 0;
}
