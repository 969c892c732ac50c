// __constant__ and __device__ variables: copies to and from them, offsets, their addresses and sizes.
#include "check.h"

#define RADIUS 2
#define N 64

struct Settings {
    int bias;
    float gain;
};

__constant__ float mask[2 * RADIUS + 1];
__constant__ Settings settings = {7, 1.0f};
__device__ float samples[N];
__device__ float filtered[N];
__device__ unsigned launches = 100;

__global__ void convolve() {
    int i = threadIdx.x;
    float sum = 0;
    for (int k = -RADIUS; k <= RADIUS; k++)
        if (i + k >= 0 && i + k < N) sum += mask[k + RADIUS] * samples[i + k];
    filtered[i] = settings.gain * sum + settings.bias;
    if (i == 0) launches++;
}

__global__ void ramp(float *data) { data[threadIdx.x] = threadIdx.x % 10; }

void filterAndPrint(const char *title) {
    convolve<<<1, N>>>();
    float tail[4];
    CUDA_CHECK(cudaMemcpyFromSymbol(tail, filtered, sizeof(tail), (N - 4) * sizeof(float)));
    printf("%s: %.2f %.2f %.2f %.2f\n", title, tail[0], tail[1], tail[2], tail[3]);
}

int main() {
    float *address;
    size_t size;
    CUDA_CHECK(cudaGetSymbolAddress((void **)&address, samples));
    CUDA_CHECK(cudaGetSymbolSize(&size, samples));
    printf("samples has %zu bytes\n", size);
    ramp<<<1, N>>>(address);
    filterAndPrint("mask of zeros");

    float weights[] = {1, 2, 4, 2, 1};
    CUDA_CHECK(cudaMemcpyToSymbol(mask, weights, sizeof(weights)));
    filterAndPrint("smoothing");

    float centre = -6;
    CUDA_CHECK(cudaMemcpyToSymbol(mask, &centre, sizeof(float), RADIUS * sizeof(float)));
    Settings quiet = {0, 0.25f};
    CUDA_CHECK(cudaMemcpyToSymbolAsync(settings, &quiet, sizeof(quiet), 0, cudaMemcpyHostToDevice, 0));
    filterAndPrint("edges");

    CUDA_CHECK(cudaMemcpyToSymbol(mask, address + 3, sizeof(weights), 0, cudaMemcpyDeviceToDevice));
    filterAndPrint("mask from the device");

    unsigned count;
    CUDA_CHECK(cudaMemcpyFromSymbol(&count, launches, sizeof(count)));
    CUDA_CHECK(cudaMemcpyFromSymbol(weights, mask, sizeof(weights)));
    printf("launches = %u, mask[4] = %.0f\n", count, weights[4]);
    return 0;
}
