// `cudaDeviceReset` gives a `__device__` variable its first value again. Thrust's `unique` works in place.
#include <thrust/execution_policy.h>
#include <thrust/unique.h>

#include <cstdio>

__device__ int counter = 5;

__global__ void count() { printf("counter %d\n", ++counter); }

int main() {
    count<<<1, 1>>>();
    count<<<1, 1>>>();
    cudaDeviceSynchronize();
    cudaDeviceReset();
    count<<<1, 1>>>();
    cudaDeviceSynchronize();

    const int n = 20000;
    int* values;
    cudaMallocManaged(&values, n * sizeof(int));
    for (int i = 0; i < n; ++i) values[i] = i / 3;
    const long kept = thrust::unique(thrust::device, values, values + n) - values;
    printf("%ld kept, the last is %d\n", kept, values[kept - 1]);
}
