// Two .cu files, each with a static kernel and a __constant__ array of the same name.
#include "common.h"

static __constant__ int coefficients[2] = {10, 1};

static __global__ void apply(int *data) { data[threadIdx.x] = coefficients[0] * data[threadIdx.x] + coefficients[1]; }

static void print(const char *title, const int *data) {
    int host[N];
    CUDA_CHECK(cudaMemcpy(host, data, sizeof(host), cudaMemcpyDeviceToHost));
    printf("%-12s", title);
    for (int value : host) printf("%6d", value);
    printf("\n");
}

int main() {
    int *data;
    CUDA_CHECK(cudaMalloc(&data, N * sizeof(int)));
    iota<<<1, N>>>(data, 1);
    print("start", data);
    applyPolynomial(data, 2, -3, 5);
    print("polynomial", data);
    apply<<<1, N>>>(data);
    print("line", data);
    refill(data, 100);
    print("refilled", data);
    CUDA_CHECK(cudaFree(data));
    return 0;
}
