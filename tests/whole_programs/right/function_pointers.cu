// Pointers to device functions, from a table and from the host, and pointers to kernels.
#include "check.h"

typedef int (*BinaryOp)(int, int);

__device__ int add(int a, int b) { return a + b; }
__device__ int multiply(int a, int b) { return a * b; }
__device__ int gcd(int a, int b) {
    while (b != 0) {
        int rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

__device__ BinaryOp operations[] = {add, multiply, gcd};

__global__ void applyOne(BinaryOp op, int *out) { out[threadIdx.x] = op(threadIdx.x + 1, 12); }
__global__ void applyEach(int *out) { out[threadIdx.x] = operations[threadIdx.x % 3](threadIdx.x + 1, 12); }
__global__ void negate(int *out) { out[threadIdx.x] = -out[threadIdx.x]; }

const int N = 9;

void print(const int *d_out) {
    int out[N];
    CUDA_CHECK(cudaMemcpy(out, d_out, sizeof(out), cudaMemcpyDeviceToHost));
    for (int value : out) printf("%5d", value);
    printf("\n");
}

int main() {
    int *out;
    CUDA_CHECK(cudaMalloc(&out, N * sizeof(int)));
    BinaryOp onHost[3];
    CUDA_CHECK(cudaMemcpyFromSymbol(onHost, operations, sizeof(onHost)));
    for (BinaryOp op : onHost) {
        applyOne<<<1, N>>>(op, out);
        print(out);
    }

    void (*kernels[])(int *) = {applyEach, negate};
    for (auto kernel : kernels) {
        kernel<<<1, N>>>(out);
        print(out);
    }
    void *arguments[] = {&out};
    CUDA_CHECK(cudaLaunchKernel((void *)negate, dim3(1), dim3(4), arguments, 0, nullptr));
    print(out);
    CUDA_CHECK(cudaFree(out));
    return 0;
}
