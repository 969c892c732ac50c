// This file's kernel and constants have the same names as those of main.cu.
#include "common.h"

static __constant__ int coefficients[3];

static __global__ void apply(int *data) {
    int x = data[threadIdx.x];
    data[threadIdx.x] = (coefficients[0] * x + coefficients[1]) * x + coefficients[2];
}

void applyPolynomial(int *data, int square, int linear, int constant) {
    int host[] = {square, linear, constant};
    CUDA_CHECK(cudaMemcpyToSymbol(coefficients, host, sizeof(host)));
    apply<<<1, N>>>(data);
}

void refill(int *data, int first) { iota<<<1, N>>>(data, first); }
