// A kernel calls a function, and uses a variable, that another file defines.
#include <cstdio>

extern __device__ int calls;
__device__ int collatz_steps(int n);

__global__ void count_steps(int* steps) { steps[threadIdx.x] = collatz_steps(threadIdx.x + 1); }
__global__ void report() { printf("%d calls\n", calls); }

int main() {
    int* steps;
    cudaMallocManaged(&steps, 32 * sizeof(int));
    count_steps<<<1, 32>>>(steps);
    report<<<1, 1>>>();
    cudaDeviceSynchronize();
    printf("27 takes %d steps\n", steps[26]);
}
