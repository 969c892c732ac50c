// Validates records on the device, and exits with the number of bad ones as its status.
#include "check.h"

__global__ void countInvalid(const int *ages, int n, int *invalid) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && (ages[i] < 0 || ages[i] > 120)) atomicAdd(invalid, 1);
}

int main(int argc, char **argv) {
    int limit = argc > 1 ? atoi(argv[1]) : 0;
    int ages[] = {31, 45, -2, 18, 250, 77, 64, 121, 0, 9};
    int n = sizeof(ages) / sizeof(ages[0]);
    int *d_ages, *d_invalid, invalid = 0;
    CUDA_CHECK(cudaMalloc(&d_ages, sizeof(ages)));
    CUDA_CHECK(cudaMalloc(&d_invalid, sizeof(int)));
    CUDA_CHECK(cudaMemcpy(d_ages, ages, sizeof(ages), cudaMemcpyHostToDevice));
    CUDA_CHECK(cudaMemset(d_invalid, 0, sizeof(int)));
    countInvalid<<<1, 32>>>(d_ages, n, d_invalid);
    CUDA_CHECK(cudaMemcpy(&invalid, d_invalid, sizeof(int), cudaMemcpyDeviceToHost));
    printf("%d of %d records are invalid\n", invalid, n);
    if (invalid > limit) {
        fprintf(stderr, "validation failed\n");
        exit(invalid);
    }
    CUDA_CHECK(cudaFree(d_ages));
    CUDA_CHECK(cudaFree(d_invalid));
    return 0;
}
